//! Gets the report on one result.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Case, Subject};
use crate::failure::Failure;
use crate::inspection::Inspection;
use crate::media::Media;
use crate::policy::{MediaRule, Terms};
use crate::report::Report;
use crate::settings::MAX_BODY_BYTES;
use crate::wire::{SCAN_PATH, SCORE_PATH};

/// Up to this size the filter extracts a result itself. A larger one would hold up Envoy's worker,
/// so the backend gets it raw, and the filter reads it only if it is flagged.
const INLINE_BYTES: usize = 4096;

pub struct Found {
    pub inspection: Inspection,
    pub report: Report,
}

pub struct Unjudged {
    pub failure: Failure,
    /// Given back only if the sender can't have caused the failure, for a failure mode to pass.
    pub source: Option<String>,
}

impl Unjudged {
    /// `bytes` is the size of what the backend was given.
    fn new(failure: Failure, source: String, bytes: usize) -> Self {
        Self { failure, source: (!failure.may_be_senders_doing(bytes)).then_some(source) }
    }
}

pub struct Examiner<'a> {
    pub case: &'a Case,
    pub subject: &'a Subject,
    pub terms: &'a Terms,
    /// Otherwise tier 1 decides.
    pub asks_backend: bool,
    pub media: BTreeSet<Media>,
    pub is_excused: bool,
    carried: &'a str,
}

impl<'a> Examiner<'a> {
    pub fn new(case: &'a Case, subject: &'a Subject, terms: &'a Terms) -> Self {
        let (media, carried) = (subject.media.clone(), subject.carried.as_str());
        Self { case, subject, terms, asks_backend: true, media, is_excused: false, carried }
    }

    pub fn denied_media(&self) -> Option<Media> {
        self.media.iter().copied().find(|&media| self.terms.media(media) == MediaRule::Block)
    }

    /// `None` if it is clean.
    pub async fn examine(&mut self, source: String) -> Result<Option<Found>, Unjudged> {
        if self.denied_media().is_some() && self.terms.is_enforced() {
            return Ok(None);
        }
        // Only the filter knows the operator's own phrases.
        let has_phrases = !self.case.guard.settings.patterns.is_empty();
        if self.asks_backend
            && !has_phrases
            && (INLINE_BYTES..=MAX_BODY_BYTES).contains(&source.len())
        {
            match self.is_clean_raw(&source).await {
                Ok(true) => return Ok(None),
                // Extraction may have failed, and the filter's own will say why.
                Ok(false) | Err(Failure::BackendFailed) => {}
                Err(failure) => {
                    let bytes = source.len();
                    return Err(Unjudged::new(failure, source, bytes));
                }
            }
        }
        Ok(Some(self.read(source).await?).filter(|found| found.report.is_flagged()))
    }

    async fn is_clean_raw(&mut self, source: &str) -> Result<bool, Failure> {
        let path = format!("{SCAN_PATH}?threshold={}", self.terms.threshold);
        let verdict = self.case.verdict(path, source.into(), source.len()).await?;
        self.media.extend(verdict.media);
        if verdict.score >= self.terms.threshold {
            return Ok(false);
        }
        if self.subject.beside.is_empty() && self.carried.is_empty() {
            return Ok(true);
        }
        let start = source.split_at(source.floor_char_boundary(INLINE_BYTES / 4)).0;
        Ok(!self.read(start.into()).await.map_err(|it| it.failure)?.report.is_flagged())
    }

    /// Extracts `source` in the filter, and has its text scored.
    pub async fn read(&mut self, source: String) -> Result<Found, Unjudged> {
        let found = self.read_after_carry(source).await?;
        // Text that was let through would otherwise refuse all that follows it.
        let carry = self.subject.beside.len()..found.inspection.start;
        let is_carried = |span: &Range<usize>| carry.contains(&span.start) && span.end <= carry.end;
        let findings = &found.report.findings;
        if findings.is_empty() || !findings.iter().all(|it| is_carried(&it.span)) {
            return Ok(found);
        }
        self.carried = "";
        self.read_after_carry(found.inspection.source).await
    }

    async fn read_after_carry(&mut self, source: String) -> Result<Found, Unjudged> {
        let (patterns, context) =
            (&self.case.guard.patterns, self.subject.beside.clone() + self.carried);
        let inspection = Inspection::after(&context, source, patterns);
        let mut inspection = inspection.map_err(|failure| Unjudged { failure, source: None })?;
        self.media.extend(&inspection.media);
        let mut report = self.score(&inspection).await;
        // An exception never clears a result. What it doesn't cover must pass by itself.
        if report.as_ref().is_ok_and(Report::is_flagged)
            && inspection.excuse(&self.case.exceptions(&self.subject.tool), patterns)
        {
            report = self.score(&inspection).await;
            self.is_excused = report.as_ref().is_ok_and(|it| !it.is_flagged());
        }
        match report {
            Ok(report) => Ok(Found { inspection, report }),
            Err(failure) => Err(Unjudged::new(failure, inspection.source, inspection.text.len())),
        }
    }

    async fn score(&self, inspection: &Inspection) -> Result<Report, Failure> {
        let threshold = self.terms.threshold;
        if !self.asks_backend || !inspection.needs_classifier() {
            return Ok(inspection.by_patterns(threshold));
        }
        let request = serde_json::to_vec(&inspection.request(threshold));
        let request = request.map_err(|_| Failure::BackendFailed)?;
        let verdict = self.case.verdict(SCORE_PATH.into(), request, inspection.text.len()).await?;
        Ok(inspection.by_classifier(verdict, threshold))
    }
}
