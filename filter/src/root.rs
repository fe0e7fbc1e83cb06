//! One configuration of the filter, and the timer that its streams share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{ContextType, MetricType};
use toolgate_core::exchange::{Exchange, Guard};
use toolgate_core::settings::Settings;
use toolgate_core::wire::TOKEN_VARIABLE;

use crate::envoy::Envoy;
use crate::http::Http;

/// What the streams of one configuration share.
pub struct Plugin {
    pub guard: Rc<Guard>,
    pub authorization: Option<String>,
    counters: RefCell<HashMap<&'static str, u32>>,
    /// The streams to wake at the next tick, by context id.
    sleepers: RefCell<HashMap<u32, Weak<RefCell<Exchange>>>>,
}

impl Plugin {
    pub fn count(&self, outcome: &'static str) {
        let mut counters = self.counters.borrow_mut();
        if !counters.contains_key(outcome)
            && let Ok(id) =
                hostcalls::define_metric(MetricType::Counter, &format!("toolgate_{outcome}"))
        {
            counters.insert(outcome, id);
        }
        if let Some(&id) = counters.get(outcome) {
            let _ = hostcalls::increment_metric(id, 1);
        }
    }

    pub fn wake_soon(&self, id: u32, exchange: &Rc<RefCell<Exchange>>) {
        let mut sleepers = self.sleepers.borrow_mut();
        // Setting the period restarts the timer, so a busy filter would never tick.
        if sleepers.is_empty() {
            let _ = hostcalls::set_tick_period(Duration::from_millis(1));
        }
        sleepers.insert(id, Rc::downgrade(exchange));
    }
}

#[derive(Default)]
pub struct Root {
    plugin: Option<Rc<Plugin>>,
}

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let json = self.get_plugin_configuration().unwrap_or_default();
        match Settings::parse(&json).and_then(Guard::new) {
            Ok(guard) => {
                let token = std::env::var(TOKEN_VARIABLE).ok();
                self.plugin = Some(Rc::new(Plugin {
                    guard: Rc::new(guard),
                    authorization: token.map(|token| format!("Bearer {}", token.trim())),
                    counters: RefCell::default(),
                    sleepers: RefCell::default(),
                }));
                true
            }
            Err(error) => {
                log::error!("Toolgate's configuration is invalid: {error}");
                false
            }
        }
    }

    fn on_tick(&mut self) {
        let Some(plugin) = &self.plugin else { return };
        self.set_tick_period(Duration::ZERO);
        for (id, exchange) in plugin.sleepers.take() {
            if let Some(exchange) = exchange.upgrade()
                && hostcalls::set_effective_context(id).is_ok()
            {
                exchange.borrow_mut().on_wake(&mut Envoy { plugin, id, exchange: &exchange });
            }
        }
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Http::new(Rc::clone(self.plugin.as_ref()?), id)))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
