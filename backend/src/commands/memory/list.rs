//! `toolgate memory list`.

use std::io::{self, Write};

use anyhow::{Context, Result};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde_json::json;
use toolgate_core::memory::{Claims, Writer};

use super::walk::{self, Page, Walk};
use crate::commands::Status;

#[derive(clap::Args)]
pub struct List {
    #[command(flatten)]
    store: walk::Options,
    /// Only records that this writer shaped: a user's name, peer:URI, anonymous or legacy
    #[arg(long, value_name = "WRITER")]
    writer: Option<String>,
    /// Only records written from then on, such as 2027-01-31 or 2027-01-31T09:00Z. UTC by default
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<i64>,
    /// Only records written before then
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<i64>,
}

fn time(text: &str) -> Result<i64> {
    let civil = |_| TimeZone::UTC.to_timestamp(text.parse::<DateTime>()?);
    Ok(text
        .parse::<Timestamp>()
        .or_else(civil)
        .context("expected a date or a time, such as 2027-01-31")?
        .as_second())
}

fn shown(seconds: u64) -> Option<String> {
    Some(Timestamp::from_second(seconds.try_into().ok()?).ok()?.to_string())
}

impl List {
    pub async fn run(self) -> Result<Status> {
        let walk = Walk::new(&self.store)?;
        walk.for_each_page(async |Page { name, notary, records, .. }| {
            for record in records {
                let claims = notary.claims(&record);
                if !self.wants(claims.as_ref().ok()) {
                    continue;
                }
                let rejection = claims.as_ref().map_or_else(|&it| Some(it), |it| notary.lapse(it));
                let mut row = json!({"collection": name, "id": record.id, "state": rejection.map_or("verified", |it| it.code())});
                if let Ok(claims) = claims {
                    (row["writers"], row["key_id"]) = (json!(claims.writers), json!(claims.key_id));
                    (row["written"], row["expires"]) = (json!(shown(claims.written)), json!(claims.expires.and_then(shown)));
                }
                walk.progress.suspend(|| writeln!(io::stdout(), "{row}"))?;
            }
            Ok(())
        })
        .await?;
        walk.progress.finish_and_clear();
        Ok(Status::Clean)
    }

    /// A record without a genuine tag has no writer or time, so any condition leaves it out.
    fn wants(&self, claims: Option<&Claims>) -> bool {
        let written = claims.map(|claims| claims.written as i64);
        let has_writer = |name: &String| {
            claims.is_some_and(|it| it.writers.contains(&Writer::from(name.clone())))
        };
        self.writer.as_ref().is_none_or(has_writer)
            && self.since.is_none_or(|since| written.is_some_and(|written| since <= written))
            && self.until.is_none_or(|until| written.is_some_and(|written| written < until))
    }
}
