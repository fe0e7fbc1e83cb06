//! What an exchange asks of the proxy.

use std::time::Duration;

use crate::failure::Failure;
use crate::memory::Denial;
use crate::refusal::Refusal;

/// A lower-case name and its value, which need not be UTF-8.
pub type Header = (String, Vec<u8>);

/// Whether what the proxy has just shown may go on to the client.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    Continue,
    Pause,
}

pub trait Host {
    fn set_request_header(&mut self, name: &str, value: &str);
    fn request_body(&self, size: usize) -> Vec<u8>;

    fn response_headers(&self) -> Vec<Header>;
    fn remove_response_header(&mut self, name: &str);
    /// The `size` bytes in the proxy's buffer.
    fn response_body(&self, size: usize) -> Result<Vec<u8>, Failure>;
    fn replace_response_body(&mut self, body: &[u8]);
    /// Sends on what was paused. Once the upstream has ended, this ends the response.
    fn resume(&mut self);
    /// Answers in the upstream's place. Only possible until the headers have gone.
    fn reply(&mut self, status: u16, headers: &[Header], body: &[u8]);

    /// Starts a callout, whose answer goes to `Session::on_reply`.
    fn call_backend(
        &mut self,
        path: &str,
        request: &[u8],
        deadline: Duration,
    ) -> Result<(), Failure>;
    /// Asks for a call to `Session::on_wake`, outside any other callback.
    fn wake_soon(&mut self);
    /// Counts and logs the fate of one body or event.
    fn record(&mut self, refusal: Option<&Refusal>);
}

/// What a memory route asks as well.
pub trait MemoryHost: Host {
    fn request_headers(&self) -> Vec<Header>;
    fn remove_request_header(&mut self, name: &str);
    fn replace_request_body(&mut self, body: &[u8]);
    fn resume_request(&mut self);
    fn set_response_header(&mut self, name: &str, value: &str);
    /// One of Envoy's attributes.
    fn property(&self, path: &[&str]) -> Option<Vec<u8>>;
    /// Since 1970.
    fn now(&self) -> Duration;
    /// Starts a callout to the route's own upstream.
    fn call_store(
        &mut self,
        headers: Vec<(&str, &str)>,
        body: &[u8],
        deadline: Duration,
    ) -> Result<(), Denial>;
    /// Atomically sets when the lock `name` is next free, if `allows` the present value.
    /// All of the proxy's workers share the locks.
    fn swap_lease(
        &mut self,
        name: &str,
        lease: Duration,
        allows: &dyn Fn(Duration) -> bool,
    ) -> bool;
    fn count(&mut self, name: &'static str, amount: usize);
}
