//! Takes the filter's audit records to the operator's log store and to the review page.

mod quarantine;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use toolgate_core::audit::{Record, Submission};
use toolgate_core::policy::Exception;

pub use quarantine::Quarantine;

const FORMAT_VERSION: u32 = 1;
/// The review page's list, and the quarantine, keep this many.
const RECENT: usize = 1000;

#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Audit")]
#[group(id = "audit_options")]
pub struct Options {
    /// Append a JSON line for each result that is not simply allowed. - is standard output
    #[arg(long, value_name = "FILE")]
    audit: Option<PathBuf>,
    /// Keep the text of flagged results here, for the review page
    #[arg(long, value_name = "FOLDER")]
    quarantine: Option<PathBuf>,
    /// Keep this many allowed results there too, for `toolgate calibrate`
    #[arg(long, value_name = "N", default_value_t = 0, requires = "quarantine")]
    sample: usize,
}

impl Options {
    pub fn keeps_text(&self) -> bool {
        self.quarantine.is_some()
    }

    /// Those that were made on the review page.
    pub fn exceptions(&self) -> Result<Vec<Exception>> {
        self.quarantine.as_deref().map_or(Ok(Vec::new()), quarantine::exceptions_in)
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    version: u32,
    pub time: Timestamp,
    #[serde(flatten)]
    pub record: Record,
}

pub struct Audit {
    file: Option<PathBuf>,
    pub quarantine: Option<Quarantine>,
    /// Oldest first.
    recent: Mutex<VecDeque<Entry>>,
}

impl Audit {
    pub fn open(options: &Options) -> Result<Self> {
        let quarantine =
            options.quarantine.as_deref().map(|it| Quarantine::open(it, options.sample));
        let quarantine = quarantine.transpose().context("--quarantine")?;
        let recent = quarantine.as_ref().map(Quarantine::entries).transpose()?.unwrap_or_default();
        let audit =
            Self { file: options.audit.clone(), quarantine, recent: Mutex::new(recent.into()) };
        audit.append("")?;
        Ok(audit)
    }

    pub fn recent(&self) -> MutexGuard<'_, VecDeque<Entry>> {
        self.recent.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// `None` if it has the record already: each of Envoy's workers reports an LLM's history once.
    pub fn add(&self, Submission { record, text }: Submission) -> Result<Option<Entry>> {
        let is_same = |it: &Record| {
            (&it.id, &it.outcome, &it.code) == (&record.id, &record.outcome, &record.code)
        };
        if self.recent().iter().any(|entry| is_same(&entry.record)) {
            return Ok(None);
        }
        let entry = Entry { version: FORMAT_VERSION, time: Timestamp::now(), record };
        self.append(&(serde_json::to_string(&entry)? + "\n"))?;
        if let Some((quarantine, text)) = self.quarantine.as_ref().zip(text)
            && let Err(error) = quarantine.keep(&entry, text)
        {
            tracing::warn!("the quarantine: {error:#}");
        }
        let mut recent = self.recent();
        recent.push_back(entry.clone());
        if recent.len() > RECENT {
            recent.pop_front();
        }
        Ok(Some(entry))
    }

    fn append(&self, line: &str) -> Result<()> {
        match &self.file {
            None => Ok(()),
            Some(path) if path == Path::new("-") => Ok(io::stdout().write_all(line.as_bytes())?),
            Some(path) => append(path, 0o644, line),
        }
    }
}

/// The file is opened each time, so it can be rotated.
fn append(path: &Path, mode: u32, line: &str) -> Result<()> {
    let file = File::options().create(true).append(true).mode(mode).open(path);
    let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
    written.with_context(|| format!("can't write {}", path.display()))
}

/// An id names a file, so it must be nothing else.
pub fn is_id(id: &str) -> bool {
    id.len() == 16 && id.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
