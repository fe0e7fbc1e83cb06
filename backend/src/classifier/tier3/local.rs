//! A ModernBERT that runs in this process.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use tokenizers::Tokenizer;
use tokio::task::spawn_blocking;
use toolgate_core::questions::{Answer, Answers};

use super::Reading;
use super::windows::{Window, near};
use crate::assets::Asset;
use crate::classifier::files::ModelFiles;
use crate::classifier::onnx::Engine;
use crate::classifier::place::{hottest, peak, run_above, sigmoid};
use crate::classifier::queue::{Batching, Network, Queue, Work};

/// Enough text on each side of a place to fill a window, even if the other side has none.
const REACH_BYTES: usize = 640;
/// A sure attack lifts its harmless neighbours over zero too, but not to this share of its peak.
const BLAMED_SHARE: f32 = 0.3;

pub struct Local {
    pub files: ModelFiles,
    pub is_on_gpu: bool,
    temperatures: [f32; 3],
    tokenizer: Arc<Tokenizer>,
    queue: Arc<Queue>,
}

impl Local {
    pub async fn load(
        files: ModelFiles,
        temperatures: [f32; 3],
        base_weights: Option<&Path>,
        engine: &Arc<Engine>,
        work: Work,
    ) -> Result<Self> {
        let base_weights = match base_weights {
            Some(folder) => folder.to_owned(),
            None => Asset::BaseWeights.get().await?,
        };
        let ModelFiles { model, tokenizer, .. } = files.clone();
        let tokenizer = spawn_blocking(move || Tokenizer::from_bytes(tokenizer));
        let onnx = engine
            .open(model, Some(files.clone()), Some(base_weights), &[Network::Decider])
            .await?;
        let tokenizer = tokenizer.await?.map_err(|error| anyhow!("tokenizer.json: {error}"))?;
        let is_on_gpu = onnx.is_on_gpu;
        let queue =
            Queue::new(onnx, if is_on_gpu { Batching::GPU } else { Batching::cpu(96) }, work);
        Ok(Self { files, is_on_gpu, temperatures, tokenizer: Arc::new(tokenizer), queue })
    }

    pub async fn around(&self, text: &str, at: usize) -> Result<Window> {
        Ok(self.tokenise(text, near(text, at, REACH_BYTES)).await?.around(at))
    }

    pub async fn sweep(&self, text: &str, section: Range<usize>) -> Result<Vec<Window>> {
        Ok(self.tokenise(text, section).await?.sweep())
    }

    async fn tokenise(&self, text: &str, span: Range<usize>) -> Result<Window> {
        let (tokenizer, part) = (Arc::clone(&self.tokenizer), text[span.clone()].to_owned());
        let encoded = spawn_blocking(move || tokenizer.encode(part, false)).await?;
        let encoding = encoded.map_err(|error| anyhow!(error))?;
        let ids = encoding.get_ids().iter().map(|&id| id as i32).collect();
        let start = |(start, _): &(usize, usize)| text.floor_char_boundary(span.start + start);
        let starts = encoding.get_offsets().iter().map(start).collect();
        Ok(Window::tokenised(span, ids, starts))
    }

    /// For each question, a token has the logits of the middle option and of the riskiest.
    /// A window has the highest of each.
    pub async fn read(&self, text: &str, window: &Window) -> Result<Reading> {
        let logits = self.queue.infer(Network::Decider, &[&window.ids]).await?.concat();
        let tokens = || logits.chunks(Network::Decider.outputs());
        let chance = |question: usize, step: usize| {
            let column: Vec<f32> = tokens().map(|token| token[2 * question + step]).collect();
            sigmoid(peak(&column) / self.temperatures[question])
        };
        let answers = [0, 1, 2].map(|it| Answer::from_steps(chance(it, 0), chance(it, 1)));
        let riskiest: Vec<f32> = tokens().map(|it| peak(&[it[1], it[3], it[5]])).collect();
        let hot = hottest(&riskiest);
        let (blamed, centre) = match peak(&riskiest) > 0.0 {
            true => (
                Some(window.bytes(run_above(&riskiest, BLAMED_SHARE * peak(&riskiest)))),
                hot.start.midpoint(hot.end),
            ),
            // The window is centred on what tier 2 doubted.
            false => (None, riskiest.len() / 2),
        };
        Ok(Reading {
            answers: Answers(answers),
            blamed,
            foreignness: window.foreignness(text, centre),
        })
    }
}
