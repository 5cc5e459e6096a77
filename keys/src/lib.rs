//! Volume keys. Each is random, and is stored only wrapped, by a key of the key folder or by Vault.
//!
//! [`Keys`] is the one handle. It chooses between the two providers, `folder` and `vault`. `wrapped`
//! is the stored form of a key, `backup` wraps a key for a backup, and `export` copies the key
//! folder's keys to and from a file.

mod backup;
mod error;
mod export;
mod folder;
mod vault;
mod wrapped;

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use davit_api::DataKey;
use davit_api::crypto::{CryptoError, random};
use davit_api::keys::{KeyProvider, KeyVersion, VaultAccess};

pub use error::{KeyError, VaultError};
use folder::Folder;
pub use folder::WrappingKey;
pub use vault::VaultSettings;
use vault::{StoredVault, Vault};
use wrapped::Wrapped;
pub use wrapped::version_of;

pub const UNEXPORTED_KEYS: &str =
    "the only copy of the keys to this host's encrypted volumes is in its key folder";
pub const EXPORT_KEYS: &str = "run `davit keys export FILE`, and keep the file on another machine";

/// Within the key folder.
const SECRETS_FOLDER: &str = "secrets";
const BACKUPS_FOLDER: &str = "backups";

pub struct Keys {
    folder: Folder,
    /// The keys with which sidecars wrap secrets. They are never Vault's, so that a plain volume
    /// is served while Vault is unreachable.
    secrets: Folder,
    /// Imported keys that open backups, and wrap nothing.
    backups: Folder,
    /// The Vault of the config file, which takes precedence over a stored one.
    configured_vault: Option<Arc<Vault>>,
    stored_vault: StoredVault,
    /// The provider that wraps, if the config names one. A key is unwrapped by its own provider.
    provider: Option<KeyProvider>,
}

impl Keys {
    pub fn new(
        folder: PathBuf,
        vault: Option<VaultSettings>,
        provider: Option<KeyProvider>,
    ) -> Result<Self, KeyError> {
        let keys = Self {
            stored_vault: StoredVault::load(&folder)?,
            secrets: Folder::new(folder.join(SECRETS_FOLDER)),
            backups: Folder::new(folder.join(BACKUPS_FOLDER)),
            folder: Folder::new(folder),
            configured_vault: vault.map(Vault::from_config).transpose()?.map(Arc::new),
            provider,
        };
        if provider == Some(KeyProvider::Vault) && matches!(keys.vault(), Err(KeyError::NoVault)) {
            return Err(KeyError::NoVault);
        }
        Ok(keys)
    }

    /// From now on keys are wrapped by this Vault, which must prove that it works.
    pub async fn use_vault(&self, access: VaultAccess) -> Result<KeyVersion, KeyError> {
        if self.configured_vault.is_some() || self.provider == Some(KeyProvider::Folder) {
            return Err(KeyError::FixedByConfig);
        }
        let version = match self.stored_vault.replace(access).await {
            Err(KeyError::Vault(error)) => return Err(KeyError::VaultRejected(error)),
            version => version?,
        };
        Ok(KeyVersion {
            provider: KeyProvider::Vault,
            version,
        })
    }

    /// Refuses to start a lost key folder anew: restoring the old one could lose the new key.
    pub fn check_folder(&self, wrappings: &[String]) -> Result<(), KeyError> {
        let may_need_it = |it: &String| !matches!(it.parse(), Ok(Wrapped::Vault(_)));
        if self.provider() == KeyProvider::Folder && wrappings.iter().any(may_need_it) {
            self.folder.require_key()?;
        }
        Ok(())
    }

    pub fn generate() -> Result<DataKey, KeyError> {
        Ok(DataKey([random()?, random()?]))
    }

    pub async fn wrap_key(&self, key: &DataKey) -> Result<String, KeyError> {
        let bytes = key.0.as_flattened();
        let wrapped = match self.provider() {
            KeyProvider::Folder => Wrapped::Folder(self.folder.encrypt(bytes)?),
            KeyProvider::Vault => Wrapped::Vault(self.vault()?.encrypt(bytes).await?),
        };
        Ok(wrapped.to_string())
    }

    pub async fn unwrap_key(&self, wrapped: &str) -> Result<DataKey, KeyError> {
        let bytes = match wrapped.parse()? {
            Wrapped::Folder(wrapped) => self.folder.decrypt(wrapped)?,
            Wrapped::Vault(wrapped) => self.vault()?.decrypt(&wrapped).await?,
        };
        data_key(&bytes)
    }

    /// Makes a new version of the wrapping key. The older ones still unwrap.
    pub async fn rotate(&self) -> Result<KeyVersion, KeyError> {
        let version = match self.provider() {
            KeyProvider::Folder => self.folder.rotate()?,
            KeyProvider::Vault => self.vault()?.rotate().await?,
        };
        if !self.secrets.all().is_empty() {
            self.secrets.rotate()?;
        }
        Ok(KeyVersion {
            provider: self.provider(),
            version,
        })
    }

    /// Makes the first key for secrets, unless there is one.
    pub fn ensure_secrets_key(&self) -> Result<(), KeyError> {
        self.folder.create()?;
        self.secrets.newest_or_create().map(drop)
    }

    /// The newest is last.
    pub fn secrets_keys(&self) -> Vec<WrappingKey> {
        self.secrets.all()
    }

    /// Keeps renewing the token and probing Vault. Calls `on_change` when `vault_error` changes.
    pub async fn monitor_vault(&self, on_change: fn()) {
        loop {
            let mut replaced = self.stored_vault.replaced.subscribe();
            let vault = self.vault().ok();
            let wraps = self.provider() == KeyProvider::Vault;
            let monitor = async {
                match &vault {
                    Some(vault) => vault.monitor(wraps, on_change).await,
                    None => std::future::pending().await,
                }
            };
            tokio::select! {
                () = monitor => {}
                _ = replaced.changed() => {}
            }
        }
    }

    /// Why Vault did not wrap and unwrap a key when it was last tried.
    pub fn vault_error(&self) -> Option<String> {
        self.vault().ok()?.last_error()
    }

    fn vault(&self) -> Result<Arc<Vault>, KeyError> {
        self.configured_vault
            .clone()
            .map_or_else(|| self.stored_vault.vault(), Ok)
    }

    fn provider(&self) -> KeyProvider {
        let implied = match self.vault() {
            Err(KeyError::NoVault) => KeyProvider::Folder,
            _ => KeyProvider::Vault,
        };
        self.provider.unwrap_or(implied)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn data_key(bytes: &[u8]) -> Result<DataKey, KeyError> {
    match bytes.as_chunks() {
        (&[first, second], []) => Ok(DataKey([first, second])),
        _ => Err(CryptoError::Mismatch.into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/keys-v1");

    #[tokio::test(flavor = "multi_thread")]
    async fn version_1_keys_open_unless_they_were_changed() {
        let keys = Keys::new(FIXTURES.into(), None, None).unwrap();
        let wrapped = include_str!("../tests/fixtures/keys-v1/wrapped.txt").trim();
        assert_eq!(
            keys.unwrap_key(wrapped).await.unwrap(),
            DataKey([[1; 32], [2; 32]])
        );
        let changed = wrapped.replacen(":AAAA", ":AAAB", 1);
        assert!(matches!(
            keys.unwrap_key(&changed).await,
            Err(KeyError::Crypto(CryptoError::Mismatch))
        ));
    }
}
