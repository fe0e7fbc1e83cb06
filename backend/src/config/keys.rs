//! Where the memory keys come from.

use std::{env, fs};

use anyhow::{Context, Result};
use toolgate_core::extract::decode;
use toolgate_core::memory::KEYS_VARIABLE;

/// Names a file that holds them. Unlike a variable, it can change while Toolgate runs.
const FILE_VARIABLE: &str = "TOOLGATE_MEMORY_KEYS_FILE";

pub fn read() -> Result<Option<String>> {
    let Some(path) = env::var_os(FILE_VARIABLE) else { return Ok(env::var(KEYS_VARIABLE).ok()) };
    let bytes = fs::read(&path)
        .with_context(|| format!("{FILE_VARIABLE}: can't read {}", path.display()))?;
    Ok(Some(
        decode(&bytes, None).split_whitespace().collect::<Vec<_>>().join(",").replace(",,", ","),
    ))
}

pub fn are_in_file() -> bool {
    env::var_os(FILE_VARIABLE).is_some()
}
