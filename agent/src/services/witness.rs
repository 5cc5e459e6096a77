//! The controller's notes on volumes and snapshots, one file each.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use davit_api::Name;
use davit_api::witness::Note;
use davit_state_files as files;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Result;
use crate::state::WITNESS_FOLDER;
use crate::sync::NameLocks;

pub struct Witness {
    folder: PathBuf,
    writing: NameLocks,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    uuid: Uuid,
    note: Note,
}

impl Witness {
    pub fn new(state_dir: &Path) -> Self {
        Self {
            folder: state_dir.join(WITNESS_FOLDER),
            writing: NameLocks::default(),
        }
    }

    /// The controller writes a note again if it is missing here.
    pub fn notes(&self) -> BTreeMap<Uuid, Note> {
        let entries = files::read_lenient::<Entry>(&self.folder);
        entries.into_iter().map(|it| (it.uuid, it.note)).collect()
    }

    /// Calls can overtake each other, so a note never goes back to an earlier epoch. A manifest
    /// stays until one of its kind replaces it, since objects come back one by one after a loss.
    pub async fn put(&self, uuid: Uuid, mut note: Note) -> Result<()> {
        let _writing = self.writing.lock(&Name::from(uuid)).await;
        let path = self.path(uuid);
        match files::read::<Entry>(&path) {
            Ok(Some(present)) if present.note.epoch() > note.epoch() => return Ok(()),
            Ok(Some(present)) => {
                let mut kept = present.note.manifests;
                kept.retain(|old| note.manifests.iter().all(|new| new["kind"] != old["kind"]));
                note.manifests.extend(kept);
            }
            Ok(None) if !self.folder.exists() => files::create_folder(&self.folder)?,
            Err(error) if error.is_newer() => return Err(error.into()),
            _ => {}
        }
        Ok(files::write(&path, &Entry { uuid, note })?)
    }

    pub async fn delete(&self, uuid: Uuid) -> Result<()> {
        let _writing = self.writing.lock(&Name::from(uuid)).await;
        match self.folder.exists() {
            true => Ok(files::remove(&self.path(uuid))?),
            false => Ok(()),
        }
    }

    fn path(&self, uuid: Uuid) -> PathBuf {
        self.folder.join(format!("{uuid}.json"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_version_1() -> (Uuid, Note) {
        let fixtures = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/witness-v1");
        Witness::new(fixtures.as_ref()).notes().pop_first().unwrap()
    }

    #[test]
    fn version_1_is_read() {
        let (uuid, note) = of_version_1();
        assert_eq!(uuid.to_string(), "00000000-0000-4000-8000-000000000003");
        assert_eq!((note.name.as_str(), note.epoch()), ("v.davit", Some(1000)));
        assert_eq!(note.manifests[0]["kind"], "Volume");
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_note_never_goes_back_to_an_earlier_epoch() {
        let (folder, (uuid, mut note)) = (tempfile::tempdir().unwrap(), of_version_1());
        let witness = Witness::new(folder.path());
        witness.delete(uuid).await.unwrap();
        for (sent, kept) in [(8, 8), (7, 8), (9, 9)] {
            note.membership.as_mut().unwrap().epoch = sent;
            witness.put(uuid, note.clone()).await.unwrap();
            assert_eq!(witness.notes()[&uuid].epoch(), Some(kept));
        }
        witness.delete(uuid).await.unwrap();
        assert!(witness.notes().is_empty());
    }
}
