//! Recognises an exchange, and words a refusal so that its client understands it.

mod content_type;
mod framing;
mod http;
pub mod llm;
mod mcp;
pub mod sse;

use serde::{Deserialize, Serialize};

pub use content_type::ContentType;
pub use framing::{Frame, Framing, Splitter};
pub(crate) use mcp::Messages;

use crate::policy::Tool;
use crate::refusal::Notice;

/// The protocol that an operator sets for a route.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    /// MCP where the request is JSON-RPC, and plain HTTP elsewhere. Tool results in a request to
    /// an LLM's path are scanned too.
    Auto,
    Http,
    Mcp,
    /// Tool results in requests are scanned, and replies are not.
    Llm,
    Chroma,
    Qdrant,
    /// A store that the settings describe by JSON paths.
    Memory,
}

impl Protocol {
    pub fn is_store(self) -> bool {
        matches!(self, Self::Chroma | Self::Qdrant | Self::Memory)
    }
}

/// What a client is waiting for. It shapes refusals and names the tool: all is scanned alike.
pub struct Conversation {
    protocol: Protocol,
    calls: mcp::Calls,
    /// Without a request of its own, an event stream may carry the results of other exchanges.
    has_request: bool,
    /// The filter could not keep the request, so any tool may have been called.
    pub is_request_lost: bool,
}

/// A whole response that stands in for a refused one.
pub struct LocalReply {
    pub status: u16,
    pub body: String,
}

impl Conversation {
    pub fn new(protocol: Protocol, request_body: &[u8]) -> Self {
        Self {
            protocol,
            calls: mcp::Calls::parse(request_body),
            has_request: !request_body.is_empty(),
            is_request_lost: false,
        }
    }

    /// The tool behind the whole response, as far as the request shows it.
    pub fn tool(&self, framing: Option<Framing>) -> Tool {
        let is_shared = framing == Some(Framing::Events)
            && !self.has_request
            && self.protocol != Protocol::Http;
        self.calls.tool().unwrap_or(if is_shared || self.is_request_lost {
            Tool::Unknown
        } else {
            Tool::None
        })
    }

    /// The tool behind one frame.
    pub fn tool_of(&self, data: &str) -> Tool {
        match self.tool(Some(Framing::Events)) {
            Tool::Unknown
                if self.calls.tool().is_none()
                    && !data.contains("jsonrpc")
                    && !data.contains("\\u") =>
            {
                Tool::None
            }
            tool => tool,
        }
    }

    pub(crate) fn messages(&self, data: &str) -> Option<Messages> {
        (self.protocol != Protocol::Http).then(|| Messages::parse(data))?
    }

    /// See [`Messages::complete`].
    pub(crate) fn complete(&self, batch: Messages, rest: &str, notice: &Notice) -> Option<String> {
        batch.complete(rest, &self.calls, notice)
    }

    pub fn refuse_response(&self, notice: &Notice) -> LocalReply {
        let status = notice.refusal.http_status();
        match self.calls.refuse_all(notice) {
            // Clients take any other status for a broken connection.
            Some(body) => LocalReply { status: 200, body },
            None if self.protocol == Protocol::Mcp => {
                LocalReply { status, body: mcp::unaddressed_error(notice) }
            }
            None => LocalReply { status, body: http::error(notice) },
        }
    }

    /// What stands in for a stretch of a stream that was never read as frames.
    pub fn refuse_stream(&self, framing: Framing, notice: &Notice) -> String {
        match self.calls.refuse_all(notice) {
            _ if framing == Framing::Lines => self.refuse_response(notice).body + "\n",
            Some(body) => sse::event("message", &body),
            None if self.protocol == Protocol::Mcp => sse::comment(notice),
            None => sse::event("error", &http::error(notice)),
        }
    }

    pub fn refuse_frame(&self, framing: Framing, frame: &Frame, notice: &Notice) -> String {
        let bytes = frame.bytes();
        let data = framing.parse(bytes).data;
        let messages = match frame {
            _ if framing == Framing::Lines || self.protocol == Protocol::Http => None,
            Frame::Whole(_) => Messages::parse(&data),
            Frame::Overflow(_) => Messages::from_start(&data),
            // Only a call from another exchange can still be without its answer.
            Frame::OverflowEnd(_) if self.calls.tool().is_some() => None,
            Frame::OverflowEnd(_) => Messages::from_end(&String::from_utf8_lossy(bytes)),
        };
        match (messages.map(|it| it.refuse(&self.calls, notice)), frame) {
            (Some(Some(body)), _) => sse::id_line(bytes) + &sse::event("message", &body),
            (Some(None), _) => sse::comment(notice),
            (None, Frame::OverflowEnd(_)) => String::new(),
            (None, _) if framing == Framing::Events && data.trim().is_empty() => {
                sse::comment(notice)
            }
            (None, _) => self.refuse_stream(framing, notice),
        }
    }
}

/// Whether a sender's id can be repeated in a refusal: it is a number, a UUID or the like, and has
/// too few other letters for words.
fn is_token(id: &str) -> bool {
    let count = |is: fn(&u8) -> bool| id.bytes().filter(is).count();
    id.len() <= 80
        && id.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_:./#".contains(&b))
        && 2 * count(|b| b.is_ascii_alphabetic() && !b.is_ascii_hexdigit())
            <= 6 + count(u8::is_ascii_digit)
}
