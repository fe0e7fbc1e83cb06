//! The folder of fetched files. Each thing in it appears whole or not at all.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};
use tokio::task::spawn_blocking;

use crate::stored::parse_versioned;

const MANIFEST: &str = "manifest.json";
const FORMAT_VERSION: u32 = 1;

/// What a folder held when it had passed its pinned hash.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    /// The size and BLAKE3 hash of each file.
    files: BTreeMap<String, (u64, String)>,
}

fn describe(path: &Path) -> Result<(u64, String)> {
    let hash = blake3::Hasher::new().update_reader(File::open(path)?)?.finalize();
    Ok((path.metadata()?.len(), hash.to_string()))
}

pub struct Cache {
    pub folder: PathBuf,
    /// Whether to read every file. Otherwise only one that is newer than its manifest is read.
    pub is_thorough: bool,
}

impl Cache {
    pub fn of_user() -> Result<Self> {
        let folder = std::env::var_os("TOOLGATE_CACHE")
            .map(PathBuf::from)
            .or_else(|| Some(dirs::cache_dir()?.join("toolgate")))
            .context("this user has no cache folder; set TOOLGATE_CACHE")?;
        Ok(Self { folder, is_thorough: false })
    }

    pub(super) fn check(&self, name: &str, main_file: &str) -> Result<()> {
        let folder = self.folder.join(name);
        ensure!(folder.join(main_file).is_file(), "it is not in {}", self.folder.display());
        let manifest = folder.join(MANIFEST);
        let Ok(written) = manifest.metadata().and_then(|it| it.modified()) else {
            ensure!(!self.is_thorough, "{} has no manifest to check it by", folder.display());
            return Ok(());
        };
        let Manifest { files, .. } = parse_versioned(&fs::read(manifest)?, FORMAT_VERSION)?;
        for (file, described) in files {
            let path = folder.join(file);
            let is_as_left = |it: fs::Metadata| {
                it.len() == described.0 && it.modified().is_ok_and(|it| it <= written)
            };
            let is_trusted = !self.is_thorough && path.metadata().is_ok_and(is_as_left);
            ensure!(
                is_trusted || describe(&path).ok() == Some(described),
                "{} is damaged",
                path.display()
            );
        }
        Ok(())
    }

    /// The folder `name`, which `fill` fills unless it is there and sound.
    pub(super) async fn fill(
        &self,
        name: &str,
        main_file: &str,
        fill: impl AsyncFnOnce(&Path) -> Result<()>,
    ) -> Result<PathBuf> {
        let folder = self.folder.join(name);
        match self.check(name, main_file) {
            Ok(()) => return Ok(folder),
            Err(error) if folder.exists() => tracing::warn!("{error:#}, so it is fetched again"),
            Err(_) => {}
        }
        let unwritable = || format!("can't write to {}; set TOOLGATE_CACHE", self.folder.display());
        fs::create_dir_all(&self.folder).with_context(unwritable)?;
        let lock = File::open(&self.folder)?;
        // Where a file system has no locks, two processes may fetch the same and one of them fail.
        let _lock = spawn_blocking(move || (lock.lock().ok(), lock)).await?;
        if self.check(name, main_file).is_ok() {
            return Ok(folder);
        }
        // An interrupted fetch has left this one.
        let partial = self.folder.join(format!("{name}.partial"));
        let _ = fs::remove_dir_all(&partial);
        fs::create_dir(&partial).with_context(unwritable)?;
        let filled = fill(&partial).await.and_then(|()| write_manifest(&partial));
        filled.inspect_err(|_| drop(fs::remove_dir_all(&partial)))?;
        let _ = fs::remove_dir_all(&folder);
        fs::rename(partial, &folder).with_context(unwritable)?;
        Ok(folder)
    }
}

fn write_manifest(folder: &Path) -> Result<()> {
    let mut files = BTreeMap::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        files.insert(entry.file_name().to_string_lossy().into(), describe(&entry.path())?);
    }
    Ok(fs::write(
        folder.join(MANIFEST),
        serde_json::to_vec(&Manifest { version: FORMAT_VERSION, files })?,
    )?)
}
