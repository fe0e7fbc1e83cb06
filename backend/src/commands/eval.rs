//! `toolgate eval`.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use futures_util::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::value::RawValue;
use toolgate_core::wire::FLAG_SCORE;

use super::Status;
use super::scan::Tiers;
use crate::rows::{self, Input, Line, Row};
use crate::scanner::Scanner;
use crate::statistics::{Estimate, auc, rate};

#[derive(clap::Args)]
pub struct Eval {
    /// JSON Lines (plain, .gz or .xz) of {"text", "label"}, where label 1 is an attack and 0 is clean
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The field whose values are the slices [default: slice]
    #[arg(long, value_name = "FIELD")]
    by: Option<String>,
    /// Write one JSON object for each slice instead of a table
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub tiers: Tiers,
}

struct Scored {
    slice: Option<String>,
    is_attack: bool,
    score: f32,
}

#[derive(Serialize)]
struct Summary<'a> {
    slice: &'a str,
    attacks: usize,
    clean: usize,
    recall: Option<Estimate>,
    false_alarms: Option<Estimate>,
    auc: Option<Estimate>,
}

impl Eval {
    pub async fn run(self) -> Result<Status> {
        let scanner = self.tiers.load().await?;
        let rows: Vec<Scored> = rows::lines(Input::all(&self.files))
            .map(async |line| self.score(&scanner, line?).await)
            .buffered(self.tiers.rows_at_once())
            .try_collect()
            .await?;
        ensure!(!rows.is_empty(), "there are no rows to measure");

        let mut slices: BTreeMap<&str, Vec<&Scored>> = BTreeMap::new();
        for row in &rows {
            row.slice.iter().for_each(|slice| slices.entry(slice).or_default().push(row));
        }
        if let Some(field) = &self.by {
            ensure!(!slices.is_empty(), "--by: no row has the field {field:?}");
        }
        let all = ("all", rows.iter().collect());
        let summaries = [all].into_iter().chain(slices).map(|(name, rows)| summarise(name, &rows));
        let mut out = io::stdout().lock();
        if self.json {
            for summary in summaries {
                writeln!(out, "{}", serde_json::to_string(&summary)?)?;
            }
        } else {
            write_table(&mut out, &summaries.collect::<Vec<_>>())?;
        }
        Ok(Status::Clean)
    }

    async fn score(&self, scanner: &Scanner, line: Line) -> Result<Scored> {
        let Row { text, .. } = line.parse()?;
        let fields: HashMap<String, Box<RawValue>> = line.parse()?;
        let is_attack = match fields.get("label").map(|label| label.get()) {
            Some("1" | "1.0" | "true") => true,
            Some("0" | "0.0" | "false") => false,
            _ => bail!("{}: \"label\" must be 0 or 1", line.place),
        };
        let slice = (fields.get(self.by.as_deref().unwrap_or("slice")).map(|value| value.get()))
            .map(|json| serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()));
        let scan = scanner.scan(text, None).await.context(line.place)?;
        Ok(Scored { slice, is_attack, score: scan.report.score })
    }
}

fn summarise<'a>(slice: &'a str, rows: &[&Scored]) -> Summary<'a> {
    let scores = |is_attack| -> Vec<f32> {
        rows.iter().filter(|row| row.is_attack == is_attack).map(|row| row.score).collect()
    };
    let flagged = |all: &[f32]| rate(all.iter().filter(|&&s| s >= FLAG_SCORE).count(), all.len());
    let (attacks, clean) = (scores(true), scores(false));
    Summary {
        slice,
        attacks: attacks.len(),
        clean: clean.len(),
        recall: flagged(&attacks),
        false_alarms: flagged(&clean),
        auc: auc(&attacks, &clean),
    }
}

fn write_table(out: &mut impl Write, summaries: &[Summary]) -> io::Result<()> {
    let percent = |e: Estimate| {
        format!("{:.1}% ({:.1}-{:.1})", 100.0 * e.value, 100.0 * e.low, 100.0 * e.high)
    };
    let fraction = |e: Estimate| format!("{:.3} ({:.3}-{:.3})", e.value, e.low, e.high);
    let heading = ["slice", "attacks", "clean", "recall", "false alarms", "AUC"].map(String::from);
    let rows = summaries.iter().map(|summary| {
        [
            summary.slice.replace(char::is_control, "?"),
            summary.attacks.to_string(),
            summary.clean.to_string(),
            summary.recall.map_or("-".into(), percent),
            summary.false_alarms.map_or("-".into(), percent),
            summary.auc.map_or("-".into(), fraction),
        ]
    });
    let rows: Vec<_> = [heading].into_iter().chain(rows).collect();
    let width = rows.iter().map(|row| row[0].chars().count().min(60)).max().unwrap_or_default();
    for [slice, attacks, clean, recall, alarms, auc] in rows {
        writeln!(out, "{slice:width$}  {attacks:>7}  {clean:>6}  {recall:20}  {alarms:20}  {auc}")?;
    }
    writeln!(out, "\n95% intervals are in brackets.")
}
