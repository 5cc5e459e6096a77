//! What the controller has observed of a slot.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::progress::{ReplicationAction, RoundSnapshot};
use super::settings::{ReplicationMode, Schedule};
use crate::volume::Content;
use crate::{Cause, Time};

/// It is observed after both Volumes have been given the specs that the slot's progress asks for.
#[derive(Clone, Debug)]
pub struct ObservedSlot {
    pub now: Time,
    /// The start of the names of the slot's standbys.
    pub standby_stem: String,
    pub schedule: Result<Schedule, Cause>,
    pub mode: ReplicationMode,
    pub standby_location: Result<Location, Cause>,
    pub request: Option<SwitchRequest>,
    pub primary: ObservedReplica,
    pub standby: ObservedReplica,
    pub snapshots: BTreeMap<RoundSnapshot, ObservedRoundSnapshot>,
    /// During a failover: the target has rounds after the base, which the progress lacks.
    pub target_is_ahead: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Location {
    pub namespace: String,
    pub cluster: Uuid,
    pub pool: String,
}

/// A running operation that has no result from this slot yet.
#[derive(Clone, Debug)]
pub struct SwitchRequest {
    /// The UID of the ReplicationOps.
    pub operation: String,
    pub action: ReplicationAction,
    pub delete_source: bool,
}

#[derive(Clone, Debug)]
pub struct ObservedReplica {
    pub health: Health,
    /// Its paths are known to be inaccessible.
    pub stands_by: bool,
    pub size: u64,
}

#[derive(Clone, Debug)]
pub struct ObservedRoundSnapshot {
    pub health: Health,
    pub taken_at: Time,
    pub content: Content,
    pub size: u64,
}

/// The state of a Volume or Snapshot.
#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    Absent,
    /// Its status is not up to date.
    Pending,
    Unavailable(String),
    Online,
}

impl ObservedSlot {
    pub(super) fn health(&self, snapshot: RoundSnapshot) -> &Health {
        (self.snapshots.get(&snapshot)).map_or(&Health::Absent, |it| &it.health)
    }
}
