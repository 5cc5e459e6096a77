//! The errors of backups, and their codes in the API.

use davit_api::backup::StoreUrl;
use davit_api::{Code, Problem};
use uuid::Uuid;

use crate::{Result, StoreError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the store's `{field}` {rule}")]
    InvalidStore {
        field: &'static str,
        rule: &'static str,
    },
    #[error("a `folder://` store needs `backupFolder` in the agent's config")]
    NoBackupFolder,
    #[error("cannot use {store}: {cause}")]
    Unreachable { store: String, cause: StoreError },
    #[error("cannot use {store}: {cause}")]
    Denied { store: String, cause: StoreError },
    #[error(
        "the request has no access key, and the agent's own credentials go only to {0}; give a \
         key, or set AWS_ENDPOINT_URL for the agent"
    )]
    ForeignEndpoint(String),
    #[error("the bucket of {0} does not exist; create it, or check its name and the endpoint")]
    NoBucket(String),
    #[error("there is no backup {0} in this store; `davit backup list` shows them")]
    NotFound(Uuid),
    #[error("{0}, so the backup is still being made, was interrupted, or has lost it")]
    Unfinished(Box<Self>),
    #[error("backup {0} was deleted meanwhile")]
    Deleted(Uuid),
    #[error("`id` {0} is that of another volume's backup; choose another")]
    IdTaken(Uuid),
    #[error("object {object} {cause}")]
    Damaged { object: String, cause: ObjectError },
    #[error("{first}; {more} more of the backup's objects cannot be used either")]
    SeveralDamaged { first: Box<Self>, more: usize },
    #[error("{damage}; later backups may still share it, since that cannot be recorded: {cause}")]
    Unmarked { damage: Box<Self>, cause: Box<Self> },
    #[error(
        "object {0} is archived; have the server restore the objects of that volume, and repeat \
         the call"
    )]
    Archived(String),
    #[error("backup {deleted} is deleted, but its space is not yet free: {cause}")]
    SpaceNotFreed { deleted: Uuid, cause: Box<Self> },
    #[error("{cause}; restore that object, or delete backup {backup} too")]
    GcBlocked { backup: Uuid, cause: Box<Self> },
    #[error(
        "object {object} has format {version}, which this release does not know; upgrade Davit"
    )]
    LaterFormat { object: String, version: u32 },
    #[error(transparent)]
    Volume(#[from] Problem),
    #[error("the work was cut short: {0}")]
    Aborted(#[from] tokio::task::JoinError),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ObjectError {
    #[error("is missing")]
    Missing,
    #[error("is damaged: it does not match its checksum")]
    Checksum,
    #[error("is damaged: it does not have the form of its kind")]
    Malformed,
    /// Garbage collection must not take such an object for a damaged one.
    #[error("has format {0}")]
    Later(u32),
}

impl Error {
    pub fn code(&self) -> Code {
        match self {
            Self::Volume(problem) => problem.code,
            Self::SpaceNotFreed { cause, .. } => cause.code(),
            Self::InvalidStore { .. } | Self::IdTaken(_) => Code::InvalidField,
            Self::NoBackupFolder => Code::PathNotAllowed,
            Self::Unreachable { .. } => Code::StoreUnreachable,
            Self::Denied { .. } | Self::ForeignEndpoint(_) | Self::Archived(_) => Code::StoreDenied,
            Self::NoBucket(_) => Code::NoSuchBucket,
            Self::NotFound(_) | Self::Unfinished(_) | Self::Deleted(_) => Code::NotFound,
            Self::Damaged { .. }
            | Self::SeveralDamaged { .. }
            | Self::Unmarked { .. }
            | Self::GcBlocked { .. } => Code::BackupDamaged,
            Self::LaterFormat { .. } => Code::NotSupported,
            Self::Aborted(_) => Code::Interrupted,
        }
    }

    pub(crate) fn of_store(url: &StoreUrl, cause: StoreError) -> Self {
        let store = url.to_string();
        match cause {
            StoreError::NoBucket => Self::NoBucket(store),
            cause if cause.is_denial() => Self::Denied { store, cause },
            cause => Self::Unreachable { store, cause },
        }
    }

    pub(crate) fn is_locked(&self) -> bool {
        matches!(self, Self::Denied { cause, .. } if *cause == StoreError::Locked)
    }

    pub(crate) fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. })
    }

    pub(crate) fn is_missing_object(&self) -> bool {
        matches!(self, Self::Damaged { cause, .. } if *cause == ObjectError::Missing)
    }
}

/// For work that can do without an object that it cannot read.
pub(crate) fn readable<T>(fetched: Result<T>) -> Result<Option<T>> {
    match fetched {
        Err(Error::Damaged { .. } | Error::LaterFormat { .. } | Error::Archived(_)) => Ok(None),
        fetched => fetched.map(Some),
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        match error {
            Error::Volume(problem) => problem,
            error => error.code().because(error),
        }
    }
}
