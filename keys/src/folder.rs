//! Wrapping keys in files, one for each version. They are read at each use and never changed.

use std::path::PathBuf;
use std::sync::Mutex;

use davit_api::crypto::{self, random};
use davit_state_files as files;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::error::KeyError;
use crate::lock;
use crate::wrapped::FolderWrapped;

pub struct Folder {
    path: PathBuf,
    adding: Mutex<()>,
}

/// The `id` keeps apart the keys of two hosts, or of a folder that was lost and its successor.
#[derive(Serialize, Deserialize)]
pub struct WrappingKey {
    pub version: u32,
    pub id: Uuid,
    pub secret: [u8; 32],
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            adding: Mutex::default(),
        }
    }

    pub fn encrypt(&self, plain: &[u8]) -> Result<FolderWrapped, KeyError> {
        let key = self.newest_or_create()?;
        Ok(FolderWrapped {
            version: key.version,
            id: key.id,
            ciphertext: crypto::encrypt(&key.secret, key.id.as_bytes(), plain)?,
        })
    }

    pub fn decrypt(&self, wrapped: FolderWrapped) -> Result<Vec<u8>, KeyError> {
        let path = self.file(wrapped.version, wrapped.id);
        let key: WrappingKey = files::read(&path)?.ok_or(KeyError::Missing(path))?;
        let plain = crypto::decrypt(&key.secret, key.id.as_bytes(), &wrapped.ciphertext)?;
        Ok(plain)
    }

    pub fn rotate(&self) -> Result<u32, KeyError> {
        let _adding = lock(&self.adding);
        let latest = self.newest()?.map_or(0, |key| key.version);
        Ok(self.add(latest.saturating_add(1))?.version)
    }

    pub fn require_key(&self) -> Result<(), KeyError> {
        let empty = || KeyError::EmptyFolder(self.path.clone());
        self.newest()?.map(drop).ok_or_else(empty)
    }

    pub fn newest_or_create(&self) -> Result<WrappingKey, KeyError> {
        let _adding = lock(&self.adding);
        self.newest()?.map_or_else(|| self.add(1), Ok)
    }

    /// The newest is last. A damaged file costs only the volumes that need it.
    pub fn all(&self) -> Vec<WrappingKey> {
        let mut keys: Vec<WrappingKey> = files::read_lenient(&self.path);
        keys.sort_by_key(|key| (key.version, key.id));
        keys
    }

    /// Returns whether the key was missing or damaged.
    pub fn insert(&self, key: &WrappingKey) -> Result<bool, KeyError> {
        let _adding = lock(&self.adding);
        let path = self.file(key.version, key.id);
        if let Ok(Some(stored)) = files::read::<WrappingKey>(&path)
            && stored.secret == key.secret
        {
            return Ok(false);
        }
        self.create()?;
        Ok(files::write(&path, key).map(|()| true)?)
    }

    pub fn mark_exported(&self, key: &WrappingKey) -> Result<(), KeyError> {
        Ok(files::write(&self.marker(key.version, key.id), &())?)
    }

    /// Whether the folder has the only copy of this key, as far as it knows.
    pub fn is_unexported(&self, version: u32, id: Uuid) -> bool {
        self.file(version, id).exists() && !self.marker(version, id).exists()
    }

    pub fn create(&self) -> Result<(), KeyError> {
        match self.path.exists() {
            true => Ok(()),
            false => Ok(files::create_folder(&self.path)?),
        }
    }

    /// A damaged file might be the newest, so nothing is wrapped beside one.
    fn newest(&self) -> Result<Option<WrappingKey>, KeyError> {
        let files = files::read_each(&self.path).into_iter();
        let keys: Vec<WrappingKey> = files.collect::<Result<_, _>>()?;
        Ok(keys.into_iter().max_by_key(|key| (key.version, key.id)))
    }

    fn add(&self, version: u32) -> Result<WrappingKey, KeyError> {
        let key = WrappingKey {
            version,
            id: Uuid::new_v4(),
            secret: random()?,
        };
        self.create()?;
        let path = self.file(version, key.id);
        files::write(&path, &key)?;
        tracing::info!(file = %path.display(), "made a wrapping key");
        Ok(key)
    }

    fn file(&self, version: u32, id: Uuid) -> PathBuf {
        self.path.join(format!("{version}-{id}.json"))
    }

    fn marker(&self, version: u32, id: Uuid) -> PathBuf {
        self.file(version, id).with_extension("exported")
    }
}
