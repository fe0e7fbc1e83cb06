//! The one place where results' text is stored, and what the review page makes of it.

use std::collections::{HashSet, VecDeque};
use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;
use toolgate_core::policy::Exception;

use super::{Entry, FORMAT_VERSION, RECENT, append, is_id};
use crate::stored::{parse_versioned, replace};

/// The operator may have made the folder, with any mode.
const PRIVATE: u32 = 0o600;
const FLAGGED: &str = "flagged";
const EXCEPTIONS: &str = "exceptions.json";
const FALSE_ALARMS: &str = "false-alarms.jsonl";
const SAMPLE: &str = "sample.jsonl";

#[derive(Serialize, Deserialize)]
struct Kept {
    #[serde(flatten)]
    entry: Entry,
    text: String,
}

#[derive(Serialize, Deserialize)]
struct Exceptions {
    version: u32,
    exceptions: Vec<Exception>,
}

pub struct Quarantine {
    folder: PathBuf,
    /// Oldest first. Its lock also orders edits of the other files.
    ids: Mutex<VecDeque<String>>,
    sample_size: usize,
    /// Hashes of the sample's rows, since a result that comes again tells nothing new.
    sampled: Mutex<HashSet<blake3::Hash>>,
}

/// `None` if there is no such file.
fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| format!("can't read {}", path.display())),
    }
}

pub(super) fn exceptions_in(folder: &Path) -> Result<Vec<Exception>> {
    let path = folder.join(EXCEPTIONS);
    let parsed = read(&path)?.map(|json| parse_versioned::<Exceptions>(&json, FORMAT_VERSION));
    let parsed = parsed.transpose().with_context(|| path.display().to_string())?;
    Ok(parsed.map_or_else(Vec::new, |it| it.exceptions))
}

impl Quarantine {
    pub(super) fn open(folder: &Path, sample_size: usize) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder.join(FLAGGED));
        made.with_context(|| format!("can't make {}", folder.display()))?;
        let sampled = read(&folder.join(SAMPLE))?.unwrap_or_default();
        let sampled =
            Mutex::new(sampled.split_inclusive(|&byte| byte == b'\n').map(blake3::hash).collect());
        Ok(Self { folder: folder.into(), ids: Mutex::default(), sample_size, sampled })
    }

    fn lock(&self) -> MutexGuard<'_, VecDeque<String>> {
        self.ids.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn path(&self, id: &str) -> PathBuf {
        self.folder.join(FLAGGED).join(id).with_extension("json")
    }

    /// What earlier runs left, oldest first.
    pub(super) fn entries(&self) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for file in fs::read_dir(self.folder.join(FLAGGED))? {
            let path = file?.path();
            match self.get(&path.file_stem().unwrap_or_default().to_string_lossy()) {
                Ok(kept) => entries.extend(kept.map(|(entry, _)| entry)),
                Err(error) => tracing::warn!("skipping {}: {error:#}", path.display()),
            }
        }
        entries.sort_by_key(|entry| entry.time);
        *self.lock() = entries.iter().map(|entry| entry.record.id.clone()).collect();
        Ok(entries)
    }

    pub(super) fn keep(&self, entry: &Entry, text: String) -> Result<()> {
        let (id, mut ids) = (&entry.record.id, self.lock());
        replace(&self.path(id), &serde_json::to_vec(&Kept { entry: entry.clone(), text })?)?;
        ids.retain(|other| other != id);
        ids.push_back(id.clone());
        let surplus = ids.len().saturating_sub(RECENT);
        let _: io::Result<()> =
            ids.drain(..surplus).try_for_each(|id| fs::remove_file(self.path(&id)));
        Ok(())
    }

    pub fn get(&self, id: &str) -> Result<Option<(Entry, String)>> {
        let Some(json) = is_id(id).then(|| read(&self.path(id))).transpose()?.flatten() else {
            return Ok(None);
        };
        let Kept { entry, text } = parse_versioned(&json, FORMAT_VERSION)?;
        ensure!(entry.record.id == id, "it holds another record");
        Ok(Some((entry, text)))
    }

    pub fn exceptions(&self) -> Result<Vec<Exception>> {
        exceptions_in(&self.folder)
    }

    pub fn edit_exceptions(&self, edit: impl FnOnce(&mut Vec<Exception>)) -> Result<()> {
        let (_lock, mut exceptions) = (self.lock(), self.exceptions()?);
        edit(&mut exceptions);
        let json = serde_json::to_vec_pretty(&Exceptions { version: FORMAT_VERSION, exceptions })?;
        replace(&self.folder.join(EXCEPTIONS), &json)
    }

    pub fn false_alarms(&self) -> PathBuf {
        self.folder.join(FALSE_ALARMS)
    }

    pub fn is_false_alarm(&self, id: &str) -> Result<bool> {
        let (rows, start) =
            (read(&self.false_alarms())?.unwrap_or_default(), format!("{{\"id\":\"{id}\""));
        Ok(rows.split(|&byte| byte == b'\n').any(|row| row.starts_with(start.as_bytes())))
    }

    pub fn add_false_alarm(&self, id: &str, text: &str) -> Result<()> {
        let _lock = self.lock();
        if self.is_false_alarm(id)? {
            return Ok(());
        }
        append(
            &self.false_alarms(),
            PRIVATE,
            &format!("{}\n", json!({"id": id, "label": 0, "text": text})),
        )
    }

    fn sampled(&self) -> MutexGuard<'_, HashSet<blake3::Hash>> {
        self.sampled.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn wants_samples(&self) -> bool {
        self.sampled().len() < self.sample_size
    }

    /// Keeps an allowed result, until the sample is full.
    pub fn sample(&self, text: &str) -> Result<()> {
        let row = format!("{}\n", json!({"label": 0, "text": text}));
        let is_new = self.wants_samples() && self.sampled().insert(blake3::hash(row.as_bytes()));
        if is_new { append(&self.folder.join(SAMPLE), PRIVATE, &row) } else { Ok(()) }
    }
}
