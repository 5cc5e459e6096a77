//! The catalog's files, one for each volume and snapshot.
//!
//! A new entry is on its drive already, so its caller does not wait for the state folder: it is
//! written as a draft, which outlives the agent at once and a power cut a moment later.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use davit_state_files::{self as files, FileError};
use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::CATALOG_FOLDER;

const DRAFT: &str = "draft";
const DRAFT_TIME: Duration = Duration::from_millis(200);

/// The entries of one node's volumes, or of its snapshots.
pub struct CatalogFolder(PathBuf);

impl CatalogFolder {
    pub fn of_volumes(node_folder: &Path) -> Self {
        Self(node_folder.join(CATALOG_FOLDER))
    }

    pub fn of_snapshots(node_folder: &Path) -> Self {
        Self(node_folder.join(CATALOG_FOLDER).join("snapshots"))
    }

    /// Of two entries with one UUID, the later counts. The drives repeat each entry, so one that
    /// cannot be read is written anew from its drive.
    pub fn read<T: DeserializeOwned + Serialize>(&self) -> Vec<T> {
        let mut entries = files::read_lenient(&self.0);
        let paths = files::list(&self.0).unwrap_or_default();
        let is_draft = |path: &&PathBuf| path.extension().is_some_and(|end| end == DRAFT);
        for draft in paths.iter().filter(is_draft) {
            // A power cut may have torn it.
            let entry = files::read::<T>(draft).ok().flatten();
            let file = draft.with_extension("json");
            let stored = (entry.iter()).try_for_each(|entry| files::write(&file, entry));
            if let Err(error) = stored.and_then(|()| files::remove(draft)) {
                tracing::warn!(%error, "cannot update the catalog");
            }
            entries.extend(entry);
        }
        entries
    }

    pub fn add(&self, uuid: Uuid, entry: &impl Serialize) -> Result<(), FileError> {
        if !self.0.exists() {
            files::create_folder(&self.0)?;
        }
        let draft = self.file(uuid, DRAFT);
        files::write_unsynced(&draft, entry)?;
        tokio::spawn(async {
            tokio::time::sleep(DRAFT_TIME).await;
            tokio::task::spawn_blocking(move || commit_draft(&draft));
        });
        Ok(())
    }

    pub fn replace(&self, uuid: Uuid, entry: &impl Serialize) -> Result<(), FileError> {
        tokio::task::block_in_place(|| commit_draft(&self.file(uuid, DRAFT)));
        files::write(&self.file(uuid, "json"), entry)
    }

    /// The draft goes first, so that it cannot take the file's place afterwards.
    pub fn remove(&self, uuid: Uuid) -> Result<(), FileError> {
        let files = [DRAFT, "json"].map(|end| self.file(uuid, end));
        let mut existing = files.iter().filter(|file| file.exists());
        existing.try_for_each(|file| files::remove(file))
    }

    fn file(&self, uuid: Uuid, end: &str) -> PathBuf {
        self.0.join(format!("{uuid}.{end}"))
    }
}

fn commit_draft(draft: &Path) {
    let commit = || -> io::Result<()> {
        File::open(draft)?.sync_all()?;
        fs::rename(draft, draft.with_extension("json"))?;
        File::open(draft.parent().unwrap_or(draft))?.sync_all()
    };
    // One that is gone has been committed or removed meanwhile.
    if let Err(error) = commit()
        && error.kind() != ErrorKind::NotFound
    {
        tracing::warn!(file = %draft.display(), %error, "cannot update the catalog");
    }
}
