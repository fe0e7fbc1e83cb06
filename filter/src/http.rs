//! Hands one stream's callbacks to its exchange.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use toolgate_core::exchange::{Exchange, Flow};
use toolgate_core::wire::Verdict;

use crate::envoy::Envoy;
use crate::root::Plugin;

pub struct Http {
    plugin: Rc<Plugin>,
    id: u32,
    exchange: Rc<RefCell<Exchange>>,
}

impl Http {
    pub fn new(plugin: Rc<Plugin>, id: u32) -> Self {
        let exchange = Rc::new(RefCell::new(Exchange::new(Rc::clone(&plugin.guard))));
        Self { plugin, id, exchange }
    }

    fn drive<T>(&self, event: impl FnOnce(&mut Exchange, &mut Envoy) -> T) -> T {
        let mut envoy = Envoy { plugin: &self.plugin, id: self.id, exchange: &self.exchange };
        event(&mut self.exchange.borrow_mut(), &mut envoy)
    }
}

fn action(flow: Flow) -> Action {
    match flow {
        Flow::Continue => Action::Continue,
        Flow::Pause => Action::Pause,
    }
}

impl Context for Http {
    fn on_http_call_response(&mut self, _: u32, headers: usize, size: usize, _: usize) {
        // A reply that broke off has no headers, and the SDK panics if one is asked for.
        let status = (headers > 0).then(|| self.get_http_call_response_header_bytes(":status"));
        let status = status.flatten().and_then(|bytes| str::from_utf8(&bytes).ok()?.parse().ok());
        let body = status.and_then(|_| self.get_http_call_response_body(0, size));
        let verdict = Verdict::from_reply(status, &body.unwrap_or_default());
        self.drive(|exchange, envoy| exchange.on_verdict(envoy, verdict));
    }
}

impl HttpContext for Http {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        self.drive(|exchange, envoy| exchange.on_request_headers(envoy));
        Action::Continue
    }

    fn on_http_request_body(&mut self, size: usize, _: bool) -> Action {
        self.drive(|exchange, envoy| exchange.on_request_body(envoy, size));
        Action::Continue
    }

    fn on_http_response_headers(&mut self, _: usize, is_end: bool) -> Action {
        action(self.drive(|exchange, envoy| exchange.on_response_headers(envoy, is_end)))
    }

    fn on_http_response_body(&mut self, size: usize, is_end: bool) -> Action {
        action(self.drive(|exchange, envoy| exchange.on_response_body(envoy, size, is_end)))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        action(self.drive(|exchange, envoy| exchange.on_response_trailers(envoy)))
    }
}
