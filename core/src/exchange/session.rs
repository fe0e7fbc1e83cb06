//! One request on any route. On a memory route, [`Memory`] sees it first.

use std::rc::Rc;

use super::host::{Flow, MemoryHost};
use super::memory::{Memory, Step};
use super::{Exchange, Guard, State};
use crate::memory::errands::Reply;
use crate::wire::Verdict;

pub struct Session {
    /// Until it hands the exchange over.
    memory: Option<Box<Memory>>,
    exchange: Exchange,
}

impl Session {
    pub fn new(guard: Rc<Guard>) -> Self {
        let memory = guard.is_memory_route().then(|| Box::new(Memory::new(Rc::clone(&guard))));
        Self { memory, exchange: Exchange::new(guard) }
    }

    /// `None` if the event is the ordinary exchange's.
    fn step<H: MemoryHost>(
        &mut self,
        host: &mut H,
        event: impl FnOnce(&mut Memory, &mut H) -> Step,
    ) -> Option<Flow> {
        match event(self.memory.as_mut()?, host) {
            Step::Flow(flow) => Some(flow),
            Step::HandOver { request } => {
                self.on_close(host);
                let scans = self.exchange.guard.settings.memory.scan;
                self.exchange.state =
                    if scans { State::Request(Some(request)) } else { State::Done };
                None
            }
        }
    }

    pub fn on_request_headers(&mut self, host: &mut impl MemoryHost, is_end: bool) -> Flow {
        self.exchange.on_request_headers(host);
        self.step(host, |memory, host| memory.on_request_headers(host, is_end))
            .unwrap_or(Flow::Continue)
    }

    pub fn on_request_body(
        &mut self,
        host: &mut impl MemoryHost,
        size: usize,
        is_end: bool,
    ) -> Flow {
        if self.memory.is_none() {
            self.exchange.on_request_body(host, size);
        }
        self.step(host, |memory, host| memory.on_request_body(host, size, is_end))
            .unwrap_or(Flow::Continue)
    }

    pub fn on_request_trailers(&mut self, host: &mut impl MemoryHost) -> Flow {
        self.step(host, Memory::on_request_end).unwrap_or(Flow::Continue)
    }

    pub fn on_response_headers(&mut self, host: &mut impl MemoryHost, is_end: bool) -> Flow {
        let flow = self.step(host, |memory, host| memory.on_response_headers(host, is_end));
        flow.unwrap_or_else(|| self.exchange.on_response_headers(host, is_end))
    }

    /// `size` is all that Envoy's buffer holds.
    pub fn on_response_body(
        &mut self,
        host: &mut impl MemoryHost,
        size: usize,
        is_end: bool,
    ) -> Flow {
        let flow = self.step(host, |memory, host| memory.on_response_body(host, size, is_end));
        flow.unwrap_or_else(|| self.exchange.on_response_body(host, size, is_end))
    }

    pub fn on_response_trailers(&mut self, host: &mut impl MemoryHost) -> Flow {
        let flow = self.step(host, Memory::on_response_end);
        flow.unwrap_or_else(|| self.exchange.on_response_trailers(host))
    }

    /// The answer to a callout. `status` is `None` if it broke off.
    pub fn on_reply(&mut self, host: &mut impl MemoryHost, status: Option<u16>, body: Vec<u8>) {
        match &mut self.memory {
            Some(memory) => memory.on_reply(host, Reply { status, body }),
            None => self.exchange.on_verdict(host, Verdict::from_reply(status, &body)),
        }
    }

    /// Follows `Host::wake_soon`.
    pub fn on_wake(&mut self, host: &mut impl MemoryHost) {
        match &mut self.memory {
            Some(memory) => memory.on_wake(host),
            None => self.exchange.on_wake(host),
        }
    }

    /// The stream has ended, in whatever way.
    pub fn on_close(&mut self, host: &mut impl MemoryHost) {
        if let Some(mut memory) = self.memory.take() {
            memory.unlock(host);
        }
    }
}
