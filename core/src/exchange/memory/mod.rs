//! A request to a memory store. It is held whole, and so is the reply.

mod task;

use std::cell::Cell;
use std::mem;
use std::rc::Rc;
use std::time::Duration;

use super::head::Head;
use super::host::{Flow, Header, Host, header};
use super::identity;
use crate::compression::Encoding;
use crate::errands::{Desk, Reply, Slot, Task};
use crate::failure::Failure;
use crate::judge::Case;
use crate::memory::handles::find_handles;
use crate::memory::stores::{Call, Operation, store};
use crate::memory::visit::Visit;
use crate::memory::{Denial, read, write};
use crate::protocol::Protocol;
use crate::refusal::Refusal;
use crate::room::Hold;

/// Marks a reply that was signed or verified.
pub const VERIFIED_HEADER: &str = "x-toolgate-memory";

/// A read or a write, which ends with the body of the reply.
struct Work {
    visit: Rc<Visit>,
    task: Task<'static, Result<Vec<u8>, Refusal>>,
}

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
    case: Rc<Case>,
    protocol: Protocol,
    hold: Hold,
    stage: Stage,
    /// As the agent sent them.
    headers: Vec<Header>,
    request: Vec<u8>,
    /// What Envoy's buffer holds, of the request and later of the reply.
    size: usize,
    head: Option<Head>,
    has_own_reply_come: bool,
    work: Option<Work>,
    /// Takes the store's reply to the agent's own request.
    forwarded: Slot,
    wanted_lock: Option<(String, Slot)>,
    /// With the end of its lease.
    held_lock: Option<(String, Duration)>,
}

impl Memory {
    pub fn new(case: Rc<Case>, protocol: Protocol, headers: Vec<Header>) -> Self {
        Self {
            hold: case.guard.room.hold(true),
            case,
            protocol,
            stage: Stage::Receiving,
            headers,
            request: Vec::new(),
            size: 0,
            head: None,
            has_own_reply_come: false,
            work: None,
            forwarded: Slot::default(),
            wanted_lock: None,
            held_lock: None,
        }
    }

    pub fn on_request_headers(&mut self, host: &mut impl Host, is_end: bool) -> Step {
        if is_end {
            return self.on_request_end(host);
        }
        let (call, guard) = (self.call(), Rc::clone(&self.case.guard));
        // Unless headers are held, the store sees them next, and may act on them alone.
        let Some(store) =
            store(self.protocol, &guard.settings.memory).filter(|store| store.may_know(&call))
        else {
            return Step::Flow(self.refuse(host, Denial::UnknownEndpoint.into()));
        };
        if let Some((method, path)) = store.reroute(&call.method, &call.path) {
            host.set_request_header(":method", Some(method));
            host.set_request_header(":path", Some(&path));
        }
        if self.case.guard.settings.hold_headers {
            return Step::Flow(Flow::Pause);
        }
        host.set_request_header("content-length", None);
        Step::Flow(Flow::Continue)
    }

    pub fn on_request_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Step {
        if self.stage == Stage::Receiving
            && let Err(failure) = self.take_room(size)
        {
            return Step::Flow(self.refuse(host, failure.into()));
        }
        if is_end { self.on_request_end(host) } else { Step::Flow(Flow::Pause) }
    }

    pub fn on_request_end(&mut self, host: &mut impl Host) -> Step {
        if self.stage != Stage::Receiving {
            return Step::Flow(Flow::Pause);
        }
        self.stage = Stage::Preparing;
        self.request = host.request_body(self.size).unwrap_or_default();
        match self.start(host) {
            Ok(None) => Step::HandOver { request: mem::take(&mut self.request) },
            Ok(work) => {
                self.work = work;
                Step::Flow(self.advance(host))
            }
            Err(refusal) => Step::Flow(self.refuse(host, refusal)),
        }
    }

    pub fn is_waiting(&self) -> bool {
        !matches!(self.stage, Stage::Sent | Stage::Replied)
    }

    /// Notes that Envoy's buffer now holds `size` bytes.
    fn take_room(&mut self, size: usize) -> Result<(), Failure> {
        self.size = size;
        self.case.guard.settings.check_size(size)?;
        self.hold.resize(self.request.len() + size)
    }

    fn call(&self) -> Call {
        let [method, path] = [":method", ":path"].map(|name| header(&self.headers, name).into());
        Call { method, path, body: Vec::new() }
    }

    fn start(&self, host: &impl Host) -> Result<Option<Work>, Refusal> {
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
        let settings = &self.case.guard.settings.memory;
        let operation =
            store(self.protocol, settings).ok_or(Denial::UnknownEndpoint)?.open(&call)?;
        let visit = Visit {
            case: Rc::clone(&self.case),
            desk: Desk::default(),
            refused: Cell::default(),
            tenant: identity::tenant(host, &self.headers, settings),
            writer: identity::writer(host, &self.headers, settings),
            now: host.now().as_secs(),
        };
        if visit.writer.as_ref().is_ok_and(|writer| settings.revoked_writers.contains(writer)) {
            return Err(Denial::Revoked.into());
        }
        let visit = Rc::new(visit);
        let own = Rc::clone(&visit);
        let task = match operation {
            Operation::Other => return Ok(None),
            Operation::Read { collection, reading } => {
                Task::new(async move { read::read(&own, call, &collection, reading).await })
            }
            Operation::Write { collection, writing } => {
                Task::new(async move { write::write(&own, &collection, writing).await })
            }
        };
        Ok(Some(Work { visit, task }))
    }

    pub fn on_response_headers(&mut self, host: &mut impl Host, is_end: bool) -> Step {
        let head = Head::read(host.response_headers());
        let status = head.status;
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
        if head.encoding != Ok(Encoding::Identity) {
            return Step::Flow(self.refuse(host, Failure::Unreadable.into()));
        }
        (self.stage, self.head, self.size) = (Stage::ReceivingReply, Some(head), 0);
        host.set_response_header("content-length", None);
        host.set_response_header(VERIFIED_HEADER, Some("checked"));
        Step::Flow(if self.case.guard.settings.hold_headers { Flow::Pause } else { Flow::Continue })
    }

    pub fn on_response_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Step {
        match self.stage {
            Stage::ReceivingReply => match self.take_room(size) {
                Err(failure) => return Step::Flow(self.refuse(host, failure.into())),
                Ok(()) if !is_end => return Step::Flow(Flow::Pause),
                Ok(()) => {}
            },
            Stage::Sent => host.replace_response_body(&[]),
            _ => {}
        }
        self.on_response_end(host)
    }

    pub fn on_response_end(&mut self, host: &mut impl Host) -> Step {
        Step::Flow(match self.stage {
            Stage::ReceivingReply => match host.response_body(self.size) {
                Ok(body) => {
                    self.stage = Stage::Finishing;
                    self.forwarded.fill(Reply { status: Some(200), body });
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
