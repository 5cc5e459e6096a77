//! Backups in a bucket. `docs/backups.md` describes the format, and why it needs no lock.

#![forbid(unsafe_code)]

mod bucket;
mod create;
mod damage;
mod delete;
mod error;
mod fault;
mod files;
mod history;
mod layout;
mod object;
mod order;
mod record;
mod restore;
mod reuse;
mod s3;
mod sweep;
mod table;
mod upload;

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use davit_api::chunks::ChunkState;
use davit_api::{Problem, Progress};
use uuid::Uuid;

pub use bucket::Bucket;
pub use create::Wish;
pub use error::{Error, Flaw};
pub use fault::{Action, Fault};
pub use record::Subject;
pub use restore::Stored;
pub use reuse::CHECK_CYCLE;
pub use s3::{S3Client, StorageClasses};

type Result<T, E = Error> = std::result::Result<T, E>;

/// How many objects are on their way at once. That is what bounds the memory.
const IN_FLIGHT: usize = 8;
/// A link of 1 Mbit/s carries all the objects in flight within this.
const REQUEST_LIMIT: Duration = Duration::from_secs(90);

/// A snapshot to back up.
pub trait Source: Sync {
    /// Whether a survey can have this snapshot as its `since`.
    fn can_compare_with(&self, snapshot: Uuid) -> bool;

    fn survey(
        &self,
        chunks: Range<u64>,
        since: Option<Uuid>,
    ) -> impl Future<Output = Result<Vec<ChunkState>, Problem>> + Send;

    fn read(&self, chunk: u64) -> impl Future<Output = Result<Bytes, Problem>> + Send;
}

/// A blank volume to restore into.
pub trait Sink: Sync {
    fn write(&self, chunk: u64, bytes: Bytes) -> impl Future<Output = Result<(), Problem>> + Send;
}

/// Is told how far the work has come, and stops it by failing.
pub type Watcher<'a> = &'a (dyn Fn(Progress) -> Result<(), Problem> + Sync);
