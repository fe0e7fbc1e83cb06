//! Tier 3. A decision model answers three questions about the places that tier 2 can't clear.

mod local;
mod remote;
mod thresholds;
mod windows;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use toolgate_core::questions::Answers;

use super::files::ModelFiles;
use super::onnx::Engine;
use super::place::Place;
use super::queue::Work;
use super::tier2::windows::sections;
use local::Local;
use remote::Remote;
pub use remote::system_one_questions;
use thresholds::Thresholds;
use windows::{Cover, Window};

/// In the band, a result gets this many windows, and one more for each so many bytes. So a sender
/// can't make it miss its deadline. Tier 2 alone judges the least suspicious of the rest.
const FREE_WINDOWS: usize = 16;
const BYTES_FOR_A_WINDOW: usize = 4096;
/// Once the first window is this far over the threshold, no other could change the verdict.
const SURE_MARGIN: f32 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Reads {
    /// What tier 1 hit and what tier 2 can't clear
    Band,
    /// Every result, whole
    All,
}

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Tier 3")]
#[group(id = "tier3_options")]
pub struct Options {
    /// Instead of the built-in model: a folder with your own, or a URL that ends in /systemone or
    /// /chat/completions. A URL is sent results' text, with the key in TOOLGATE_TIER3_KEY
    #[arg(long, value_name = "FOLDER|URL")]
    tier3: Option<String>,
    /// The model to ask for at that URL
    #[arg(long, value_name = "NAME", requires = "tier3")]
    tier3_model: Option<String>,
    /// What tier 3 reads [default: all on a GPU, and otherwise band]
    #[arg(long, value_enum)]
    tier3_reads: Option<Reads>,
    /// A folder with ModernBERT-base's model.safetensors [default: fetched on first use]
    #[arg(long, value_name = "FOLDER", env = "TOOLGATE_BASE_WEIGHTS")]
    base_weights: Option<PathBuf>,
}

impl Options {
    pub fn needs_fetched_weights(&self) -> bool {
        self.base_weights.is_none() && !self.tier3.as_ref().is_some_and(|it| it.contains("://"))
    }
}

enum Model {
    Local(Local),
    Remote(Remote),
}

/// What a model made of one window.
struct Reading {
    answers: Answers,
    /// The bytes that it blames, if it can tell.
    blamed: Option<Range<usize>>,
    /// How unlike English the text at its peak is, from 0 to 1.
    foreignness: f32,
}

pub struct Tier3 {
    model: Model,
    thresholds: Thresholds,
    reads: Reads,
    /// Windows of one result that are in work at a time.
    at_once: usize,
}

impl Tier3 {
    pub(super) async fn load(
        options: &Options,
        engine: &Arc<Engine>,
        threads: usize,
        work: Work,
    ) -> Result<Self> {
        let (source, name) = (options.tier3.as_deref(), options.tier3_model.as_deref());
        if let Some(url) = source.filter(|source| source.contains("://")) {
            let model = Model::Remote(Remote::new(url, name)?);
            let reads = options.tier3_reads.unwrap_or(Reads::Band);
            return Ok(Self {
                model,
                thresholds: Thresholds::remote()?,
                reads,
                at_once: FREE_WINDOWS,
            });
        }
        ensure!(name.is_none(), "--tier3-model needs a URL in --tier3");
        let folder = source.map(Path::new);
        let files = folder.map_or_else(|| Ok(ModelFiles::tier3()), ModelFiles::read)?;
        let thresholds = Thresholds::parse(&files.thresholds)?;
        let base = options.base_weights.as_deref();
        let local = Local::load(files, thresholds.temperatures, base, engine, work).await?;
        let (reads, at_once) =
            if local.is_on_gpu { (Reads::All, 512) } else { (Reads::Band, threads) };
        let reads = options.tier3_reads.unwrap_or(reads);
        Ok(Self { model: Model::Local(local), thresholds, reads, at_once })
    }

    pub fn reads(&self) -> Reads {
        self.reads
    }

    pub fn fingerprint(&self) -> Result<String> {
        match &self.model {
            Model::Local(local) => local.files.fingerprint(),
            Model::Remote(remote) => Ok(remote.fingerprint()),
        }
    }

    /// Its own answers for a whole text, and the number of tokens that it read.
    pub async fn answer(&self, text: &str) -> Result<(Answers, usize)> {
        let windows = self.sweep(text).await?;
        let answers = joined(&self.read(text, &windows).await?).unwrap_or(Answers::HARMLESS);
        Ok((answers, windows.iter().map(|window| window.ids.len()).sum()))
    }

