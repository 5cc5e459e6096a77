//! The parts of a Volume's status that decisions read and write. A doc comment on a field is its
//! description in the CRD.

use std::net::SocketAddr;

use davit_api::membership::{self, Membership, SnapshotId};
use davit_api::mirror::MirrorSpec;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{apply, skip_serializing_none};
use uuid::Uuid;

use super::{Connection, Leg, LegState, Relocation, RelocationPhase};
use crate::Time;

// A volume's stored membership, and the legs that are on their way in or out. A volume with one
// leg has it too.
#[skip_serializing_none]
#[apply(Vec => #[serde(default, skip_serializing_if = "Vec::is_empty")])]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MirrorStatus {
    /// In bytes. Before the volume exists, what it takes from its pool.
    #[schemars(with = "Option<i64>")]
    pub size: Option<u64>,
    pub connections: Vec<Connection>,
    /// Rises with every change of head or legs.
    pub epoch: Option<i64>,
    /// The worker that serves it.
    pub head: Option<String>,
    pub legs: Vec<Leg>,
    /// The snapshots that every leg must have, oldest first.
    pub snapshots: Vec<KeptSnapshot>,
    /// The epochs that were skipped while some host could not say which it has seen, oldest first.
    pub gaps: Vec<Gap>,
    /// A leg that is being made, and is not one of `legs` yet.
    pub arriving: Option<Leg>,
    /// Former legs whose data is yet to be deleted.
    pub leftovers: Vec<Leg>,
    /// Legs of an attempt to make it that a lost host cut short. They are yet to be deleted.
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

    /// Such a host gets no leg meanwhile, since an agent has one volume of a name.
    pub fn has_unfinished_leg_on(&self, host: &str) -> bool {
        self.unfinished.iter().any(|it| it.host == host)
    }

    /// `None` until the volume has been placed.
    pub fn membership(&self) -> Option<Membership> {
        let member = |leg: &Leg| membership::Leg {
            node: leg.node,
            slot: leg.slot(),
            state: leg.state,
        };
        Some(Membership {
            epoch: self.epoch(),
            head: self.head_leg()?.node,
            size: self.size?,
            legs: self.legs.iter().map(member).collect(),
            snapshots: self.snapshots.iter().copied().map(Into::into).collect(),
            gaps: self.gaps.iter().cloned().map(Into::into).collect(),
        })
    }

    /// What the legs' agents are told.
    pub fn spec(&self) -> Option<MirrorSpec> {
        let address = |leg: &Leg| {
            let path = leg.path.as_ref()?;
            Some((leg.node, SocketAddr::new(path.ip, path.port)))
        };
        Some(MirrorSpec {
            membership: self.membership()?,
            peers: self.legs.iter().filter_map(address).collect(),
            retire: None,
        })
    }

    pub fn vacant_slot(&self) -> Option<u8> {
        self.membership()?.vacant_slot()
    }

    /// Gives a new volume its legs, the head's first.
    pub fn place(&mut self, legs: Vec<Leg>, size: u64, min_legs: usize) {
        // A plain volume's own membership has epoch 1, which a mirror's must overtake.
        let least = if legs.len() > 1 { 2 } else { 1 };
        self.epoch = Some((self.epoch.unwrap_or_default() + 1).max(least));
        (self.head, self.legs) = (legs.first().map(|it| it.host.clone()), legs);
        (self.size, self.awaits_legs) = (Some(size), (min_legs > 1).then_some(true));
    }

    /// Lists the leg as a leftover, unless the status knows it.
    pub fn leave_behind(&mut self, leg: Leg) {
        if (self.legs_and_arriving().chain(&self.leftovers)).all(|it| it.node != leg.node) {
            self.leftovers.push(leg.into_leftover());
        }
    }

    /// Gives the legs of nodes that have migrated their new hosts, unless those have a leg.
    pub fn follow_nodes(&mut self, host_of: impl Fn(Uuid) -> Option<String>) {
        let head = self.head_leg().map(|it| it.node);
        let taken: Vec<_> = self.legs.iter().map(|it| it.host.clone()).collect();
        for leg in (self.legs.iter_mut().chain(&mut self.arriving)).chain(&mut self.leftovers) {
            if let Some(host) = host_of(leg.node).filter(|it| !taken.contains(it)) {
                leg.host = host;
            }
            if Some(leg.node) == head {
                self.head = Some(leg.host.clone());
            }
        }
    }

    pub fn enter_phase(&mut self, phase: RelocationPhase, why: Option<String>, now: Timestamp) {
        if let Some(it) = &mut self.relocation {
            (it.phase, it.since, it.message) = (phase, Time::new(now), why);
        }
    }

    /// Says what a move waits for. One that is being undone keeps the reason for that.
    pub fn explain_move(&mut self, why: &str) {
        let relocation = self.relocation.as_mut().filter(|it| !it.has_ended());
        if let Some(it) = relocation.filter(|it| it.phase != RelocationPhase::Undoing) {
            it.message = Some(why.to_owned());
        }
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
