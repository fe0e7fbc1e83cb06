//! The steps that come before the classifier: extraction and tier 1.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::extract::{Field, extract_with_media, fields, spans};
use crate::failure::Failure;
use crate::json::splice;
use crate::media::Media;
use crate::patterns::{Hit, Kind, Patterns};
use crate::policy::{Exception, line_hashes};
use crate::report::{MAX_FINDINGS, Report, Tier};
use crate::wire::{Finding, ScoreRequest, Verdict};

/// One result on its way to a verdict.
pub struct Inspection {
    pub(crate) source: String,
    /// What came before, and then the text of `source`.
    pub(crate) text: String,
    /// Where the text of `source` starts.
    pub(crate) start: usize,
    pub(crate) hits: Vec<Hit>,
    pub media: BTreeSet<Media>,
}

impl Inspection {
    pub fn new(source: String, patterns: &Patterns) -> Result<Self, Failure> {
        Self::after("", source, patterns)
    }

    /// Reads `source` as the continuation of extracted text that the agent reads just before.
    pub fn after(context: &str, source: String, patterns: &Patterns) -> Result<Self, Failure> {
        let (mut text, media) = extract_with_media(&source)?;
        text.insert_str(0, context);
        Ok(Self { hits: patterns.find(&text), source, text, start: context.len(), media })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Whether the classifier has anything to add.
    pub fn needs_classifier(&self) -> bool {
        !self.text.trim().is_empty() && self.hits.iter().all(|hit| hit.kind != Kind::Deny)
    }

    pub fn request(&self, threshold: f32) -> ScoreRequest<'_> {
        let hints = self.hits.iter().map(|hit| hit.span.start.midpoint(hit.span.end)).collect();
        ScoreRequest { text: self.text.as_str().into(), hints, threshold, is_remainder: false }
    }

    /// The report when tier 1 decides alone.
    pub fn by_patterns(&self, threshold: f32) -> Report {
        let score = self.hits.iter().map(|hit| hit.kind.weight()).fold(0.0, f32::max);
        let findings = (self.hits.iter())
            .filter(|hit| hit.kind.weight() >= score)
            .map(|hit| Finding { span: hit.span.clone(), score })
            .take(MAX_FINDINGS)
            .collect();
        Report::new(
            self,
            Tier::Patterns,
            Verdict { score, findings, ..Verdict::default() },
            threshold,
        )
    }

    pub fn by_classifier(&self, verdict: Verdict, threshold: f32) -> Report {
        let tier = if verdict.answers.is_some() { Tier::DecisionModel } else { Tier::Classifier };
        Report::new(self, tier, verdict, threshold)
    }

    /// Blanks what `exceptions` cover, so that the rest can be judged without it. Offsets stay
    /// as they were. Returns whether they covered anything.
    pub fn excuse(&mut self, exceptions: &[&Exception], patterns: &Patterns) -> bool {
        // A line's hash is of all of it, so lines go before any field in them does.
        let hashes: BTreeSet<&String> = exceptions.iter().flat_map(|it| &it.sha256).collect();
        let has_lines =
            !hashes.is_empty() && self.leave_out_lines(|hash| hashes.contains(hash), patterns);
        if exceptions.iter().all(|it| it.field.is_none()) {
            return has_lines;
        }
        let is_covered = |path: &str, _: &_| exceptions.iter().any(|it| it.covers_field(path));
        let covered =
            spans(&self.source, &is_covered).iter().map(|span| self.shifted(span)).collect();
        self.blank(covered, patterns) || has_lines
    }

    /// Blanks the lines whose hashes are `chosen`. Returns whether there were any.
    pub fn leave_out_lines(
        &mut self,
        chosen: impl Fn(&String) -> bool,
        patterns: &Patterns,
    ) -> bool {
        let lines = line_hashes(&self.text, 0..self.text.len()).filter(|(_, hash)| chosen(hash));
        self.blank(lines.map(|(span, _)| span).collect(), patterns)
    }

    /// Blanks each `phrase`, which is our own.
    pub(crate) fn leave_out(&mut self, phrase: &str, patterns: &Patterns) {
        let spans = self.text.match_indices(phrase).map(|(at, _)| at..at + phrase.len());
        self.blank(spans.collect(), patterns);
    }

    /// `covered` is in order.
    fn blank(&mut self, covered: Vec<Range<usize>>, patterns: &Patterns) -> bool {
        if covered.is_empty() {
            return false;
        }
        let blanks = covered.into_iter().map(|span| {
            let bytes = self.text.as_bytes().get(span.clone()).unwrap_or_default();
            (span, bytes.iter().map(|&b| if b == b'\n' { '\n' } else { ' ' }).collect::<String>())
        });
        self.text = splice(&self.text, blanks);
        self.hits = patterns.find(&self.text);
        true
    }

    /// The fields that `findings` touch.
    pub(crate) fn fields_at(&self, findings: &[Finding]) -> Vec<Field> {
        if findings.is_empty() {
            return Vec::new();
        }
        let is_touched = |_: &str, span: &_| {
            let span = self.shifted(span);
            findings.iter().any(|found| found.span.start < span.end && span.start < found.span.end)
        };
        let mut fields = fields(&self.source, &is_touched);
        fields.iter_mut().for_each(|field| field.span = self.shifted(&field.span));
        fields
    }

    /// Where a span of the source's own text stands in `text`.
    fn shifted(&self, span: &Range<usize>) -> Range<usize> {
        span.start + self.start..span.end + self.start
    }
}
