//! Hands one stream's callbacks to its session.

use std::rc::Rc;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;
use toolgate_core::exchange::{Flow, Session};

use crate::envoy::{Envoy, callout_reply};
use crate::plugin::Plugin;

pub struct Http {
    pub plugin: Rc<Plugin>,
    pub id: u32,
}

impl Http {
    /// A stream without a session was answered by Envoy before it reached the filter.
    fn drive(&self, event: impl FnOnce(&mut Session, &mut Envoy) -> Flow) -> Action {
        self.plugin.drive(self.id, event).map_or(Action::Continue, action)
    }
}

fn action(flow: Flow) -> Action {
    match flow {
        Flow::Continue => Action::Continue,
        Flow::Pause => Action::Pause,
    }
}

impl Context for Http {
    fn on_http_call_response(&mut self, token: u32, headers: usize, size: usize, _: usize) {
        self.plugin.on_reply(token, callout_reply(headers, size), Some(self.id));
    }

    fn on_done(&mut self) -> bool {
        self.plugin.close(self.id);
        true
    }
}

impl HttpContext for Http {
    fn on_http_request_headers(&mut self, _: usize, is_end: bool) -> Action {
        let mut envoy = Envoy { plugin: &self.plugin, stream: Some(self.id) };
        let (session, flow) = Session::open(&self.plugin.guard, &mut envoy, is_end);
        self.plugin.keep(self.id, session.into());
        action(flow)
    }

    fn on_http_request_body(&mut self, size: usize, is_end: bool) -> Action {
        self.drive(|session, envoy| session.on_request_body(envoy, size, is_end))
    }

    fn on_http_request_trailers(&mut self, _: usize) -> Action {
        self.drive(|session, envoy| session.on_request_trailers(envoy))
    }

    fn on_http_response_headers(&mut self, _: usize, is_end: bool) -> Action {
        self.drive(|session, envoy| session.on_response_headers(envoy, is_end))
    }

    fn on_http_response_body(&mut self, size: usize, is_end: bool) -> Action {
        self.drive(|session, envoy| session.on_response_body(envoy, size, is_end))
    }

    fn on_http_response_trailers(&mut self, _: usize) -> Action {
        self.drive(|session, envoy| session.on_response_trailers(envoy))
    }
}
