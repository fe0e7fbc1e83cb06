//! Runs the errands of `memory::read` and `memory::write`, and sends what they end with.

use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::{Memory, Stage};
use crate::exchange::head::Head;
use crate::exchange::host::{Flow, MemoryHost};
use crate::memory::errands::{Errand, Reply};
use crate::protocol::Conversation;
use crate::refusal::Refusal;

const STORE_PATIENCE: Duration = Duration::from_secs(30);
/// A lock whose holder has died is free again after this.
const LEASE: Duration = Duration::from_secs(120);

impl Memory {
    pub fn on_reply(&mut self, host: &mut impl MemoryHost, reply: Reply) {
        self.desk.reply.set(Some(reply));
        self.go_on(host);
    }

    pub fn on_wake(&mut self, host: &mut impl MemoryHost) {
        if let Some(name) = self.wanted_lock.take() {
            self.desk.errand.set(Some(Errand::Lock(name)));
            self.go_on(host);
        }
    }

    /// Outside Envoy's own callbacks, what was paused must be resumed.
    fn go_on(&mut self, host: &mut impl MemoryHost) {
        match (self.advance(host), self.stage) {
            (Flow::Continue, Stage::Forwarded) => host.resume_request(),
            (Flow::Continue, _) => host.resume(),
            (Flow::Pause, _) => {}
        }
    }

    /// Runs the task until it must wait.
    pub(super) fn advance(&mut self, host: &mut impl MemoryHost) -> Flow {
        while let Some(task) = &mut self.task {
            let poll = task.as_mut().poll(&mut Context::from_waker(Waker::noop()));
            self.desk.counts.take().into_iter().for_each(|(name, amount)| host.count(name, amount));
            let flow = match (poll, self.desk.errand.take()) {
                (Poll::Ready(ending), _) => {
                    ending.and_then(|body| self.send(host, &body)).map(Some)
                }
                (Poll::Pending, Some(errand)) => self.run(host, errand),
                (Poll::Pending, None) => break,
            };
            match flow {
                Ok(Some(flow)) => return flow,
                Ok(None) => self.desk.reply.set(Some(Reply::default())),
                Err(refusal) => return self.refuse(host, refusal),
            }
        }
        Flow::Pause
    }

    /// `None` if the errand is done at once.
    fn run(&mut self, host: &mut impl MemoryHost, errand: Errand) -> Result<Option<Flow>, Refusal> {
        match errand {
            Errand::Forward(body) => {
                self.guard.settings.check_write(self.size, &body)?;
                if self.size > 0 {
                    if self.guard.settings.hold_headers {
                        host.set_request_header("content-length", &body.len().to_string());
                    }
                    host.replace_request_body(&body);
                }
                self.stage = Stage::Forwarded;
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
                host.call_store(
                    own.into_iter().chain(theirs).collect(),
                    &call.body,
                    STORE_PATIENCE,
                )?;
            }
            Errand::Backend { path, body, deadline } => host.call_backend(path, &body, deadline)?,
            Errand::Lock(name) => {
                let (now, lease) = (host.now(), host.now() + LEASE);
                if host.swap_lease(&name, lease, &|current| current <= now) {
                    self.held_lock = Some((name, lease));
                    return Ok(None);
                }
                self.wanted_lock = Some(name);
                host.wake_soon();
            }
        }
        Ok(Some(Flow::Pause))
    }

    pub fn unlock(&mut self, host: &mut impl MemoryHost) {
        if let Some((name, lease)) = self.held_lock.take() {
            host.swap_lease(&name, Duration::ZERO, &|current| current == lease);
        }
    }

    fn send(&mut self, host: &mut impl MemoryHost, body: &[u8]) -> Result<Flow, Refusal> {
        self.guard.settings.check_write(self.size, body)?;
        if self.guard.settings.hold_headers {
            host.set_response_header("content-length", &body.len().to_string());
        }
        host.replace_response_body(body);
        host.record(None);
        (self.stage, self.task) = (Stage::Sent, None);
        Ok(Flow::Continue)
    }

    pub(super) fn refuse(&mut self, host: &mut impl MemoryHost, refusal: Refusal) -> Flow {
        host.record(Some(&refusal));
        self.unlock(host);
        (self.task, self.wanted_lock) = (None, None);
        let conversation = Conversation::new(self.guard.settings.protocol, &self.request);
        match &self.head {
            Some(head) if !self.guard.settings.hold_headers => {
                host.replace_response_body(&head.refusal_body(
                    &conversation,
                    &refusal,
                    &self.guard.settings,
                ));
                self.stage = Stage::Sent;
                Flow::Continue
            }
            _ => {
                let reply = conversation.refuse_response(&refusal);
                let head = self.head.take().unwrap_or_else(|| Head::read(Vec::new()));
                host.reply(
                    reply.status,
                    &head.refusal_headers(refusal.code()),
                    reply.body.as_bytes(),
                );
                self.stage = Stage::Replied;
                Flow::Pause
            }
        }
    }
}
