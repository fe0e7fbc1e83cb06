//! `toolgate certificate`.

use std::io::{self, Write};

use anyhow::{Context, Result, bail, ensure};
use clap::value_parser;
use toolgate_core::vote::sampling_bound;

use super::Status;

const MOST_RUNS: usize = 31;
const LARGEST_POOL: usize = 1000;

#[derive(clap::Args)]
pub struct Certificate {
    /// Records that are retrieved
    #[arg(long, value_name = "M", value_parser = value_parser!(u16).range(1..))]
    pool: Option<u16>,
    /// Records that each run draws
    #[arg(long, value_name = "K", default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    sample: u16,
    /// Calls to the model
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=10_000))]
    runs: Option<u16>,
    /// Poisoned records in the pool
    #[arg(long, value_name = "T", default_value_t = 1)]
    poisoned: u16,
    /// Find the fewest runs for --pool, or the smallest pool for --runs, with at most this bound,
    /// such as 5% or 0.05
    #[arg(long, value_name = "P", value_parser = share)]
    target: Option<f64>,
}

fn share(text: &str) -> Result<f64> {
    let share = text
        .strip_suffix('%')
        .map_or_else(|| text.parse(), |it| it.parse().map(|it: f64| it / 100.0));
    share.ok().filter(|it| (0.0..1.0).contains(it)).context("expected a share such as 5% or 0.05")
}

impl Certificate {
    pub fn run(self) -> Result<Status> {
        let [pool, runs] = [self.pool, self.runs].map(|it| it.map(usize::from));
        let (sample, poisoned) = (usize::from(self.sample), usize::from(self.poisoned));
        ensure!(
            pool.is_none_or(|pool| sample.max(poisoned) <= pool),
            "--sample and --poisoned can't be more than --pool"
        );
        let bound = |(pool, runs)| sampling_bound(pool, sample, runs, poisoned);
        let line = match (self.target, pool, runs) {
            (None, Some(pool), Some(runs)) => format!("{:.1}%", 100.0 * bound((pool, runs))),
            (None, ..) => bail!("give --pool and --runs, or --target with one of them"),
            (Some(target), ..) => {
                let choices: Vec<(usize, usize)> = match (pool, runs) {
                    // A majority of an even number of runs is harder to reach for honest answers too.
                    (Some(pool), None) => {
                        (1..=MOST_RUNS).step_by(2).map(|runs| (pool, runs)).collect()
                    }
                    (None, Some(runs)) => {
                        (sample.max(poisoned)..=LARGEST_POOL).map(|pool| (pool, runs)).collect()
                    }
                    _ => bail!("--target takes one of --pool and --runs, and finds the other"),
                };
                let (pool, runs) = choices.into_iter().find(|&it| bound(it) <= target).with_context(|| {
                    format!(
                        "no sampling vote of up to {MOST_RUNS} runs and {LARGEST_POOL} records meets that. \
                         Partition has a bound of 0 from {} runs",
                        poisoned + 1
                    )
                })?;
                let percent = 100.0 * bound((pool, runs));
                format!(
                    "--pool {pool} --sample {sample} --runs {runs} --poisoned {poisoned}: {percent:.1}%"
                )
            }
        };
        writeln!(io::stdout(), "{line}")?;
        Ok(Status::Clean)
    }
}
