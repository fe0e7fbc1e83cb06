//! A request to an LLM. It is held whole, and each flagged tool result in it is replaced.

use std::mem;
use std::rc::Rc;

use super::background::{Job, drive};
use super::head::Head;
use super::host::{Flow, Host};
use crate::compression::Encoding;
use crate::errands::{Task, in_order};
use crate::failure::Failure;
use crate::json::{span, splice};
use crate::judge::{Case, Replacement};
use crate::policy::Tool;
use crate::protocol::llm::{ToolResult, tool_results};
use crate::protocol::{Conversation, Protocol};
use crate::refusal::{Notice, Refusal};
use crate::room::Hold;

/// The request as it came.
pub struct Sent {
    pub body: Vec<u8>,
    pub encoding: Result<Encoding, Failure>,
    pub hold: Hold,
}

enum Stopped {
    Unread(Failure),
    /// One result's, which is on the record already.
    Refused(Notice),
}

impl From<Failure> for Stopped {
    fn from(failure: Failure) -> Self {
        Self::Unread(failure)
    }
}

impl Sent {
    /// Judges it without anybody waiting.
    pub fn observe(self, case: &Case) -> Job {
        Job::new(case, async move |case| {
            if let Err(Stopped::Unread(failure)) = self.judge(case).await {
                case.observe(&Tool::None, failure);
            }
        })
    }

    /// The body that goes on in its place, if any result is replaced.
    async fn judge(mut self, case: &Case) -> Result<Option<Vec<u8>>, Stopped> {
        let (settings, size, encoding) = (&case.guard.settings, self.body.len(), self.encoding?);
        let body = encoding.decode(self.body, settings.max_body_bytes)?;
        self.hold.resize(size.max(body.len()))?;
        let body = String::from_utf8(body).map_err(|_| Failure::NotJson)?;
        let results = tool_results(&body)?;
        let rulings =
            in_order(results.iter().map(|result| case.guard.history.judge(case, result))).await;
        let mut replaced: Vec<(&ToolResult, Replacement)> = Vec::new();
        for (result, ruling) in results.iter().zip(rulings) {
            replaced.extend(ruling.map_err(Stopped::Refused)?.map(|it| (result, it)));
        }
        if replaced.is_empty() {
            return Ok(None);
        }
        let written = |is_terse: bool| {
            let edits = replaced.iter().map(|(result, replacement)| {
                let json = match replacement {
                    Replacement::Edited(json)
                        if !is_terse || json.len() <= result.content.len() =>
                    {
                        json.clone()
                    }
                    Replacement::Refusal(message) if !is_terse => result.saying(message, false),
                    _ => result.saying("[withheld]", true),
                };
                (span(&body, result.content), json)
            });
            let body = encoding.encode(splice(&body, edits).into());
            settings.check_write(size, &body).map(|()| Some(body))
        };
        // Where Envoy's limit was not raised, a long conversation may not grow by a byte.
        Ok(written(false).or_else(|_| written(true))?)
    }
}

pub struct HeldRequest {
    case: Rc<Case>,
    stage: Stage,
    /// What Envoy's buffer holds.
    size: usize,
}

enum Stage {
    Receiving(Sent),
    Judging(Task<'static, Result<Option<Vec<u8>>, Stopped>>),
    Forwarded,
    /// Envoy answers in the LLM's place.
    Replied,
}

impl HeldRequest {
    pub fn new(case: Rc<Case>, sent: Sent) -> Self {
        Self { case, stage: Stage::Receiving(sent), size: 0 }
    }

    pub fn on_headers(&mut self, host: &mut impl Host) -> Flow {
        if self.case.guard.settings.hold_headers {
            return Flow::Pause;
        }
        host.set_request_header("content-length", None);
        Flow::Continue
    }

    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        let Stage::Receiving(sent) = &mut self.stage else { return Flow::Pause };
        self.size = size;
        match self.case.guard.settings.check_size(size).and_then(|()| sent.hold.resize(size)) {
            Ok(()) if is_end => self.on_end(host),
            Ok(()) => Flow::Pause,
            Err(failure) => self.refuse(host, failure.into()),
        }
    }

    pub fn on_end(&mut self, host: &mut impl Host) -> Flow {
        let Stage::Receiving(sent) = mem::replace(&mut self.stage, Stage::Replied) else {
            return Flow::Pause;
        };
        let (case, body) = (Rc::clone(&self.case), host.request_body(self.size));
        self.stage =
            Stage::Judging(Task::new(
                async move { Sent { body: body?, ..sent }.judge(&case).await },
            ));
        self.advance(host)
    }

    pub fn on_wake(&mut self, host: &mut impl Host) {
        if self.advance(host) == Flow::Continue {
            host.resume_request();
        }
    }

    pub fn has_replied(&self) -> bool {
        matches!(self.stage, Stage::Replied)
    }

    /// The upstream has answered. If it did so before it had the body, it never gets that.
    pub fn on_response(&mut self) {
        self.stage = Stage::Forwarded;
    }

    fn advance(&mut self, host: &mut impl Host) -> Flow {
        let Stage::Judging(task) = &mut self.stage else { return Flow::Pause };
        match drive(&self.case, host, || task.finish()) {
            None => return Flow::Pause,
            Some(Err(stopped)) => return self.refuse(host, stopped),
            Some(Ok(None)) => {}
            Some(Ok(Some(body))) => {
                if self.case.guard.settings.hold_headers {
                    host.set_request_header("content-length", Some(&body.len().to_string()));
                }
                host.replace_request_body(&body);
            }
        }
        self.stage = Stage::Forwarded;
        Flow::Continue
    }

    /// A client retries after a 503, which is better than a conversation with holes in it.
    fn refuse(&mut self, host: &mut impl Host, stopped: Stopped) -> Flow {
        let notice = match stopped {
            Stopped::Unread(failure) => self.case.refuse(&Tool::None, failure),
            Stopped::Refused(notice) => notice,
        };
        let mut reply = Conversation::new(Protocol::Llm, &[]).refuse_response(&notice);
        reply.status = match notice.refusal {
            Refusal::Unjudged(failure) if failure.code() == "too_large" => 413,
            Refusal::Unjudged(failure) if failure.is_permanent() => 400,
            _ => reply.status,
        };
        self.stage = Stage::Replied;
        Head::read(Vec::new()).reply(host, reply, &notice)
    }
}
