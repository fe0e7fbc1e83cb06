//! The cascade: tier 2 reads all of a text, and tier 3 gives a second opinion on parts of it.

mod calibration;
mod files;
mod onnx;
mod options;
mod place;
mod queue;
mod tier2;
mod tier3;

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use moka::sync::Cache;
use toolgate_core::wire::{ScoreRequest, Verdict};

pub use calibration::{Calibration, Cascade};
use files::ModelFiles;
pub use onnx::{Device, Engine, Onnx, release_free_memory};
pub use options::Options;
pub use place::logit;
pub use queue::{Network, Work};
use tier2::Tier2;
pub use tier3::{Tier3, system_one_questions};

pub struct Classifier {
    pub engine: Arc<Engine>,
    tier2: Tier2,
    pub tier3: Option<Tier3>,
    threshold: f32,
    /// By a hash of the request. It lives and dies with these models and this threshold.
    cache: Option<Cache<blake3::Hash, Verdict>>,
    work: Work,
}

impl Classifier {
    pub async fn load(options: &Options, work: Work) -> Result<Self> {
        ensure!(
            options.threshold.is_none_or(f32::is_finite),
            "--threshold must be a finite number"
        );
        let calibration = options.calibration.as_deref().map(Calibration::read).transpose()?;
        let files =
            options.model.as_deref().map_or_else(|| Ok(ModelFiles::tier2()), ModelFiles::read)?;
        let engine = Arc::new(Engine::load(options.onnxruntime.as_deref(), options.device).await?);
        let threads = options.threads();
        let tier3 = async {
            if options.max_tier < 3 {
                return Ok(None);
            }
            Tier3::load(&options.tier3, &engine, threads, work.clone())
                .await
                .context("tier 3")
                .map(Some)
        };
        let (tier2, tier3) =
            tokio::try_join!(Tier2::load(files, &engine, threads, work.clone()), tier3)?;
        release_free_memory();

        let threshold = options.threshold.unwrap_or(tier2.thresholds.threshold);
        let cache = (options.cache > 0).then(|| Cache::new(options.cache));
        let mut classifier = Self { engine, tier2, tier3, threshold, cache, work };
        if let Some(calibration) = calibration {
            classifier.threshold = calibration.threshold_for(&classifier.cascade()?)?;
        }
        Ok(classifier)
    }

    /// The threshold when none is given.
    pub fn default_threshold(&self) -> f32 {
        self.tier2.thresholds.threshold
    }

    pub fn cascade(&self) -> Result<Cascade> {
        Ok(Cascade {
            tier2: self.tier2.files.fingerprint()?,
            tier3: self.tier3.as_ref().map(Tier3::fingerprint).transpose()?,
            tier3_reads: self.tier3.as_ref().map(Tier3::reads),
        })
    }

    /// Such as `1f2e3d4c+5b6a7980@-0.14`: each model's fingerprint, and the threshold.
    pub fn name(&self) -> Result<String> {
        let Cascade { tier2, tier3, .. } = self.cascade()?;
        let models: Vec<&str> = [&tier2].into_iter().chain(&tier3).map(|it| &it[..8]).collect();
        Ok(format!("{}@{:.2}", models.join("+"), self.threshold))
    }

    pub async fn score(&self, request: &ScoreRequest<'_>) -> Result<Verdict> {
        let Some(cache) = &self.cache else { return self.score_anew(request).await };
        let mut hasher = blake3::Hasher::new();
        hasher.update(request.text.as_bytes()).update(&request.threshold.to_le_bytes());
        for number in request.hints.iter().chain([&request.hints.len()]) {
            hasher.update(&number.to_le_bytes());
        }
        let key = hasher.finalize();
        if let Some(verdict) = cache.get(&key) {
            self.work.cache_hits.inc();
            return Ok(verdict);
        }
        self.score_anew(request).await.inspect(|verdict| cache.insert(key, verdict.clone()))
    }

    async fn score_anew(&self, request: &ScoreRequest<'_>) -> Result<Verdict> {
        let bar = self.threshold + self.tier2.thresholds.length_penalty(request.text.len());
        let places = self.tier2.read(request).await?;
        let (places, answers) = match &self.tier3 {
            Some(tier3) => {
                tier3.review(&request.text, places, bar + logit(request.threshold)).await?
            }
            None => (places, None),
        };
        Ok(place::verdict(places, bar, request.threshold, answers))
    }
}
