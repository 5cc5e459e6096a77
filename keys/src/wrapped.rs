//! A wrapped key as drives and backups store it: text that starts with its format and version.

use std::fmt;
use std::str::FromStr;

use davit_api::Name;
use davit_api::keys::{KeyProvider, KeyVersion};
use uuid::Uuid;

use crate::error::KeyError;

pub enum Wrapped {
    Folder(FolderWrapped),
    Vault(VaultWrapped),
}

pub struct FolderWrapped {
    pub version: u32,
    pub id: Uuid,
    pub ciphertext: String,
}

pub struct VaultWrapped {
    pub mount: Name,
    pub key: Name,
    pub ciphertext: String,
}

impl VaultWrapped {
    pub fn version(&self) -> Option<u32> {
        let (version, _) = self.ciphertext.strip_prefix("vault:v")?.split_once(':')?;
        version.parse().ok()
    }
}

/// All that users are told of a wrapped key.
pub fn version_of(wrapped: &str) -> Option<KeyVersion> {
    let (provider, version) = match wrapped.parse().ok()? {
        Wrapped::Folder(wrapped) => (KeyProvider::Folder, wrapped.version),
        Wrapped::Vault(wrapped) => (KeyProvider::Vault, wrapped.version()?),
    };
    Some(KeyVersion { provider, version })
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
            ["folder1", version, id, ciphertext] => Some(Self::Folder(FolderWrapped {
                version: version.parse().ok()?,
                id: id.parse::<Uuid>().ok()?,
                ciphertext: ciphertext.to_owned(),
            })),
            ["transit1", mount, key, ciphertext] => Some(Self::Vault(VaultWrapped {
                mount: mount.parse().ok()?,
                key: key.parse().ok()?,
                ciphertext: ciphertext.to_owned(),
            })),
            _ => None,
        };
        read().ok_or(KeyError::UnknownFormat)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_of_vaults_form_is_read() {
        let found = version_of("transit1:transit:davit:vault:v7:AAAA").unwrap();
        assert_eq!((found.provider, found.version), (KeyProvider::Vault, 7));
        assert_eq!(version_of("transit1:../sys:davit:vault:v7:AAAA"), None);
    }
}
