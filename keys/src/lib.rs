//! Volume keys. Each is random, and is stored only as wrapped by the key folder or by Vault.

mod export;
mod files;
mod folder;
mod given;
mod travel;
mod vault;

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use davit_api::crypto::{CryptoError, random};
use davit_api::keys::{EXPORT_VERSION, KeyProvider, KeyVersion, VaultAccess};
use davit_api::{Code, DataKey, Problem};
use uuid::Uuid;

pub use files::FileError;
use folder::Folder;
pub use folder::WrappingKey;
use given::Given;
use vault::Vault;
pub use vault::{VaultError, VaultSettings};

pub const UNEXPORTED_KEYS: &str =
    "the only copy of the keys to this host's encrypted volumes is in its key folder";
pub const EXPORT_KEYS: &str = "run `davit keys export FILE`, and keep the file on another machine";

/// Within the key folder.
const SECRETS_FOLDER: &str = "secrets";
const BACKUPS_FOLDER: &str = "backups";

pub struct Keys {
    folder: Folder,
    /// The keys with which sidecars wrap secrets. They are never Vault's, so that a plain volume
    /// is served while Vault is away.
    secrets: Folder,
    /// Imported keys that open backups, and wrap nothing.
    backups: Folder,
    /// That of the config.
    vault: Option<Arc<Vault>>,
    given: Given,
    /// Which wraps, if the config says. Each unwraps what is its own.
    provider: Option<KeyProvider>,
}

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the key folder lacks {0}; restore it, or use `davit keys import`")]
    Missing(PathBuf),
    #[error(
        "{0} has none of the keys that this host's volumes need; restore it, use `davit keys import`, or start afresh with `davit keys rotate`"
    )]
    EmptyFolder(PathBuf),
    #[error("cannot use the key folder: {0}")]
    Store(#[from] FileError),
    #[error(transparent)]
    Seal(#[from] CryptoError),
    #[error("cannot use the key folder: {0}")]
    VaultFile(Arc<FileError>),
    #[error("the key was wrapped in a way that this release does not know; upgrade Davit")]
    UnknownForm,
    #[error("the key needs Vault; set `hashicorpVaultSettings` in the agent's config")]
    NoVault,
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("the backup was made with another `wrappingKey`; give that one")]
    OtherWrappingKey,
    #[error("the key did not come in time")]
    Late,
    #[error("the agent's config sets `hashicorpVaultSettings` or `keyProvider`; change it there")]
    FixedByConfig,
    /// The Vault that a caller named does not work.
    #[error(transparent)]
    VaultRejected(VaultError),
    #[error(
        "the export has version {0}, and this release reads up to {EXPORT_VERSION}; upgrade Davit"
    )]
    NewerExport(u32),
    #[error("key {0} does not match its fingerprint; use another copy of the export")]
    DamagedExport(Uuid),
}

impl KeyError {
    pub fn code(&self) -> Code {
        match self {
            Self::FixedByConfig => Code::CannotChange,
            Self::VaultRejected(_) | Self::NewerExport(_) | Self::DamagedExport(_) => {
                Code::InvalidField
            }
            _ => Code::KeyUnavailable,
        }
    }
}

impl From<KeyError> for Problem {
    fn from(error: KeyError) -> Self {
        error.code().because(error)
    }
}

/// What a drive holds, as text that starts with the form and its version.
enum Wrapped {
    Folder(folder::Sealed),
    Vault(vault::Sealed),
}

impl Keys {
    pub fn new(
        folder: PathBuf,
        vault: Option<VaultSettings>,
        provider: Option<KeyProvider>,
    ) -> Result<Self, KeyError> {
        let keys = Self {
            given: Given::load(&folder)?,
            secrets: Folder::new(folder.join(SECRETS_FOLDER)),
            backups: Folder::new(folder.join(BACKUPS_FOLDER)),
            folder: Folder::new(folder),
            vault: vault.map(Vault::new).transpose()?.map(Arc::new),
            provider,
        };
        if provider == Some(KeyProvider::Vault) && matches!(keys.vault(), Err(KeyError::NoVault)) {
            return Err(KeyError::NoVault);
        }
        Ok(keys)
    }

