//! Recognises an exchange, and words a refusal so that its client understands it.

mod content_type;
mod http;
pub mod listing;
mod mcp;
pub mod sse;

use serde::{Deserialize, Serialize};

pub use content_type::ContentType;

use crate::refusal::Refusal;

/// The protocol that an operator sets for a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// MCP where the request is JSON-RPC, and plain HTTP elsewhere.
    Auto,
    Http,
    Mcp,
    Chroma,
    Qdrant,
    /// A store that the settings describe by JSON paths.
    Memory,
}

impl Protocol {
    /// Whether a request body that starts like this is worth keeping for [`Conversation::new`].
    pub fn reads_request(self, start: &[u8]) -> bool {
        self != Self::Http && matches!(start.trim_ascii_start().first(), None | Some(b'{' | b'['))
    }
}

/// What a client is waiting for. It shapes refusals only: everything is scanned alike.
pub struct Conversation {
    protocol: Protocol,
    calls: mcp::Calls,
}

/// A whole response that stands in for a refused one.
pub struct Reply {
    pub status: u16,
    pub body: String,
}

impl Conversation {
    pub fn new(protocol: Protocol, request_body: &[u8]) -> Self {
        Self { protocol, calls: mcp::Calls::parse(request_body) }
    }

    pub fn refuse_response(&self, refusal: &Refusal) -> Reply {
        match self.calls.refuse_all(refusal) {
            // Clients take any other status for a broken connection.
            Some(body) => Reply { status: 200, body },
            None if self.protocol == Protocol::Mcp => {
                Reply { status: refusal.http_status(), body: mcp::unaddressed_error(refusal) }
            }
            None => Reply { status: refusal.http_status(), body: http::error(refusal) },
        }
    }

    /// The event that stands in for a stretch of a stream that was never cut into events.
    pub fn refuse_stream(&self, refusal: &Refusal) -> String {
        match self.calls.refuse_all(refusal) {
            Some(body) => sse::event("message", &body),
            None if self.protocol == Protocol::Mcp => sse::comment(refusal),
            None => sse::event("error", &http::error(refusal)),
        }
    }

    /// The event that stands in for one whose data was `data`.
    pub fn refuse_event(&self, data: &str, refusal: &Refusal) -> String {
        if data.trim().is_empty() {
            return sse::comment(refusal);
        }
        match mcp::Messages::parse(data).filter(|_| self.protocol != Protocol::Http) {
            Some(messages) => match messages.refuse(&self.calls, refusal) {
                Some(body) => sse::event("message", &body),
                None => sse::comment(refusal),
            },
            None => self.refuse_stream(refusal),
        }
    }
}
