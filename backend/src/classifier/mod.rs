//! Tier 2. A cheap screen reads every token, and a transformer reads what the screen can't clear.

mod files;
mod onnx;
mod queue;
mod thresholds;
mod tokens;
mod windows;

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use toolgate_core::report::MAX_FINDINGS;
use toolgate_core::wire::{FLAG_SCORE, Finding, ScoreRequest, Verdict};

use crate::assets;
use files::ModelFiles;
use onnx::{Device, Onnx};
pub use queue::Work;
use queue::{Network, Queue};
use thresholds::Thresholds;
use tokens::Tokeniser;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Classifier")]
#[group(id = "classifier")]
pub struct Options {
    /// Threads for extraction and inference [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Where the model runs
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    device: Device,
    /// The evidence at which a result is flagged. Higher gives fewer false alarms and more misses
    /// [default: the model's]
    #[arg(long, value_name = "LOGIT", allow_negative_numbers = true)]
    threshold: Option<f32>,
    /// A folder with a tier-2 model to use instead of the built-in one
    #[arg(long, value_name = "FOLDER")]
    model: Option<PathBuf>,
    /// ONNX Runtime's shared library [default: fetched on first use]
    #[arg(long, value_name = "FILE", env = "TOOLGATE_ONNXRUNTIME")]
    onnxruntime: Option<PathBuf>,
}

impl Options {
    pub fn threads(&self) -> usize {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        self.threads.map_or_else(cores, usize::from)
    }
}

pub struct Classifier {
    tokeniser: Arc<Tokeniser>,
    queue: Arc<Queue>,
    thresholds: Thresholds,
    threads: usize,
}

impl Classifier {
    pub async fn load(options: &Options, work: Work) -> Result<Self> {
        let files =
            options.model.as_deref().map_or(Ok(ModelFiles::built_in()), ModelFiles::read)?;
        let mut thresholds = Thresholds::parse(&files.thresholds)?;
        thresholds.threshold = options.threshold.unwrap_or(thresholds.threshold);
        ensure!(thresholds.threshold.is_finite(), "--threshold must be a finite number");
        let device = options.device.narrow()?;
        let library = match &options.onnxruntime {
            Some(path) => path.clone(),
            None => assets::onnxruntime(device != Device::Cpu).await?,
        };
        let tokeniser = spawn_blocking(move || Tokeniser::new(&files.tokenizer));
        let onnx = spawn_blocking(move || Onnx::load(&library, &files.model, device)).await??;
        let token_budget = onnx.token_budget();
        Ok(Self {
            tokeniser: Arc::new(tokeniser.await??),
            queue: Queue::new(onnx, token_budget, work),
            thresholds,
            threads: options.threads(),
        })
    }

    pub async fn score(&self, request: &ScoreRequest<'_>) -> Result<Verdict> {
        let mut hints = request.hints.clone();
        hints.sort_unstable();
        let sections: Vec<_> = windows::sections(&request.text).collect();
        let places: Vec<Finding> = stream::iter(sections)
            .map(|section| self.read_section(&request.text, section, &hints))
            .buffer_unordered(self.threads)
            .try_concat()
            .await?;
        Ok(verdict(places))
    }

    /// The score of each place in one section that could be the result's worst.
    async fn read_section(
        &self,
        text: &str,
        section: Range<usize>,
        hints: &[usize],
    ) -> Result<Vec<Finding>> {
        let (tokeniser, part) = (Arc::clone(&self.tokeniser), text[section.clone()].to_owned());
        let tokens = spawn_blocking(move || tokeniser.tokenise(&part)).await??;
        if tokens.is_empty() {
            return Ok(Vec::new());
        }
        let ids: Vec<i32> = tokens.iter().map(|token| token.id).collect();
        let screen = self.queue.infer(Network::Screen, &[&ids]).await?.concat();

        let hinted: Vec<usize> = hints[hints.partition_point(|&hint| hint < section.start)..]
            .iter()
            .take_while(|&&hint| hint < section.end)
            .map(|hint| tokens.partition_point(|t| t.start as usize <= hint - section.start))
            .map(|next| next.saturating_sub(1))
            .collect();
        let excerpts = windows::excerpts(&screen, self.thresholds.gate, &hinted);
        let sequences: Vec<&[i32]> = excerpts.iter().map(|range| &ids[range.clone()]).collect();
        let readings = self.queue.infer(Network::Reader, &sequences).await?;

        let place = |range: Range<usize>, screen: &[f32], reader: Option<f32>| {
            let span = tokens::span(&tokens, range, section.len());
            let score = self.thresholds.score(peak(screen), reader, text.len());
            Finding { span: section.start + span.start..section.start + span.end, score }
        };
        let read = excerpts.into_iter().zip(readings).map(|(excerpt, logits)| {
            let hot = hottest(&logits);
            let range = excerpt.start + hot.start..excerpt.start + hot.end;
            place(range, &screen[excerpt], Some(peak(&logits)))
        });
        Ok(read.chain([place(hottest(&screen), &screen, None)]).collect())
    }
}

fn peak(logits: &[f32]) -> f32 {
    logits.iter().copied().fold(f32::MIN, f32::max)
}

/// The run of tokens around the peak that are more likely injected than not.
fn hottest(logits: &[f32]) -> Range<usize> {
    let top = peak(logits);
    let at = logits.iter().position(|&logit| logit == top).unwrap_or_default();
    let is_cold = |&logit: &f32| logit < top.min(0.0);
    let start = logits[..at].iter().rposition(is_cold).map_or(0, |cold| cold + 1);
    start..logits[at..].iter().position(is_cold).map_or(logits.len(), |cold| at + cold)
}

/// A result's score is that of its worst place. Flagged places that touch become one finding.
fn verdict(mut places: Vec<Finding>) -> Verdict {
    let score = places.iter().map(|place| place.score).fold(0.0, f32::max);
    places.retain(|place| place.score >= FLAG_SCORE);
    places.sort_by_key(|place| place.span.start);
    places.dedup_by(|next, kept| {
        let touches = next.span.start <= kept.span.end;
        if touches {
            kept.span.end = kept.span.end.max(next.span.end);
            kept.score = kept.score.max(next.score);
        }
        touches
    });
    places.truncate(MAX_FINDINGS);
    Verdict { score, findings: places }
}
