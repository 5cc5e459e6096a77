//! The result of a node's benchmark.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The latency of random 4 KiB writes over NVMe/TCP, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub writes: usize,
}
