//! What an exchange asks of the proxy.

use std::time::Duration;

use crate::failure::Failure;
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

    /// Starts a callout, whose answer goes to `Exchange::on_verdict`.
    fn call_backend(&mut self, request: &[u8], deadline: Duration) -> Result<(), Failure>;
    /// Asks for a call to `Exchange::on_wake`, outside any other callback.
    fn wake_soon(&mut self);
    /// Counts and logs the fate of one body or event.
    fn record(&mut self, refusal: Option<&Refusal>);
}
