//! What becomes of one result, and what is counted and recorded about it.

use std::borrow::Cow;

use super::Case;
use super::examine::Found;
use crate::audit::{Evidence, Record, RecordedFinding, Submission};
use crate::policy::{Terms, Tool, line_hashes};
use crate::refusal::{Notice, Refusal};
use crate::report::PlacedFinding;

/// A longer result goes to the quarantine as the lines that were flagged.
const LONGEST_KEPT_TEXT: usize = 64 << 10;
const LONGEST_NAME: usize = 256;
const MOST_HASHES: usize = 16;

pub enum Fate {
    Pass,
    Rewrite(String),
    Refuse(Notice),
}

/// What was done about a result that was flagged or could not be judged.
pub enum Outcome {
    Refused,
    Redacted(String),
    Trimmed(String),
    Observed,
    LetThrough,
}

pub struct Ruling {
    pub fate: Fate,
    pub(super) counts: Vec<Cow<'static, str>>,
    pub(super) submission: Option<Box<Submission>>,
    /// Tier 1 stood in for the backend.
    pub(super) is_provisional: bool,
}

impl Ruling {
    pub fn allowed() -> Self {
        Self {
            fate: Fate::Pass,
            counts: vec!["allowed".into()],
            submission: None,
            is_provisional: false,
        }
    }

    pub(super) fn new(case: &Case, tool: &Tool, outcome: Outcome, notice: Notice) -> Self {
        let short = |text: &str| text.chars().take(LONGEST_NAME).collect::<String>();
        let (code, id, reason) =
            (notice.refusal.code(), notice.id.clone(), notice.refusal.reason());
        let (name, count, fate) = match outcome {
            Outcome::Refused => ("refused", code.into(), Fate::Refuse(notice)),
            Outcome::Redacted(rest) => ("redacted", "redacted".into(), Fate::Rewrite(rest)),
            Outcome::Trimmed(rest) => ("trimmed", "redacted".into(), Fate::Rewrite(rest)),
            Outcome::Observed => ("observed", format!("observed_{code}").into(), Fate::Pass),
            Outcome::LetThrough => {
                ("let_through", format!("let_through_{code}").into(), Fate::Pass)
            }
        };
        let record = Record {
            id,
            outcome: name.into(),
            code: code.into(),
            reason,
            host: short(&case.route.host),
            path: short(&case.route.path),
            tool: tool.name().map(short),
            request_id: case.request_id.as_deref().map(short),
            trace_id: case.traceparent.as_deref().and_then(|it| it.split('-').nth(1)).map(short),
            evidence: Evidence::default(),
        };
        Self {
            fate,
            counts: vec![count],
            is_provisional: false,
            submission: Some(Submission { record, text: None }.into()),
        }
    }

    /// Adds what [`evidence`] gave.
    pub(super) fn with(mut self, (evidence, text): (Evidence, String)) -> Self {
        if let Some(submission) = &mut self.submission {
            (submission.record.evidence, submission.text) = (evidence, Some(text));
        }
        self
    }

    pub fn uncounted_if_allowed(mut self) -> Self {
        self.counts.retain(|name| name != "allowed");
        self
    }

    pub fn is_flagged(&self) -> bool {
        self.submission.as_ref().is_some_and(|it| it.record.evidence.tier.is_some())
    }

    /// Whether the same result would get the same ruling later.
    pub fn is_lasting(&self) -> bool {
        match &self.fate {
            _ if self.is_provisional => false,
            Fate::Refuse(Notice { refusal: Refusal::Unjudged(failure), .. }) => {
                failure.is_permanent()
            }
            Fate::Refuse(_) => true,
            _ => self.submission.is_none() || self.is_flagged(),
        }
    }

    /// A refusal in its place, with the same record.
    pub fn into_refusal(mut self, refusal: Refusal) -> Self {
        let mut id = String::new();
        if let Some(Submission { record, .. }) = self.submission.as_deref_mut() {
            (record.outcome, record.code) = ("refused".into(), refusal.code().into());
            (record.reason, id) = (refusal.reason(), record.id.clone());
        }
        self.counts.splice(..self.counts.len().min(1), [refusal.code().into()]);
        Self { fate: Fate::Refuse(Notice { id, refusal }), ..self }
    }
}

/// The part of a record that a report gives, and the text for a quarantine.
pub(super) fn evidence(Found { inspection, report }: &Found, terms: &Terms) -> (Evidence, String) {
    let text = inspection.text();
    let lines = |found: &PlacedFinding| line_hashes(text, found.span.clone()).take(MOST_HASHES);
    let finding = |found: &PlacedFinding| RecordedFinding {
        place: found.place.clone(),
        score: found.score,
        sha256: lines(found).map(|(_, hash)| hash).collect(),
    };
    let evidence = Evidence {
        tier: Some(report.tier as u8),
        score: Some(report.score),
        threshold: Some(terms.threshold),
        patterns: report.patterns.iter().map(|kind| kind.name().into()).collect(),
        answers: report.answers,
        model: report.model.clone(),
        findings: report.findings.iter().map(finding).collect(),
    };
    let kept = match inspection.source.len() <= LONGEST_KEPT_TEXT {
        true => inspection.source.clone(),
        false => {
            let excerpt = |found: &PlacedFinding| {
                let reach = LONGEST_KEPT_TEXT / 2 / report.findings.len();
                let middle = found.span.start.midpoint(found.span.end);
                let start = text.ceil_char_boundary(middle.saturating_sub(reach));
                text.get(start..text.floor_char_boundary(middle.saturating_add(reach)))
            };
            report.findings.iter().filter_map(excerpt).collect::<Vec<_>>().join("\n")
        }
    };
    (evidence, kept)
}