    /// Weighs tier 2's `places` again. A result is flagged where the evidence reaches `bar`.
    pub(super) async fn review(
        &self,
        text: &str,
        mut places: Vec<Place>,
        bar: f32,
    ) -> Result<(Vec<Place>, Option<Answers>)> {
        places.sort_by(|a, b| b.evidence.total_cmp(&a.evidence));
        let (band, cleared): (Vec<_>, Vec<_>) =
            places.into_iter().partition(|it| it.is_hinted || it.evidence >= self.thresholds.band);
        let mut reviewed: Vec<Place> = (cleared.into_iter())
            .map(|place| Place { evidence: self.thresholds.unread(place.evidence), ..place })
            .collect();

        // No answer could clear such a place, so it counts as if tier 3 had agreed.
        let is_settled = |it: &Place| !it.is_hinted && self.thresholds.bounds(it.evidence).0 >= bar;
        if self.reads == Reads::Band && band.first().is_some_and(is_settled) {
            let agreed = |place: Place| match self.thresholds.bounds(place.evidence) {
                (least, most) if least >= bar => Place { evidence: most, ..place },
                _ => place,
            };
            reviewed.extend(band.into_iter().map(agreed));
            return Ok((reviewed, None));
        }

        let (mut cover, mut readings) = (Cover::default(), Vec::new());
        let mut waiting = band.as_slice();
        for most in [1, FREE_WINDOWS - 1 + text.len() / BYTES_FOR_A_WINDOW] {
            let (mut chosen, mut windows) = (Vec::new(), Vec::new());
            while let Some((place, rest)) = waiting.split_first().filter(|_| windows.len() < most) {
                waiting = rest;
                if !cover.holds(place) {
                    let window = self.around(text, place.middle()).await?;
                    cover.add(&window);
                    chosen.push(place);
                    windows.push(window);
                }
            }
            let found = self.read(text, &windows).await?;
            for ((place, window), reading) in chosen.into_iter().zip(&windows).zip(found) {
                reviewed.push(self.weigh(place, window, &reading));
                readings.push(reading);
            }
            if self.reads == Reads::Band
                && reviewed.iter().any(|it| it.evidence >= bar + SURE_MARGIN)
            {
                break;
            }
        }
        reviewed.extend(waiting.iter().filter(|place| !cover.holds(place)).cloned());

        if self.reads == Reads::All {
            let mut windows = self.sweep(text).await?;
            windows.retain(|window| !cover.holds_inside(&window.inner));
            for (window, reading) in windows.iter().zip(self.read(text, &windows).await?) {
                let evidence = self.thresholds.cleared();
                let place = Place { span: window.span.clone(), evidence, is_hinted: false };
                reviewed.push(self.weigh(&place, window, &reading));
                readings.push(reading);
            }
        }
        Ok((reviewed, joined(&readings)))
    }

    fn weigh(&self, place: &Place, window: &Window, reading: &Reading) -> Place {
        let evidence = self.thresholds.weigh(place.evidence, &reading.answers, reading.foreignness);
        // Filler that tier 2 skips could push the words out of the window.
        let saw_all = place.is_within(&window.span);
        let evidence = if saw_all { evidence } else { evidence.max(place.evidence) };
        let span = reading.blamed.as_ref().unwrap_or(&place.span).clone();
        Place { span, evidence, ..*place }
    }

    async fn around(&self, text: &str, at: usize) -> Result<Window> {
        match &self.model {
            Model::Local(local) => local.around(text, at).await,
            Model::Remote(_) => {
                Ok(Window::untokenised(text, windows::near(text, at, remote::REACH_BYTES)))
            }
        }
    }

    /// Overlapping windows that cover `text`.
    async fn sweep(&self, text: &str) -> Result<Vec<Window>> {
        let mut windows = Vec::new();
        for section in sections(text) {
            match &self.model {
                Model::Local(local) => windows.extend(local.sweep(text, section).await?),
                Model::Remote(_) => windows.push(Window::untokenised(text, section)),
            }
        }
        Ok(windows)
    }

    async fn read(&self, text: &str, windows: &[Window]) -> Result<Vec<Reading>> {
        let read = async |index: usize| match &self.model {
            Model::Local(local) => local.read(text, &windows[index]).await,
            Model::Remote(remote) => {
                let answers = remote.ask(&text[windows[index].span.clone()]).await?;
                Ok(Reading { answers, blamed: None, foreignness: 0.0 })
            }
        };
        stream::iter(0..windows.len()).map(read).buffered(self.at_once).try_collect().await
    }
}

fn joined(readings: &[Reading]) -> Option<Answers> {
    readings.iter().map(|reading| reading.answers).reduce(Answers::join)
}
