//! Gets the report on one result.

use std::collections::BTreeSet;
use std::ops::Range;

use super::editing::MARKER_START;
use super::{Case, Subject};
use crate::extract::extract;
use crate::failure::{Failure, SMALL_BYTES};
use crate::inspection::Inspection;
use crate::media::Media;
use crate::policy::{MediaRule, Terms};
use crate::report::Report;
use crate::settings::MAX_BODY_BYTES;
use crate::wire::{FLAG_SCORE, SCAN_PATH, SCORE_PATH, ScoreRequest};

/// Up to this size the filter extracts a result itself. A larger one would hold up Envoy's worker,
/// so the backend gets it raw, and the filter reads it only if it is flagged.
const INLINE_BYTES: usize = 1024;
/// Text that comes before a result can't be sent raw, and would take a second callout.
const INLINE_BYTES_AFTER_TEXT: usize = 4096;

pub struct Found {
    pub inspection: Inspection,
    pub report: Report,
}

pub struct Unjudged {
    pub failure: Failure,
    /// Given back only if a failure mode may pass it.
    pub source: Option<String>,
}

pub struct Examiner<'a> {
    pub case: &'a Case,
    pub subject: &'a Subject,
    pub terms: &'a Terms,
    /// Otherwise tier 1 decides.
    pub asks_backend: bool,
    pub threshold: f32,
    pub media: BTreeSet<Media>,
    pub is_excused: bool,
    reads_carry: bool,
    was_flagged: bool,
}

impl<'a> Examiner<'a> {
    pub fn new(case: &'a Case, subject: &'a Subject, terms: &'a Terms) -> Self {
        let media = subject.media.clone();
        Self {
            case,
            subject,
            terms,
            asks_backend: true,
            threshold: terms.threshold,
            media,
            is_excused: false,
            reads_carry: true,
            was_flagged: false,
        }
    }

    pub fn denied_media(&self) -> Option<Media> {
        self.media.iter().copied().find(|&media| self.terms.media(media) == MediaRule::Block)
    }

    /// `None` if it is clean.
    pub async fn examine(&mut self, source: String) -> Result<Option<Found>, Unjudged> {
        if self.denied_media().is_some() && self.terms.is_enforced() {
            return Ok(None);
        }
        let inline = if self.has_text_before() { INLINE_BYTES_AFTER_TEXT } else { INLINE_BYTES };
        // Only the filter knows the operator's own phrases.
        let has_phrases = !self.case.guard.settings.patterns.is_empty();
        if self.asks_backend
            && !has_phrases
            && (inline + 1..=MAX_BODY_BYTES).contains(&source.len())
        {
            match self.score_raw(&source).await {
                Ok(false) => match self.read_seam(&source).await {
                    Ok(false) => return Ok(None),
                    Ok(true) => {}
                    Err(it) => return Err(Unjudged { source: it.source.and(Some(source)), ..it }),
                },
                // Extraction may have failed, and the filter's own will say why.
                Ok(true) | Err(Failure::BackendFailed) => {}
                Err(failure) => {
                    // A small body can decode to a long text, which is what the backend had to read.
                    return Err(match (source.len() <= SMALL_BYTES).then(|| extract(&source)) {
                        Some(Err(failure)) => Unjudged { failure, source: None },
                        Some(Ok(text)) => self.unjudged(failure, source, text.len()),
                        None => self.unjudged(failure, source, usize::MAX),
                    });
                }
            }
        }
        Ok(Some(self.read(source).await?).filter(|found| found.report.is_flagged()))
    }

    fn has_text_before(&self) -> bool {
        !(self.subject.beside.is_empty() && self.subject.carried.is_empty())
    }

    /// `bytes` is the size of the text that the backend was asked about.
    fn unjudged(&self, failure: Failure, source: String, bytes: usize) -> Unjudged {
        let may_pass = !self.was_flagged && !failure.may_be_senders_doing(bytes);
        Unjudged { failure, source: may_pass.then_some(source) }
    }

    /// Returns whether it is flagged.
    async fn score_raw(&mut self, source: &str) -> Result<bool, Failure> {
        let path = match self.threshold {
            FLAG_SCORE => SCAN_PATH.into(),
            threshold => format!("{SCAN_PATH}?threshold={threshold}"),
        };
        let verdict = self.case.verdict(path, source.into(), source.len()).await?;
        self.media.extend(verdict.media);
        self.was_flagged = verdict.score >= self.threshold;
        Ok(self.was_flagged)
    }

    /// Returns whether the start of `source` is flagged when read with what comes before it.
    async fn read_seam(&mut self, source: &str) -> Result<bool, Unjudged> {
        if !self.has_text_before() {
            return Ok(false);
        }
        let start = source.split_at(source.floor_char_boundary(INLINE_BYTES)).0;
        Ok(self.read(start.into()).await?.report.is_flagged())
    }

    /// Extracts `source` in the filter, and has its text scored.
    pub async fn read(&mut self, source: String) -> Result<Found, Unjudged> {
        let found = self.read_after_carry(source).await?;
        // Text that was let through would otherwise refuse all that follows it.
        let (first, start) = (self.subject.carried_beside.len(), found.inspection.start);
        let carries = [0..first, first + self.subject.beside.len()..start];
        let is_carried = |span: &Range<usize>| {
            carries.iter().any(|it| it.contains(&span.start) && span.end <= it.end)
        };
        let findings = &found.report.findings;
        if !self.reads_carry
            || findings.is_empty()
            || !findings.iter().all(|it| is_carried(&it.span))
        {
            return Ok(found);
        }
        self.reads_carry = false;
        self.read_after_carry(found.inspection.source).await
    }

    async fn read_after_carry(&mut self, source: String) -> Result<Found, Unjudged> {
        let (Subject { carried_beside, beside, carried, .. }, patterns) =
            (self.subject, &self.case.guard.patterns);
        let context = if self.reads_carry {
            format!("{carried_beside}{beside}{carried}")
        } else {
            beside.clone()
        };
        let inspection = Inspection::after(&context, source, patterns);
        let mut inspection = inspection.map_err(|failure| Unjudged { failure, source: None })?;
        // It is about an attack, and would make the text around it look like one.
        if self.was_flagged {
            inspection.leave_out(MARKER_START, patterns);
        }
        self.media.extend(&inspection.media);
        let mut report = self.score(&inspection).await;
        self.was_flagged |= report.as_ref().is_ok_and(Report::is_flagged);
        // An exception never clears a result. What it doesn't cover must pass by itself.
        if report.as_ref().is_ok_and(Report::is_flagged)
            && inspection.excuse(&self.case.exceptions(&self.subject.tool), patterns)
        {
            report = self.score(&inspection).await;
            self.is_excused = report.as_ref().is_ok_and(|it| !it.is_flagged());
        }
        match report {
            Ok(report) => Ok(Found { inspection, report }),
            Err(failure) => Err(self.unjudged(failure, inspection.source, inspection.text.len())),
        }
    }

    async fn score(&self, inspection: &Inspection) -> Result<Report, Failure> {
        let threshold = self.threshold;
        if !self.asks_backend || !inspection.needs_classifier() {
            return Ok(inspection.by_patterns(threshold));
        }
        let request = serde_json::to_vec(&ScoreRequest {
            is_remainder: self.was_flagged,
            ..inspection.request(threshold)
        });
        let request = request.map_err(|_| Failure::BackendFailed)?;
        let verdict = self.case.verdict(SCORE_PATH.into(), request, inspection.text.len()).await?;
        Ok(inspection.by_classifier(verdict, threshold))
    }
}
