//! Carries out what an exchange asks for. An error from a host call means that the stream has
//! gone, so there is nobody left to tell.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use toolgate_core::exchange::{Exchange, Header, Host};
use toolgate_core::failure::Failure;
use toolgate_core::refusal::Refusal;
use toolgate_core::wire::SCORE_PATH;

use crate::root::Plugin;

pub struct Envoy<'a> {
    pub plugin: &'a Plugin,
    pub id: u32,
    pub exchange: &'a Rc<RefCell<Exchange>>,
}

fn read(buffer: BufferType, size: usize) -> Vec<u8> {
    hostcalls::get_buffer(buffer, 0, size).ok().flatten().unwrap_or_default()
}

impl Host for Envoy<'_> {
    fn set_request_header(&mut self, name: &str, value: &str) {
        let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, name, Some(value));
    }

    fn request_body(&self, size: usize) -> Vec<u8> {
        read(BufferType::HttpRequestBody, size)
    }

    fn response_headers(&self) -> Vec<Header> {
        hostcalls::get_map_bytes(MapType::HttpResponseHeaders).unwrap_or_default()
    }

    fn remove_response_header(&mut self, name: &str) {
        let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, name, None);
    }

    fn response_body(&self, size: usize) -> Result<Vec<u8>, Failure> {
        let body = read(BufferType::HttpResponseBody, size);
        // Bytes that were not read must never be released.
        if body.len() == size { Ok(body) } else { Err(Failure::Unreadable) }
    }

    fn replace_response_body(&mut self, body: &[u8]) {
        let _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, i32::MAX as usize, body);
    }

    fn resume(&mut self) {
        let _ = hostcalls::resume_http_response();
    }

    fn reply(&mut self, status: u16, headers: &[Header], body: &[u8]) {
        let headers = headers
            .iter()
            .filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value).ok()?)));
        let _ = hostcalls::send_http_response(status.into(), headers.collect(), Some(body));
    }

    fn call_backend(&mut self, request: &[u8], deadline: Duration) -> Result<(), Failure> {
        let mut headers = vec![
            (":method", "POST"),
            (":path", SCORE_PATH),
            (":authority", "toolgate"),
            ("content-type", "application/json"),
        ];
        headers.extend(self.plugin.authorization.as_deref().map(|value| ("authorization", value)));
        let cluster = &self.plugin.guard.settings.backend_cluster;
        hostcalls::dispatch_http_call(cluster, headers, Some(request), Vec::new(), deadline)
            .map(drop)
            .map_err(|_| Failure::BackendUnreachable)
    }

    fn wake_soon(&mut self) {
        self.plugin.wake_soon(self.id, self.exchange);
    }

    fn record(&mut self, refusal: Option<&Refusal>) {
        self.plugin.count(refusal.map_or("allowed", Refusal::code));
        match refusal {
            Some(refusal @ Refusal::Flagged(report)) => {
                let places: Vec<String> =
                    report.findings.iter().map(|finding| finding.place.to_string()).collect();
                log::warn!("{refusal} Found at {}.", places.join("; "));
            }
            Some(refusal) => log::warn!("{refusal}"),
            None => {}
        }
    }
}
