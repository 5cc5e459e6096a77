//! A volume's bytes as they are stored, below its encryption, for backups and replication.

use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Chunk `n` starts at `n` times this. It is the unit in which volumes take space.
pub const CHUNK_SIZE: usize = 1 << 20;
/// The most chunks in one survey.
pub const LONGEST_SURVEY: u64 = 1024;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChunkOrder {
    /// `since` is another snapshot on the same drive.
    Survey {
        snapshot: Uuid,
        since: Option<Uuid>,
        chunks: Range<u64>,
    },
    Read {
        snapshot: Uuid,
        chunk: u64,
    },
    /// The bytes follow. Like the next two it passes access rules and limits by, and reaches every
    /// leg of a mirror.
    Write {
        volume: Uuid,
        chunk: u64,
    },
    Zero {
        volume: Uuid,
        chunks: Range<u64>,
    },
    Flush {
        volume: Uuid,
    },
}

/// A chunk of a snapshot, beside that of another snapshot or else of a blank volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ChunkState {
    /// It takes no space in either.
    Empty,
    /// It takes space only in the other.
    Cleared,
    /// The two share it.
    Same,
    /// It has its own space, which may yet hold equal bytes or zeros.
    Changed,
}
