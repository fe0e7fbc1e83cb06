//! One configuration of the filter, and the timer that its streams share.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::{Rc, Weak};
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{ContextType, MetricType};
use toolgate_core::exchange::{Guard, Session};
use toolgate_core::memory::KEYS_VARIABLE;
use toolgate_core::settings::Settings;
use toolgate_core::wire::TOKEN_VARIABLE;

use crate::envoy::{Envoy, callout_reply};
use crate::http::Http;
use crate::locks;

type WeakSession = Weak<RefCell<Session>>;

/// What the streams of one configuration share.
pub struct Plugin {
    pub guard: Rc<Guard>,
    pub authorization: Option<String>,
    counters: RefCell<HashMap<&'static str, u32>>,
    /// The streams to wake at the next tick, by context id.
    sleepers: RefCell<HashMap<u32, WeakSession>>,
    /// The stream behind each callout whose answer comes to the root, by token.
    callers: RefCell<HashMap<u32, (u32, WeakSession)>>,
}

impl Plugin {
    pub fn count(&self, outcome: &'static str, amount: usize) {
        let mut counters = self.counters.borrow_mut();
        if !counters.contains_key(outcome)
            && let Ok(id) =
                hostcalls::define_metric(MetricType::Counter, &format!("toolgate_{outcome}"))
        {
            counters.insert(outcome, id);
        }
        if let Some(&id) = counters.get(outcome) {
            let _ = hostcalls::increment_metric(id, amount as i64);
        }
    }

    pub fn wake_soon(&self, id: u32, session: &Rc<RefCell<Session>>) {
        let mut sleepers = self.sleepers.borrow_mut();
        // Setting the period restarts the timer, so a busy filter would never tick.
        if sleepers.is_empty() {
            let _ = hostcalls::set_tick_period(Duration::from_millis(1));
        }
        sleepers.insert(id, Rc::downgrade(session));
    }

    pub fn expect_reply(&self, token: u32, id: u32, session: &Rc<RefCell<Session>>) {
        self.callers.borrow_mut().insert(token, (id, Rc::downgrade(session)));
    }

    /// Gives a stream an event that came to the root, unless the stream has gone.
    fn pass_on(
        &self,
        id: u32,
        session: &WeakSession,
        event: impl FnOnce(&mut Session, &mut Envoy),
    ) {
        if let Some(session) = session.upgrade()
            && hostcalls::set_effective_context(id).is_ok()
        {
            event(
                &mut session.borrow_mut(),
                &mut Envoy { plugin: self, id, session: &session, is_in_root: true },
            );
        }
    }
}

#[derive(Default)]
pub struct Root {
    plugin: Option<Rc<Plugin>>,
}

impl Context for Root {
    fn on_http_call_response(&mut self, token: u32, headers: usize, size: usize, _: usize) {
        let Some(plugin) = &self.plugin else { return };
        let Some((id, session)) = plugin.callers.borrow_mut().remove(&token) else { return };
        let (status, body) = callout_reply(headers, size);
        plugin.pass_on(id, &session, |session, envoy| session.on_reply(envoy, status, body));
    }
}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let json = self.get_plugin_configuration().unwrap_or_default();
        let keys = std::env::var(KEYS_VARIABLE).ok();
        match Settings::parse(&json).and_then(|settings| Guard::new(settings, keys.as_deref())) {
            Ok(guard) => {
                if guard.is_memory_route() {
                    locks::create();
                }
                let token = std::env::var(TOKEN_VARIABLE).ok();
                self.plugin = Some(Rc::new(Plugin {
                    guard: Rc::new(guard),
                    authorization: token.map(|token| format!("Bearer {}", token.trim())),
                    counters: RefCell::default(),
                    sleepers: RefCell::default(),
                    callers: RefCell::default(),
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
        for (id, session) in plugin.sleepers.take() {
            plugin.pass_on(id, &session, |session, envoy| session.on_wake(envoy));
        }
    }

    fn create_http_context(&self, id: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(Http::new(Rc::clone(self.plugin.as_ref()?), id)))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
