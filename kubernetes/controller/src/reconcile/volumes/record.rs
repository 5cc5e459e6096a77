//! A Volume's status as the record of its mirror. Nothing here looks beyond its arguments.

use std::net::SocketAddr;

use davit_api::mirror::{self as api, MirrorSpec, SEATS};
use davit_mirror::{Change, Epoch, Member, NodeId, Record, Refusal, SnapshotId};
use davit_policy::Time;
use davit_resources::{Gap, KeptSnapshot, Leg, LegState, VolumeStatus};
use k8s_openapi::jiff::SignedDuration;
use uuid::Uuid;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
pub const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(64);

pub fn id(node: Uuid) -> NodeId {
    NodeId(node.as_u128())
}

pub fn epoch(status: &VolumeStatus) -> u64 {
    status.epoch.unwrap_or_default().unsigned_abs()
}

pub fn head(status: &VolumeStatus) -> Option<&Leg> {
    status
        .legs
        .iter()
        .find(|leg| status.head.as_ref() == Some(&leg.host))
}

pub fn leg(status: &VolumeStatus, node: Uuid) -> Option<&Leg> {
    status.legs.iter().find(|leg| leg.node == node)
}

pub fn in_sync(status: &VolumeStatus) -> impl Iterator<Item = &Leg> {
    status
        .legs
        .iter()
        .filter(|leg| leg.state == LegState::InSync)
}

pub fn vacant_seat(status: &VolumeStatus) -> Option<u8> {
    (0..SEATS).find(|seat| status.legs.iter().all(|leg| seat_of(leg) != *seat))
}

pub fn seat_of(leg: &Leg) -> u8 {
    leg.seat.unwrap_or(0)
}

/// How long a leg waits for its next resync. It doubles with each that fails.
pub fn pause(leg: &Leg) -> SignedDuration {
    let times = leg.since.as_ref().zip(leg.retry_at.as_ref());
    times.map_or(SignedDuration::ZERO, |(since, retry)| {
        retry.0.duration_since(since.0)
    })
}

pub fn snapshot_id(kept: KeptSnapshot) -> SnapshotId {
    SnapshotId {
        epoch: Epoch(kept.epoch),
        serial: kept.uuid.as_u128(),
        size: kept.size,
    }
}

/// Makes a change that the rules allow. The leg that it adds is the one that is `arriving`.
pub fn change(status: &mut VolumeStatus, change: Change, now: &Time) -> Result<(), Refusal> {
    let before = rules_record(status).ok_or(Refusal::NoSuchLeg)?;
    let whole = status;
    let status = &mut whole.mirror;
    let after = before.changed(before.epoch, change)?;
    if let Change::Add(node) = change {
        let leg = status.arriving.take_if(|it| id(it.node) == node);
        status.legs.push(leg.ok_or(Refusal::NoSuchLeg)?);
    }
    let removed = status
        .legs
        .extract_if(.., |leg| after.state(id(leg.node)).is_none());
    status.leftovers.extend(removed.map(leftover));
    for leg in &mut status.legs {
        match after.state(id(leg.node)) {
            Some(davit_mirror::LegState::InSync) => {
                (leg.state, leg.since, leg.retry_at) = (LegState::InSync, None, None);
            }
            Some(davit_mirror::LegState::Syncing) => leg.state = LegState::Syncing,
            _ => drop_out(leg, now),
        }
        if id(leg.node) == after.head {
            status.head = Some(leg.host.clone());
        }
    }
    take_all_but_legs(whole, &after);
    Ok(())
}

pub fn leftover(leg: Leg) -> Leg {
    Leg::new(leg.host, leg.node, LegState::Out)
}

