//! The least that a guard's filter can do: hold the body, send it to a backend, and resume.

use std::time::Duration;

use proxy_wasm::traits::{Context, HttpContext};
use proxy_wasm::types::Action;

proxy_wasm::main! {{
    proxy_wasm::set_http_context(|_, _| Box::new(Baseline));
}}

struct Baseline;

impl Context for Baseline {
    fn on_http_call_response(&mut self, _: u32, _: usize, _: usize, _: usize) {
        self.resume_http_response();
    }
}

impl HttpContext for Baseline {
    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        self.set_http_response_header("content-length", None);
        Action::Continue
    }

    fn on_http_response_body(&mut self, size: usize, is_end: bool) -> Action {
        if is_end {
            let headers = vec![(":method", "POST"), (":path", "/"), (":authority", "backend")];
            let (body, patience) = (self.get_http_response_body(0, size), Duration::from_secs(5));
            let _ = self.dispatch_http_call(
                "toolgate_backend",
                headers,
                body.as_deref(),
                Vec::new(),
                patience,
            );
        }
        Action::Pause
    }
}
