//! A policy as an operator writes it, in YAML or JSON.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use toolgate_core::extract::decode;
use toolgate_core::settings::{Settings, SettingsError};

/// Its fields are of the right types, but may not yet make sense together.
pub fn read(path: &Path) -> Result<Settings> {
    let read = || {
        let value: Value =
            serde_saphyr::from_str(&decode(&fs::read(path)?, None)).map_err(|error| {
                let hint = if error.to_string().contains("alias") {
                    "\nA value that starts with * needs quotes"
                } else {
                    ""
                };
                anyhow!("{error}{hint}")
            })?;
        // An editor that has only just emptied the file must not turn every rule off.
        ensure!(value.is_object(), "expected settings such as `action: block`");
        let settings = serde_path_to_error::deserialize(value);
        Ok(settings.map_err(|error| SettingsError::new(error.path(), error.inner()))?)
    };
    read().with_context(|| path.display().to_string())
}
