//! What a response's headers say about its body.

use super::host::{Flow, Header, Host, header};
use crate::compression::Encoding;
use crate::extract::{Spelling, is_ascii_compatible};
use crate::failure::Failure;
use crate::protocol::{ContentType, Conversation, Framing, LocalReply};
use crate::refusal::Notice;
use crate::settings::{PORTABLE_BUFFER_BYTES, Settings};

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
    pub status: u16,
    pub length: Option<usize>,
    pub encoding: Result<Encoding, Failure>,
    pub charset: Option<String>,
    pub framing: Option<Framing>,
    pub is_grpc: bool,
    kept: Vec<Header>,
}

impl Head {
    pub fn read(mut headers: Vec<Header>) -> Self {
        let value = |name| header(&headers, name);
        // gRPC compresses each message by itself.
        let is_plain = Encoding::parse(&value("grpc-encoding")) == Ok(Encoding::Identity);
        let encoding = if is_plain {
            Encoding::parse(&value("content-encoding"))
        } else {
            Err(Failure::Unreadable)
        };
        let ContentType { framing, is_grpc, charset } = ContentType::parse(&value("content-type"));
        let (status, length) =
            (value(":status").parse().unwrap_or(0), value("content-length").parse().ok());
        headers.retain(|(name, _)| KEPT_IN_REFUSALS.contains(&name.as_str()));
        Self { status, length, encoding, charset, framing, is_grpc, kept: headers }
    }

    /// How the body is cut up as it comes. `None` if it is judged whole.
    pub fn streamed(&self, settings: &Settings) -> Option<Framing> {
        // Lines often come in one long burst, which Envoy's own buffer holds better than a small write.
        let may_cut_lines =
            self.length.is_none() && settings.buffer_limit_bytes > PORTABLE_BUFFER_BYTES;
        let is_readable = self.encoding.is_ok_and(|it| it != Encoding::Zstd)
            && is_ascii_compatible(self.charset.as_deref());
        self.framing.filter(|&it| is_readable && (it == Framing::Events || may_cut_lines))
    }

    /// Answers in the upstream's place, which is possible until the headers have gone.
    pub fn reply(&self, host: &mut impl Host, reply: LocalReply, notice: &Notice) -> Flow {
        let own = [
            ("content-type", "application/json"),
            ("cache-control", "no-store"),
            ("x-toolgate-refusal", notice.refusal.code()),
            ("x-toolgate-id", &notice.id),
        ];
        let own = own.into_iter().map(|(name, value)| (name.into(), value.into()));
        let headers: Vec<Header> = own.chain(self.kept.iter().cloned()).collect();
        host.reply(reply.status, &headers, reply.body.as_bytes());
        Flow::Pause
    }

    /// Refuses a body that waits in Envoy's buffer. It goes on only if it now holds the refusal.
    pub fn refuse(
        &self,
        host: &mut impl Host,
        conversation: &Conversation,
        notice: &Notice,
        settings: &Settings,
    ) -> Flow {
        let (Ok(encoding), false) = (self.encoding, settings.hold_headers) else {
            return self.reply(host, conversation.refuse_response(notice), notice);
        };
        // The headers have gone, so the refusal takes the form that they promised.
        let body = match self.framing {
            // The trailers will hold the refusal.
            None if self.is_grpc => String::new(),
            Some(framing) => conversation.refuse_stream(framing, notice),
            None => conversation.refuse_response(notice).body,
        };
        // Request ids are echoed, so a client could make this too large to write.
        let fits = body.len() < settings.buffer_limit_bytes / 4;
        let body = Spelling::promised(self.charset.as_deref()).encode(if fits {
            body
        } else {
            notice.to_string()
        });
        host.replace_response_body(&encoding.encode(body));
        Flow::Continue
    }
}
