//! Work that no stream waits for: judging what is only observed, and sending audit records.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use super::host::Outside;
use crate::audit::Submission;
use crate::errands::{Callout, Reply, Task};
use crate::judge::{Case, Effect};
use crate::wire::AUDIT_PATH;

const JOBS_AT_ONCE: usize = 16;
const AUDIT_PATIENCE: Duration = Duration::from_secs(5);
/// What a job is taken to hold beside its text, which bounds their number too.
pub(super) const JOB_BYTES: usize = 2048;

pub struct Job {
    case: Rc<Case>,
    task: Task<'static, ()>,
}

impl Job {
    /// It gets a desk of its own, or a stream could start its callouts and end before their replies.
    pub(super) fn new(case: &Case, work: impl AsyncFnOnce(&Case) + 'static) -> Self {
        let case = Rc::new(case.apart());
        Self { case: Rc::clone(&case), task: Task::new(async move { work(&case).await }) }
    }
}

#[derive(Default)]
pub struct Background {
    waiting: RefCell<VecDeque<Job>>,
    running: RefCell<Vec<Job>>,
}

impl Background {
    pub fn add(&self, job: Job) {
        self.waiting.borrow_mut().push_back(job);
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.borrow().is_empty() && self.running.borrow().is_empty()
    }

    /// Runs its jobs until each must wait.
    pub fn run(&self, host: &mut impl Outside) {
        let mut goes_on = |job: &mut Job| {
            let is_done = drive(&job.case, host, || job.task.finish()).is_some();
            flush(&job.case, host);
            !is_done
        };
        let mut running = self.running.take();
        running.retain_mut(&mut goes_on);
        while running.len() < JOBS_AT_ONCE {
            let Some(mut job) = self.waiting.borrow_mut().pop_front() else { break };
            if goes_on(&mut job) {
                running.push(job);
            }
        }
        self.running.replace(running);
    }
}

/// Calls `poll`, and starts the callouts that it asks for, until it gives something or must wait.
pub(super) fn drive<T>(
    case: &Case,
    host: &mut impl Outside,
    mut poll: impl FnMut() -> Option<T>,
) -> Option<T> {
    if case.needs_clock.get() {
        case.now.set(host.now().as_secs());
    }
    loop {
        if let Some(ending) = poll() {
            return Some(ending);
        }
        let mut has_failed = false;
        while let Some((callout, slot)) = case.desk.next() {
            if !host.call_backend(&callout, case.traceparent.as_deref(), slot.clone()) {
                slot.fill(Reply::default());
                has_failed = true;
            }
        }
        if !has_failed {
            return None;
        }
    }
}

/// Counts, logs and sends what has been settled.
pub(super) fn flush(case: &Case, host: &mut impl Outside) {
    for entry in case.outbox.take() {
        match entry {
            Effect::Count(name, amount) => host.count(&name, amount),
            Effect::Log(line) => host.log(&line),
            Effect::Audit(submission) => {
                host.log(&submission.record.to_string());
                host.detach(audit(case, *submission));
            }
        }
    }
}

/// A record that the backend doesn't take goes to the proxy's log, so that its id leads somewhere.
fn audit(case: &Case, submission: Submission) -> Job {
    let mut hold = case.guard.room.hold(true);
    let body =
        serde_json::to_vec(&submission).ok().filter(|it| hold.resize(it.len() + JOB_BYTES).is_ok());
    let record = submission.record;
    Job::new(case, async move |case| {
        let callout = |body| Callout { path: AUDIT_PATH.into(), body, deadline: AUDIT_PATIENCE };
        let status = match body {
            Some(body) => case.desk.run(callout(body)).await.status,
            None => None,
        };
        drop(hold);
        if status != Some(204) {
            let json = serde_json::to_string(&record).unwrap_or_default();
            case.outbox.borrow_mut().push(Effect::Log(format!("Toolgate audit record: {json}")));
            case.count("audit_lost", 1);
        }
    })
}
