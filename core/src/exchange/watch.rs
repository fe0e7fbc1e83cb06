//! A response that is only observed. Each chunk goes on at once, and a copy is judged later.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem;
use std::rc::Rc;

use super::background::{JOB_BYTES, Job};
use super::body::Incoming;
use super::carry::Carry;
use super::frames::{FRAME_BYTES, Frames, judge_frame};
use super::host::Host;
use crate::failure::Failure;
use crate::judge::Case;
use crate::protocol::{Frame, Framing};
use crate::room::Hold;

pub struct Watch {
    case: Rc<Case>,
    incoming: Rc<Incoming>,
    copy: Copy,
    hold: Hold,
    backlog: Rc<RefCell<Backlog>>,
}

/// Frames that have gone on, and are still to be judged.
struct Backlog {
    frames: VecDeque<(Vec<u8>, Hold)>,
    /// `None` while a job has it.
    carry: Option<Carry>,
}

/// Judges frames in order, as they would be if the route were enforced.
async fn work_off(
    case: &Case,
    backlog: &RefCell<Backlog>,
    incoming: &Incoming,
    framing: Framing,
    mut carry: Carry,
) {
    let next = || backlog.borrow_mut().frames.pop_front();
    while let Some((frame, _hold)) = next() {
        let before = carry.clone();
        let ruling = judge_frame(incoming, framing, &mut carry, &frame)(case).await;
        if ruling.is_flagged() {
            carry = before;
        }
        case.settle(ruling);
    }
    backlog.borrow_mut().carry = Some(carry);
}

enum Copy {
    Whole(Vec<u8>),
    Frames(Box<Frames>),
    /// The rest is not looked at.
    None,
}

impl Watch {
    pub fn new(case: Rc<Case>, incoming: Incoming) -> Self {
        let copy = Frames::new(&case, &incoming)
            .map_or(Copy::Whole(Vec::new()), |it| Copy::Frames(it.into()));
        let backlog =
            Rc::new(Backlog { frames: VecDeque::new(), carry: Some(Carry::default()) }.into());
        Self { backlog, hold: case.guard.room.hold(false), case, incoming: Rc::new(incoming), copy }
    }

    /// `size` is that of the new chunk.
    pub fn on_body(&mut self, host: &mut impl Host, size: usize) {
        if let Err(failure) = self.copy(host, size) {
            self.case.observe(&self.incoming.tool(), failure);
            self.copy = Copy::None;
            self.hold.release();
        }
    }

    fn copy(&mut self, host: &mut impl Host, size: usize) -> Result<(), Failure> {
        let limit = self.case.guard.settings.max_body_bytes;
        match &mut self.copy {
            Copy::Whole(body) => {
                self.case.guard.settings.check_size(body.len() + size)?;
                body.extend(host.response_body(size)?);
                self.hold.resize(body.len() + JOB_BYTES)
            }
            Copy::Frames(frames) => {
                let plain = frames.decode(host.response_body(size))?;
                let mut plain = plain.as_slice();
                while let Copy::Frames(frames) = &mut self.copy
                    && let Some(complete) = frames.split(&mut plain, limit)
                {
                    self.hold.resize(frames.held())?;
                    complete.into_iter().try_for_each(|frame| self.note(host, frame))?;
                }
                Ok(())
            }
            Copy::None => Ok(()),
        }
    }

    pub fn on_end(&mut self, host: &mut impl Host) {
        if let Copy::Frames(frames) = &mut self.copy
            && let Some(frame) = frames.finish()
            && let Err(failure) = self.note(host, frame)
        {
            self.case.observe(&self.incoming.tool(), failure);
        }
        if let Copy::Whole(body) = mem::replace(&mut self.copy, Copy::None) {
            let hold = mem::replace(&mut self.hold, self.case.guard.room.hold(false));
            let incoming = Rc::clone(&self.incoming);
            host.detach(Job::new(&self.case, async move |case| {
                case.settle(incoming.judge(case, body, hold).await.0);
            }));
        }
    }

    fn note(&mut self, host: &mut impl Host, frame: Frame) -> Result<(), Failure> {
        match (&mut self.copy, frame) {
            (Copy::Frames(frames), Frame::Whole(frame)) => {
                let mut hold = self.case.guard.room.hold(false);
                hold.resize(frame.len() + FRAME_BYTES)?;
                let mut backlog = self.backlog.borrow_mut();
                backlog.frames.push_back((frame, hold));
                if let Some(carry) = backlog.carry.take() {
                    let (backlog, incoming, framing) =
                        (Rc::clone(&self.backlog), Rc::clone(&self.incoming), frames.framing);
                    host.detach(Job::new(&self.case, async move |case| {
                        work_off(case, &backlog, &incoming, framing, carry).await
                    }));
                }
            }
            (_, Frame::Overflow(_)) => {
                let limit = self.case.guard.settings.max_body_bytes;
                self.case.observe(&self.incoming.tool(), Failure::EventTooLarge { limit });
            }
            _ => {}
        }
        Ok(())
    }
}
