//! One configuration of the filter, from its loading to its replacement.

use std::env;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::ContextType;
use toolgate_core::guard::Guard;
use toolgate_core::memory::KEYS_VARIABLE;
use toolgate_core::settings::Settings;
use toolgate_core::wire::TOKEN_VARIABLE;

use crate::envoy::callout_reply;
use crate::http::Http;
use crate::locks;
use crate::plugin::Plugin;

pub struct Root {
    id: u32,
    plugin: Option<Rc<Plugin>>,
    /// Envoy has replaced this configuration, and waits for its background to finish.
    is_retiring: bool,
}

impl Root {
    pub fn new(id: u32) -> Self {
        Self { id, plugin: None, is_retiring: false }
    }

    fn is_idle(&self) -> bool {
        self.plugin.as_ref().is_none_or(|plugin| plugin.background.is_idle())
    }

    fn retire_if_idle(&mut self) {
        if self.is_retiring && self.is_idle() && hostcalls::set_effective_context(self.id).is_ok() {
            self.is_retiring = false;
            self.plugin.iter().for_each(|plugin| plugin.send_counts());
            let _ = hostcalls::done();
        }
    }
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, size: usize, _: usize) {
        if let Some(plugin) = &self.plugin {
            plugin.on_reply(token, callout_reply(headers, size), None);
        }
        self.retire_if_idle();
    }

    fn on_done(&mut self) -> bool {
        self.plugin.iter().for_each(|plugin| plugin.send_counts());
        self.is_retiring = !self.is_idle();
        !self.is_retiring
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let json = self.get_plugin_configuration().unwrap_or_default();
        // The standard library seeds its hashers from the host's random bytes.
        let (keys, seed) = (env::var(KEYS_VARIABLE).ok(), RandomState::new().hash_one(()));
        match Settings::parse(&json).and_then(|it| Guard::new(it, keys.as_deref(), seed)) {
            Ok(guard) => {
                if guard.has_memory_route() {
                    locks::create();
                }
                self.plugin = Some(Rc::new(Plugin::new(guard, env::var(TOKEN_VARIABLE).ok())));
                true
            }
            Err(error) => {
                log::error!("Toolgate's configuration is invalid: {error}");
                false
            }
        }
    }

    fn on_tick(&mut self) {
        self.plugin.iter().for_each(|plugin| plugin.on_tick());
        self.retire_if_idle();
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Http { plugin: Rc::clone(self.plugin.as_ref()?), id }))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
