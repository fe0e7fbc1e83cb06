//! A verdict with its where and why. It quotes nothing, so it is safe to log.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Serialize, Serializer};

use crate::extract::{Place, locate};
use crate::inspection::Inspection;
use crate::patterns::Kind;
use crate::questions::Answers;
use crate::wire::Verdict;

/// A report lists no more findings than this.
pub const MAX_FINDINGS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Allow,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tier {
    Patterns = 1,
    Classifier = 2,
    DecisionModel = 3,
}

impl Serialize for Tier {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_u8(*self as u8)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Report {
    pub verdict: Decision,
    pub score: f32,
    /// The tier that decided.
    pub tier: Tier,
    /// The kinds of phrase that tier 1 found anywhere in the result.
    pub patterns: BTreeSet<Kind>,
    pub findings: Vec<PlacedFinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Answers>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct PlacedFinding {
    #[serde(flatten)]
    pub place: Place,
    /// Bytes of the extracted text.
    #[serde(flatten)]
    pub span: Range<usize>,
    pub score: f32,
}

impl Report {
    pub(crate) fn new(inspection: &Inspection, tier: Tier, verdict: Verdict) -> Self {
        let decision = if verdict.is_flagged() { Decision::Flag } else { Decision::Allow };
        // A finding's edge can reach into the field before, so its middle names the place.
        let middle = |span: &Range<usize>| span.start.midpoint(span.end);
        let mut findings = verdict.findings;
        findings.truncate(MAX_FINDINGS);
        findings.sort_by_key(|finding| middle(&finding.span));
        let offsets: Vec<usize> =
            findings.iter().map(|f| middle(&f.span).saturating_sub(inspection.start)).collect();
        let findings = (locate(&inspection.source, &offsets).into_iter().zip(findings))
            .map(|(place, found)| PlacedFinding { place, span: found.span, score: found.score })
            .collect();
        let patterns = inspection.hits.iter().map(|hit| hit.kind).collect();
        let Verdict { score, answers, .. } = verdict;
        Self { verdict: decision, score, tier, patterns, findings, answers }
    }

    pub fn is_flagged(&self) -> bool {
        self.verdict == Decision::Flag
    }

    /// Such as `tier 2, score 0.98, patterns: override`.
    pub fn reason(&self) -> String {
        let mut reason = format!("tier {}, score {:.2}", self.tier as u8, self.score);
        reason.extend(self.answers.map(|answers| format!(", {answers}")));
        if !self.patterns.is_empty() {
            let names: Vec<&str> = self.patterns.iter().map(|kind| kind.name()).collect();
            reason.extend([", patterns: ", &names.join(", ")]);
        }
        reason
    }
}
