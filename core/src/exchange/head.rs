//! What a response's headers say about its body.

use super::host::Header;
use crate::compression::Encoding;
use crate::extract::{encode, is_ascii_compatible};
use crate::failure::Failure;
use crate::protocol::{ContentType, Conversation};
use crate::refusal::Refusal;
use crate::settings::Settings;

/// A client needs these to carry on after a refusal. All others are the sender's text.
const KEPT_IN_REFUSALS: [&str; 6] = [
    "access-control-allow-credentials",
    "access-control-allow-origin",
    "access-control-expose-headers",
    "mcp-protocol-version",
    "mcp-session-id",
    "vary",
];

pub struct Head {
    pub encoding: Result<Encoding, Failure>,
    pub charset: Option<String>,
    pub is_event_stream: bool,
    kept: Vec<Header>,
}

impl Head {
    pub fn read(mut headers: Vec<Header>) -> Self {
        let value = |wanted: &str| {
            let values = headers.iter().filter(|(name, _)| name == wanted);
            values.map(|(_, value)| String::from_utf8_lossy(value)).collect::<Vec<_>>().join(",")
        };
        let encoding = Encoding::parse(&value("content-encoding"));
        let ContentType { is_event_stream, charset } = ContentType::parse(&value("content-type"));
        headers.retain(|(name, _)| KEPT_IN_REFUSALS.contains(&name.as_str()));
        Self { encoding, charset, is_event_stream, kept: headers }
    }

    /// Whether the body can be cut into events as it comes. Otherwise it is judged whole.
    pub fn is_plain_event_stream(&self) -> bool {
        self.is_event_stream
            && self.encoding == Ok(Encoding::Identity)
            && is_ascii_compatible(self.charset.as_deref())
    }

    /// A refusal in the form that these headers promised.
    pub fn refusal_body(
        &self,
        conversation: &Conversation,
        refusal: &Refusal,
        settings: &Settings,
    ) -> Vec<u8> {
        let body = match self.is_event_stream {
            true => conversation.refuse_stream(refusal),
            false => conversation.refuse_response(refusal).body,
        };
        // Request ids are echoed, so a client could make this too large to write.
        let fits = body.len() < settings.buffer_limit_bytes / 4;
        let body = if fits { body } else { refusal.to_string() };
        self.encoding.unwrap_or(Encoding::Identity).encode(encode(body, self.charset.as_deref()))
    }

    pub fn refusal_headers(&self, code: &str) -> Vec<Header> {
        let own = [
            ("content-type", "application/json"),
            ("cache-control", "no-store"),
            ("x-toolgate-refusal", code),
        ];
        let own = own.into_iter().map(|(name, value)| (name.into(), value.into()));
        own.chain(self.kept.iter().cloned()).collect()
    }
}
