//! A volume's bytes as they are stored, below its encryption, for backups and replication.

use serde::{Deserialize, Serialize};

/// Chunk `n` starts at `n` times this. It is the unit in which volumes take space.
pub const CHUNK_SIZE: usize = 1 << 20;
/// The most chunks in one diff.
pub const MAX_DIFF_CHUNKS: u64 = 1024;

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
