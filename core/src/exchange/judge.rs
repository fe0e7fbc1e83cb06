//! Takes one body or event to its ruling, through the backend if need be.

use super::host::Host;
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::refusal::Refusal;
use crate::report::Report;
use crate::wire::{Verdict, deadline};

/// What was let through, or why it wasn't.
pub type Ruling = Result<Inspection, Refusal>;

pub enum Progress {
    Ruled(Ruling),
    /// Waits for the backend's verdict, and then goes to [`finish`].
    Asked(Inspection),
}

pub fn start(host: &mut impl Host, inspection: Result<Inspection, Failure>) -> Progress {
    match inspection {
        Ok(inspection) if inspection.needs_classifier() => match ask(host, &inspection) {
            Ok(()) => Progress::Asked(inspection),
            Err(failure) => Progress::Ruled(Err(failure.into())),
        },
        Ok(inspection) => Progress::Ruled(rule(inspection.by_patterns(), inspection)),
        Err(failure) => Progress::Ruled(Err(failure.into())),
    }
}

pub fn finish(inspection: Inspection, verdict: Result<Verdict, Failure>) -> Ruling {
    rule(inspection.by_classifier(verdict?), inspection)
}

fn ask(host: &mut impl Host, inspection: &Inspection) -> Result<(), Failure> {
    let request = inspection.request();
    let body = serde_json::to_vec(&request).map_err(|_| Failure::BackendBroken)?;
    host.call_backend(&body, deadline(request.text.len()))
}

fn rule(report: Report, inspection: Inspection) -> Ruling {
    if report.is_flagged() { Err(Refusal::Flagged(report)) } else { Ok(inspection) }
}
