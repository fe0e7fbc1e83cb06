//! A response that is judged in one piece. It waits in Envoy's buffer, so a clean one is never
//! written, and can't be altered or overrun a limit.

use std::mem;
use std::rc::Rc;

use super::Guard;
use super::head::Head;
use super::host::{Flow, Host};
use super::judge::{self, Case, Progress, Ruling};
use crate::extract::{check_charset, decode, encode};
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::protocol::Conversation;
use crate::wire::Verdict;

pub struct Whole {
    guard: Rc<Guard>,
    conversation: Conversation,
    head: Head,
    stage: Stage,
    /// What Envoy's buffer holds.
    size: usize,
}

enum Stage {
    Receiving,
    Asked(Case),
    /// The ruling has gone into the body. Whatever the upstream still sends is dropped.
    Sent,
    /// Envoy answers in the upstream's place.
    Replied,
}

impl Whole {
    pub fn new(guard: Rc<Guard>, conversation: Conversation, head: Head) -> Self {
        Self { guard, conversation, head, stage: Stage::Receiving, size: 0 }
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
            Stage::Receiving if size > limit => {
                self.apply(host, Err(Failure::TooLarge { limit }.into()))
            }
            Stage::Receiving => {
                self.size = size;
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
        match self.stage {
            Stage::Receiving => {}
            Stage::Sent => return Flow::Continue,
            Stage::Asked(_) | Stage::Replied => return Flow::Pause,
        }
        let inspection = host.response_body(self.size).and_then(|body| self.inspect(body));
        let progress = judge::start(host, &self.guard, inspection);
        self.follow(host, progress)
    }

    pub fn on_verdict(&mut self, host: &mut impl Host, verdict: Result<Verdict, Failure>) {
        let Stage::Asked(case) = mem::replace(&mut self.stage, Stage::Replied) else { return };
        let progress = judge::finish(host, &self.guard, case, verdict);
        if self.follow(host, progress) == Flow::Continue {
            host.resume();
        }
    }

    fn follow(&mut self, host: &mut impl Host, progress: Progress) -> Flow {
        match progress {
            Progress::Ruled(ruling) => self.apply(host, ruling),
            Progress::Asked(case) => {
                self.stage = Stage::Asked(case);
                Flow::Pause
            }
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
        let ruling = ruling.and_then(|case| Ok(self.write_if_trimmed(host, &case)?));
        host.record(ruling.as_ref().err());
        self.stage = Stage::Sent;
        let Err(refusal) = ruling else { return Flow::Continue };
        match self.head.encoding {
            Ok(_) if !self.guard.settings.hold_headers => {
                let body =
                    self.head.refusal_body(&self.conversation, &refusal, &self.guard.settings);
                host.replace_response_body(&body);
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

    fn write_if_trimmed(&self, host: &mut impl Host, case: &Case) -> Result<(), Failure> {
        let Some(rest) = case.trimmed() else { return Ok(()) };
        let body = self.head.encoding?.encode(encode(rest.into(), self.head.charset.as_deref()));
        self.guard.settings.check_write(self.size, &body)?;
        if self.guard.settings.hold_headers {
            host.remove_response_header("content-length");
        }
        host.replace_response_body(&body);
        Ok(())
    }
}
