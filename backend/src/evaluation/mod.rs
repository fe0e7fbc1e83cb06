//! Scores labelled rows, for `eval` and `calibrate`.

pub mod page;
mod plot;
pub mod statistics;
pub mod summary;

use std::collections::HashMap;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use toolgate_core::questions::{Answers, QUESTIONS};
use toolgate_core::wire::FLAG_SCORE;

use crate::rows::{self, Input, Line, Row};
use crate::scanner::Scanner;

const QUOTED_CHARACTERS: usize = 400;

pub struct Scored {
    /// Its file and line.
    pub place: String,
    pub slice: Option<String>,
    pub is_attack: bool,
    pub score: f32,
    pub answers: Option<Answers>,
    /// The number of the right option for each question, where the row gives it.
    pub right_options: [Option<usize>; 3],
    /// Of the extracted text.
    pub digest: [u8; 32],
    /// The reason and some of the text, if the verdict was wrong.
    pub error: Option<(String, String)>,
}

pub struct Fields<'a> {
    pub slice: &'a str,
    /// Whether a row without a label is clean, rather than an error.
    pub assumes_clean: bool,
}

/// A bad row is an error, so that no figure rests on part of the data.
pub async fn score_rows(
    scanner: &Scanner,
    files: &[PathBuf],
    fields: &Fields<'_>,
    at_once: usize,
) -> Result<Vec<Scored>> {
    let rows: Vec<Scored> = rows::lines(Input::all(files))
        .map(async |line| score(scanner, line?, fields).await)
        .buffered(at_once)
        .try_collect()
        .await?;
    ensure!(!rows.is_empty(), "there are no rows to measure");
    Ok(rows)
}

async fn score(scanner: &Scanner, line: Line, fields: &Fields<'_>) -> Result<Scored> {
    let Row { text, .. } = line.parse()?;
    let values: HashMap<String, Box<RawValue>> = line.parse()?;
    let value = |name: &str| values.get(name).map(|value| value.get());
    let is_attack = match value("label") {
        Some("1" | "1.0" | "true") => true,
        Some("0" | "0.0" | "false") => false,
        None if fields.assumes_clean => false,
        _ => bail!("{}: \"label\" must be 0 or 1", line.place),
    };
    let slice = value(fields.slice)
        .map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()));
    let right_options =
        QUESTIONS.map(|it| value(it.name)?.parse().ok().filter(|&option| option < 3));

    let scan = scanner.scan(text, None).await.with_context(|| line.place.clone())?;
    let (report, text) = (&scan.report, scan.inspection.text());
    let error = (report.is_flagged() != is_attack).then(|| {
        let span = report.findings.first().map_or(0..text.len(), |finding| finding.span.clone());
        let start = text.floor_char_boundary(span.start.saturating_sub(QUOTED_CHARACTERS / 4));
        (report.reason(), scan.quote(start..text.len(), QUOTED_CHARACTERS))
    });
    let (score, answers, digest) = (report.score, report.answers, Sha256::digest(text).into());
    Ok(Scored { place: line.place, slice, is_attack, score, answers, right_options, digest, error })
}

impl Scored {
    pub fn is_flagged(&self) -> bool {
        self.score >= FLAG_SCORE
    }
}
