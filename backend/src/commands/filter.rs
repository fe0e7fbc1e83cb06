//! `toolgate filter`.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use super::Status;
use crate::gateway::FILTER;

#[derive(clap::Args)]
pub struct Filter {
    /// Where to write it
    #[arg(default_value = "toolgate.wasm")]
    file: PathBuf,
}

impl Filter {
    pub fn run(self) -> Result<Status> {
        let path = self.file.display();
        fs::write(&self.file, FILTER).with_context(|| format!("can't write {path}"))?;
        Ok(Status::Clean)
    }
}
