//! Limits on the I/O of a volume or pool.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Size;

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
