//! A verdict with its where and why. It quotes nothing, so it is safe to log.

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Serialize, Serializer};

use crate::extract::{Field, Place};
use crate::inspection::Inspection;
use crate::media::Media;
use crate::patterns::Kind;
use crate::questions::Answers;
use crate::wire::{Finding, Verdict};

/// A report lists no more findings than this.
pub const MAX_FINDINGS: usize = 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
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
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Report {
    pub verdict: Decision,
    pub score: f32,
    /// The tier that decided.
    #[cfg_attr(feature = "schema", schemars(with = "u8"))]
    pub tier: Tier,
    /// The kinds of phrase that tier 1 found anywhere in the result.
    pub patterns: BTreeSet<Kind>,
    pub findings: Vec<PlacedFinding>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answers: Option<Answers>,
    /// The kinds of file in the result, which were read only for their plain text.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub media: BTreeSet<Media>,
    /// Names the models and their calibration.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The fields that the findings touch.
    #[serde(skip)]
    pub(crate) fields: Vec<Field>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct PlacedFinding {
    #[serde(flatten)]
    pub place: Place,
    /// Bytes of the extracted text.
    #[serde(flatten)]
    pub span: Range<usize>,
    pub score: f32,
}

impl Report {
    pub(crate) fn new(
        inspection: &Inspection,
        tier: Tier,
        verdict: Verdict,
        threshold: f32,
    ) -> Self {
        let Verdict { score, mut findings, answers, model, .. } = verdict;
        let decision = if score >= threshold { Decision::Flag } else { Decision::Allow };
        // An earlier backend doesn't know of the threshold.
        findings.retain(|finding| finding.score >= threshold);
        findings.truncate(MAX_FINDINGS);
        findings.sort_by_key(|finding| finding.span.start);
        let fields = inspection.fields_at(&findings);
        // A finding's edge can reach into the field before, so its middle names the place.
        let place = |Finding { span, score }| {
            let place = Place::of(&fields, inspection.text(), span.start.midpoint(span.end));
            PlacedFinding { place, span, score }
        };
        let findings = findings.into_iter().map(place).collect();
        let patterns = inspection.hits.iter().map(|hit| hit.kind).collect();
        let media = inspection.media.clone();
        Self { verdict: decision, score, tier, patterns, findings, answers, media, model, fields }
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
