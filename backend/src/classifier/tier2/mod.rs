//! Tier 2. A cheap screen reads every token, and a transformer reads what the screen can't clear.

mod thresholds;
mod tokens;
pub mod windows;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use toolgate_core::failure::Failure;
use toolgate_core::wire::ScoreRequest;

use super::files::ModelFiles;
use super::onnx::Engine;
use super::place::{Place, hottest, peak};
use super::queue::{Batching, Network, Queue, Work};
use thresholds::Thresholds;
use tokens::Tokeniser;

/// The reader reads this many excerpts of a result, and one more for each so many bytes. A result
/// that needs more is refused, so a sender can't make it miss its deadline.
const FREE_EXCERPTS: usize = 128;
const BYTES_FOR_AN_EXCERPT: usize = 256;

pub struct Tier2 {
    pub files: ModelFiles,
    pub thresholds: Thresholds,
    tokeniser: Arc<Tokeniser>,
    queue: Arc<Queue>,
    threads: usize,
}

impl Tier2 {
    pub async fn load(
        files: ModelFiles,
        engine: &Arc<Engine>,
        threads: usize,
        work: Work,
    ) -> Result<Self> {
        let thresholds = Thresholds::parse(&files.thresholds)?;
        let ModelFiles { model, tokenizer, .. } = files.clone();
        let tokeniser = spawn_blocking(move || Tokeniser::new(&tokenizer));
        let onnx = engine.open(model, None, None, &[Network::Screen, Network::Reader]).await?;
        let tokeniser = Arc::new(tokeniser.await??);
        Ok(Self {
            files,
            thresholds,
            tokeniser,
            queue: Queue::new(onnx, Batching::cpu(320), work),
            threads,
        })
    }

    /// Each place that could be the result's worst, in order of section.
    pub async fn read(&self, request: &ScoreRequest<'_>) -> Result<Vec<Place>> {
        let mut hints = request.hints.clone();
        hints.sort_unstable();
        let budget = AtomicUsize::new(FREE_EXCERPTS + request.text.len() / BYTES_FOR_AN_EXCERPT);
        let sections: Vec<_> = windows::sections(&request.text).collect();
        let mut places: Vec<Place> = stream::iter(sections)
            .map(|section| self.read_section(&request.text, section, &hints, &budget))
            .buffer_unordered(self.threads)
            .try_concat()
            .await?;
        // Sections finish in any order, which must not decide a tie.
        places.sort_by_key(|place| (place.span.start, place.span.end));
        Ok(places)
    }

    async fn read_section(
        &self,
        text: &str,
        section: Range<usize>,
        hints: &[usize],
        budget: &AtomicUsize,
    ) -> Result<Vec<Place>> {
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
        let spend = |left: usize| left.checked_sub(excerpts.len());
        budget.fetch_update(Relaxed, Relaxed, spend).map_err(|_| Failure::OverBudget)?;
        let sequences: Vec<&[i32]> = excerpts.iter().map(|range| &ids[range.clone()]).collect();
        let readings = self.queue.infer(Network::Reader, &sequences).await?;

        let place = |range: Range<usize>, evidence, is_hinted| {
            let span = tokens::span(&tokens, range, section.len());
            Place {
                span: section.start + span.start..section.start + span.end,
                evidence,
                is_hinted,
            }
        };
        let unread = self.thresholds.evidence(peak(&screen), None);
        let mut places = vec![place(hottest(&screen), unread, false)];
        for (excerpt, logits) in excerpts.into_iter().zip(readings) {
            let evidence =
                self.thresholds.evidence(peak(&screen[excerpt.clone()]), Some(peak(&logits)));
            let hot = hottest(&logits);
            let is_hinted = hinted.iter().any(|hint| excerpt.contains(hint));
            places.push(place(
                excerpt.start + hot.start..excerpt.start + hot.end,
                evidence,
                is_hinted,
            ));
        }
        Ok(places)
    }
}
