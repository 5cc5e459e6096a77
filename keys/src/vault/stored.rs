//! The Vault that was set through the API. Its token is stored in the key folder.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use davit_api::keys::VaultAccess;
use davit_state_files::{self as files, FileError};
use tokio::sync::watch;

use super::Vault;
use crate::error::KeyError;
use crate::lock;

/// Not `.json`, which would be taken for a wrapping key.
const FILE: &str = "vault";

pub struct StoredVault {
    folder: PathBuf,
    /// A file that is damaged locks the volumes that need it, and must not stop the agent.
    vault: Mutex<Option<Result<Arc<Vault>, Arc<FileError>>>>,
    pub replaced: watch::Sender<()>,
}

impl StoredVault {
    pub fn load(folder: &Path) -> Result<Self, KeyError> {
        let path = folder.join(FILE);
        // A key folder that cannot be entered locks its volumes, but must not stop the agent.
        let stored = path.exists().then(|| files::read(&path).transpose());
        let vault = match stored.flatten() {
            Some(Ok(access)) => Some(Ok(Arc::new(Vault::from_access(&access)?))),
            Some(Err(error)) => Some(Err(Arc::new(error))),
            None => None,
        };
        Ok(Self {
            folder: folder.to_owned(),
            vault: Mutex::new(vault),
            replaced: watch::Sender::default(),
        })
    }

    pub fn vault(&self) -> Result<Arc<Vault>, KeyError> {
        let vault = lock(&self.vault).clone().ok_or(KeyError::NoVault)?;
        vault.map_err(KeyError::VaultFile)
    }

    /// Returns the version of Vault's key. Settings that do not work replace nothing.
    pub async fn replace(&self, access: VaultAccess) -> Result<u32, KeyError> {
        let new = Vault::from_access(&access)?;
        let version = new.probe().await?;
        let mut vault = lock(&self.vault);
        files::create_folder(&self.folder)?;
        files::write(&self.folder.join(FILE), &access)?;
        *vault = Some(Ok(new.into()));
        drop(vault);
        self.replaced.send_replace(());
        Ok(version)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_is_read() {
        let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/vault-v1");
        assert!(StoredVault::load(folder.as_ref()).unwrap().vault().is_ok());
    }
}
