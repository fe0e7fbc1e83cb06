//! What an exchange asks of the proxy.

use std::borrow::Cow;
use std::time::Duration;

use super::background::Job;
use crate::errands::{Callout, Slot};
use crate::failure::Failure;

/// A lower-case name and its value, which need not be UTF-8.
pub type Header = (String, Vec<u8>);

/// All the values of one header, as a list.
pub(super) fn header<'a>(headers: &'a [Header], wanted: &str) -> Cow<'a, str> {
    let values = headers.iter().filter(|(name, _)| name == wanted);
    let values = values.map(|(_, value)| String::from_utf8_lossy(value));
    values.reduce(|list, value| format!("{list},{value}").into()).unwrap_or_default()
}

/// Whether what the proxy has just shown may go on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Pause,
}

/// What can be asked without a stream.
pub trait Outside {
    /// Starts a callout, and says whether it could. The proxy later fills `slot`, and wakes the
    /// session or the background that asked.
    fn call_backend(&mut self, callout: &Callout, traceparent: Option<&str>, slot: Slot) -> bool;
    /// Hands `job` to the background, which outlives streams.
    fn detach(&mut self, job: Job);
    fn count(&mut self, name: &str, amount: usize);
    fn log(&mut self, line: &str);
    /// Since 1970.
    fn now(&self) -> Duration;
}

pub trait Host: Outside {
    fn request_headers(&self) -> Vec<Header>;
    /// `None` removes it.
    fn set_request_header(&mut self, name: &str, value: Option<&str>);
    /// The `size` bytes in the proxy's buffer.
    fn request_body(&self, size: usize) -> Result<Vec<u8>, Failure>;
    fn replace_request_body(&mut self, body: &[u8]);
    fn resume_request(&mut self);

    fn response_headers(&self) -> Vec<Header>;
    fn set_response_header(&mut self, name: &str, value: Option<&str>);
    fn response_body(&self, size: usize) -> Result<Vec<u8>, Failure>;
    fn replace_response_body(&mut self, body: &[u8]);
    /// Only once trailers have come, and until they go.
    fn set_response_trailer(&mut self, name: &str, value: &str);
    /// Sends on what was paused. Once the upstream has ended, this ends the response.
    fn resume(&mut self);
    /// Answers in the upstream's place. Only possible until the headers have gone.
    fn reply(&mut self, status: u16, headers: &[Header], body: &[u8]);
    /// Asks for a call to `Session::on_wake`, outside any other callback.
    fn wake_soon(&mut self);

    /// One of Envoy's attributes.
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;
    /// Like `call_backend`, to the route's own upstream.
    fn call_store(
        &mut self,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        deadline: Duration,
        slot: Slot,
    ) -> bool;
    /// Atomically sets when the lock `name` is next free, if `allows` the present value.
    /// All of the proxy's workers share the locks.
    fn swap_lease(
        &mut self,
        name: &str,
        lease: Duration,
        allows: &dyn Fn(Duration) -> bool,
    ) -> bool;
}
