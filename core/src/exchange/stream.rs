//! An event stream, judged one event at a time. Each chunk is taken out of Envoy's buffer, so
//! that a resume can send nothing but judged bytes.

use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use super::Guard;
use super::carry::Carry;
use super::host::{Flow, Host};
use super::judge::{self, Case, Progress, Ruling};
use crate::extract::{check_charset, decode, extract};
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::protocol::Conversation;
use crate::protocol::sse::{self, Event, Splitter};
use crate::refusal::Refusal;
use crate::wire::Verdict;

pub struct Stream {
    guard: Rc<Guard>,
    conversation: Conversation,
    charset: Option<String>,
    splitter: Splitter,
    /// Events without a ruling.
    queue: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    /// The front of the queue, while the backend has it.
    asked: Option<Case>,
    /// The backend has an event that has since been dropped.
    is_verdict_stale: bool,
    /// Judged bytes that wait for a moment at which they may be written.
    ready: Vec<u8>,
    carry: Carry,
    /// The most that Envoy is known to take in one write.
    write_limit: usize,
    has_ended: bool,
}

impl Stream {
    pub fn new(guard: Rc<Guard>, conversation: Conversation, charset: Option<String>) -> Self {
        Self {
            write_limit: guard.settings.buffer_limit_bytes,
            guard,
            conversation,
            charset,
            splitter: Splitter::default(),
            queue: VecDeque::new(),
            queued_bytes: 0,
            asked: None,
            is_verdict_stale: false,
            ready: Vec::new(),
            carry: Carry::default(),
            has_ended: false,
        }
    }

    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        // Had this been over Envoy's limit, the stream would be reset before any write.
        self.write_limit = self.write_limit.max(size);
        let events = self.splitter.push(&host.response_body(size).unwrap_or_default());
        host.replace_response_body(&[]);
        self.enqueue(events);
        if is_end {
            return self.on_end(host);
        }
        self.advance_and_wake(host);
        Flow::Pause
    }

    pub fn on_end(&mut self, host: &mut impl Host) -> Flow {
        self.has_ended = true;
        let tail = self.splitter.finish();
        self.enqueue(tail);
        self.advance_and_wake(host);
        if self.queue.is_empty() && self.ready.is_empty() { Flow::Continue } else { Flow::Pause }
    }

    pub fn on_verdict(&mut self, host: &mut impl Host, verdict: Result<Verdict, Failure>) {
        self.is_verdict_stale = false;
        if let Some(case) = self.asked.take() {
            let progress = judge::finish(host, &self.guard, case, verdict);
            self.follow(host, progress);
        }
        self.advance(host);
        self.release(host);
    }

    /// Sends what is ready. Envoy allows this only outside a body or trailers callback.
    pub fn release(&mut self, host: &mut impl Host) {
        // After the upstream's end, the first resume is also the last.
        let must_wait = self.has_ended && !self.queue.is_empty();
        if !self.ready.is_empty() && !must_wait {
            host.replace_response_body(&mem::take(&mut self.ready));
            host.resume();
        }
    }

    fn enqueue(&mut self, events: impl IntoIterator<Item = Vec<u8>>) {
        for event in events {
            self.queued_bytes += event.len();
            self.queue.push_back(event);
        }
    }

    fn advance_and_wake(&mut self, host: &mut impl Host) {
        self.advance(host);
        if !self.ready.is_empty() {
            host.wake_soon();
        }
    }

    /// Rules on events until one needs the backend.
    fn advance(&mut self, host: &mut impl Host) {
        self.enforce_limit(host);
        while self.asked.is_none() && !self.is_verdict_stale && !self.queue.is_empty() {
            let inspection = self.inspect_front();
            let progress = judge::start(host, &self.guard, inspection);
            self.follow(host, progress);
        }
    }

    fn follow(&mut self, host: &mut impl Host, progress: Progress) {
        match progress {
            Progress::Asked(case) => self.asked = Some(case),
            Progress::Ruled(ruling) => self.apply(host, ruling),
        }
    }

    fn inspect_front(&mut self) -> Result<Inspection, Failure> {
        let bytes = self.queue.front().map_or(&[][..], Vec::as_slice);
        let Event { data, mut other } = Event::parse(bytes);
        // Event streams are UTF-8 by their standard, but some clients obey a declared charset.
        check_charset(bytes, self.charset.as_deref())?;
        if self.charset.is_some() && !bytes.is_ascii() {
            let declared = decode(bytes, self.charset.as_deref());
            if declared.as_bytes() != bytes {
                other.push_str(&declared);
            }
        }
        let mut context = extract(&other)?;
        self.carry.append_to(&mut context, !data.is_empty());
        Inspection::after(&context, data, &self.guard.patterns)
    }

    /// Moves the front event, or what stands in for it, to the ready bytes.
    fn apply(&mut self, host: &mut impl Host, ruling: Ruling) {
        // The event stays at the front, and is judged again by itself.
        if matches!(&ruling, Err(Refusal::Flagged(report)) if self.carry.explains(report)) {
            self.carry = Carry::default();
            return;
        }
        let Some(bytes) = self.queue.pop_front() else { return };
        self.queued_bytes -= bytes.len();
        host.record(ruling.as_ref().err());
        self.ready.extend(match ruling {
            Ok(case) => {
                self.carry.push(case.inspection.own_text());
                case.trimmed().map_or(bytes, |rest| sse::event("message", rest).into())
            }
            Err(refusal) => {
                self.conversation.refuse_event(&Event::parse(&bytes).data, &refusal).into()
            }
        });
        self.enforce_limit(host);
    }

    /// The upstream can end at any moment, and then all that is held must fit one write.
    fn enforce_limit(&mut self, host: &mut impl Host) {
        let limit = self.write_limit.min(self.guard.settings.max_body_bytes);
        if self.queued_bytes + self.splitter.held() <= limit && self.held() <= self.write_limit {
            return;
        }
        let refusal = Refusal::from(Failure::TooLarge { limit });
        host.record(Some(&refusal));
        self.splitter.skip_event();
        self.queue.clear();
        self.queued_bytes = 0;
        self.is_verdict_stale |= self.asked.take().is_some();
        let mut event = self.conversation.refuse_stream(&refusal);
        // Request ids are echoed, so a client could make this too large to write.
        if event.len() > self.write_limit {
            event = self.conversation.refuse_event("", &refusal);
        }
        if self.ready.len() + event.len() > self.write_limit {
            self.ready.clear();
        }
        self.ready.extend(event.bytes());
    }

    fn held(&self) -> usize {
        self.ready.len() + self.queued_bytes + self.splitter.held()
    }
}
