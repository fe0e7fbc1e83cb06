//! `toolgate extract`. Training calls it, so that the models learn on what they will be given.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::TryStreamExt;
use serde::Serialize;
use serde_json::value::RawValue;
use toolgate_core::extract::{decode, extract};

use super::Status;
use crate::rows::{self, Input, Row};

#[derive(clap::Args)]
pub struct Extract {
    /// Bodies to read [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read rows {"id", "text"}, and write them with their text extracted
    #[arg(long)]
    jsonl: bool,
}

#[derive(Serialize)]
struct Extracted {
    id: Option<Box<RawValue>>,
    text: String,
}

impl Extract {
    pub async fn run(self) -> Result<Status> {
        let (inputs, mut out) = (Input::all(&self.files), io::stdout().lock());
        if self.jsonl {
            let mut lines = rows::lines(inputs);
            while let Some(line) = lines.try_next().await? {
                let Row { id, text } = line.parse()?;
                let text = extract(&decode(&text, None)).context(line.place)?;
                writeln!(out, "{}", serde_json::to_string(&Extracted { id, text })?)?;
            }
        } else {
            for input in inputs {
                let text = input.read_body().and_then(|body| Ok(extract(&decode(&body, None))?));
                writeln!(out, "{}", text.context(input)?.trim_end())?;
            }
        }
        Ok(Status::Clean)
    }
}
