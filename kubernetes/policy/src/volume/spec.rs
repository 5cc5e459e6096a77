//! The parts of a Volume's spec that decisions read. A doc comment on a field is its description in
//! the CRD.

use davit_api::{Limits, Size, Throughput};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::Bytes;
use crate::{Cause, Reason};

/// The annotation that names the workers or nodes whose legs will never return.
pub const GIVE_UP_LEG: &str = "davit.internal/give-up-leg";
/// The annotation that names the worker whose data counts, of a volume whose legs have diverged.
pub const KEEP_LEG: &str = "davit.internal/keep-leg";
/// The annotation by which a Volume or Snapshot that has lost its status finds its data.
pub const HANDLE: &str = "davit.internal/handle";

pub const UUID_PATTERN: &str = "^[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}$";

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecretRequest {
    /// The X25519 key to which the secrets must be encrypted.
    #[schemars(length(max = 64))]
    pub public_key: Option<String>,
    /// The worker's kernel lacks DH-HMAC-CHAP.
    pub cannot_authenticate: Option<bool>,
}

/// Limits per second. What is left out, or 0, has none.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct VolumeQos {
    #[schemars(range(min = 0))]
    pub iops: Option<i64>,
    pub throughput: Option<VolumeThroughput>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct VolumeThroughput {
    pub read: Option<Bytes>,
    pub write: Option<Bytes>,
    pub read_write: Option<Bytes>,
}

impl VolumeQos {
    pub fn limits(&self) -> Result<Limits, Cause> {
        const LEAST_RATE: Size = Size(64 << 10);
        let rates = self.throughput.clone().unwrap_or_default();
        let rate = |rate: Option<Bytes>| match Bytes::or_zero(rate.as_ref())? {
            rate if (Size(1)..LEAST_RATE).contains(&rate) => Err(Reason::InvalidSpec.because(
                format!("qos.throughput is in bytes a second, and at least {LEAST_RATE}"),
            )),
            rate => Ok(rate),
        };
        Ok(Limits {
            iops: self.iops.unwrap_or_default().unsigned_abs(),
            throughput: Throughput {
                read: rate(rates.read)?,
                write: rate(rates.write)?,
                read_write: rate(rates.read_write)?,
            },
        })
    }
}

/// Where a new volume goes. The first of these that is given and can be met counts.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    /// The UUID of a storage node. The volume goes there or nowhere.
    #[schemars(pattern(UUID_PATTERN))]
    pub node: Option<Uuid>,
    #[schemars(pattern(UUID_PATTERN))]
    pub preferred_node: Option<Uuid>,
    /// The name of a worker.
    pub preferred_host: Option<String>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Content {
    #[default]
    New,
    /// It was blank, and holds nothing but what a `mkfs` has written.
    Formatting,
    Used,
}
