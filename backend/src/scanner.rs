//! A whole scan outside Envoy: the filter's own steps, and then the classifier.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::task::spawn_blocking;
use toolgate_core::extract::{check_charset, decode};
use toolgate_core::failure::Failure;
use toolgate_core::inspection::Inspection;
use toolgate_core::media::Media;
use toolgate_core::patterns::{Patterns, Phrases};
use toolgate_core::report::Report;
use toolgate_core::settings::MAX_BODY_BYTES;
use toolgate_core::wire::FLAG_SCORE;

use crate::classifier::{self, Classifier, Work};
use crate::config::read_json;

/// A body up to this size is extracted faster than it could be handed to another thread.
const QUICK_BYTES: usize = 2048;

#[derive(Debug, Clone, clap::Args)]
#[group(id = "scanner")]
pub struct Options {
    /// Your own phrases, as JSON: {"deny": [...], "suspect": [...]}
    #[arg(long, value_name = "FILE")]
    patterns: Option<PathBuf>,
    #[command(flatten)]
    pub classifier: classifier::Options,
}

impl Options {
    pub async fn load(&self) -> Result<Scanner> {
        Scanner::load(self.patterns()?, &self.classifier, Work::default()).await
    }

    /// Enough rows in work to keep each thread busy and to fill batches.
    pub fn rows_at_once(&self) -> usize {
        8 * self.classifier.threads()
    }

    pub fn phrases(&self) -> Result<Option<Phrases>> {
        self.patterns.as_deref().map(|path| read_json("--patterns", path)).transpose()
    }

    pub fn patterns(&self) -> Result<Patterns> {
        Patterns::new(&self.phrases()?.unwrap_or_default()).context("--patterns")
    }
}

pub struct Scan {
    pub inspection: Inspection,
    pub report: Report,
}

impl Scan {
    /// At most `length` characters of the extracted text, on one line.
    pub fn quote(&self, span: Range<usize>, length: usize) -> String {
        let words = self.inspection.text().get(span).unwrap_or_default().split_whitespace();
        let mut quote = words.take(length).collect::<Vec<_>>().join(" ");
        if let Some((cut, _)) = quote.char_indices().nth(length) {
            quote.replace_range(cut.., "…");
        }
        quote
    }
}

pub struct Scanner {
    pub patterns: Arc<Patterns>,
    /// Without one, tier 1 decides.
    pub classifier: Option<Classifier>,
}

impl Scanner {
    pub async fn load(
        patterns: Patterns,
        options: &classifier::Options,
        work: Work,
    ) -> Result<Self> {
        let classifier = match options.max_tier {
            ..=1 => None,
            _ => Some(Classifier::load(options, work).await?),
        };
        Ok(Self { patterns: Arc::new(patterns), classifier })
    }

    /// An error is a [`Failure`] if the body is the cause.
    pub async fn inspect(&self, body: Vec<u8>, charset: Option<String>) -> Result<Inspection> {
        if body.len() > MAX_BODY_BYTES {
            return Err(Failure::TooLarge { limit: MAX_BODY_BYTES }.into());
        }
        check_charset(&body, charset.as_deref())?;
        let patterns = Arc::clone(&self.patterns);
        let is_large = body.len() > QUICK_BYTES;
        let inspect = move || {
            let mut inspection =
                Inspection::new(decode(&body, charset.as_deref()).into(), &patterns)?;
            inspection.media.extend(Media::sniff(&body));
            Ok(inspection)
        };
        if is_large { spawn_blocking(inspect).await? } else { inspect() }
    }

    pub async fn scan(&self, body: Vec<u8>, charset: Option<String>) -> Result<Scan> {
        self.judge(self.inspect(body, charset).await?, FLAG_SCORE).await
    }

    pub async fn judge(&self, inspection: Inspection, threshold: f32) -> Result<Scan> {
        let verdict = match &self.classifier {
            Some(classifier) if inspection.needs_classifier() => {
                Some(classifier.score(&inspection.request(threshold)).await?)
            }
            _ => None,
        };
        let has_findings = verdict.as_ref().is_none_or(|verdict| verdict.score >= threshold);
        let finish = move || {
            let report = match verdict {
                Some(verdict) => inspection.by_classifier(verdict, threshold),
                None => inspection.by_patterns(threshold),
            };
            Scan { inspection, report }
        };
        // Placing a finding extracts the body again, which is too slow for an async thread.
        Ok(if has_findings { spawn_blocking(finish).await? } else { finish() })
    }
}
