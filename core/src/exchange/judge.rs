//! Takes one body or event to its ruling, through the backend if need be.

use super::Guard;
use super::host::Host;
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::protocol::{Protocol, listing};
use crate::refusal::Refusal;
use crate::report::Report;
use crate::wire::{SCORE_PATH, Verdict};

/// A list that is still flagged after this many rounds of trimming is refused whole.
const MAX_TRIMS: u8 = 3;

pub struct Case {
    pub inspection: Inspection,
    trims: u8,
}

impl Case {
    /// What goes out in place of the original, if entries were taken out of a list.
    pub fn trimmed(&self) -> Option<&str> {
        (self.trims > 0).then_some(&self.inspection.source)
    }
}

/// What was let through, or why it wasn't.
pub type Ruling = Result<Case, Refusal>;

pub enum Progress {
    Ruled(Ruling),
    /// Waits for the backend's verdict, and then goes to [`finish`].
    Asked(Case),
}

pub fn start(host: &mut impl Host, guard: &Guard, found: Result<Inspection, Failure>) -> Progress {
    open(host, guard, found, 0)
}

pub fn finish(
    host: &mut impl Host,
    guard: &Guard,
    case: Case,
    verdict: Result<Verdict, Failure>,
) -> Progress {
    match verdict {
        Ok(verdict) => rule(host, guard, case.inspection.by_classifier(verdict), case),
        Err(failure) => failed(failure),
    }
}

fn open(
    host: &mut impl Host,
    guard: &Guard,
    found: Result<Inspection, Failure>,
    trims: u8,
) -> Progress {
    match found.map(|inspection| Case { inspection, trims }) {
        Ok(case) if case.inspection.needs_classifier() => {
            ask(host, &case.inspection).map_or_else(failed, |()| Progress::Asked(case))
        }
        Ok(case) => rule(host, guard, case.inspection.by_patterns(), case),
        Err(failure) => failed(failure),
    }
}

fn ask(host: &mut impl Host, inspection: &Inspection) -> Result<(), Failure> {
    let (body, deadline) = inspection.callout()?;
    host.call_backend(SCORE_PATH, &body, deadline)
}

fn rule(host: &mut impl Host, guard: &Guard, report: Report, case: Case) -> Progress {
    if !report.is_flagged() {
        return Progress::Ruled(Ok(case));
    }
    let may_trim = case.trims < MAX_TRIMS && guard.settings.protocol != Protocol::Http;
    let rest = may_trim.then(|| listing::without_flagged(&case.inspection.source, &report));
    let Some(rest) = rest.flatten() else { return Progress::Ruled(Err(Refusal::Flagged(report))) };
    host.record(Some(&Refusal::Flagged(report)));
    // What is left is judged like any other result.
    open(host, guard, Inspection::new(rest, &guard.patterns), case.trims + 1)
}

fn failed(failure: Failure) -> Progress {
    Progress::Ruled(Err(failure.into()))
}
