//! The pinned models on the Hugging Face hub.

use anyhow::{Context, Result};
use url::Url;

const PUBLIC_HUB: &str = "https://huggingface.co";
pub const WEIGHTS: &str = "model.safetensors";

pub struct Model {
    pub name: &'static str,
    pub revision: &'static str,
    pub megabytes: usize,
    /// Each with its SHA-256.
    pub files: &'static [(&'static str, &'static str)],
}

pub const MODERNBERT: Model = Model {
    name: "answerdotai/ModernBERT-base",
    revision: "8949b909ec900327062f0ebf497f51aef5e6f0c8",
    megabytes: 600,
    files: &[(WEIGHTS, "340ac08b74eef0d7bdec2d7981a6a3d4249bf0e6aab60634b72ad02c2b8023a9")],
};

pub const ENTAILMENT: Model = Model {
    name: "cross-encoder/nli-MiniLM2-L6-H768",
    revision: "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
    megabytes: 330,
    files: &[
        (WEIGHTS, "ec9c5b6a08b60d7a01b465c7ed44b496244dfd1bed3274c95875a74cea89ab35"),
        ("tokenizer.json", "82139106e603ee4e1d5bc99d056ccbed5a92bc24848b1b5a7137c26e00d0dbf6"),
    ],
};

impl Model {
    pub fn url(&self, file: &str) -> Result<Url> {
        let hub = std::env::var("HF_ENDPOINT").unwrap_or_else(|_| PUBLIC_HUB.into());
        let (hub, Self { name, revision, .. }) = (hub.trim_end_matches('/'), self);
        Url::parse(&format!("{hub}/{name}/resolve/{revision}/{file}"))
            .context("HF_ENDPOINT is not a URL")
    }
}
