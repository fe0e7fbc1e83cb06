//! `toolgate calibrate`.

use std::collections::HashSet;
use std::fs;
use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use futures_util::future::try_join_all;
use serde::Deserialize;

use super::Status;
use crate::classifier::{Calibration, logit};
use crate::evaluation::statistics::{Estimate, most_failures, rate, smallest_sample};
use crate::evaluation::{Fields, Scored, score_rows};
use crate::scanner::{self, Scanner};

/// Above any evidence, so that no scan stops early and each score gives back its evidence.
const MEASURING_THRESHOLD: f32 = 10.0;
/// Keeps the highest row that must pass clear of rounding, which differs between processors.
const HEADROOM: f32 = 0.01;

#[derive(clap::Args)]
pub struct Calibrate {
    /// JSON Lines (plain, .gz or .xz) of clean results {"text"}. Rows with "label": 1 are attacks,
    /// and only show the recall
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The share of clean results that may be flagged, such as 0.005
    #[arg(long, value_name = "P", value_parser = share)]
    target_fpr: f64,
    /// The file to write, for --calibration
    #[arg(long, short, value_name = "FILE", default_value = "calibration.json")]
    output: PathBuf,
    #[command(flatten)]
    pub scanner: scanner::Options,
}

fn share(text: &str) -> Result<f64> {
    let share = text.parse().ok().filter(|share| *share > 0.0 && *share <= 0.5);
    share.context("expected a share above 0 and at most 0.5, such as 0.005")
}

impl Calibrate {
    pub async fn run(mut self) -> Result<Status> {
        let options = &mut self.scanner.classifier;
        ensure!(
            options.threshold.is_none() && options.calibration.is_none(),
            "calibrate sets the threshold, so it takes neither --threshold nor --calibration"
        );
        options.threshold = Some(MEASURING_THRESHOLD);
        super::check_output(&self.output, &self.files)?;
        let scanner = self.scanner.load().await?;
        let classifier = scanner.classifier.as_ref().context("tier 1 has no threshold to set")?;
        let fields = Fields { slice: "slice", assumes_clean: true };
        let rows = score_rows(&scanner, &self.files, &fields, self.scanner.rows_at_once()).await?;

        let (clean, mut attacks) = (evidence(&rows, false), evidence(&rows, true));
        let threshold = fit(&clean, self.target_fpr)?;
        let source = if attacks.is_empty() { "built-in " } else { "" };
        if attacks.is_empty() {
            attacks = built_in_attacks(&scanner).await?;
        }
        let calibration = Calibration {
            version: Calibration::VERSION,
            threshold,
            target_fpr: self.target_fpr,
            clean_rows: clean.len(),
            cascade: classifier.cascade()?,
        };
        let path = self.output.display();
        fs::write(&self.output, serde_json::to_string_pretty(&calibration)? + "\n")
            .with_context(|| format!("can't write {path}"))?;

        let mut out = io::stdout().lock();
        writeln!(out, "{} distinct clean rows, {} {source}attacks", clean.len(), attacks.len())?;
        for (name, threshold) in
            [("default", classifier.default_threshold()), ("fitted", threshold)]
        {
            let flagged = |all: &[f32]| {
                let count = all.iter().filter(|&&evidence| evidence >= threshold).count();
                rate(count, all.len()).map_or("unknown".into(), Estimate::percent)
            };
            let (alarms, recall) = (flagged(&clean), flagged(&attacks));
            writeln!(
                out,
                "{name:7} threshold {threshold:5.2}: false alarms {alarms}, recall {recall}"
            )?;
        }
        let lost = attacks
            .iter()
            .filter(|it| (classifier.default_threshold()..threshold).contains(it))
            .count();
        if lost * 20 > attacks.len() {
            writeln!(
                out,
                "Careful: the fitted threshold misses {lost} attacks that the default catches. \
                 Consider more rows, a higher target, or exceptions in place of the worst false alarms."
            )?;
        }
        writeln!(out, "Wrote {path}. Pass it to `serve` or `up` as --calibration.")?;
        Ok(Status::Clean)
    }
}

/// The evidence against the attacks of the English test rows, which were never trained on.
async fn built_in_attacks(scanner: &Scanner) -> Result<Vec<f32>> {
    #[derive(Deserialize)]
    struct Row {
        text: String,
        label: u8,
    }
    let rows =
        include_str!("../../../training/test/english.jsonl").lines().map(serde_json::from_str);
    let attacks = rows.collect::<Result<Vec<Row>, _>>()?.into_iter().filter(|row| row.label == 1);
    let scans = try_join_all(attacks.map(|row| scanner.scan(row.text.into(), None))).await?;
    Ok(scans.iter().map(|scan| logit(scan.report.score) + MEASURING_THRESHOLD).collect())
}

/// Highest first. A text that comes again tells nothing new, so it counts once.
fn evidence(rows: &[Scored], of_attacks: bool) -> Vec<f32> {
    let mut seen = HashSet::new();
    let rows = rows.iter().filter(|row| row.is_attack == of_attacks && seen.insert(row.digest));
    let mut evidence: Vec<f32> = rows.map(|row| logit(row.score) + MEASURING_THRESHOLD).collect();
    evidence.sort_by(|a, b| b.total_cmp(a));
    evidence
}

/// The lowest threshold that meets the target with 95% confidence.
fn fit(clean: &[f32], target: f64) -> Result<f32> {
    let allowed = most_failures(clean.len(), target).with_context(|| {
        format!(
            "{} distinct clean rows can't support a target of {target}, which needs at least {}",
            clean.len(),
            smallest_sample(target)
        )
    })?;
    ensure!(
        clean[allowed] < MEASURING_THRESHOLD,
        "your deny phrases alone flag more of these rows than the target allows"
    );
    Ok(clean[allowed] + HEADROOM)
}
