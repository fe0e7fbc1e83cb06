//! Stretches of a text with the evidence against them, and the verdict that they add up to.

use std::ops::Range;

use toolgate_core::questions::Answers;
use toolgate_core::report::MAX_FINDINGS;
use toolgate_core::wire::{Finding, Verdict};

#[derive(Debug, Clone, PartialEq)]
pub struct Place {
    /// Bytes of the text.
    pub span: Range<usize>,
    /// In logits.
    pub evidence: f32,
    /// Whether tier 1 hit here.
    pub is_hinted: bool,
}

impl Place {
    pub fn is_within(&self, bytes: &Range<usize>) -> bool {
        bytes.start <= self.span.start && self.span.end <= bytes.end
    }

    pub fn middle(&self) -> usize {
        self.span.start.midpoint(self.span.end)
    }
}

pub fn sigmoid(logit: f32) -> f32 {
    1.0 / (1.0 + (-logit).exp())
}

/// Finite even for 0 and 1.
pub fn logit(probability: f32) -> f32 {
    let probability = probability.clamp(1e-12, 1.0 - f32::EPSILON);
    (probability / (1.0 - probability)).ln()
}

pub fn peak(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::MIN, f32::max)
}

/// The run of tokens around the peak that are more likely injected than not.
pub fn hottest(logits: &[f32]) -> Range<usize> {
    run_above(logits, 0.0)
}

/// The run of tokens around the peak whose logits reach `floor`.
pub fn run_above(logits: &[f32], floor: f32) -> Range<usize> {
    let top = peak(logits);
    let at = logits.iter().position(|&logit| logit == top).unwrap_or_default();
    let is_cold = |&logit: &f32| logit < top.min(floor);
    let start = logits[..at].iter().rposition(is_cold).map_or(0, |cold| cold + 1);
    start..logits[at..].iter().position(is_cold).map_or(logits.len(), |cold| at + cold)
}

/// A result's score is that of its worst place, and one half where the evidence is `bar`.
/// Flagged places that touch become one finding.
pub fn verdict(places: Vec<Place>, bar: f32, threshold: f32, answers: Option<Answers>) -> Verdict {
    let finding = |place: Place| Finding { span: place.span, score: sigmoid(place.evidence - bar) };
    let mut findings: Vec<Finding> = places.into_iter().map(finding).collect();
    let score = findings.iter().map(|finding| finding.score).fold(0.0, f32::max);
    findings.retain(|finding| finding.score >= threshold);
    findings.sort_by_key(|finding| finding.span.start);
    findings.dedup_by(|next, kept| {
        let touches = next.span.start <= kept.span.end;
        if touches {
            kept.span.end = kept.span.end.max(next.span.end);
            kept.score = kept.score.max(next.score);
        }
        touches
    });
    findings.truncate(MAX_FINDINGS);
    Verdict { score, findings, answers, ..Verdict::default() }
}
