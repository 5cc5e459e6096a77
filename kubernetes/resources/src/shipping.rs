//! How far a ReplicationSlot has come. A controller that starts anew goes on from this alone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use crate::{Content, ReplicationAction, SlotOutcome};

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Shipping {
    /// That of both copies.
    pub uuid: Uuid,
    pub stance: Stance,
    /// The copy that serves clients.
    pub primary: Replica,
    pub standby: Option<Replica>,
    /// How often the two have swapped roles.
    #[schemars(with = "Option<i64>")]
    pub term: Option<u32>,
    /// The UID of an earlier slot, whose Volumes and Snapshots this one has taken over.
    pub label: Option<String>,
    /// The last number that a round or a copy was given.
    pub serial: i64,
    /// The newest snapshot that both copies have.
    pub base: Option<Point>,
    /// The rounds whose snapshots the target keeps, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept: Vec<i64>,
    /// The standby may differ from the base by more than what the present round writes.
    pub strayed: bool,
    pub round: Option<Round>,
    pub switch: Option<Switch>,
}

/// Which side is primary, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Stance {
    Source,
    FailedOver,
    CutOver,
}

/// A Volume, and where it lies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Replica {
    pub namespace: String,
    pub name: String,
    pub cluster: Uuid,
    pub pool: String,
}

#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Point {
    /// That of the round which shipped it.
    pub number: i64,
    pub taken_at: Time,
    pub content: Content,
    /// How many were sent for it, in its last attempt.
    #[schemars(with = "i64")]
    pub bytes: u64,
    /// It was found there after the record was lost. It serves a failover, but no further round.
    pub only_on_target: Option<bool>,
}

/// The shipping of one snapshot.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Round {
    pub number: i64,
    pub kind: RoundKind,
    pub attempt: i64,
    /// Why the last attempt failed.
    pub failure: Option<String>,
    pub retry_at: Option<Time>,
    /// The offset up to which it has arrived and is durable. A further attempt starts there.
    #[schemars(with = "Option<i64>")]
    pub offset: Option<u64>,
    /// Set once all of it has arrived and is durable.
    #[schemars(with = "Option<i64>")]
    pub bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RoundKind {
    Full,
    /// What has changed since the base.
    Incremental,
    /// The standby is put back to its own snapshot of the base.
    Repair,
}

/// A change of roles that a ReplicationOps has asked for.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Switch {
    /// The UID of the ReplicationOps.
    pub operation: String,
    pub action: ReplicationAction,
    pub delete_source: bool,
    pub stage: SwitchStage,
    /// When this stage first met an obstacle.
    pub troubled_since: Option<Time>,
}

/// In their order. A failover goes from `Repairing` to `Promoting`.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum SwitchStage {
    Repairing,
    CatchingUp,
    /// Clients connect to the standby's paths.
    Connecting,
    Freezing,
    /// The last snapshot is shipped.
    Finishing,
    /// From here on it cannot be called off.
    Promoting,
    /// The roles have been swapped.
    Settling,
}

/// What became of an operation on one slot.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Verdict {
    /// The UID of the ReplicationOps.
    pub operation: String,
    pub outcome: SlotOutcome,
    pub detail: String,
}
