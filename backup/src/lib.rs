//! Backups in a bucket. `docs/internals/bucket-format.md` has the format, and why it needs no lock.
//!
//! A [`Bucket`] is the whole interface. From the bottom:
//!
//! - `s3` and `files` are the two kinds of store, each a `backend`. `bucket` chooses between them.
//! - `layout` names the keys. `object`, `table` and `record` encode what they hold.
//! - `history` lists the backups, and `damage` marks the objects that were found bad.
//! - `create` (with `upload` and `reuse`), `restore` and `delete` (with `gc`) are the operations.
//!
//! The caller supplies a volume's bytes through [`Source`] and takes them through [`Sink`].

#![forbid(unsafe_code)]

mod backend;
mod bucket;
mod create;
mod damage;
mod delete;
mod error;
mod files;
mod gc;
mod history;
mod layout;
mod object;
mod order;
mod record;
mod restore;
mod reuse;
mod s3;
mod store_error;
mod table;
mod upload;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use davit_api::chunks::ChunkState;
use davit_api::{Problem, Progress};
use uuid::Uuid;

pub use bucket::Bucket;
pub use error::{Error, ObjectError};
pub use record::BackupMetadata;
pub use restore::StoredBackup;
pub use reuse::CHECK_CYCLE;
pub use s3::{S3Client, StorageClasses};
pub use store_error::{Action, StoreError};
pub use upload::BackupRequest;

type Result<T, E = Error> = std::result::Result<T, E>;

/// How many objects are transferred at once, which bounds the memory.
const IN_FLIGHT: usize = 8;
/// A link of 1 Mbit/s carries all the objects in flight within this.
const REQUEST_LIMIT: Duration = Duration::from_secs(90);

/// A snapshot to back up.
pub trait Source: Sync {
    /// Whether a diff can have this snapshot as its `since`.
    fn can_compare_with(&self, snapshot: Uuid) -> bool;

    fn diff(
        &self,
        chunks: Range<u64>,
        since: Option<Uuid>,
    ) -> impl Future<Output = Result<Vec<ChunkState>, Problem>> + Send;

    /// A chunk before which, from this one on, all are empty.
    fn skip_empty(&self, chunk: u64) -> impl Future<Output = u64> + Send;

    fn read(&self, chunk: u64) -> impl Future<Output = Result<Bytes, Problem>> + Send;
}

/// A blank volume to restore into.
pub trait Sink: Sync {
    fn write(&self, chunk: u64, bytes: Bytes) -> impl Future<Output = Result<(), Problem>> + Send;
}

/// Receives the progress of an operation, and stops the operation by failing.
pub type OnProgress<'a> = &'a (dyn Fn(Progress) -> Result<(), Problem> + Sync);
