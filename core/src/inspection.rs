//! The steps that come before the classifier: extraction and tier 1.

use std::time::Duration;

use crate::extract::extract;
use crate::failure::Failure;
use crate::patterns::{Hit, Kind, Patterns};
use crate::report::{MAX_FINDINGS, Report, Tier};
use crate::wire::{FLAG_SCORE, Finding, ScoreRequest, Verdict, deadline};

/// One result on its way to a verdict.
pub struct Inspection {
    pub(crate) source: String,
    /// What came before, and then the text of `source`.
    pub(crate) text: String,
    /// Where the text of `source` starts.
    pub(crate) start: usize,
    pub(crate) hits: Vec<Hit>,
}

impl Inspection {
    pub fn new(source: String, patterns: &Patterns) -> Result<Self, Failure> {
        Self::after("", source, patterns)
    }

    /// Reads `source` as the continuation of extracted text that the agent reads just before.
    pub fn after(context: &str, source: String, patterns: &Patterns) -> Result<Self, Failure> {
        let mut text = extract(&source)?;
        text.insert_str(0, context);
        Ok(Self { hits: patterns.find(&text), source, text, start: context.len() })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// The text of the source alone.
    pub fn own_text(&self) -> &str {
        self.text.get(self.start..).unwrap_or_default()
    }

    /// Whether the classifier has anything to add.
    pub fn needs_classifier(&self) -> bool {
        !self.text.trim().is_empty() && self.hits.iter().all(|hit| hit.kind != Kind::Deny)
    }

    pub fn request(&self) -> ScoreRequest<'_> {
        let hints = self.hits.iter().map(|hit| hit.span.start.midpoint(hit.span.end)).collect();
        ScoreRequest { text: self.text.as_str().into(), hints }
    }

    /// The body of the callout that scores it, and how long that may take.
    pub(crate) fn callout(&self) -> Result<(Vec<u8>, Duration), Failure> {
        let body = serde_json::to_vec(&self.request()).map_err(|_| Failure::BackendBroken)?;
        Ok((body, deadline(self.text.len())))
    }

    /// The report when tier 1 decides alone.
    pub fn by_patterns(&self) -> Report {
        let score = self.hits.iter().map(|hit| hit.kind.weight()).fold(0.0, f32::max);
        let findings = (self.hits.iter())
            .filter(|hit| hit.kind.weight() >= score.max(FLAG_SCORE))
            .map(|hit| Finding { span: hit.span.clone(), score })
            .take(MAX_FINDINGS)
            .collect();
        Report::new(self, Tier::Patterns, Verdict { score, findings, answers: None })
    }

    pub fn by_classifier(&self, verdict: Verdict) -> Report {
        let tier = if verdict.answers.is_some() { Tier::DecisionModel } else { Tier::Classifier };
        Report::new(self, tier, verdict)
    }
}
