//! The bounds of a volume's size and I/O, and what identifies its copies.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::Size;

/// Volumes take space in steps of this many bytes, and their sizes are multiples of it.
pub const ALLOCATION_UNIT: u64 = 1 << 20;
pub const MAX_VOLUME_SIZE: u64 = 256 << 40;
pub const MAX_ALLOWED_HOSTS: usize = 32;

/// What sets a volume apart from its copy in another cluster, which has the same UUID and NQN.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Replica {
    /// Its paths are inaccessible, so its clients wait or take those of the other copy.
    pub standby: bool,
    /// It takes NVMe controller ids from a spare range. One of the two copies must.
    pub spare_ids: bool,
    /// How often the two copies have swapped roles. The controller knows an old record by it.
    #[serde(skip_serializing_if = "is_zero")]
    pub term: u32,
}

fn is_zero(term: &u32) -> bool {
    *term == 0
}

impl Replica {
    pub fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What all copies of a snapshot have in common, apart from their content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SnapshotIdentity {
    pub uuid: Uuid,
    pub name: String,
    pub volume: String,
    pub volume_uuid: Uuid,
    pub created: u64,
    pub epoch: Option<u64>,
}

/// Per second. What is left out, or 0, has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Limits {
    /// Reads and writes together.
    pub iops: u64,
    pub throughput: Throughput,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Throughput {
    pub read: Size,
    pub write: Size,
    pub read_write: Size,
}