fn drop_out(leg: &mut Leg, now: &Time) {
    let pause = match leg.state {
        LegState::Out => return,
        LegState::InSync => SignedDuration::ZERO,
        LegState::Syncing => (pause(leg) * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
    };
    (leg.state, leg.remaining) = (LegState::Out, None);
    (leg.since, leg.retry_at) = (Some(now.clone()), Some(Time(now.0 + pause)));
}

pub fn rules_record(status: &VolumeStatus) -> Option<Record> {
    let member = |seat: usize| {
        let leg = status
            .legs
            .iter()
            .find(|leg| usize::from(seat_of(leg)) == seat)?;
        let state = match leg.state {
            LegState::InSync => davit_mirror::LegState::InSync,
            LegState::Syncing => davit_mirror::LegState::Syncing,
            LegState::Out => davit_mirror::LegState::Out,
        };
        Some(Member {
            node: id(leg.node),
            state,
        })
    };
    Some(Record {
        epoch: Epoch(epoch(status)),
        head: id(head(status)?.node),
        legs: std::array::from_fn(member),
        size: status.size?,
        snapshots: status.snapshots.iter().copied().map(snapshot_id).collect(),
        gaps: (status
            .gaps
            .iter()
            .map(|it| gap(it.after, it.before, &it.legs)))
        .collect(),
    })
}

/// What the legs' agents are told.
pub fn spec(status: &VolumeStatus, retire: Option<Uuid>) -> Option<MirrorSpec> {
    let legs = status.legs.iter().map(|leg| api::Leg {
        node: leg.node,
        seat: seat_of(leg),
        state: match leg.state {
            LegState::InSync => api::LegState::InSync,
            LegState::Syncing => api::LegState::Syncing,
            LegState::Out => api::LegState::Out,
        },
    });
    let kept = |&KeptSnapshot { uuid, epoch, size }: &_| api::KeptSnapshot { uuid, epoch, size };
    let gap = |Gap {
                   after,
                   before,
                   legs,
               }| api::Gap {
        after,
        before,
        legs,
    };
    let address = |leg: &Leg| {
        leg.path
            .as_ref()
            .map(|it| (leg.node, SocketAddr::new(it.ip, it.port)))
    };
    Some(MirrorSpec {
        record: api::Record {
            epoch: epoch(status),
            head: head(status)?.node,
            size: status.size?,
            legs: legs.collect(),
            snapshots: status.snapshots.iter().map(kept).collect(),
            gaps: status.gaps.iter().cloned().map(gap).collect(),
        },
        peers: status.legs.iter().filter_map(address).collect(),
        retire,
    })
}

/// Moves a record that has just been changed to this epoch.
pub fn skip_to(status: &mut VolumeStatus, epoch: u64) {
    if let Some(mut record) = rules_record(status) {
        record.skip_to(Epoch(epoch));
        take_all_but_legs(status, &record);
    }
}

/// The record on the drive of this node's leg.
pub fn stored_by(node: Uuid, volume: &davit_api::Volume) -> Record {
    let (seat, state) = (0, api::LegState::InSync);
    match &volume.mirror {
        Some(mirror) => from_api(&mirror.record),
        None => from_api(&api::Record {
            epoch: 1,
            head: node,
            size: volume.size,
            legs: vec![api::Leg { node, seat, state }],
            snapshots: Vec::new(),
            gaps: Vec::new(),
        }),
    }
}

pub fn from_api(record: &api::Record) -> Record {
    let member = |seat: usize| {
        let leg = record.legs.iter().find(|it| usize::from(it.seat) == seat)?;
        let state = match leg.state {
            api::LegState::InSync => davit_mirror::LegState::InSync,
            api::LegState::Syncing => davit_mirror::LegState::Syncing,
            api::LegState::Out => davit_mirror::LegState::Out,
        };
        let node = id(leg.node);
        Some(Member { node, state })
    };
    let kept = |&api::KeptSnapshot { uuid, epoch, size }: &_| KeptSnapshot { uuid, epoch, size };
    Record {
        epoch: Epoch(record.epoch),
        head: id(record.head),
        legs: std::array::from_fn(member),
        size: record.size,
        snapshots: record.snapshots.iter().map(kept).map(snapshot_id).collect(),
        gaps: (record
            .gaps
            .iter()
            .map(|it| gap(it.after, it.before, &it.legs)))
        .collect(),
    }
}

fn gap(after: u64, before: u64, legs: &[Uuid]) -> davit_mirror::Gap {
    davit_mirror::Gap {
        after: Epoch(after),
        before: Epoch(before),
        legs: legs.iter().copied().map(id).collect(),
    }
}

/// Takes over a record that the agents have. Legs that it lacks are left behind.
pub fn adopt(
    status: &mut VolumeStatus,
    record: &Record,
    host_of: impl Fn(Uuid) -> Option<String>,
    now: &Time,
) {
    let former: Vec<_> = std::mem::take(&mut status.legs)
        .into_iter()
        .chain(status.arriving.take())
        .collect();
    for (seat, member) in (0..).zip(record.legs) {
        let Some(member) = member else { continue };
        let node = Uuid::from_u128(member.node.0);
        let state = match member.state {
            davit_mirror::LegState::InSync => LegState::InSync,
            davit_mirror::LegState::Syncing => LegState::Syncing,
            davit_mirror::LegState::Out => LegState::Out,
        };
        let known = former.iter().find(|it| it.node == node).cloned();
        let host = host_of(node).or(known.as_ref().map(|it| it.host.clone()));
        let (path, more_paths) = known.map(|it| (it.path, it.more_paths)).unwrap_or_default();
        let leg = Leg {
            seat: Some(seat),
            since: (state == LegState::Out).then(|| now.clone()),
            path,
            more_paths,
            ..Leg::new(host.unwrap_or_else(|| node.to_string()), node, state)
        };
        if member.node == record.head {
            status.head = Some(leg.host.clone());
        }
        status.legs.push(leg);
    }
    (status.leftovers).retain(|it| record.state(id(it.node)).is_none());
    former.into_iter().for_each(|leg| leave_behind(status, leg));
    take_all_but_legs(status, record);
}

/// Lists it as a leftover, unless the status knows it.
pub fn leave_behind(status: &mut VolumeStatus, leg: Leg) {
    let known = status.legs.iter().chain(&status.arriving);
    if known.chain(&status.leftovers).all(|it| it.node != leg.node) {
        status.leftovers.push(leftover(leg));
    }
}

fn take_all_but_legs(status: &mut VolumeStatus, record: &Record) {
    let kept = record.snapshots.iter().map(|it| KeptSnapshot {
        uuid: Uuid::from_u128(it.serial),
        epoch: it.epoch.0,
        size: it.size,
    });
    let gaps = record.gaps.iter().map(|it| Gap {
        after: it.after.0,
        before: it.before.0,
        legs: it.legs.iter().map(|it| Uuid::from_u128(it.0)).collect(),
    });
    (status.snapshots, status.gaps) = (kept.collect(), gaps.collect());
    (status.epoch, status.size) = (Some(record.epoch.0.cast_signed()), Some(record.size));
}

#[cfg(test)]
pub mod tests {
    use k8s_openapi::jiff::Timestamp;

    use super::*;

    pub fn node(number: usize) -> Uuid {
        Uuid::from_u128(number as u128)
    }

    /// The head is on node 0.
    pub fn status(states: &[LegState]) -> VolumeStatus {
        let leg = |(state, seat): (&LegState, u8)| Leg {
            seat: Some(seat),
            since: (*state == LegState::Out).then_some(Time(Timestamp::UNIX_EPOCH)),
            ..Leg::new(format!("w{seat}"), node(seat.into()), *state)
        };
        VolumeStatus {
            mirror: davit_resources::MirrorStatus {
                epoch: Some(7),
                head: Some("w0".into()),
                size: Some(1 << 20),
                legs: states.iter().zip(0..).map(leg).collect(),
                ..Default::default()
            },
            ..VolumeStatus::default()
        }
    }

    #[test]
    fn each_resync_that_fails_doubles_the_pause_and_joining_ends_it() {
        let (mut status, now, leg) = (
            status(&[LegState::InSync; 2]),
            Time(Timestamp::UNIX_EPOCH),
            id(node(1)),
        );
        let mut pauses = Vec::new();
        for _ in 0..9 {
            change(&mut status, Change::Drop(leg), &now).unwrap();
            pauses.push(pause(&status.legs[1]).as_secs());
            change(&mut status, Change::Resync(leg), &now).unwrap();
        }
        assert_eq!(pauses, [0, 1, 2, 4, 8, 16, 32, 64, 64]);
        change(&mut status, Change::Join(leg), &now).unwrap();
        assert_eq!(
            (pause(&status.legs[1]).as_secs(), status.epoch),
            (0, Some(26))
        );
    }

    #[test]
    fn a_newer_record_swaps_legs_with_leftovers_and_keeps_its_gaps() {
        let now = Time(Timestamp::UNIX_EPOCH);
        let mut newer = status(&[LegState::InSync; 3]);
        for step in [Change::Drop, Change::Remove] {
            change(&mut newer, step(id(node(1))), &now).unwrap();
        }
        skip_to(&mut newer, 1000);
        let mut old = status(&[LegState::InSync; 2]);
        old.leftovers = vec![leftover(newer.legs[1].clone())];
        let record = from_api(&spec(&newer, None).unwrap().record);
        adopt(&mut old, &record, |_| None, &now);
        assert_eq!(rules_record(&old), rules_record(&newer));
        assert_eq!((&old.leftovers, old.gaps.len()), (&newer.leftovers, 1));
    }

    #[test]
    fn a_new_leg_keeps_the_seat_that_it_was_made_for() {
        let (mut status, now) = (
            status(&[LegState::InSync, LegState::Out]),
            Time(Timestamp::UNIX_EPOCH),
        );
        let seat = vacant_seat(&status);
        status.arriving = Some(Leg {
            seat,
            ..Leg::new("w9".into(), node(9), LegState::Syncing)
        });
        change(&mut status, Change::Remove(id(node(1))), &now).unwrap();
        change(&mut status, Change::Add(id(node(9))), &now).unwrap();
        let record = spec(&status, None).unwrap().record;
        assert!(record.legs.iter().map(|leg| leg.seat).eq([0, 2]));
        assert_eq!(status.leftovers[0].node, node(1));
        assert_eq!(
            change(&mut status, Change::Drop(id(node(0))), &now),
            Err(Refusal::LastLeg)
        );
    }
}
