//! A stream, judged one frame at a time. Each chunk is taken out of Envoy's buffer, so that a
//! resume can send nothing but judged bytes.

use std::collections::VecDeque;
use std::rc::Rc;

use super::background::drive;
use super::body::Incoming;
use super::carry::Carry;
use super::frames::{FRAME_BYTES, Frames, judge_frame};
use super::host::{Flow, Host};
use crate::compression::Encoding;
use crate::errands::{AT_ONCE, Task};
use crate::failure::Failure;
use crate::judge::{Case, Fate, Ruling};
use crate::protocol::Frame;
use crate::refusal::Notice;
use crate::room::Hold;

enum Waiting {
    Frame(Frame),
    /// Stands for all that was dropped or can't be read.
    Gap(Failure),
}

struct Running {
    frame: Vec<u8>,
    carry_before: Carry,
    task: Task<'static, Ruling>,
}

pub struct Stream {
    case: Rc<Case>,
    incoming: Incoming,
    frames: Frames,
    carry: Carry,
    /// A frame goes through these three queues.
    waiting: VecDeque<Waiting>,
    running: VecDeque<Running>,
    /// Judged bytes that wait for a moment at which they may be written.
    ready: VecDeque<Vec<u8>>,
    queued_bytes: usize,
    hold: Hold,
    /// The refusal of the last frame that overflowed.
    overflow: Option<Notice>,
    /// The most that Envoy is known to take in one write.
    write_limit: usize,
    has_ended: bool,
}

impl Stream {
    pub fn new(case: Rc<Case>, incoming: Incoming, frames: Frames, host: &mut impl Host) -> Self {
        host.set_response_header("content-length", None);
        // Frames are written back as plain text.
        if incoming.head.encoding != Ok(Encoding::Identity) {
            host.set_response_header("content-encoding", None);
        }
        Self {
            write_limit: case.guard.settings.buffer_limit_bytes,
            hold: case.guard.room.hold(true),
            case,
            incoming,
            frames,
            carry: Carry::default(),
            waiting: VecDeque::new(),
            running: VecDeque::new(),
            ready: VecDeque::new(),
            queued_bytes: 0,
            overflow: None,
            has_ended: false,
        }
    }

    pub fn on_body(&mut self, host: &mut impl Host, size: usize, is_end: bool) -> Flow {
        // Had this been over Envoy's limit, the stream would be reset before any write.
        self.write_limit = self.write_limit.max(size);
        let plain = self.frames.decode(host.response_body(size));
        host.replace_response_body(&[]);
        self.waiting.extend(plain.as_ref().err().copied().map(Waiting::Gap));
        let (mut plain, limit) = (plain.as_deref().unwrap_or_default(), self.frame_limit());
        while let Some(frames) = self.frames.split(&mut plain, limit) {
            self.enqueue(frames);
        }
        if is_end {
            return self.on_end(host);
        }
        self.advance_and_wake(host);
        Flow::Pause
    }

    pub fn on_end(&mut self, host: &mut impl Host) -> Flow {
        self.has_ended = true;
        let tail = self.frames.finish();
        self.enqueue(tail);
        self.advance_and_wake(host);
        if self.is_waiting() { Flow::Pause } else { Flow::Continue }
    }

    /// Envoy allows a write and a resume only outside a body or trailers callback.
    pub fn on_wake(&mut self, host: &mut impl Host) {
        let was_waiting = self.is_waiting();
        self.advance(host);
        let is_judged = self.waiting.is_empty() && self.running.is_empty();
        // After the upstream's end, the first resume is also the last.
        let may_write =
            if self.has_ended { was_waiting && is_judged } else { !self.ready.is_empty() };
        if may_write {
            let bytes = if self.has_ended { self.take_last() } else { self.take(self.write_limit) };
            host.replace_response_body(&bytes);
            host.resume();
            self.advance_and_wake(host);
        }
    }

    pub fn is_waiting(&self) -> bool {
        !(self.waiting.is_empty() && self.running.is_empty() && self.ready.is_empty())
    }

    fn frame_limit(&self) -> usize {
        self.write_limit.min(self.case.guard.settings.max_body_bytes)
    }

    fn enqueue(&mut self, frames: impl IntoIterator<Item = Frame>) {
        let limit = self.case.guard.settings.max_body_bytes;
        for frame in frames {
            self.queued_bytes += frame.bytes().len() + FRAME_BYTES;
            self.waiting.push_back(Waiting::Frame(frame));
            if self.queued_bytes > 2 * limit + self.write_limit {
                return self.give_up(Failure::EventTooLarge { limit });
            }
        }
        if let Err(failure) = self.hold.resize(self.queued_bytes + self.frames.held()) {
            self.give_up(failure);
        }
    }

    /// Ends the stream's content with one refusal, since later frames may depend on the lost ones.
    fn give_up(&mut self, failure: Failure) {
        self.frames.give_up();
        self.running.clear();
        self.waiting = [Waiting::Gap(failure)].into();
        self.queued_bytes = self.ready.iter().map(|bytes| bytes.len() + FRAME_BYTES).sum();
    }

