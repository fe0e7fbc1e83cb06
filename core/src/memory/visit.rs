//! What a read or a write can ask of the exchange that runs it.

use std::cell::Cell;
use std::rc::Rc;

use super::stores::Call;
use super::{Denial, Notary, Writer};
use crate::errands::{Desk, Reply};
use crate::judge::{Case, Fate, Ruling, Subject, judge};
use crate::policy::Tool;
use crate::refusal::Refusal;

pub enum Errand {
    /// Lets the agent's request go on with this body. Only a successful reply comes back.
    Forward(Vec<u8>),
    /// A request of our own, with the agent's credentials.
    Store(Call),
    /// Waits until no other write to this collection is under way, and keeps it so.
    Lock(String),
}

/// One request to a memory route.
pub struct Visit {
    pub case: Rc<Case>,
    pub desk: Desk<Errand>,
    /// The scan that refused it, whose record the refusal takes.
    pub refused: Cell<Option<Ruling>>,
    pub tenant: Result<String, Denial>,
    pub writer: Result<Writer, Denial>,
    pub now: u64,
}

impl Visit {
    pub fn notary<'a>(&'a self, collection: &'a str) -> Result<Notary<'a>, Denial> {
        let keys = self.case.guard.keys.as_ref().ok_or(Denial::UnknownEndpoint)?;
        Ok(Notary::new(
            keys,
            &self.case.guard.settings.memory,
            &self.tenant.clone()?,
            collection,
            self.now,
        ))
    }

    pub async fn ask_store(&self, call: Call) -> Result<Vec<u8>, Refusal> {
        let Reply { status, body } = self.desk.run(Errand::Store(call)).await;
        match status {
            Some(200..300) => {
                self.case.guard.settings.check_size(body.len())?;
                Ok(body)
            }
            Some(status) => Err(Denial::StoreRefused(status).into()),
            None => Err(Denial::StoreBroken.into()),
        }
    }

    /// Records are signed as they were written, so under `redact` too they are refused whole.
    pub async fn scan(&self, json: String) -> Result<(), Refusal> {
        if !self.case.guard.settings.memory.scan {
            return Ok(());
        }
        let ruling = judge(&self.case, Subject::new(json, Tool::None)).await;
        if let Fate::Refuse(notice) = &ruling.fate {
            let refusal = notice.refusal.clone();
            self.refused.set(Some(ruling));
            return Err(refusal);
        }
        // The request is counted as allowed once, however many scans it takes.
        self.case.settle(ruling.uncounted_if_allowed());
        Ok(())
    }
}
