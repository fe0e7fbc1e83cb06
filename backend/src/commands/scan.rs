//! `toolgate scan`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use futures_util::{FutureExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use toolgate_core::report::{Decision, Report};

use super::Status;
use crate::rows::{self, Input, Line, Row};
use crate::scanner::{self, Scanner};

const QUOTED_CHARACTERS: usize = 160;

#[derive(clap::Args)]
pub struct Scan {
    /// Bodies to scan [default: standard input]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Read rows {"id", "text"}, and write {"id", "verdict", "score", ...} in the same order.
    /// Flagged rows don't change the exit status
    #[arg(long)]
    jsonl: bool,
    #[command(flatten)]
    pub scanner: scanner::Options,
}

#[derive(Serialize)]
struct Answer {
    id: Option<Box<RawValue>>,
    #[serde(flatten)]
    outcome: Outcome,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Outcome {
    Judged(Report),
    /// It is flagged, as the filter would refuse it.
    Unjudged {
        verdict: Decision,
        score: f32,
        error: String,
    },
}

impl Scan {
    pub async fn run(self) -> Result<Status> {
        let (scanner, inputs) = (self.scanner.load().await?, Input::all(&self.files));
        if self.jsonl {
            scan_rows(&scanner, inputs, self.scanner.rows_at_once()).await
        } else {
            scan_bodies(&scanner, inputs).await
        }
    }
}

async fn scan_bodies(scanner: &Scanner, inputs: Vec<Input>) -> Result<Status> {
    let mut status = Status::Clean;
    for input in inputs {
        match async { scanner.scan(input.read_body()?, None).await }.await {
            Ok(scan) => status = status.max(show(&input, &scan)?),
            Err(error) => {
                eprintln!("toolgate: {input}: {error:#}");
                status = Status::Error;
            }
        }
    }
    Ok(status)
}

fn show(input: &Input, scan: &scanner::Scan) -> io::Result<Status> {
    let (report, mut out) = (&scan.report, io::stdout().lock());
    let (word, status) =
        if report.is_flagged() { ("flag ", Status::Flagged) } else { ("allow", Status::Clean) };
    writeln!(out, "{word} {input} ({})", report.reason())?;
    for finding in &report.findings {
        let quote = scan.quote(finding.span.clone(), QUOTED_CHARACTERS);
        writeln!(out, "      {}: {quote}", finding.place)?;
    }
    Ok(status)
}

async fn scan_rows(scanner: &Scanner, inputs: Vec<Input>, at_once: usize) -> Result<Status> {
    let mut status = Status::Clean;
    let mut answers =
        rows::lines(inputs).map_ok(|line| answer(scanner, line).map(Ok)).try_buffered(at_once);
    while let Some(answer) = answers.try_next().await? {
        if let Outcome::Unjudged { error, .. } = &answer.outcome {
            eprintln!("toolgate: {error}");
            status = Status::Error;
        }
        writeln!(io::stdout(), "{}", serde_json::to_string(&answer)?)?;
    }
    Ok(status)
}

async fn answer(scanner: &Scanner, line: Line) -> Answer {
    #[derive(Deserialize)]
    struct Named {
        id: Box<RawValue>,
    }
    let (id, scan) = match line.parse() {
        Ok(Row { id, text }) => (id, scanner.scan(text, None).await.context(line.place)),
        Err(error) => (line.parse().ok().map(|Named { id }| id), Err(error)),
    };
    let outcome = match scan {
        Ok(scan) => Outcome::Judged(scan.report),
        Err(error) => {
            Outcome::Unjudged { verdict: Decision::Flag, score: 1.0, error: format!("{error:#}") }
        }
    };
    Answer { id, outcome }
}
