//! The state machine of one request and its response.
//!
//! Envoy crashes or leaks if a filter writes or resumes at the wrong moment. The rules are in
//! docs/architecture.md, and the pretend host in `tests` enforces them.

mod carry;
mod head;
mod host;
mod identity;
mod judge;
mod memory;
mod session;
mod stream;
mod whole;

use std::rc::Rc;

pub use host::{Flow, Header, Host, MemoryHost};
pub use memory::VERIFIED_HEADER;
pub use session::Session;

use crate::failure::Failure;
use crate::memory::Keys;
use crate::memory::stores::{Store, store};
use crate::patterns::Patterns;
use crate::protocol::Conversation;
use crate::settings::{Settings, SettingsError};
use crate::wire::Verdict;
use head::Head;
use stream::Stream;
use whole::Whole;

/// A configuration, checked and compiled once for all exchanges.
pub struct Guard {
    pub settings: Settings,
    pub(crate) patterns: Patterns,
    /// On a memory route.
    pub(crate) keys: Option<Keys>,
}

impl Guard {
    /// `keys` is the text of the memory keys' variable.
    pub fn new(settings: Settings, keys: Option<&str>) -> Result<Self, SettingsError> {
        settings.check()?;
        let keys = store(settings.protocol, &settings.memory).map(|_| Keys::parse(keys));
        let keys = keys.transpose().map_err(|error| SettingsError::new("memory", error))?;
        Ok(Self { patterns: Patterns::new(&settings.patterns)?, settings, keys })
    }

    pub fn is_memory_route(&self) -> bool {
        self.store().is_some()
    }

    fn store(&self) -> Option<&dyn Store> {
        store(self.settings.protocol, &self.settings.memory)
    }
}

/// A response that is scanned.
struct Exchange {
    guard: Rc<Guard>,
    state: State,
}

enum State {
    /// Holds the request's body so far, if a refusal might need it.
    Request(Option<Vec<u8>>),
    Whole(Whole),
    Stream(Stream),
    /// The response has no body.
    Done,
}

impl Exchange {
    fn new(guard: Rc<Guard>) -> Self {
        Self { guard, state: State::Request(Some(Vec::new())) }
    }

    fn on_request_headers(&mut self, host: &mut impl Host) {
        host.set_request_header("accept-encoding", "identity");
    }

    /// The request is only watched, never held. `size` is that of the new chunk.
    fn on_request_body(&mut self, host: &mut impl Host, size: usize) {
        let State::Request(kept @ Some(_)) = &mut self.state else { return };
        let settings = &self.guard.settings;
        *kept = kept.take().filter(|body| body.len() + size <= settings.max_body_bytes);
        if let Some(body) = kept {
            body.extend(host.request_body(size));
        }
        *kept = kept.take().filter(|body| settings.protocol.reads_request(body));
    }

    fn on_response_headers(&mut self, host: &mut impl Host, is_end: bool) -> Flow {
        let State::Request(request) = std::mem::replace(&mut self.state, State::Done) else {
            return Flow::Continue;
        };
        if is_end {
            return Flow::Continue;
        }
        let guard = Rc::clone(&self.guard);
        let conversation = Conversation::new(guard.settings.protocol, &request.unwrap_or_default());
        let head = Head::read(host.response_headers());
        if head.is_plain_event_stream() {
            host.remove_response_header("content-length");
            self.state = State::Stream(Stream::new(guard, conversation, head.charset));
            return Flow::Continue;
        }
        let mut whole = Whole::new(guard, conversation, head);
        let flow = whole.on_headers(host);
        self.state = State::Whole(whole);
        flow
    }

    /// `size` is all that Envoy's buffer holds.
    fn on_response_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        match &mut self.state {
            State::Whole(whole) => whole.on_body(host, size, is_end),
            State::Stream(stream) => stream.on_body(host, size, is_end),
            State::Request(_) | State::Done => Flow::Continue,
        }
    }

    /// A response with trailers never shows its end to `on_response_body`.
    fn on_response_trailers(&mut self, host: &mut impl Host) -> Flow {
        match &mut self.state {
            State::Whole(whole) => whole.on_end(host),
            State::Stream(stream) => stream.on_end(host),
            State::Request(_) | State::Done => Flow::Continue,
        }
    }

    fn on_verdict(&mut self, host: &mut impl Host, verdict: Result<Verdict, Failure>) {
        match &mut self.state {
            State::Whole(whole) => whole.on_verdict(host, verdict),
            State::Stream(stream) => stream.on_verdict(host, verdict),
            State::Request(_) | State::Done => {}
        }
    }

    /// Follows [`Host::wake_soon`].
    fn on_wake(&mut self, host: &mut impl Host) {
        if let State::Stream(stream) = &mut self.state {
            stream.release(host);
        }
    }
}

#[cfg(test)]
mod tests;
