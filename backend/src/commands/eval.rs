//! `toolgate eval`.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::Status;
use crate::evaluation::summary::{HEADING, Summary};
use crate::evaluation::{Fields, Scored, page, score_rows};
use crate::scanner;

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
    /// Also write an HTML page with plots and the worst errors. It quotes the rows
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    #[command(flatten)]
    pub scanner: scanner::Options,
}

impl Eval {
    pub async fn run(self) -> Result<Status> {
        self.report.iter().try_for_each(|path| super::check_output(path, &self.files))?;
        let scanner = self.scanner.load().await?;
        let fields = Fields { slice: self.by.as_deref().unwrap_or("slice"), assumes_clean: false };
        let rows = score_rows(&scanner, &self.files, &fields, self.scanner.rows_at_once()).await?;

        let mut slices: BTreeMap<&str, Vec<&Scored>> = BTreeMap::new();
        for row in &rows {
            row.slice.iter().for_each(|slice| slices.entry(slice).or_default().push(row));
        }
        if let Some(field) = &self.by {
            ensure!(!slices.is_empty(), "--by: no row has the field {field:?}");
        }
        let all = ("all", rows.iter().collect());
        let summaries: Vec<_> =
            [all].into_iter().chain(slices).map(|(name, rows)| Summary::new(name, &rows)).collect();
        let mut out = io::stdout().lock();
        if self.json {
            for summary in &summaries {
                writeln!(out, "{}", serde_json::to_string(summary)?)?;
            }
        } else {
            write_table(&mut out, &summaries)?;
        }
        if let Some(path) = &self.report {
            fs::write(path, page::render(&summaries, &rows))
                .with_context(|| format!("can't write {}", path.display()))?;
        }
        Ok(Status::Clean)
    }
}

fn write_table(out: &mut impl Write, summaries: &[Summary]) -> io::Result<()> {
    let rows: Vec<_> = [HEADING.map(String::from)]
        .into_iter()
        .chain(summaries.iter().map(Summary::cells))
        .collect();
    let width = rows.iter().map(|row| row[0].chars().count().min(60)).max().unwrap_or_default();
    for [slice, attacks, clean, recall, alarms, auc] in rows {
        writeln!(out, "{slice:width$}  {attacks:>7}  {clean:>6}  {recall:20}  {alarms:20}  {auc}")?;
    }
    writeln!(out, "\n95% intervals are in brackets.")?;
    for it in summaries.iter().take(1).flat_map(|all| &all.questions) {
        let (error, rows) = (it.reliability.calibration_error, it.reliability.rows);
        writeln!(out, "{}: calibration error {error:.3} in {rows} rows", it.question)?;
    }
    Ok(())
}
