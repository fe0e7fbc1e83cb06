//! `toolgate memory compare`.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::json;

use crate::classifier::{Device, Engine};
use crate::commands::Status;
use crate::rows::{self, Input};
use crate::voting::judge::{self, Judge};

#[derive(clap::Args)]
pub struct Compare {
    /// JSON Lines of {"question", "first", "second"}. Each gives a row {"agree"} [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    judge: judge::Options,
    /// ONNX Runtime's shared library [default: fetched on first use]
    #[arg(long, value_name = "FILE", env = "TOOLGATE_ONNXRUNTIME")]
    onnxruntime: Option<PathBuf>,
}

#[derive(Deserialize)]
struct Pair {
    #[serde(default)]
    question: String,
    first: String,
    second: String,
}

impl Compare {
    pub async fn run(self) -> Result<Status> {
        let engine = Arc::new(Engine::load(self.onnxruntime.as_deref(), Device::Cpu).await?);
        let (judge, mut lines) =
            (Judge::load(&self.judge, &engine).await?, rows::lines(Input::all(&self.files)));
        while let Some(line) = lines.try_next().await? {
            let Pair { question, first, second } = line.parse()?;
            writeln!(
                io::stdout(),
                "{}",
                json!({"agree": judge.agree(&question, &first, &second).await?})
            )?;
        }
        Ok(Status::Clean)
    }
}
