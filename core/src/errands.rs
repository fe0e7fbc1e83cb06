//! Lets work that calls out be written as `async fn`s, though `core` does no I/O.
//!
//! A function leaves an errand at a desk and waits. Whoever polls it runs the errand, puts the
//! reply in its slot, and polls again.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

/// How many results of one exchange the backend is asked about at a time.
pub(crate) const AT_ONCE: usize = 8;

/// A `POST` to the backend.
pub struct Callout {
    pub path: String,
    pub body: Vec<u8>,
    pub deadline: Duration,
}

#[derive(Default)]
pub struct Reply {
    /// `None` if it broke off, or was never sent.
    pub status: Option<u16>,
    pub body: Vec<u8>,
}

/// Where the reply to one errand goes.
#[derive(Clone, Default)]
pub struct Slot(Rc<Cell<Option<Reply>>>);

impl Slot {
    pub fn fill(&self, reply: Reply) {
        self.0.set(Some(reply));
    }

    fn is_awaited(&self) -> bool {
        Rc::strong_count(&self.0) > 1
    }
}

pub(crate) struct Desk<Errand>(RefCell<VecDeque<(Errand, Slot)>>);

impl<Errand> Default for Desk<Errand> {
    fn default() -> Self {
        Self(RefCell::default())
    }
}

impl<Errand> Desk<Errand> {
    pub async fn run(&self, errand: Errand) -> Reply {
        let slot = Slot::default();
        self.0.borrow_mut().push_back((errand, slot.clone()));
        poll_fn(|_| slot.0.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    /// The next errand that somebody still waits for.
    pub fn next(&self) -> Option<(Errand, Slot)> {
        std::iter::from_fn(|| self.0.borrow_mut().pop_front()).find(|(_, slot)| slot.is_awaited())
    }
}

pub struct Task<'a, T>(State<'a, T>);

enum State<'a, T> {
    Running(Pin<Box<dyn Future<Output = T> + 'a>>),
    Done(Option<T>),
}

impl<'a, T> Task<'a, T> {
    pub(crate) fn new(work: impl Future<Output = T> + 'a) -> Self {
        Self(State::Running(Box::pin(work)))
    }

    /// Runs it until it must wait.
    pub(crate) fn advance(&mut self) {
        if let State::Running(work) = &mut self.0
            && let Poll::Ready(ending) = work.as_mut().poll(&mut Context::from_waker(Waker::noop()))
        {
            self.0 = State::Done(Some(ending));
        }
    }

    /// Advances it, and gives what it ended with, once.
    pub(crate) fn finish(&mut self) -> Option<T> {
        self.advance();
        if let State::Done(ending) = &mut self.0 { ending.take() } else { None }
    }
}

/// What each piece of `work` ends with, in order.
pub(crate) async fn in_order<T>(work: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
    let (mut work, mut running, mut endings) = (work.fuse(), VecDeque::new(), Vec::new());
    poll_fn(|_| {
        loop {
            running.extend(work.by_ref().take(AT_ONCE - running.len()).map(Task::new));
            let Some(first) = running.front_mut() else { return Poll::Ready(()) };
            let Some(ending) = first.finish() else { break };
            endings.push(ending);
            running.pop_front();
        }
        running.iter_mut().for_each(Task::advance);
        Poll::Pending
    })
    .await;
    endings
}
