//! The parts of a Volume's status that decisions read and write. A doc comment on a field is its
//! description in the CRD.

use std::net::IpAddr;

pub use davit_api::membership::LegState;
use davit_api::membership::{self, SnapshotId};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use uuid::Uuid;

use super::Relocation;
use crate::Time;

// A volume's stored membership, and the legs that are on their way in or out. A volume with one
// leg has it too.
#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MirrorStatus {
    /// In bytes. Before the volume exists, what it takes from its pool.
    #[schemars(with = "Option<i64>")]
    pub size: Option<u64>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub connections: Vec<Connection>,
    /// Rises with every change of head or legs.
    pub epoch: Option<i64>,
    /// The worker that serves it.
    pub head: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub legs: Vec<Leg>,
    /// The snapshots that every leg is to have, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub snapshots: Vec<KeptSnapshot>,
    /// The epochs that were skipped while some host could not say which it has seen, oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
    /// A leg that is being made, and is not one of `legs` yet.
    pub arriving: Option<Leg>,
    /// Former legs whose data is yet to be erased.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leftovers: Vec<Leg>,
    /// Legs of an attempt to make it that a lost host cut short. They are yet to be erased.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unfinished: Vec<Leg>,
    /// The fingerprint of a secret between its legs, while that is being replaced.
    pub retired_secret: Option<String>,
    /// Its present or latest move.
    pub relocation: Option<Relocation>,
    /// Present while it admits no one because it has never had its `minLegs` in sync.
    pub awaits_legs: Option<bool>,
}

impl MirrorStatus {
    pub fn epoch(&self) -> u64 {
        self.epoch.unwrap_or_default().unsigned_abs()
    }

    pub fn is_head(&self, leg: &Leg) -> bool {
        self.head.as_ref() == Some(&leg.host)
    }

    pub fn head_leg(&self) -> Option<&Leg> {
        self.legs.iter().find(|leg| self.is_head(leg))
    }

    pub fn leg(&self, node: Uuid) -> Option<&Leg> {
        self.legs.iter().find(|leg| leg.node == node)
    }

    pub fn in_sync(&self) -> impl Iterator<Item = &Leg> {
        self.legs.iter().filter(|leg| leg.state == LegState::InSync)
    }

    pub fn legs_and_arriving(&self) -> impl Iterator<Item = &Leg> {
        self.legs.iter().chain(&self.arriving)
    }

    pub fn active_move(&self) -> Option<&Relocation> {
        self.relocation.as_ref().filter(|it| !it.has_ended())
    }

    pub fn awaits_legs(&self) -> bool {
        self.awaits_legs == Some(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum VolumeState {
    /// It does not exist yet.
    Pending,
    Online,
    /// Its key cannot be had.
    Locked,
    /// Its node is not online.
    Offline,
    /// Its drive is missing or has failed.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    #[schemars(with = "String")]
    pub transport: davit_api::Transport,
    #[schemars(with = "String")]
    pub ip: IpAddr,
    #[schemars(with = "i32")]
    pub port: u16,
}

/// One copy of a volume or snapshot.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Leg {
    /// The name of the worker.
    pub host: String,
    /// The UUID of the storage node.
    pub node: Uuid,
    #[schemars(with = "String", extend("enum" = ["InSync", "Syncing", "Out"]))]
    pub state: LegState,
    /// Its place among the legs, from 0, which gives its range of NVMe controller ids.
    #[schemars(with = "Option<i32>")]
    pub seat: Option<u8>,
    pub path: Option<Connection>,
    /// Those of its node's further interfaces, which only clients use.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_paths: Vec<Connection>,
    /// When it last went out, unless it is in sync again.
    pub since: Option<Time>,
    /// When its next resync may begin.
    pub retry_at: Option<Time>,
    /// The bytes that are yet to be copied to it, at most.
    #[schemars(with = "Option<i64>")]
    pub remaining: Option<u64>,
}

impl Leg {
    pub fn new(host: String, node: Uuid, state: LegState) -> Self {
        Self {
            host,
            node,
            state,
            seat: None,
            path: None,
            more_paths: Vec::new(),
            since: None,
            retry_at: None,
            remaining: None,
        }
    }

    pub fn paths(&self) -> impl Iterator<Item = &Connection> {
        self.path.iter().chain(&self.more_paths)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct KeptSnapshot {
    pub uuid: Uuid,
    /// The one in which it was taken, or 0 if the volume had one leg then.
    #[schemars(with = "i64")]
    pub epoch: u64,
    #[schemars(with = "i64")]
    pub size: u64,
}

/// The epochs between these two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Gap {
    #[schemars(with = "i64")]
    pub after: u64,
    #[schemars(with = "i64")]
    pub before: u64,
    /// The nodes whose legs were in sync at its end.
    pub legs: Vec<Uuid>,
}

impl From<SnapshotId> for KeptSnapshot {
    fn from(SnapshotId { uuid, epoch, size }: SnapshotId) -> Self {
        Self { uuid, epoch, size }
    }
}

impl From<KeptSnapshot> for SnapshotId {
    fn from(KeptSnapshot { uuid, epoch, size }: KeptSnapshot) -> Self {
        Self { uuid, epoch, size }
    }
}

impl From<membership::Gap> for Gap {
    fn from(gap: membership::Gap) -> Self {
        Self {
            after: gap.after,
            before: gap.before,
            legs: gap.legs,
        }
    }
}

impl From<Gap> for membership::Gap {
    fn from(gap: Gap) -> Self {
        Self {
            after: gap.after,
            before: gap.before,
            legs: gap.legs,
        }
    }
}
