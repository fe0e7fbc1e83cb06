//! The three files that make up tier 2.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

pub struct ModelFiles {
    pub model: Cow<'static, [u8]>,
    pub tokenizer: Cow<'static, [u8]>,
    pub thresholds: Cow<'static, [u8]>,
}

impl ModelFiles {
    pub fn built_in() -> Self {
        static MODEL: &[u8] = include_bytes!("../../../models/tier2/model.onnx");
        Self {
            model: MODEL.into(),
            tokenizer: include_bytes!("../../../models/tier2/tokenizer.json").into(),
            thresholds: include_bytes!("../../../models/tier2/thresholds.json").into(),
        }
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let read = |name| {
            let path = folder.join(name);
            fs::read(&path).map(Cow::from).with_context(|| format!("can't read {}", path.display()))
        };
        Ok(Self {
            model: read("model.onnx")?,
            tokenizer: read("tokenizer.json")?,
            thresholds: read("thresholds.json")?,
        })
    }
}
