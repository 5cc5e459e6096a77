//! Which nodes hold a volume, and in what state. The controller, the agent's API, the sidecar and
//! the mirror's rules all use this one definition. `davit_mirror` says how a membership may change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

/// Three copies, and one more while a volume moves.
pub const MAX_LEGS: u8 = 4;
/// Of one volume. A mirror's list of them must fit the volume's record on a drive.
pub const MAX_SNAPSHOTS: usize = 4096;

/// A volume's legs, head, size and snapshots at one epoch.
#[derive(Clone, Debug, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = MirrorRecord)]
pub struct Membership {
    /// Rises with every change. A leg ignores a membership with an earlier epoch than its own.
    pub epoch: u64,
    /// The UUID of the node that serves clients.
    pub head: Uuid,
    pub size: u64,
    /// In any order.
    pub legs: Vec<Leg>,
    /// Oldest first. A leg deletes the snapshots that it took for the mirror and that are not listed.
    pub snapshots: Vec<SnapshotId>,
    /// Oldest first. A leg that was in sync at a skipped epoch refuses this membership.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<Gap>,
}

/// One copy of a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Leg {
    pub node: Uuid,
    /// From 0 to 3. A leg keeps its slot while other legs come and go.
    #[serde(rename = "seat")]
    pub slot: u8,
    pub state: LegState,
}

// Peers send the index of the variant, so the order must stay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub enum LegState {
    InSync,
    Syncing,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = KeptSnapshot)]
pub struct SnapshotId {
    /// Each attempt to take a snapshot needs its own UUID.
    pub uuid: Uuid,
    /// The epoch in which the snapshot was taken, or 0 if the volume had one leg then.
    pub epoch: u64,
    /// The volume's size at that time.
    pub size: u64,
}

/// The epochs between `after` and `before` were skipped, since a lost history may have used them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Gap {
    pub after: u64,
    pub before: u64,
    /// The nodes whose legs were in sync at the gap's end. All later data comes from them. A gap
    /// that was merged from two lists none.
    pub legs: Vec<Uuid>,
}

impl Membership {
    /// The membership of a new volume: epoch 1, every leg in sync, and the head in slot 0.
    pub fn new(head: Uuid, others: &[Uuid], size: u64) -> Self {
        let state = LegState::InSync;
        let nodes = [&head].into_iter().chain(others).zip(0..);
        Self {
            epoch: 1,
            head,
            size,
            legs: (nodes.map(|(&node, slot)| Leg { node, slot, state })).collect(),
            snapshots: Vec::new(),
            gaps: Vec::new(),
        }
    }

    pub fn slots(&self) -> [Option<Leg>; MAX_LEGS as usize] {
        let leg_in = |slot| self.legs.iter().find(|leg| usize::from(leg.slot) == slot);
        std::array::from_fn(|slot| leg_in(slot).copied())
    }

    pub fn legs_by_slot(&self) -> impl Iterator<Item = Leg> + use<> {
        self.slots().into_iter().flatten()
    }

    pub fn vacant_slot(&self) -> Option<u8> {
        (0..MAX_LEGS).find(|slot| self.legs.iter().all(|leg| leg.slot != *slot))
    }

    pub fn state(&self, node: Uuid) -> Option<LegState> {
        let leg = self.legs.iter().find(|leg| leg.node == node);
        leg.map(|leg| leg.state)
    }

    /// The nodes whose legs are in sync, by slot.
    pub fn in_sync(&self) -> impl Iterator<Item = Uuid> + use<> {
        (self.legs_by_slot()).filter_map(|leg| (leg.state == LegState::InSync).then_some(leg.node))
    }

    /// Tells whether a snapshot was deleted, or can no longer be added.
    pub fn obsolete_snapshots(&self) -> impl Fn(SnapshotId) -> bool {
        let listed = BTreeSet::from_iter(&self.snapshots);
        move |id| id.epoch < self.epoch && !listed.contains(&id)
    }
}

/// The order of `legs` does not count.
impl PartialEq for Membership {
    fn eq(&self, other: &Self) -> bool {
        (self.epoch, self.head, self.size) == (other.epoch, other.head, other.size)
            && (&self.snapshots, &self.gaps) == (&other.snapshots, &other.gaps)
            && self.slots() == other.slots()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn json_keeps_its_keys_and_its_order_of_legs() {
        let [a, b] = [1, 2].map(Uuid::from_u128);
        let leg = |node, slot| json!({"node": node, "seat": slot, "state": "InSync"});
        let text = json!({
            "epoch": 1, "head": a, "size": 4, "legs": [leg(b, 1), leg(a, 0)], "snapshots": [],
        });
        let read: Membership = serde_json::from_value(text.clone()).unwrap();
        assert_eq!(json!(read), text);
        assert_eq!(read, Membership::new(a, &[b], 4));
        assert!(read.in_sync().eq([a, b]));
    }
}
