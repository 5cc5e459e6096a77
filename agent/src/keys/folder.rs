//! Wrapping keys in files, one for each version. They are read at each use and never changed.

use std::path::PathBuf;
use std::sync::Mutex;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{KeyError, random, seal};
use crate::store;
use crate::sync::lock;

pub struct Folder {
    path: PathBuf,
    adding: Mutex<()>,
}

/// The `id` keeps apart the keys of two hosts, or of a folder that was lost and its successor.
#[derive(Serialize, Deserialize)]
struct WrappingKey {
    version: u32,
    id: Uuid,
    secret: [u8; 32],
}

pub struct Sealed {
    pub version: u32,
    pub id: Uuid,
    pub ciphertext: String,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            adding: Mutex::default(),
        }
    }

    pub fn seal(&self, plain: &[u8]) -> Result<Sealed, KeyError> {
        let key = {
            let _adding = lock(&self.adding);
            self.newest()?.map_or_else(|| self.add(1), Ok)?
        };
        Ok(Sealed {
            version: key.version,
            id: key.id,
            ciphertext: seal::seal(&key.secret, key.id.as_bytes(), plain)?,
        })
    }

    pub fn open(&self, sealed: Sealed) -> Result<Vec<u8>, KeyError> {
        let path = self.file(sealed.version, sealed.id);
        let key: WrappingKey = store::read(&path)?.ok_or(KeyError::Missing(path))?;
        seal::open(&key.secret, key.id.as_bytes(), &sealed.ciphertext)
    }

    pub fn rotate(&self) -> Result<u32, KeyError> {
        let _adding = lock(&self.adding);
        let latest = self.newest()?.map_or(0, |key| key.version);
        Ok(self.add(latest.saturating_add(1))?.version)
    }

    pub fn require_a_key(&self) -> Result<(), KeyError> {
        let empty = || KeyError::EmptyFolder(self.path.clone());
        self.newest()?.map(drop).ok_or_else(empty)
    }

    fn newest(&self) -> Result<Option<WrappingKey>, KeyError> {
        if !self.path.exists() {
            return Ok(None);
        }
        let keys = store::read_all::<WrappingKey>(&self.path)?;
        Ok(keys.into_iter().max_by_key(|key| (key.version, key.id)))
    }

    fn add(&self, version: u32) -> Result<WrappingKey, KeyError> {
        let key = WrappingKey {
            version,
            id: Uuid::new_v4(),
            secret: random()?,
        };
        store::create_folder(&self.path)?;
        let path = self.file(version, key.id);
        store::write(&path, &key)?;
        tracing::info!(file = %path.display(), "made a wrapping key; back it up");
        Ok(key)
    }

    fn file(&self, version: u32, id: Uuid) -> PathBuf {
        self.path.join(format!("{version}-{id}.json"))
    }
}
