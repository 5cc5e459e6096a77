//! How a node's sidecar is watched and confined.

use std::num::{NonZeroU16, NonZeroU32};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{CpuSet, Size};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Supervision {
    /// How often a sidecar in a crash loop is started again. With 0, none ever is.
    pub restart_limit: u32,
    /// The pause before each restart. A crash loop adds to it.
    pub restart_delay_ms: u32,
    /// How long a sidecar may stay silent before it is killed.
    #[schema(value_type = u16, minimum = 1)]
    pub hang_timeout_seconds: NonZeroU16,
    /// How long a sidecar may take to close its drives before it is killed.
    pub shutdown_timeout_seconds: u16,
}

impl Supervision {
    pub fn shutdown_timeout(&self) -> Duration {
        Duration::from_secs(self.shutdown_timeout_seconds.into())
    }
}

impl Default for Supervision {
    fn default() -> Self {
        Self {
            restart_limit: 8,
            restart_delay_ms: 0,
            hang_timeout_seconds: const { NonZeroU16::new(30).unwrap() },
            shutdown_timeout_seconds: 10,
        }
    }
}

/// The limits of the sidecar's cgroup.
#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Resources {
    /// Where all its threads may run. It must include the node's cores.
    pub cpus: Option<CpuSet>,
    /// NUMA nodes, written like CPUs.
    pub memory_nodes: Option<CpuSet>,
    /// Hugepages do not count.
    pub memory: Option<Size>,
    pub swap: Option<Size>,
    pub cpu_weight: Option<Weight>,
    /// 100 is one whole CPU.
    #[schema(value_type = Option<u32>, minimum = 1)]
    pub cpu_quota_percent: Option<NonZeroU32>,
    /// Counts only for drives that the kernel has.
    pub io_weight: Option<Weight>,
}

impl Resources {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether a running sidecar can take these limits. A new cpuset may unpin its reactors, and
    /// only a start proves that it fits in less memory.
    pub fn can_follow(&self, earlier: &Self) -> bool {
        let memory = |limits: &Self| limits.memory.unwrap_or(Size(u64::MAX));
        self.is_empty() == earlier.is_empty()
            && (&self.cpus, &self.memory_nodes) == (&earlier.cpus, &earlier.memory_nodes)
            && memory(self) >= memory(earlier)
    }
}

/// A share from 1 to 10000, where others have 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "u64")]
pub struct Weight(u16);

#[derive(Debug, thiserror::Error)]
#[error("a weight is 1 to 10000, not {0}")]
pub struct InvalidWeight(u64);

impl Weight {
    pub fn get(self) -> u16 {
        self.0
    }
}

impl TryFrom<u64> for Weight {
    type Error = InvalidWeight;

    fn try_from(number: u64) -> Result<Self, InvalidWeight> {
        match u16::try_from(number) {
            Ok(weight @ 1..=10_000) => Ok(Self(weight)),
            _ => Err(InvalidWeight(number)),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct UnappliedLimit {
    /// Its name in `resources`.
    pub field: String,
    pub reason: String,
}