    fn advance_and_wake(&mut self, host: &mut impl Host) {
        self.advance(host);
        if !self.ready.is_empty() {
            host.wake_soon();
        }
    }

    /// Rules on frames until each that is in work needs the backend.
    fn advance(&mut self, host: &mut impl Host) {
        drive(&Rc::clone(&self.case), host, || {
            while self.rule_on_first() || self.start_next() {}
            self.running.iter_mut().for_each(|it| it.task.advance());
            None::<()>
        });
        let _ = self.hold.resize(self.queued_bytes + self.frames.held());
    }

    fn start_next(&mut self) -> bool {
        let can_start = |next: &mut Waiting| match next {
            Waiting::Frame(Frame::Whole(_)) => self.running.len() < AT_ONCE,
            _ => self.running.is_empty(),
        };
        let Some(next) = self.waiting.pop_front_if(can_start) else { return false };
        let framing = self.frames.framing;
        match next {
            Waiting::Frame(Frame::Whole(frame)) => {
                self.carry.text();
                let (carry_before, case) = (self.carry.clone(), Rc::clone(&self.case));
                let judge = judge_frame(&self.incoming, framing, &mut self.carry, &frame);
                let task = Task::new(async move { judge(&case).await });
                self.running.push_back(Running { frame, carry_before, task });
            }
            Waiting::Frame(part) => {
                self.queued_bytes -= part.bytes().len() + FRAME_BYTES;
                if let Frame::Overflow(_) = part {
                    let failure = Failure::EventTooLarge { limit: self.frame_limit() };
                    self.overflow = Some(self.case.refuse(&self.incoming.tool(), failure));
                }
                let refuse =
                    |notice| self.incoming.conversation.refuse_frame(framing, &part, notice);
                if let Some(notice) = self.overflow.clone() {
                    self.make_refusal_ready(refuse(&notice), &notice);
                }
            }
            Waiting::Gap(failure) => {
                let notice = self.case.refuse(&self.incoming.tool(), failure);
                self.make_refusal_ready(
                    self.incoming.conversation.refuse_stream(framing, &notice),
                    &notice,
                );
            }
        }
        true
    }

    /// Moves the first frame, or what stands in for it, to the ready bytes.
    fn rule_on_first(&mut self) -> bool {
        let Some(mut ruling) = self.running.front_mut().and_then(|it| it.task.finish()) else {
            return false;
        };
        let Some(Running { frame, carry_before, .. }) = self.running.pop_front() else {
            return false;
        };
        self.queued_bytes -= frame.len() + FRAME_BYTES;
        let framing = self.frames.framing;
        if !matches!(ruling.fate, Fate::Pass) {
            // Later frames were being read after text that the agent won't get.
            self.carry = carry_before;
            for later in self.running.drain(..).rev() {
                self.waiting.push_front(Waiting::Frame(Frame::Whole(later.frame)));
            }
        }
        if matches!(&ruling.fate, Fate::Rewrite(rest) if framing.rewrite(&frame, rest).len() > self.write_limit)
        {
            ruling = ruling.into_refusal(Failure::EventTooLarge { limit: self.write_limit }.into());
        }
        match self.case.settle(ruling) {
            Fate::Pass => self.make_ready(frame),
            Fate::Rewrite(rest) => {
                self.carry.push(&rest);
                self.make_ready(framing.rewrite(&frame, &rest).into());
            }
            Fate::Refuse(notice) => {
                let refusal =
                    self.incoming.conversation.refuse_frame(framing, &Frame::Whole(frame), &notice);
                self.make_refusal_ready(refusal, &notice);
            }
        }
        true
    }

    fn make_refusal_ready(&mut self, refusal: String, notice: &Notice) {
        self.make_ready(self.fitting(refusal, notice).into());
    }

    /// Request ids are echoed, so a client could make a refusal too large to write.
    fn fitting(&self, refusal: String, notice: &Notice) -> String {
        if refusal.len() <= self.write_limit / 2 {
            refusal
        } else {
            self.frames.framing.remark(notice)
        }
    }

    fn make_ready(&mut self, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.queued_bytes += bytes.len() + FRAME_BYTES;
            self.ready.push_back(bytes);
        }
    }

    /// As many ready frames as fit `limit`.
    fn take(&mut self, limit: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some(frame) = self.ready.pop_front_if(|it| bytes.len() + it.len() <= limit) {
            self.queued_bytes -= frame.len() + FRAME_BYTES;
            bytes.extend(frame);
        }
        bytes
    }

    /// All that is left must fit one write. A refusal stands in for what doesn't.
    fn take_last(&mut self) -> Vec<u8> {
        let limit = self.write_limit;
        if self.ready.iter().map(Vec::len).sum::<usize>() <= limit {
            return self.take(limit);
        }
        let notice = self.case.refuse(&self.incoming.tool(), Failure::EventTooLarge { limit });
        let refusal = self.fitting(
            self.incoming.conversation.refuse_stream(self.frames.framing, &notice),
            &notice,
        );
        let bytes = self.take(limit - refusal.len());
        (self.ready, self.queued_bytes) = Default::default();
        [bytes, refusal.into()].concat()
    }
}
