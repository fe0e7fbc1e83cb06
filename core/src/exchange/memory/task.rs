//! Runs the errands of `memory::read` and `memory::write`, and sends what they end with.

use std::rc::Rc;
use std::time::Duration;

use super::{Memory, Stage};
use crate::errands::{Reply, Slot};
use crate::exchange::background::drive;
use crate::exchange::head::Head;
use crate::exchange::host::{Flow, Host};
use crate::judge::{Fate, Ruling};
use crate::memory::Denial;
use crate::memory::visit::Errand;
use crate::policy::Tool;
use crate::protocol::Conversation;
use crate::refusal::Refusal;

const STORE_PATIENCE: Duration = Duration::from_secs(30);
/// A lock whose holder has died is free again after this.
const LEASE: Duration = Duration::from_secs(120);

impl Memory {
    /// Outside Envoy's own callbacks, what was paused must be resumed.
    pub fn on_wake(&mut self, host: &mut impl Host) {
        if let Some((name, slot)) = self.wanted_lock.take() {
            self.lock(host, name, slot);
        }
        match (self.advance(host), self.stage) {
            (Flow::Continue, Stage::Forwarded) => host.resume_request(),
            (Flow::Continue, _) => host.resume(),
            (Flow::Pause, _) => {}
        }
    }

    /// Runs the task until it must wait.
    pub(super) fn advance(&mut self, host: &mut impl Host) -> Flow {
        while let Some(work) = &mut self.work {
            let ending = drive(&Rc::clone(&self.case), host, || work.task.finish());
            let flow = match (ending, work.visit.desk.next()) {
                (Some(ending), _) => ending.and_then(|body| self.send(host, &body)).map(Some),
                (None, Some((errand, slot))) => self.run(host, errand, slot),
                (None, None) => break,
            };
            match flow {
                Ok(Some(flow)) => return flow,
                Ok(None) => {}
                Err(refusal) => return self.refuse(host, refusal),
            }
        }
        Flow::Pause
    }

    /// `None` if the task may be able to go on.
    fn run(
        &mut self,
        host: &mut impl Host,
        errand: Errand,
        slot: Slot,
    ) -> Result<Option<Flow>, Refusal> {
        match errand {
            Errand::Forward(body) => {
                self.case.guard.settings.check_write(self.size, &body)?;
                if self.size > 0 {
                    if self.case.guard.settings.hold_headers {
                        host.set_request_header("content-length", Some(&body.len().to_string()));
                    }
                    host.replace_request_body(&body);
                }
                (self.stage, self.forwarded) = (Stage::Forwarded, slot);
                return Ok(Some(Flow::Continue));
            }
            Errand::Store(call) => {
                let own = [
                    (":method", call.method.as_str()),
                    (":path", &call.path),
                    ("accept-encoding", "identity"),
                ];
                let is_kept = |name: &str| {
                    !own.iter().any(|it| it.0 == name)
                        && !["content-length", "expect", "transfer-encoding"].contains(&name)
                };
                let theirs = self.headers.iter().filter(|(name, _)| is_kept(name));
                let theirs = theirs
                    .filter_map(|(name, value)| Some((name.as_str(), str::from_utf8(value).ok()?)));
                if !host.call_store(
                    own.into_iter().chain(theirs).collect(),
                    &call.body,
                    STORE_PATIENCE,
                    slot,
                ) {
                    return Err(Denial::StoreRefused(503).into());
                }
            }
            Errand::Lock(name) => self.lock(host, name, slot),
        }
        Ok(None)
    }

    fn lock(&mut self, host: &mut impl Host, name: String, slot: Slot) {
        let (now, lease) = (host.now(), host.now() + LEASE);
        if host.swap_lease(&name, lease, &|current| current <= now) {
            self.held_lock = Some((name, lease));
            slot.fill(Reply::default());
        } else {
            self.wanted_lock = Some((name, slot));
            host.wake_soon();
        }
    }

    pub fn unlock(&mut self, host: &mut impl Host) {
        if let Some((name, lease)) = self.held_lock.take() {
            host.swap_lease(&name, Duration::ZERO, &|current| current == lease);
        }
    }

    fn send(&mut self, host: &mut impl Host, body: &[u8]) -> Result<Flow, Refusal> {
        self.case.guard.settings.check_write(self.size, body)?;
        if self.case.guard.settings.hold_headers {
            host.set_response_header("content-length", Some(&body.len().to_string()));
        }
        host.replace_response_body(body);
        self.case.settle(Ruling::allowed());
        (self.stage, self.work) = (Stage::Sent, None);
        Ok(Flow::Continue)
    }

    pub(super) fn refuse(&mut self, host: &mut impl Host, refusal: Refusal) -> Flow {
        let scanned = self.work.take().and_then(|work| work.visit.refused.take());
        let notice =
            match scanned.map(|ruling| self.case.settle(ruling.into_refusal(refusal.clone()))) {
                Some(Fate::Refuse(notice)) => notice,
                _ => self.case.refuse(&Tool::None, refusal),
            };
        self.unlock(host);
        self.wanted_lock = None;
        let conversation = Conversation::new(self.protocol, &self.request);
        let flow = match &self.head {
            Some(head) => head.refuse(host, &conversation, &notice, &self.case.guard.settings),
            None => {
                Head::read(Vec::new()).reply(host, conversation.refuse_response(&notice), &notice)
            }
        };
        self.stage = if flow == Flow::Continue { Stage::Sent } else { Stage::Replied };
        flow
    }
}
