//! Lets a read or a write be written as one `async fn`, though `core` does no I/O.
//!
//! The function leaves an errand and waits. Whoever polls it runs the errand, leaves the reply,
//! and polls again.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use super::stores::Call;
use super::{Denial, Notary, Writer};
use crate::exchange::Guard;
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::refusal::Refusal;
use crate::report::Report;
use crate::wire::{SCORE_PATH, Verdict};

pub enum Errand {
    /// Lets the agent's request go on with this body. Only a successful reply comes back.
    Forward(Vec<u8>),
    /// A request of our own, with the agent's credentials.
    Store(Call),
    Backend {
        path: &'static str,
        body: Vec<u8>,
        deadline: Duration,
    },
    /// Waits until no other write to this collection is under way, and keeps it so.
    Lock(String),
}

#[derive(Default)]
pub struct Reply {
    /// `None` if it broke off.
    pub status: Option<u16>,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Desk {
    pub errand: Cell<Option<Errand>>,
    pub reply: Cell<Option<Reply>>,
    /// Counters to raise.
    pub counts: RefCell<Vec<(&'static str, usize)>>,
}

/// One request to a memory route.
pub struct Visit {
    pub guard: Rc<Guard>,
    pub desk: Rc<Desk>,
    pub tenant: Result<String, Denial>,
    pub writer: Result<Writer, Denial>,
    pub now: u64,
}

impl Visit {
    pub fn notary<'a>(&'a self, collection: &'a str) -> Result<Notary<'a>, Denial> {
        let keys = self.guard.keys.as_ref().ok_or(Denial::UnknownEndpoint)?;
        Ok(Notary::new(
            keys,
            &self.guard.settings.memory,
            &self.tenant.clone()?,
            collection,
            self.now,
        ))
    }

    pub fn count(&self, name: &'static str, amount: usize) {
        self.desk.counts.borrow_mut().push((name, amount));
    }

    pub async fn run(&self, errand: Errand) -> Reply {
        self.desk.errand.set(Some(errand));
        poll_fn(|_| self.desk.reply.take().map_or(Poll::Pending, Poll::Ready)).await
    }

    pub async fn ask_store(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        let (Reply { status, body }, limit) =
            (self.run(Errand::Store(call)).await, self.guard.settings.max_body_bytes);
        match status {
            Some(200..300) if body.len() > limit => Err(Failure::TooLarge { limit }.into()),
            Some(200..300) => Ok(body),
            Some(status) => Err(Denial::StoreRefused(status).into()),
            None => Err(Denial::StoreBroken.into()),
        }
    }

    /// The report on `json`, if it is flagged.
    pub async fn scan(&self, json: String) -> Result<Option<Report>, Failure> {
        if !self.guard.settings.memory.scan {
            return Ok(None);
        }
        let inspection = Inspection::new(json, &self.guard.patterns)?;
        let report = if inspection.needs_classifier() {
            let (body, deadline) = inspection.callout()?;
            let reply = self.run(Errand::Backend { path: SCORE_PATH, body, deadline }).await;
            inspection.by_classifier(Verdict::from_reply(reply.status, &reply.body)?)
        } else {
            inspection.by_patterns()
        };
        Ok(Some(report).filter(Report::is_flagged))
    }
}
