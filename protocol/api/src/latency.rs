//! What `POST /v1/nodes/{name}/benchmark` finds.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Of random 4 KiB writes over NVMe/TCP, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Latency {
    pub p50_ns: u64,
    pub p99_ns: u64,
    pub writes: usize,
}
