//! A response that is judged in one piece. It waits in Envoy's buffer, so a clean one is never
//! written, and can't be altered or overrun a limit.

use std::mem;
use std::rc::Rc;

use super::background::drive;
use super::body::Incoming;
use super::host::{Flow, Host};
use crate::errands::Task;
use crate::extract::Spelling;
use crate::failure::Failure;
use crate::judge::{Case, Fate, Ruling};
use crate::refusal::Notice;
use crate::room::Hold;

pub struct Whole {
    case: Rc<Case>,
    incoming: Rc<Incoming>,
    stage: Stage,
    /// What Envoy's buffer holds.
    size: usize,
    has_trailers: bool,
    /// A gRPC client takes its status from the trailers.
    for_trailers: Option<Notice>,
}

enum Stage {
    Receiving(Hold),
    Judging(Task<'static, (Ruling, Option<Spelling>)>),
    /// The ruling has gone into the body. Whatever the upstream still sends is dropped.
    Sent,
    /// Envoy answers in the upstream's place.
    Replied,
}

impl Whole {
    pub fn new(case: Rc<Case>, incoming: Incoming) -> Self {
        let stage = Stage::Receiving(case.guard.room.hold(true));
        Self {
            case,
            incoming: Rc::new(incoming),
            stage,
            size: 0,
            has_trailers: false,
            for_trailers: None,
        }
    }

    pub fn on_headers(&mut self, host: &mut impl Host) -> Flow {
        let (head, settings) = (&self.incoming.head, &self.case.guard.settings);
        if let Err(failure) = head.encoding.and(settings.check_size(head.length.unwrap_or(0))) {
            let notice = self.case.refuse(&self.incoming.tool(), failure);
            self.stage = Stage::Replied;
            return head.reply(host, self.incoming.conversation.refuse_response(&notice), &notice);
        }
        if settings.hold_headers {
            return Flow::Pause;
        }
        host.set_response_header("content-length", None);
        Flow::Continue
    }

    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        match &mut self.stage {
            Stage::Receiving(hold) => {
                self.size = size;
                match self.case.guard.settings.check_size(size).and_then(|()| hold.resize(size)) {
                    Ok(()) if is_end => self.on_end(host),
                    Ok(()) => Flow::Pause,
                    Err(failure) => self.fail(host, failure),
                }
            }
            Stage::Sent => {
                host.replace_response_body(&[]);
                Flow::Continue
            }
            Stage::Judging(_) | Stage::Replied => Flow::Pause,
        }
    }

    pub fn on_trailers(&mut self, host: &mut impl Host) -> Flow {
        self.has_trailers = true;
        self.refuse_in_trailers(host);
        self.on_end(host)
    }

    fn on_end(&mut self, host: &mut impl Host) -> Flow {
        match mem::replace(&mut self.stage, Stage::Sent) {
            Stage::Receiving(hold) => match host.response_body(self.size) {
                Ok(body) => {
                    let (case, incoming) = (Rc::clone(&self.case), Rc::clone(&self.incoming));
                    self.stage = Stage::Judging(Task::new(async move {
                        incoming.judge(&case, body, hold).await
                    }));
                    self.advance(host)
                }
                Err(failure) => self.fail(host, failure),
            },
            Stage::Sent => Flow::Continue,
            waiting => {
                self.stage = waiting;
                Flow::Pause
            }
        }
    }

    pub fn on_wake(&mut self, host: &mut impl Host) {
        if self.advance(host) == Flow::Continue {
            host.resume();
        }
    }

    pub fn is_waiting(&self) -> bool {
        matches!(self.stage, Stage::Receiving(_) | Stage::Judging(_))
    }

    fn advance(&mut self, host: &mut impl Host) -> Flow {
        let Stage::Judging(task) = &mut self.stage else { return Flow::Pause };
        let Some((mut ruling, spelling)) = drive(&self.case, host, || task.finish()) else {
            return Flow::Pause;
        };
        if let (Fate::Rewrite(rest), Some(spelling)) = (&mut ruling.fate, spelling)
            && let Err(failure) = self.write(host, spelling.encode(mem::take(rest)))
        {
            ruling = ruling.into_refusal(failure.into());
        }
        self.stage = Stage::Sent;
        match self.case.settle(ruling) {
            Fate::Pass | Fate::Rewrite(_) => Flow::Continue,
            Fate::Refuse(notice) => self.refuse(host, &notice),
        }
    }

    fn write(&self, host: &mut impl Host, body: Vec<u8>) -> Result<(), Failure> {
        let (body, settings) =
            (self.incoming.head.encoding?.encode(body), &self.case.guard.settings);
        settings.check_write(self.size, &body)?;
        if settings.hold_headers {
            // They describe the body as it was.
            for name in ["content-length", "content-digest", "content-md5", "etag", "repr-digest"] {
                host.set_response_header(name, None);
            }
        }
        host.replace_response_body(&body);
        Ok(())
    }

    fn fail(&mut self, host: &mut impl Host, failure: Failure) -> Flow {
        let notice = self.case.refuse(&self.incoming.tool(), failure);
        self.refuse(host, &notice)
    }

    fn refuse(&mut self, host: &mut impl Host, notice: &Notice) -> Flow {
        let Incoming { head, conversation } = &*self.incoming;
        let flow = head.refuse(host, conversation, notice, &self.case.guard.settings);
        self.stage = if flow == Flow::Continue { Stage::Sent } else { Stage::Replied };
        self.for_trailers = (head.is_grpc && flow == Flow::Continue).then(|| notice.clone());
        self.refuse_in_trailers(host);
        flow
    }

    fn refuse_in_trailers(&mut self, host: &mut impl Host) {
        if let Some(notice) = self.for_trailers.take_if(|_| self.has_trailers) {
            // PERMISSION_DENIED and UNAVAILABLE, as Envoy gives them when headers are held.
            host.set_response_trailer(
                "grpc-status",
                if notice.refusal.http_status() == 403 { "7" } else { "14" },
            );
            host.set_response_trailer("grpc-message", &notice.to_string());
        }
    }
}
