//! Carries out what an exchange asks for. An error from a host call means that the stream has
//! gone, so there is nobody left to tell.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use toolgate_core::exchange::{Header, Host, MemoryHost, Session};
use toolgate_core::failure::Failure;
use toolgate_core::memory::Denial;
use toolgate_core::refusal::Refusal;
use toolgate_core::settings::MAX_BODY_BYTES;

use crate::locks;
use crate::root::Plugin;

pub struct Envoy<'a> {
    pub plugin: &'a Plugin,
    pub id: u32,
    pub session: &'a Rc<RefCell<Session>>,
    /// The SDK gives a callout's answer to whichever context was running when it was made.
    pub is_in_root: bool,
}

fn read(buffer: BufferType, size: usize) -> Vec<u8> {
    hostcalls::get_buffer(buffer, 0, size).ok().flatten().unwrap_or_default()
}

/// The status and body of the callout that has just been answered. A body over the limit is cut.
pub fn callout_reply(headers: usize, size: usize) -> (Option<u16>, Vec<u8>) {
    // A reply that broke off has no headers, and the SDK panics if one is asked for.
    let status = || hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, ":status");
    let status =
        (headers > 0).then(status).and_then(|it| str::from_utf8(&it.ok()??).ok()?.parse().ok());
    (
        status,
        status
            .map(|_| read(BufferType::HttpCallResponseBody, size.min(MAX_BODY_BYTES + 1)))
            .unwrap_or_default(),
    )
}

impl Envoy<'_> {
    fn call(
        &self,
        cluster: &str,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        deadline: Duration,
    ) -> Option<()> {
        let body = Some(body).filter(|body| !body.is_empty());
        let token =
            hostcalls::dispatch_http_call(cluster, headers, body, Vec::new(), deadline).ok()?;
        if self.is_in_root {
            self.plugin.expect_reply(token, self.id, self.session);
        }
        Some(())
    }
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

    fn call_backend(
        &mut self,
        path: &str,
        request: &[u8],
        deadline: Duration,
    ) -> Result<(), Failure> {
        let mut headers = vec![
            (":method", "POST"),
            (":path", path),
            (":authority", "toolgate"),
            ("content-type", "application/json"),
        ];
        headers.extend(self.plugin.authorization.as_deref().map(|value| ("authorization", value)));
        let cluster = &self.plugin.guard.settings.backend_cluster;
        self.call(cluster, headers, request, deadline).ok_or(Failure::BackendUnreachable)
    }

    fn wake_soon(&mut self) {
        self.plugin.wake_soon(self.id, self.session);
    }

    fn record(&mut self, refusal: Option<&Refusal>) {
        self.plugin.count(refusal.map_or("allowed", Refusal::code), 1);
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

impl MemoryHost for Envoy<'_> {
    fn request_headers(&self) -> Vec<Header> {
        hostcalls::get_map_bytes(MapType::HttpRequestHeaders).unwrap_or_default()
    }

    fn remove_request_header(&mut self, name: &str) {
        let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, name, None);
    }

    fn replace_request_body(&mut self, body: &[u8]) {
        let _ = hostcalls::set_buffer(BufferType::HttpRequestBody, 0, i32::MAX as usize, body);
    }

    fn resume_request(&mut self) {
        let _ = hostcalls::resume_http_request();
    }

    fn set_response_header(&mut self, name: &str, value: &str) {
        let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, name, Some(value));
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        hostcalls::get_property(path.into()).ok().flatten()
    }

    fn now(&self) -> Duration {
        // Without a clock, all that can expire has.
        let now =
            hostcalls::get_current_time().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        now.unwrap_or(Duration::from_nanos(u64::MAX))
    }

    fn call_store(
        &mut self,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        deadline: Duration,
    ) -> Result<(), Denial> {
        let cluster = self.property(&["xds", "cluster_name"]).unwrap_or_default();
        self.call(&String::from_utf8_lossy(&cluster), headers, body, deadline)
            .ok_or(Denial::StoreRefused(503))
    }

    fn swap_lease(
        &mut self,
        name: &str,
        lease: Duration,
        allows: &dyn Fn(Duration) -> bool,
    ) -> bool {
        locks::swap(name, lease, allows)
    }

    fn count(&mut self, name: &'static str, amount: usize) {
        self.plugin.count(name, amount);
    }
}
