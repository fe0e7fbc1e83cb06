//! A response that is only observed. Each chunk goes on at once, and a copy is judged later.

use std::mem;
use std::rc::Rc;

use super::background::{JOB_BYTES, Job};
use super::body::Answer;
use super::frames::Frames;
use super::host::Host;
use crate::failure::Failure;
use crate::judge::Case;
use crate::protocol::Frame;
use crate::room::Hold;

pub struct Watch {
    case: Rc<Case>,
    answer: Rc<Answer>,
    copy: Copy,
    hold: Hold,
}

enum Copy {
    Whole(Vec<u8>),
    Frames(Box<Frames>),
    /// The rest is not looked at.
    None,
}

impl Watch {
    pub fn new(case: Rc<Case>, answer: Answer) -> Self {
        let copy = Frames::new(&case, &answer)
            .map_or(Copy::Whole(Vec::new()), |it| Copy::Frames(it.into()));
        Self { hold: case.guard.room.hold(false), case, answer: Rc::new(answer), copy }
    }

    /// `size` is that of the new chunk.
    pub fn on_body(&mut self, host: &mut impl Host, size: usize) {
        if let Err(failure) = self.copy(host, size) {
            self.case.observe(&self.answer.tool(), failure);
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
                    complete.into_iter().try_for_each(|frame| self.judge_frame(host, frame))?;
                }
                Ok(())
            }
            Copy::None => Ok(()),
        }
    }

    pub fn on_end(&mut self, host: &mut impl Host) {
        if let Copy::Frames(frames) = &mut self.copy
            && let Some(frame) = frames.finish()
            && let Err(failure) = self.judge_frame(host, frame)
        {
            self.case.observe(&self.answer.tool(), failure);
        }
        if let Copy::Whole(body) = mem::replace(&mut self.copy, Copy::None) {
            let hold = mem::replace(&mut self.hold, self.case.guard.room.hold(false));
            let answer = Rc::clone(&self.answer);
            host.detach(Job::new(&self.case, async move |case| {
                case.settle(answer.judge(case, body, hold).await.0);
            }));
        }
    }

    fn judge_frame(&mut self, host: &mut impl Host, frame: Frame) -> Result<(), Failure> {
        match (&mut self.copy, frame) {
            (Copy::Frames(frames), Frame::Whole(frame)) => {
                let mut hold = self.case.guard.room.hold(false);
                hold.resize(frame.len() + JOB_BYTES)?;
                let judge = frames.judge(&self.answer, &frame);
                host.detach(Job::new(&self.case, async move |case| {
                    case.settle(judge(case).await);
                    drop(hold);
                }));
            }
            (_, Frame::Overflow(_)) => {
                let limit = self.case.guard.settings.max_body_bytes;
                self.case.observe(&self.answer.tool(), Failure::EventTooLarge { limit });
            }
            _ => {}
        }
        Ok(())
    }
}
