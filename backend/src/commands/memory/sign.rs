//! `toolgate memory enrol` and `rotate`. Both skip what is done, so running one again resumes it.

use std::collections::BTreeSet;
use std::io::{self, Write};

use anyhow::{Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use toolgate_core::failure::Failure;
use toolgate_core::memory::{Notary, Record, Rejection, Writer};

use super::walk::{self, Page, Walk};
use crate::commands::Status;
use crate::scanner::{self, Scanner};

const MOST_PASSES: usize = 5;

#[derive(clap::Args)]
pub struct Rotate {
    #[command(flatten)]
    store: walk::Options,
    /// Report, and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct Enrol {
    #[command(flatten)]
    common: Rotate,
    /// Sign this record though the scan flags it, once you have read it
    #[arg(long, value_name = "ID")]
    accept: Vec<String>,
    #[command(flatten)]
    pub scanner: scanner::Options,
}

enum Decision {
    Sign(String),
    Done,
    Leave(String),
}

impl Rotate {
    pub async fn run(self) -> Result<Status> {
        let decide = async |notary: &Notary<'_>, record| {
            Ok(match notary.verify(record) {
                Ok(it) if it.claims.key_id == notary.signing_key_id() => Decision::Done,
                Ok(verified) => Decision::Sign(notary.sign_again(&verified)),
                Err((_, rejection)) => Decision::Leave(rejection.code().into()),
            })
        };
        self.sign_all(&Walk::new(&self.store)?, 1, decide).await
    }

    async fn sign_all(
        &self,
        walk: &Walk<'_>,
        at_once: usize,
        decide: impl AsyncFn(&Notary<'_>, Record) -> Result<Decision>,
    ) -> Result<Status> {
        let (mut signed, mut left) = (0, BTreeSet::new());
        // A write or a delete meanwhile can make a pass miss a record, so the last signs none.
        for _ in 0..MOST_PASSES {
            let count = self.pass(walk, at_once, &decide, &mut left).await?;
            signed += count;
            if count == 0 || self.dry_run {
                walk.progress.finish_and_clear();
                let verb = if self.dry_run { "Would sign" } else { "Signed" };
                eprintln!("{verb} {signed} records, and left {} unverified.", left.len());
                return Ok(if left.is_empty() { Status::Clean } else { Status::Flagged });
            }
        }
        bail!(
            "signed {signed} records, but more keep coming. Do all gates sign with the first key?"
        )
    }

    /// Returns how many it signed. `left` has the reports so far.
    async fn pass(
        &self,
        walk: &Walk<'_>,
        at_once: usize,
        decide: &impl AsyncFn(&Notary<'_>, Record) -> Result<Decision>,
        left: &mut BTreeSet<String>,
    ) -> Result<usize> {
        let mut signed = 0;
        walk.for_each_page(async |Page { name, id: collection, notary, records }| {
            let decided = stream::iter(records)
                .map(async |it| anyhow::Ok((it.id.clone(), decide(&notary, it).await?)));
            let mut tags = Vec::new();
            for (id, decision) in decided.buffered(at_once).try_collect::<Vec<_>>().await? {
                match decision {
                    Decision::Sign(tag) => tags.push((id, tag)),
                    Decision::Done => {}
                    Decision::Leave(reason) => {
                        let row = json!({"collection": name, "id": id, "reason": reason});
                        if left.insert(row.to_string()) {
                            walk.progress.suspend(|| writeln!(io::stdout(), "{row}"))?;
                        }
                    }
                }
            }
            if !self.dry_run && !tags.is_empty() {
                walk.add_tags(collection, &tags).await?;
            }
            signed += tags.len();
            Ok(())
        })
        .await?;
        Ok(signed)
    }
}

impl Enrol {
    pub async fn run(self) -> Result<Status> {
        let (walk, legacy) = (Walk::new(&self.common.store)?, BTreeSet::from([Writer::legacy()]));
        let scanner = self.scanner.load().await?;
        let decide = async |notary: &Notary<'_>, record| {
            Ok(match notary.verify(record) {
                Ok(_) => Decision::Done,
                Err((record, Rejection::Unsigned)) => match objection(&scanner, &record).await? {
                    Some(reason) if !self.accept.contains(&record.id) => Decision::Leave(reason),
                    _ => Decision::Sign(notary.sign(&record, &legacy)),
                },
                Err((_, rejection)) => Decision::Leave(rejection.code().into()),
            })
        };
        self.common.sign_all(&walk, self.scanner.rows_at_once(), decide).await
    }
}

async fn objection(scanner: &Scanner, record: &Record) -> Result<Option<String>> {
    match scanner.scan(json!([record.id, record.fields]).to_string().into(), None).await {
        Ok(scan) => Ok(scan
            .report
            .is_flagged()
            .then(|| format!("prompt_injection ({})", scan.report.reason()))),
        Err(error) => Ok(Some(error.downcast::<Failure>()?.code().into())),
    }
}
