//! `toolgate bench`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolgate_core::settings::MAX_BODY_BYTES;

use super::Status;
use crate::bench::{Bodies, Interface, Measurement, Rig};
use crate::gateway;
use crate::rows::{self, Input};

/// Several clients are timed only while their results add up to no more than this.
const MOST_BYTES_AT_ONCE: usize = 4 << 20;

#[derive(clap::Args)]
pub struct Bench {
    /// Rows {"text"} of ordinary results. Those of each "kind" are timed apart
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// The results' sizes in bytes. They are joined or cut from the rows
    #[arg(long, value_name = "BYTES", value_delimiter = ',', default_value = "200,2048,65536,1048576,10485760",
        value_parser = clap::value_parser!(u32).range(32..=MAX_BODY_BYTES as i64))]
    sizes: Vec<u32>,
    /// The ways in to time
    #[arg(long, value_enum, value_delimiter = ',', default_value = "scan,api,envoy")]
    through: Vec<Interface>,
    /// How many clients send at once
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "1,16", value_parser = clap::value_parser!(u16).range(1..))]
    clients: Vec<u16>,
    /// How long to time each case. Each client sends at least one result
    #[arg(long, value_name = "SECONDS", default_value_t = 2.0)]
    seconds: f64,
    /// Write a JSON line for each case, in place of the table
    #[arg(long)]
    jsonl: bool,
    #[command(flatten)]
    pub gateway: gateway::Options,
}

#[derive(Clone, Copy, Serialize)]
struct Case<'a> {
    kind: &'a str,
    bytes: usize,
    through: Interface,
    clients: usize,
    /// Whether one result is sent again and again, to time the cache.
    repeated: bool,
}

impl Bench {
    pub async fn run(self) -> Result<Status> {
        let time = Duration::try_from_secs_f64(self.seconds).context("--seconds")?;
        let (kinds, rig) = (self.read_rows().await?, Rig::start(&self.gateway).await?);
        if !self.jsonl {
            writeln!(
                io::stdout(),
                "kind          bytes  through clients  results flagged  a second      MB/s  median ms     p99 ms"
            )?;
        }
        let cases = self.cases(&kinds);
        // The first calls open connections and fill the tokeniser's cache.
        let (first, warm_up) =
            (cases.first().context("no case is left to time")?, time.min(Duration::from_secs(1)));
        rig.measure(Interface::Envoy, 4, warm_up, || kinds[first.kind].next(2048)).await?;
        for case in cases {
            let results = &kinds[case.kind];
            let repeated = case.repeated.then(|| results.next(case.bytes));
            if let Some(body) = &repeated {
                rig.judge(case.through, body.clone()).await?;
            }
            let next = || repeated.clone().unwrap_or_else(|| results.next(case.bytes));
            let measured = rig.measure(case.through, case.clients, time, next).await;
            self.show(
                case,
                &measured.with_context(|| format!("{} bytes of {}", case.bytes, case.kind))?,
            )?;
        }
        if let Some([backend, envoy]) = rig.peak_megabytes() {
            match self.jsonl {
                true => writeln!(
                    io::stdout(),
                    "{}",
                    json!({"peak_megabytes": {"backend": backend, "envoy": envoy}})
                )?,
                false => writeln!(
                    io::stdout(),
                    "Peak memory: {backend} MB for the backend with these rows, {envoy} MB for Envoy."
                )?,
            }
        }
        rig.stop().await.map(|()| Status::Clean)
    }

    async fn read_rows(&self) -> Result<BTreeMap<String, Bodies>> {
        #[derive(Deserialize)]
        struct Row {
            text: String,
            kind: Option<String>,
        }
        let (mut lines, mut kinds) =
            (rows::lines(Input::all(&self.files)), BTreeMap::<_, Vec<_>>::new());
        while let Some(line) = lines.try_next().await? {
            let Row { text, kind } = line.parse()?;
            if !text.trim().is_empty() {
                let kind = kind.unwrap_or_else(|| "all".into()).replace(char::is_control, "?");
                kinds.entry(kind).or_default().push(text);
            }
        }
        ensure!(!kinds.is_empty(), "there is no row with text");
        Ok(kinds.into_iter().map(|(kind, rows)| (kind, Bodies::new(rows))).collect())
    }

    fn cases<'a>(&self, kinds: &'a BTreeMap<String, Bodies>) -> Vec<Case<'a>> {
        let mut cases = Vec::new();
        for (kind, bytes) in
            kinds.keys().flat_map(|kind| self.sizes.iter().map(move |&it| (kind, it as usize)))
        {
            for (through, clients) in self
                .through
                .iter()
                .flat_map(|&it| self.clients.iter().map(move |&n| (it, n.into())))
            {
                if clients == 1 || clients * bytes <= MOST_BYTES_AT_ONCE {
                    cases.push(Case { kind, bytes, through, clients, repeated: false });
                }
            }
        }
        let is_like_first =
            |it: &&Case| it.kind == cases[0].kind && it.clients == 1 && it.bytes <= 1 << 20;
        let repeated: Vec<_> =
            cases.iter().filter(is_like_first).map(|it| Case { repeated: true, ..*it }).collect();
        cases.extend(repeated.into_iter().filter(|_| self.gateway.scanner.classifier.cache > 0));
        cases
    }

    fn show(&self, case: Case, measured: &Measurement) -> Result<()> {
        if self.jsonl {
            return Ok(writeln!(io::stdout(), "{}", json!({"case": case, "measured": measured}))?);
        }
        let (
            Case { bytes, clients, .. },
            Measurement { results, flagged, per_second, median_ms, p99_ms, .. },
        ) = (case, measured);
        let (kind, through) = (
            if case.repeated { "(cached)" } else { case.kind },
            format!("{:?}", case.through).to_lowercase(),
        );
        let megabytes = per_second * bytes as f64 / 1e6;
        Ok(writeln!(
            io::stdout(),
            "{kind:10.10} {bytes:8}  {through:7} {clients:7} {results:8} {flagged:7} {per_second:9.2} {megabytes:9.2} {median_ms:10.2} {p99_ms:10.2}"
        )?)
    }
}
