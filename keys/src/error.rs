//! Why a key could not be wrapped, unwrapped, exported or imported.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use davit_api::crypto::CryptoError;
use davit_api::keys::EXPORT_VERSION;
use davit_api::{Code, InvalidToken};
use davit_client::RemoteError;
use davit_state_files::FileError;
use uuid::Uuid;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("the key folder lacks {0}; restore it, or use `davit keys import`")]
    Missing(PathBuf),
    #[error(
        "{0} has none of the keys that this host's volumes need; restore it, use `davit keys import`, or start afresh with `davit keys rotate`"
    )]
    EmptyFolder(PathBuf),
    #[error("cannot use the key folder: {0}")]
    File(#[from] FileError),
    #[error(transparent)]
    Crypto(#[from] CryptoError),
    #[error("cannot use the key folder: {0}")]
    VaultFile(Arc<FileError>),
    #[error("the key was wrapped in a way that this release does not know; upgrade Davit")]
    UnknownFormat,
    #[error("the key needs Vault; set `hashicorpVaultSettings` in the agent's config")]
    NoVault,
    #[error(transparent)]
    Vault(#[from] VaultError),
    #[error("the backup was made with another `wrappingKey`; give that one")]
    OtherWrappingKey,
    #[error("the key did not come in time")]
    Timeout,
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

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("Vault's `baseURL` is https://HOST:PORT with a `ca`, or http://127.0.0.1:PORT")]
    Address,
    #[error("cannot use Vault's `ca`: {0}")]
    Authority(RemoteError),
    #[error("cannot read Vault's token from {0}: {1}")]
    Token(PathBuf, io::Error),
    #[error("cannot use Vault's token: {0}")]
    InvalidToken(InvalidToken),
    #[error("cannot reach Vault: {0}")]
    Unreachable(io::Error),
    #[error("Vault did not answer within {0:?}")]
    Timeout(Duration),
    #[error("Vault answered {0}: {1}")]
    Refused(u16, String),
    #[error("Vault's answer is not understood; check `baseURL`")]
    BadResponse,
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
