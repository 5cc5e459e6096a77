//! Why a drive does not come online.

use davit_format::FormatError;
use davit_spdk::Errno;
use uuid::Uuid;

use super::block_device::LeaseError;

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it cannot be opened ({0})")]
    Unavailable(Errno),
    #[error("it has no Davit label")]
    NoLabel,
    #[error("its label cannot be used: {0}")]
    Label(FormatError),
    #[error("its label is that of drive {drive} of node {node}")]
    Another { drive: Uuid, node: Uuid },
    #[error("it has {size} bytes, and its label needs {needed}")]
    Shrunk { size: u64, needed: u64 },
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error("one of its records cannot be used: {0}")]
    Record(FormatError),
    #[error("it keeps format 1, since it cannot be converted: {0}")]
    Conversion(davit_store::Error),
    #[error("its store cannot be opened: {0}")]
    Store(#[from] davit_store::Error),
    #[error("I/O to it failed ({0})")]
    Io(#[from] Errno),
}
