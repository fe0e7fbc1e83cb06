//! The three files that make up a tier's model.

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use toolgate_core::extract::decode;
use toolgate_core::settings::from_json;

#[derive(Clone)]
pub struct ModelFiles {
    pub model: Cow<'static, [u8]>,
    pub tokenizer: Cow<'static, [u8]>,
    pub thresholds: Cow<'static, [u8]>,
}

macro_rules! built_in {
    ($folder:literal) => {{
        // A constant would be copied into the binary wherever it is inlined.
        static FILES: [&[u8]; 3] = [
            include_bytes!(concat!("../../../models/", $folder, "/model.onnx")),
            include_bytes!(concat!("../../../models/", $folder, "/tokenizer.json")),
            include_bytes!(concat!("../../../models/", $folder, "/thresholds.json")),
        ];
        let [model, tokenizer, thresholds] = FILES.map(Cow::Borrowed);
        Self { model, tokenizer, thresholds }
    }};
}

impl ModelFiles {
    pub fn tier2() -> Self {
        built_in!("tier2")
    }

    pub fn tier3() -> Self {
        built_in!("tier3")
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

    /// Changes with anything that could change a score, but not with how the JSON was saved.
    pub fn fingerprint(&self) -> Result<String> {
        let thresholds: serde_json::Value = from_json(decode(&self.thresholds, None).as_bytes())?;
        let mut hash = Sha256::new();
        for part in [&self.model, &self.tokenizer, thresholds.to_string().as_bytes()] {
            hash.update(Sha256::digest(part));
        }
        Ok(hex::encode(&hash.finalize()[..8]))
    }
}

/// Reads a JSON file of ours. The version comes first, since a later format may have other fields.
pub fn parse_versioned<T: DeserializeOwned>(json: &[u8], known: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let json = decode(json, None);
    let Versioned { version } = from_json(json.as_bytes())?;
    ensure!(version == known, "it has version {version}, and this release reads {known}");
    Ok(from_json(json.as_bytes())?)
}
