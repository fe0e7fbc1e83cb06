//! Carries out what an exchange asks for. An error from a host call means that the stream has
//! gone, so there is nobody left to tell.

use std::time::{Duration, UNIX_EPOCH};

use proxy_wasm::hostcalls;
use proxy_wasm::types::{BufferType, MapType};
use toolgate_core::errands::{Callout, Reply, Slot};
use toolgate_core::exchange::{Header, Host, Job, Outside};
use toolgate_core::failure::Failure;
use toolgate_core::settings::MAX_BODY_BYTES;

use crate::locks;
use crate::plugin::Plugin;

pub struct Envoy<'a> {
    pub plugin: &'a Plugin,
    /// `None` for the background.
    pub stream: Option<u32>,
}

/// Bytes that were not read must never be released.
fn read(buffer: BufferType, size: usize) -> Result<Vec<u8>, Failure> {
    let bytes = (size > 0).then(|| hostcalls::get_buffer(buffer, 0, size).ok()?).flatten();
    Some(bytes.unwrap_or_default()).filter(|bytes| bytes.len() == size).ok_or(Failure::Unreadable)
}

/// The reply to the callout that has just been answered. A body over the limit is cut.
pub fn callout_reply(headers: usize, size: usize) -> Reply {
    // A reply that broke off has no headers, and the SDK panics if one is asked for.
    let status = || hostcalls::get_map_value_bytes(MapType::HttpCallResponseHeaders, ":status");
    let status =
        (headers > 0).then(status).and_then(|it| str::from_utf8(&it.ok()??).ok()?.parse().ok());
    let body = || read(BufferType::HttpCallResponseBody, size.min(MAX_BODY_BYTES + 1)).ok();
    Reply { status, body: status.and_then(|_| body()).unwrap_or_default() }
}

impl Envoy<'_> {
    fn call(
        &self,
        cluster: &str,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        deadline: Duration,
        slot: Slot,
    ) -> bool {
        let body = Some(body).filter(|body| !body.is_empty());
        let token = hostcalls::dispatch_http_call(cluster, headers, body, Vec::new(), deadline);
        token.map(|token| self.plugin.expect_reply(token, slot, self.stream)).is_ok()
    }
}

impl Outside for Envoy<'_> {
    fn call_backend(&mut self, callout: &Callout, traceparent: Option<&str>, slot: Slot) -> bool {
        let mut headers = vec![
            (":method", "POST"),
            (":path", callout.path.as_str()),
            (":authority", "toolgate"),
            ("content-type", "application/json"),
        ];
        headers.extend(self.plugin.authorization.as_deref().map(|value| ("authorization", value)));
        headers.extend(traceparent.map(|value| ("traceparent", value)));
        let cluster = &self.plugin.guard.settings.backend_cluster;
        let is_sent = self.call(cluster, headers, &callout.body, callout.deadline, slot);
        if !is_sent {
            log::warn!(
                "Toolgate can't call the cluster {cluster:?}: it is unknown or has no healthy host"
            );
        }
        is_sent
    }

    fn detach(&mut self, job: Job) {
        self.plugin.detach(job, self.stream.is_some());
    }

    fn count(&mut self, name: &str, amount: usize) {
        self.plugin.count(name, amount);
    }

    fn log(&mut self, line: &str) {
        log::warn!("{line}");
    }

    fn now(&self) -> Duration {
        // Without a clock, all that can expire has.
        let now =
            hostcalls::get_current_time().ok().and_then(|it| it.duration_since(UNIX_EPOCH).ok());
        now.unwrap_or(Duration::from_nanos(u64::MAX))
    }
}

impl Host for Envoy<'_> {
    fn request_headers(&self) -> Vec<Header> {
        hostcalls::get_map_bytes(MapType::HttpRequestHeaders).unwrap_or_default()
    }

    fn set_request_header(&mut self, name: &str, value: Option<&str>) {
        let _ = hostcalls::set_map_value(MapType::HttpRequestHeaders, name, value);
    }

    fn request_body(&self, size: usize) -> Result<Vec<u8>, Failure> {
        read(BufferType::HttpRequestBody, size)
    }

    fn replace_request_body(&mut self, body: &[u8]) {
        let _ = hostcalls::set_buffer(BufferType::HttpRequestBody, 0, i32::MAX as usize, body);
    }

    fn resume_request(&mut self) {
        let _ = hostcalls::resume_http_request();
    }

    fn response_headers(&self) -> Vec<Header> {
        hostcalls::get_map_bytes(MapType::HttpResponseHeaders).unwrap_or_default()
    }

    fn set_response_header(&mut self, name: &str, value: Option<&str>) {
        let _ = hostcalls::set_map_value(MapType::HttpResponseHeaders, name, value);
    }

    fn response_body(&self, size: usize) -> Result<Vec<u8>, Failure> {
        read(BufferType::HttpResponseBody, size)
    }

    fn replace_response_body(&mut self, body: &[u8]) {
        let _ = hostcalls::set_buffer(BufferType::HttpResponseBody, 0, i32::MAX as usize, body);
    }

    fn set_response_trailer(&mut self, name: &str, value: &str) {
        let _ = hostcalls::set_map_value(MapType::HttpResponseTrailers, name, Some(value));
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

    fn wake_soon(&mut self) {
        self.stream.into_iter().for_each(|id| self.plugin.wake_soon(id));
    }

    fn property(&self, path: &[&str]) -> Option<Vec<u8>> {
        hostcalls::get_property(path.into()).ok().flatten()
    }

    fn call_store(
        &mut self,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        deadline: Duration,
        slot: Slot,
    ) -> bool {
        let cluster = self.property(&["xds", "cluster_name"]).unwrap_or_default();
        self.call(&String::from_utf8_lossy(&cluster), headers, body, deadline, slot)
    }

    fn swap_lease(
        &mut self,
        name: &str,
        lease: Duration,
        allows: &dyn Fn(Duration) -> bool,
    ) -> bool {
        locks::swap(name, lease, allows)
    }
}
