//! A request to a memory store. It is held whole, and so is the reply. This file moves the bytes
//! and runs the errands of `memory::read` and `memory::write`.

use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use super::head::Head;
use super::host::{Flow, Header, MemoryHost};
use super::{Guard, identity};
use crate::compression::Encoding;
use crate::failure::Failure;
use crate::memory::errands::{Desk, Errand, Reply, Visit};
use crate::memory::handles::find_handles;
use crate::memory::stores::{Call, Operation};
use crate::memory::{Denial, read, write};
use crate::protocol::Conversation;
use crate::refusal::Refusal;

/// Marks a reply that was signed or verified.
pub const VERIFIED_HEADER: &str = "x-toolgate-memory";
const STORE_PATIENCE: Duration = Duration::from_secs(30);
/// A lock whose holder has died is free again after this.
const LEASE: Duration = Duration::from_secs(120);

type Task = Pin<Box<dyn Future<Output = Result<Vec<u8>, Refusal>>>>;

pub enum Step {
    Flow(Flow),
    /// The reply holds no records, so it is scanned like any other.
    HandOver {
        request: Vec<u8>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stage {
    Receiving,
    /// The task runs, and the request waits.
    Preparing,
    Forwarded,
    ReceivingReply,
    /// The task runs, and the reply waits.
    Finishing,
    /// Whatever the store still sends is dropped.
    Sent,
    /// Envoy answers in the store's place.
    Replied,
}

pub struct Memory {
    guard: Rc<Guard>,
    stage: Stage,
    /// As the agent sent them.
    headers: Vec<Header>,
    request: Vec<u8>,
    /// What Envoy's buffer holds, of the request and later of the reply.
    size: usize,
    head: Option<Head>,
    has_own_reply_come: bool,
    desk: Rc<Desk>,
    task: Option<Task>,
    wanted_lock: Option<String>,
    /// With the end of its lease.
    held_lock: Option<(String, Duration)>,
}

fn header(headers: &[Header], wanted: &str) -> String {
    let value = headers.iter().find(|(name, _)| name == wanted);
    value.map(|(_, value)| String::from_utf8_lossy(value).into()).unwrap_or_default()
}

impl Memory {
    pub fn new(guard: Rc<Guard>) -> Self {
        Self {
            guard,
            stage: Stage::Receiving,
            headers: Vec::new(),
            request: Vec::new(),
            size: 0,
            head: None,
            has_own_reply_come: false,
            desk: Rc::default(),
            task: None,
            wanted_lock: None,
            held_lock: None,
        }
    }

    pub fn on_request_headers(&mut self, host: &mut impl MemoryHost, is_end: bool) -> Step {
        self.headers = host.request_headers();
        if is_end {
            return self.on_request_end(host);
        }
        let (call, guard) = (self.call(), Rc::clone(&self.guard));
        // Unless headers are held, the store sees them next, and may act on them alone.
        let Some(store) = guard.store().filter(|store| store.may_know(&call)) else {
            return Step::Flow(self.refuse(host, Denial::UnknownEndpoint.into()));
        };
        if let Some((method, path)) = store.reroute(&call.method, &call.path) {
            host.set_request_header(":method", method);
            host.set_request_header(":path", &path);
        }
        if self.guard.settings.hold_headers {
            return Step::Flow(Flow::Pause);
        }
        host.remove_request_header("content-length");
        Step::Flow(Flow::Continue)
    }

    pub fn on_request_body(
        &mut self,
        host: &mut impl MemoryHost,
        size: usize,
        is_end: bool,
    ) -> Step {
        let limit = self.guard.settings.max_body_bytes;
        if self.stage == Stage::Receiving {
            self.size = size;
            if size > limit {
                return Step::Flow(self.refuse(host, Failure::TooLarge { limit }.into()));
            }
        }
        if is_end { self.on_request_end(host) } else { Step::Flow(Flow::Pause) }
    }

    pub fn on_request_end(&mut self, host: &mut impl MemoryHost) -> Step {
        if self.stage != Stage::Receiving {
            return Step::Flow(Flow::Pause);
        }
        self.stage = Stage::Preparing;
        self.request = if self.size == 0 { Vec::new() } else { host.request_body(self.size) };
        match self.start(host) {
            Ok(None) => Step::HandOver { request: mem::take(&mut self.request) },
            Ok(task) => {
                self.task = task;
                Step::Flow(self.advance(host))
            }
            Err(refusal) => Step::Flow(self.refuse(host, refusal)),
        }
    }

    fn call(&self) -> Call {
        let [method, path] = [":method", ":path"].map(|name| header(&self.headers, name));
        Call { method, path, body: Vec::new() }
    }

    fn start(&self, host: &impl MemoryHost) -> Result<Option<Task>, Refusal> {
        if self.request.len() != self.size
            || Encoding::parse(&header(&self.headers, "content-encoding")) != Ok(Encoding::Identity)
        {
            return Err(Denial::Invalid("its body must not be compressed").into());
        }
        // Even a delete by a handle would silently miss.
        if find_handles(&self.request).next().is_some() {
            return Err(Denial::HoldsHandle.into());
        }
        let call = Call { body: self.request.clone(), ..self.call() };
        let operation = self.guard.store().ok_or(Denial::UnknownEndpoint)?.open(&call)?;
        let settings = &self.guard.settings.memory;
        let visit = Visit {
            guard: Rc::clone(&self.guard),
            desk: Rc::clone(&self.desk),
            tenant: identity::tenant(host, &self.headers, settings),
            writer: identity::writer(host, &self.headers, settings),
            now: host.now().as_secs(),
        };
        if visit.writer.as_ref().is_ok_and(|writer| settings.revoked_writers.contains(writer)) {
            return Err(Denial::Revoked.into());
        }
        Ok(match operation {
            Operation::Other => None,
            Operation::Read { collection, reading } => {
                Some(Box::pin(async move { read::read(&visit, call, &collection, reading).await }))
            }
            Operation::Write { collection, writing } => {
                Some(Box::pin(async move { write::write(&visit, &collection, writing).await }))
            }
        })
    }

    pub fn on_response_headers(&mut self, host: &mut impl MemoryHost, is_end: bool) -> Step {
        let headers = host.response_headers();
        let status = header(&headers, ":status").parse().unwrap_or(0);
        match self.stage {
            Stage::Replied => {
                self.has_own_reply_come = true;
                return Step::Flow(Flow::Continue);
            }
            Stage::Forwarded if is_end || !(200..300).contains(&status) => {
                return Step::HandOver { request: mem::take(&mut self.request) };
            }
            Stage::Forwarded => self.unlock(host),
            // It answered before it had the request, as Envoy does when it can't connect.
            _ => return Step::Flow(self.refuse(host, Denial::StoreRefused(status).into())),
        }
        let head = Head::read(headers);
        if head.encoding != Ok(Encoding::Identity) {
            return Step::Flow(self.refuse(host, Failure::Unreadable.into()));
        }
        (self.stage, self.head, self.size) = (Stage::ReceivingReply, Some(head), 0);
        host.remove_response_header("content-length");
        host.set_response_header(VERIFIED_HEADER, "checked");
        Step::Flow(if self.guard.settings.hold_headers { Flow::Pause } else { Flow::Continue })
    }

    pub fn on_response_body(
        &mut self,
        host: &mut impl MemoryHost,
        size: usize,
        is_end: bool,
    ) -> Step {
        let limit = self.guard.settings.max_body_bytes;
        match self.stage {
            Stage::ReceivingReply if size > limit => {
                return Step::Flow(self.refuse(host, Failure::TooLarge { limit }.into()));
            }
            Stage::ReceivingReply if !is_end => {
                self.size = size;
                return Step::Flow(Flow::Pause);
            }
            Stage::ReceivingReply => self.size = size,
            Stage::Sent => host.replace_response_body(&[]),
            _ => {}
        }
        self.on_response_end(host)
    }

    pub fn on_response_end(&mut self, host: &mut impl MemoryHost) -> Step {
        Step::Flow(match self.stage {
            Stage::ReceivingReply => match host.response_body(self.size) {
                Ok(body) => {
                    self.stage = Stage::Finishing;
                    self.desk.reply.set(Some(Reply { status: Some(200), body }));
                    self.advance(host)
                }
                Err(failure) => self.refuse(host, failure.into()),
            },
            Stage::Sent => Flow::Continue,
            // Only Envoy's own reply may pass, which has come if its headers have.
            Stage::Replied if self.has_own_reply_come => Flow::Continue,
            _ => Flow::Pause,
        })
    }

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
    fn advance(&mut self, host: &mut impl MemoryHost) -> Flow {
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
                self.check_fit(&body)?;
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

    /// A write past Envoy's buffer limit would crash it.
    fn check_fit(&self, body: &[u8]) -> Result<(), Failure> {
        let limit = self.size.max(self.guard.settings.buffer_limit_bytes);
        if body.len() > limit { Err(Failure::TooLarge { limit }) } else { Ok(()) }
    }

    fn send(&mut self, host: &mut impl MemoryHost, body: &[u8]) -> Result<Flow, Refusal> {
        self.check_fit(body)?;
        if self.guard.settings.hold_headers {
            host.set_response_header("content-length", &body.len().to_string());
        }
        host.replace_response_body(body);
        host.record(None);
        (self.stage, self.task) = (Stage::Sent, None);
        Ok(Flow::Continue)
    }

    fn refuse(&mut self, host: &mut impl MemoryHost, refusal: Refusal) -> Flow {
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
