//! A response that is judged in one piece. It waits in Envoy's buffer, so a clean one is never
//! written, and can't be altered or overrun a limit.

use std::mem;
use std::rc::Rc;

use super::Guard;
use super::head::Head;
use super::host::{Flow, Host};
use super::judge::{self, Progress, Ruling};
use crate::compression::Encoding;
use crate::extract::{check_charset, decode, encode};
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::protocol::Conversation;
use crate::refusal::Refusal;
use crate::wire::Verdict;

pub struct Whole {
    guard: Rc<Guard>,
    conversation: Conversation,
    head: Head,
    stage: Stage,
}

enum Stage {
    Receiving {
        size: usize,
    },
    Asked(Inspection),
    /// The ruling has gone into the body. Whatever the upstream still sends is dropped.
    Sent,
    /// Envoy answers in the upstream's place.
    Replied,
}

impl Whole {
    pub fn new(guard: Rc<Guard>, conversation: Conversation, head: Head) -> Self {
        Self { guard, conversation, head, stage: Stage::Receiving { size: 0 } }
    }

    pub fn on_headers(&mut self, host: &mut impl Host) -> Flow {
        if let Err(failure) = self.head.encoding {
            return self.apply(host, Err(failure.into()));
        }
        if self.guard.settings.hold_headers {
            return Flow::Pause;
        }
        host.remove_response_header("content-length");
        Flow::Continue
    }

    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        let limit = self.guard.settings.max_body_bytes;
        match self.stage {
            Stage::Receiving { .. } if size > limit => {
                self.apply(host, Err(Failure::TooLarge { limit }.into()))
            }
            Stage::Receiving { .. } => {
                self.stage = Stage::Receiving { size };
                if is_end { self.on_end(host) } else { Flow::Pause }
            }
            Stage::Sent => {
                host.replace_response_body(&[]);
                Flow::Continue
            }
            Stage::Asked(_) | Stage::Replied => Flow::Pause,
        }
    }

    pub fn on_end(&mut self, host: &mut impl Host) -> Flow {
        let size = match self.stage {
            Stage::Receiving { size } => size,
            Stage::Sent => return Flow::Continue,
            Stage::Asked(_) | Stage::Replied => return Flow::Pause,
        };
        let inspection = host.response_body(size).and_then(|body| self.inspect(body));
        match judge::start(host, inspection) {
            Progress::Ruled(ruling) => self.apply(host, ruling),
            Progress::Asked(inspection) => {
                self.stage = Stage::Asked(inspection);
                Flow::Pause
            }
        }
    }

    pub fn on_verdict(&mut self, host: &mut impl Host, verdict: Result<Verdict, Failure>) {
        if let Stage::Asked(inspection) = mem::replace(&mut self.stage, Stage::Replied)
            && self.apply(host, judge::finish(inspection, verdict)) == Flow::Continue
        {
            host.resume();
        }
    }

    fn inspect(&self, body: Vec<u8>) -> Result<Inspection, Failure> {
        let body = self.head.encoding?.decode(body, self.guard.settings.max_body_bytes)?;
        check_charset(&body, self.head.charset.as_deref())?;
        let source = decode(&body, self.head.charset.as_deref()).into_owned();
        drop(body);
        Inspection::new(source, &self.guard.patterns)
    }

    fn apply(&mut self, host: &mut impl Host, ruling: Ruling) -> Flow {
        host.record(ruling.as_ref().err());
        self.stage = Stage::Sent;
        let Err(refusal) = ruling else { return Flow::Continue };
        match self.head.encoding {
            Ok(encoding) if !self.guard.settings.hold_headers => {
                host.replace_response_body(&self.refusal_body(&refusal, encoding));
                Flow::Continue
            }
            // An unknown encoding is refused before the headers go, held or not.
            _ => {
                let reply = self.conversation.refuse_response(&refusal);
                let headers = self.head.refusal_headers(refusal.code());
                host.reply(reply.status, &headers, reply.body.as_bytes());
                self.stage = Stage::Replied;
                Flow::Pause
            }
        }
    }

    /// A refusal in the form that the upstream's headers promised.
    fn refusal_body(&self, refusal: &Refusal, encoding: Encoding) -> Vec<u8> {
        let body = match self.head.is_event_stream {
            true => self.conversation.refuse_stream(refusal),
            false => self.conversation.refuse_response(refusal).body,
        };
        // Request ids are echoed, so a client could make this too large to write.
        let fits = body.len() < self.guard.settings.buffer_limit_bytes / 4;
        let body = if fits { body } else { refusal.to_string() };
        encoding.encode(encode(body, self.head.charset.as_deref()))
    }
}
