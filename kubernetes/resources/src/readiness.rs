//! The condition that says whether a volume or snapshot is as wished and can be used.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use serde::{Deserialize, Serialize};

pub const READY: &str = "Ready";

/// The reasons for which it is false.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Obstacle {
    InvalidSpec,
    PoolNotReady,
    ClusterNotReady,
    SourceNotFound,
    SourceNotReady,
    SizeOutOfRange,
    PoolLimit,
    ThresholdReached,
    NoCapacity,
    TooFewLegs,
    ClaimHasData,
    HostsRefused,
    InUse,
    Offline,
    Locked,
    Lost,
    /// The agent has refused a call, or has not answered.
    #[serde(other)]
    AgentFailed,
}

/// With its message.
pub fn obstacle(conditions: &[Condition]) -> Option<(Obstacle, &str)> {
    let ready = conditions
        .iter()
        .find(|it| it.type_ == READY && it.status != "True")?;
    let reason = serde_json::from_value(ready.reason.as_str().into()).ok()?;
    Some((reason, &ready.message))
}
