//! Reads a mirror's membership from a volume's record, and writes it there. The drive's form of a
//! membership is frozen, and so has types of its own.

use std::sync::Arc;

use davit_format::{self as format, SnapshotRecord, VolumeRecord};
use davit_mirror::{LossId, PersistedState};
use davit_types::membership::{Gap, Leg, LegState, Membership, SnapshotId};
use uuid::Uuid;

pub fn snapshot_id(snapshot: &SnapshotRecord) -> SnapshotId {
    SnapshotId {
        uuid: snapshot.uuid,
        epoch: snapshot.epoch.unwrap_or(0),
        size: snapshot.size,
    }
}

pub fn load(volume: &VolumeRecord) -> PersistedState {
    let leg = |leg: &format::Leg| Leg {
        node: leg.node,
        slot: leg.slot,
        state: match leg.state {
            format::LegState::InSync => LegState::InSync,
            format::LegState::Syncing => LegState::Syncing,
            format::LegState::Out => LegState::Out,
        },
    };
    let snapshot = |&format::SnapshotEntry(uuid, epoch, size)| SnapshotId { uuid, epoch, size };
    let gap = |format::Gap(after, before, legs)| Gap {
        after,
        before,
        legs,
    };
    let mirror = || volume.mirror.iter();
    let membership = Membership {
        epoch: volume.epoch,
        head: volume.head,
        size: volume.size,
        legs: volume.legs.iter().map(leg).collect(),
        snapshots: mirror()
            .flat_map(|it| &it.snapshots)
            .map(snapshot)
            .collect(),
        gaps: mirror().flat_map(|it| it.gaps.clone()).map(gap).collect(),
    };
    PersistedState {
        membership: Arc::new(membership),
        joining: mirror().find_map(|it| it.joining),
        loss: LossId(mirror().next().map_or(0, |it| it.loss)),
    }
}

pub fn store(volume: &mut VolumeRecord, membership: &Membership, joining: Option<Uuid>) {
    let leg = |leg: Leg| format::Leg {
        node: leg.node,
        slot: leg.slot,
        state: match leg.state {
            LegState::InSync => format::LegState::InSync,
            LegState::Syncing => format::LegState::Syncing,
            LegState::Out => format::LegState::Out,
        },
    };
    volume.legs = membership.legs_by_slot().map(leg).collect();
    volume.stripe.parity = volume.legs.iter().skip(1).map(|_| 1).sum();
    (volume.epoch, volume.head) = (membership.epoch, membership.head);
    volume.size = volume.size.max(membership.size);
    if let Some(mirror) = &mut volume.mirror {
        let snapshot = |it: &SnapshotId| format::SnapshotEntry(it.uuid, it.epoch, it.size);
        let gap = |it: &Gap| format::Gap(it.after, it.before, it.legs.clone());
        mirror.snapshots = membership.snapshots.iter().map(snapshot).collect();
        mirror.gaps = membership.gaps.iter().map(gap).collect();
        mirror.joining = joining;
    }
}
