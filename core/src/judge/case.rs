//! What all the results of one exchange share.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::{Fate, Outcome, Ruling, Subject};
use crate::audit::Submission;
use crate::errands::{Callout, Desk};
use crate::failure::Failure;
use crate::guard::Guard;
use crate::policy::{Exception, Route, Terms, Tool};
use crate::refusal::{Notice, Refusal};
use crate::wire::{Verdict, deadline};

/// Something for the proxy to count, log or send.
pub enum Effect {
    Count(Cow<'static, str>, usize),
    Log(String),
    Audit(Box<Submission>),
}

pub struct Case {
    pub guard: Rc<Guard>,
    pub route: Route,
    pub request_id: Option<String>,
    /// The request's W3C trace context.
    pub traceparent: Option<String>,
    /// Seconds since 1970, as of the proxy's last event.
    pub now: Cell<u64>,
    /// Each call into the proxy costs, and only exceptions and an LLM's history expire.
    pub needs_clock: Cell<bool>,
    pub desk: Desk<Callout>,
    pub outbox: RefCell<Vec<Effect>>,
    /// Whether anything has been refused or edited.
    pub is_changed: Cell<bool>,
    lot: u8,
}

impl Case {
    pub fn new(guard: Rc<Guard>, route: Route) -> Self {
        Self {
            lot: (guard.random() % 100) as u8,
            needs_clock: Cell::new(!guard.settings.exceptions.is_empty()),
            guard,
            route,
            request_id: None,
            traceparent: None,
            now: Cell::new(0),
            desk: Desk::default(),
            outbox: RefCell::default(),
            is_changed: Cell::new(false),
        }
    }

    /// For work on the same request that goes on without its stream.
    pub fn apart(&self) -> Self {
        Self {
            request_id: self.request_id.clone(),
            traceparent: self.traceparent.clone(),
            lot: self.lot,
            needs_clock: self.needs_clock.clone(),
            ..Self::new(Rc::clone(&self.guard), self.route.clone())
        }
    }

    pub fn terms(&self, tool: &Tool) -> Terms {
        Terms::new(&self.guard.settings, &self.route, tool, self.lot)
    }

    pub(super) fn exceptions(&self, tool: &Tool) -> Vec<&Exception> {
        let all = self.guard.settings.exceptions.iter();
        all.filter(|it| it.applies(&self.route, tool.name(), self.now.get())).collect()
    }

    /// Asks the backend about `bytes` of text.
    pub(super) async fn verdict(
        &self,
        path: String,
        body: Vec<u8>,
        bytes: usize,
    ) -> Result<Verdict, Failure> {
        let reply = self.desk.run(Callout { path, body, deadline: deadline(bytes) }).await;
        let verdict = Verdict::from_reply(reply.status, &reply.body)?;
        self.guard.history.note_model(&verdict.model);
        Ok(verdict)
    }

    pub(super) fn notice(&self, id: Option<String>, refusal: Refusal) -> Notice {
        Notice { id: id.unwrap_or_else(|| format!("{:016x}", self.guard.random())), refusal }
    }

    /// A refusal, or under `observe` only its record.
    pub(super) fn rule_on(&self, subject: &Subject, terms: &Terms, refusal: Refusal) -> Ruling {
        let outcome = if terms.is_enforced() { Outcome::Refused } else { Outcome::Observed };
        Ruling::new(self, &subject.tool, outcome, self.notice(subject.id.clone(), refusal))
    }

    /// The ruling on what could not even be read.
    pub fn unread(&self, tool: Tool, failure: Failure) -> Ruling {
        let terms = self.terms(&tool);
        self.rule_on(&Subject::new(String::new(), tool), &terms, failure.into())
    }

    /// Puts a refusal on the record, whatever the policy says.
    pub fn refuse(&self, tool: &Tool, refusal: impl Into<Refusal>) -> Notice {
        let notice = self.notice(None, refusal.into());
        self.settle(Ruling::new(self, tool, Outcome::Refused, notice.clone()));
        notice
    }

    /// Puts on the record what would have been refused.
    pub fn observe(&self, tool: &Tool, refusal: impl Into<Refusal>) {
        self.settle(Ruling::new(self, tool, Outcome::Observed, self.notice(None, refusal.into())));
    }

    /// Puts a ruling on the record, once it is sure to be carried out.
    pub fn settle(&self, ruling: Ruling) -> Fate {
        let counts = ruling.counts.into_iter().map(|name| Effect::Count(name, 1));
        self.outbox.borrow_mut().extend(counts.chain(ruling.submission.map(Effect::Audit)));
        self.is_changed.update(|was| was || !matches!(ruling.fate, Fate::Pass));
        ruling.fate
    }

    pub fn count(&self, name: impl Into<Cow<'static, str>>, amount: usize) {
        self.outbox.borrow_mut().push(Effect::Count(name.into(), amount));
    }
}
