//! Files of ours that outlive a run.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use toolgate_core::extract::decode;
use toolgate_core::settings::from_json;

/// Writes a file that only its owner can read. A reader sees all of the old or all of the new.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<()> {
    let write = || {
        let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        file.write_all(bytes)?;
        file.as_file().sync_all()?;
        anyhow::Ok(file.persist(path).map(drop)?)
    };
    write().with_context(|| format!("can't write {}", path.display()))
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
