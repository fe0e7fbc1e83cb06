//! Hands one stream's callbacks to its session.

use std::cell::RefCell;
use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use toolgate_core::exchange::{Flow, Session};

use crate::envoy::{Envoy, callout_reply};
use crate::root::Plugin;

pub struct Http {
    plugin: Rc<Plugin>,
    id: u32,
    session: Rc<RefCell<Session>>,
}

impl Http {
    pub fn new(plugin: Rc<Plugin>, id: u32) -> Self {
        let session = Rc::new(RefCell::new(Session::new(Rc::clone(&plugin.guard))));
        Self { plugin, id, session }
    }

    fn drive<T>(&self, event: impl FnOnce(&mut Session, &mut Envoy) -> T) -> T {
        let mut envoy =
            Envoy { plugin: &self.plugin, id: self.id, session: &self.session, is_in_root: false };
        event(&mut self.session.borrow_mut(), &mut envoy)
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
        let (status, body) = callout_reply(headers, size);
        self.drive(|session, envoy| session.on_reply(envoy, status, body));
    }

    fn on_done(&mut self) -> bool {
        self.drive(|session, envoy| session.on_close(envoy));
        true
    }
}

impl HttpContext for Http {
    fn on_http_request_headers(&mut self, _: usize, is_end: bool) -> Action {
        action(self.drive(|session, envoy| session.on_request_headers(envoy, is_end)))
    }

    fn on_http_request_body(&mut self, size: usize, is_end: bool) -> Action {
        action(self.drive(|session, envoy| session.on_request_body(envoy, size, is_end)))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        action(self.drive(|session, envoy| session.on_request_trailers(envoy)))
    }

    fn on_http_response_headers(&mut self, _: usize, is_end: bool) -> Action {
        action(self.drive(|session, envoy| session.on_response_headers(envoy, is_end)))
    }

    fn on_http_response_body(&mut self, size: usize, is_end: bool) -> Action {
        action(self.drive(|session, envoy| session.on_response_body(envoy, size, is_end)))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        action(self.drive(|session, envoy| session.on_response_trailers(envoy)))
    }
}
