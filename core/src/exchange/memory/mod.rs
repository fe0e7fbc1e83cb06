//! A request to a memory store. It is held whole, and so is the reply.

mod task;

use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::time::Duration;

use super::head::Head;
use super::host::{Flow, Header, MemoryHost};
use super::{Guard, identity};
use crate::compression::Encoding;
use crate::failure::Failure;
use crate::memory::errands::{Desk, Reply, Visit};
use crate::memory::handles::find_handles;
use crate::memory::stores::{Call, Operation};
use crate::memory::{Denial, read, write};
use crate::refusal::Refusal;

/// Marks a reply that was signed or verified.
pub const VERIFIED_HEADER: &str = "x-toolgate-memory";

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
}
