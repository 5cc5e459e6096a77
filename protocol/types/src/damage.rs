//! The blocks of a volume or snapshot that fail their checksums or cannot be read.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// What reads and scrubs have found since the drive came online, and no write has replaced.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Damage {
    pub bytes: u64,
    /// Where the first damaged runs of blocks start.
    pub offsets: Vec<u64>,
}

impl Damage {
    pub const MAX_OFFSETS: usize = 16;

    pub fn is_none(&self) -> bool {
        self.bytes == 0
    }
}