    /// From now on keys are wrapped by this Vault, which must prove that it works.
    pub async fn use_vault(&self, access: VaultAccess) -> Result<KeyVersion, KeyError> {
        if self.vault.is_some() || self.provider == Some(KeyProvider::Folder) {
            return Err(KeyError::FixedByConfig);
        }
        let version = match self.given.replace(access).await {
            Err(KeyError::Vault(error)) => return Err(KeyError::VaultRejected(error)),
            version => version?,
        };
        Ok(KeyVersion {
            provider: KeyProvider::Vault,
            version,
        })
    }

    /// A folder that has gone is not made anew, since restoring it could bury the new key.
    pub fn check_folder<'a>(
        &self,
        mut wrappings: impl Iterator<Item = &'a str>,
    ) -> Result<(), KeyError> {
        let may_need_it = |it: &str| !matches!(it.parse(), Ok(Wrapped::Vault(_)));
        if self.provider() == KeyProvider::Folder && wrappings.any(may_need_it) {
            self.folder.require_a_key()?;
        }
        Ok(())
    }

    pub fn generate() -> Result<DataKey, KeyError> {
        Ok(DataKey([random()?, random()?]))
    }

    pub async fn wrap(&self, key: &DataKey) -> Result<String, KeyError> {
        let bytes = key.0.as_flattened();
        let wrapped = match self.provider() {
            KeyProvider::Folder => Wrapped::Folder(self.folder.seal(bytes)?),
            KeyProvider::Vault => Wrapped::Vault(self.vault()?.seal(bytes).await?),
        };
        Ok(wrapped.to_string())
    }

    pub async fn open(&self, wrapped: &str) -> Result<DataKey, KeyError> {
        let bytes = match wrapped.parse()? {
            Wrapped::Folder(sealed) => self.folder.open(sealed)?,
            Wrapped::Vault(sealed) => self.vault()?.open(&sealed).await?,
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
        self.secrets.newest_or_first().map(drop)
    }

    /// The newest is last.
    pub fn secrets_keys(&self) -> Vec<WrappingKey> {
        self.secrets.all()
    }

    fn vault(&self) -> Result<Arc<Vault>, KeyError> {
        self.vault.clone().map_or_else(|| self.given.vault(), Ok)
    }

    fn provider(&self) -> KeyProvider {
        let implied = match self.vault() {
            Err(KeyError::NoVault) => KeyProvider::Folder,
            _ => KeyProvider::Vault,
        };
        self.provider.unwrap_or(implied)
    }
}

/// All that users are told of a wrapped key.
pub fn version_of(wrapped: &str) -> Option<KeyVersion> {
    let (provider, version) = match wrapped.parse().ok()? {
        Wrapped::Folder(sealed) => (KeyProvider::Folder, sealed.version),
        Wrapped::Vault(sealed) => (KeyProvider::Vault, sealed.version()?),
    };
    Some(KeyVersion { provider, version })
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

impl fmt::Display for Wrapped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Folder(it) => write!(f, "folder1:{}:{}:{}", it.version, it.id, it.ciphertext),
            Self::Vault(it) => write!(f, "transit1:{}:{}:{}", it.mount, it.key, it.ciphertext),
        }
    }
}

impl FromStr for Wrapped {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let read = || match text.splitn(4, ':').collect::<Vec<_>>()[..] {
            ["folder1", version, id, ciphertext] => Some(Self::Folder(folder::Sealed {
                version: version.parse().ok()?,
                id: id.parse::<Uuid>().ok()?,
                ciphertext: ciphertext.to_owned(),
            })),
            ["transit1", mount, key, ciphertext] => Some(Self::Vault(vault::Sealed {
                mount: mount.parse().ok()?,
                key: key.parse().ok()?,
                ciphertext: ciphertext.to_owned(),
            })),
            _ => None,
        };
        read().ok_or(KeyError::UnknownForm)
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
            keys.open(wrapped).await.unwrap(),
            DataKey([[1; 32], [2; 32]])
        );
        let changed = wrapped.replacen(":AAAA", ":AAAB", 1);
        assert!(matches!(
            keys.open(&changed).await,
            Err(KeyError::Seal(CryptoError::Mismatch))
        ));
    }

    #[test]
    fn version_1_of_vaults_form_is_read() {
        let found = version_of("transit1:transit:davit:vault:v7:AAAA").unwrap();
        assert_eq!((found.provider, found.version), (KeyProvider::Vault, 7));
        assert_eq!(version_of("transit1:../sys:davit:vault:v7:AAAA"), None);
    }
}
