//! Translates a mirror's record between the agent's form, the rules' and the drive's.

use std::sync::Arc;

use davit_format::{self as format, SnapshotRecord, VolumeRecord};
use davit_mirror::{Epoch, Gap, LegState, MAX_LEGS, Member, NodeId, Record, SnapshotId, Standing};
use davit_types::mirror as api;
use uuid::Uuid;

const _: () = assert!(api::SEATS as usize == MAX_LEGS);

pub fn node_id(node: Uuid) -> NodeId {
    NodeId(node.as_u128())
}

pub fn snapshot_id(snapshot: &SnapshotRecord) -> SnapshotId {
    id(snapshot.uuid, snapshot.epoch.unwrap_or(0), snapshot.size)
}

pub fn describe_snapshot(id: SnapshotId) -> api::KeptSnapshot {
    api::KeptSnapshot {
        uuid: Uuid::from_u128(id.serial),
        epoch: id.epoch.0,
        size: id.size,
    }
}

pub fn wished(record: &api::Record) -> Record {
    let legs = record.legs.iter().map(|leg| {
        let state = match leg.state {
            api::LegState::InSync => LegState::InSync,
            api::LegState::Syncing => LegState::Syncing,
            api::LegState::Out => LegState::Out,
        };
        (leg.seat, leg.node, state)
    });
    Record {
        epoch: Epoch(record.epoch),
        head: node_id(record.head),
        legs: seated(legs),
        size: record.size,
        snapshots: record
            .snapshots
            .iter()
            .map(|it| id(it.uuid, it.epoch, it.size))
            .collect(),
        gaps: (record
            .gaps
            .iter()
            .map(|it| gap(it.after, it.before, &it.legs)))
        .collect(),
    }
}

pub fn describe(record: &Record) -> api::Record {
    let legs = seats(record).map(|(seat, node, state)| {
        let state = match state {
            LegState::InSync => api::LegState::InSync,
            LegState::Syncing => api::LegState::Syncing,
            LegState::Out => api::LegState::Out,
        };
        api::Leg { node, seat, state }
    });
    api::Record {
        epoch: record.epoch.0,
        head: Uuid::from_u128(record.head.0),
        size: record.size,
        legs: legs.collect(),
        snapshots: record
            .snapshots
            .iter()
            .copied()
            .map(describe_snapshot)
            .collect(),
        gaps: gaps(record)
            .map(|format::Gap(after, before, legs)| api::Gap {
                after,
                before,
                legs,
            })
            .collect(),
    }
}

pub fn stored(volume: &VolumeRecord) -> Standing {
    let legs = volume.legs.iter().map(|leg| {
        let state = match leg.state {
            format::LegState::InSync => LegState::InSync,
            format::LegState::Syncing => LegState::Syncing,
            format::LegState::Out => LegState::Out,
        };
        (leg.seat, leg.node, state)
    });
    let snapshots = volume.mirror.iter().flat_map(|it| &it.snapshots);
    let gaps = volume.mirror.iter().flat_map(|it| &it.gaps);
    let record = Record {
        epoch: Epoch(volume.epoch),
        head: node_id(volume.head),
        legs: seated(legs),
        size: volume.size,
        snapshots: snapshots.map(|it| id(it.0, it.1, it.2)).collect(),
        gaps: gaps.map(|it| gap(it.0, it.1, &it.2)).collect(),
    };
    Standing {
        record: Arc::new(record),
        joining: volume
            .mirror
            .as_ref()
            .and_then(|it| it.joining)
            .map(node_id),
    }
}

pub fn store(volume: &mut VolumeRecord, record: &Record, joining: Option<NodeId>) {
    let legs = seats(record).map(|(seat, node, state)| {
        let state = match state {
            LegState::InSync => format::LegState::InSync,
            LegState::Syncing => format::LegState::Syncing,
            LegState::Out => format::LegState::Out,
        };
        format::Leg { node, state, seat }
    });
    volume.legs = legs.collect();
    volume.stripe.parity = record.members().skip(1).map(|_| 1).sum();
    (volume.epoch, volume.head) = (record.epoch.0, Uuid::from_u128(record.head.0));
    volume.size = volume.size.max(record.size);
    if let Some(mirror) = &mut volume.mirror {
        let kept = record.snapshots.iter().copied().map(describe_snapshot);
        mirror.snapshots = kept
            .map(|it| format::KeptSnapshot(it.uuid, it.epoch, it.size))
            .collect();
        mirror.gaps = gaps(record).collect();
        mirror.joining = joining.map(|node| Uuid::from_u128(node.0));
    }
}

fn id(uuid: Uuid, epoch: u64, size: u64) -> SnapshotId {
    let (epoch, serial) = (Epoch(epoch), uuid.as_u128());
    SnapshotId {
        epoch,
        serial,
        size,
    }
}

fn gap(after: u64, before: u64, legs: &[Uuid]) -> Gap {
    Gap {
        after: Epoch(after),
        before: Epoch(before),
        legs: legs.iter().copied().map(node_id).collect(),
    }
}

fn gaps(record: &Record) -> impl Iterator<Item = format::Gap> {
    record.gaps.iter().map(|it| {
        let legs = it.legs.iter().map(|node| Uuid::from_u128(node.0));
        format::Gap(it.after.0, it.before.0, legs.collect())
    })
}

fn seated(legs: impl Iterator<Item = (u8, Uuid, LegState)>) -> [Option<Member>; MAX_LEGS] {
    let mut seats = [None; MAX_LEGS];
    for (seat, node, state) in legs {
        if let Some(place) = seats.get_mut(usize::from(seat)) {
            let node = node_id(node);
            *place = Some(Member { node, state });
        }
    }
    seats
}

fn seats(record: &Record) -> impl Iterator<Item = (u8, Uuid, LegState)> {
    let each = (0..).zip(record.legs);
    each.filter_map(|(seat, leg)| leg.map(|it| (seat, Uuid::from_u128(it.node.0), it.state)))
}
