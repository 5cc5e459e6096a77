//! A Volume's status as the record of its mirror. Nothing here looks beyond its arguments.

use std::net::SocketAddr;

use davit_api::membership::{self, MAX_LEGS, Membership};
use davit_api::mirror::MirrorSpec;
use davit_mirror::{Change, ChangeError, history};
use davit_policy::Time;
use davit_resources::{Leg, LegState, VolumeStatus};
use k8s_openapi::jiff::SignedDuration;
use uuid::Uuid;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
pub const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(64);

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
    (0..MAX_LEGS).find(|seat| status.legs.iter().all(|leg| seat_of(leg) != *seat))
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

/// Makes a change that the rules allow. The leg that it adds is the one that is `arriving`.
pub fn change(status: &mut VolumeStatus, change: Change, now: &Time) -> Result<(), ChangeError> {
    let before = membership(status).ok_or(ChangeError::NoSuchLeg)?;
    let whole = status;
    let status = &mut whole.mirror;
    let after = change.apply(&before, before.epoch)?;
    if let Change::Add(node) = change {
        let leg = status.arriving.take_if(|it| it.node == node);
        status.legs.push(leg.ok_or(ChangeError::NoSuchLeg)?);
    }
    let removed = status
        .legs
        .extract_if(.., |leg| after.state(leg.node).is_none());
    status.leftovers.extend(removed.map(leftover));
    for leg in &mut status.legs {
        match after.state(leg.node) {
            Some(LegState::InSync) => {
                (leg.state, leg.since, leg.retry_at) = (LegState::InSync, None, None);
            }
            Some(LegState::Syncing) => leg.state = LegState::Syncing,
            _ => drop_out(leg, now),
        }
        if leg.node == after.head {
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

pub fn membership(status: &VolumeStatus) -> Option<Membership> {
    let legs = status.legs.iter().map(|leg| membership::Leg {
        node: leg.node,
        slot: seat_of(leg),
        state: leg.state,
    });
    Some(Membership {
        epoch: epoch(status),
        head: head(status)?.node,
        size: status.size?,
        legs: legs.collect(),
        snapshots: status.snapshots.iter().copied().map(Into::into).collect(),
        gaps: status.gaps.iter().cloned().map(Into::into).collect(),
    })
}

/// What the legs' agents are told.
pub fn spec(status: &VolumeStatus, retire: Option<Uuid>) -> Option<MirrorSpec> {
    let address = |leg: &Leg| {
        leg.path
            .as_ref()
            .map(|it| (leg.node, SocketAddr::new(it.ip, it.port)))
    };
    Some(MirrorSpec {
        membership: membership(status)?,
        peers: status.legs.iter().filter_map(address).collect(),
        retire,
    })
}

/// Moves a record that has just been changed to this epoch.
pub fn skip_to(status: &mut VolumeStatus, epoch: u64) {
    if let Some(mut record) = membership(status) {
        history::skip_to(&mut record, epoch);
        take_all_but_legs(status, &record);
    }
}

/// The record on the drive of this node's leg.
pub fn stored_by(node: Uuid, volume: &davit_api::Volume) -> Membership {
    match &volume.mirror {
        Some(mirror) => mirror.membership.clone(),
        None => Membership::new(node, &[], volume.size),
    }
}

/// Takes over a record that the agents have. Legs that it lacks are left behind.
pub fn adopt(
    status: &mut VolumeStatus,
    record: &Membership,
    host_of: impl Fn(Uuid) -> Option<String>,
    now: &Time,
) {
    let former: Vec<_> = std::mem::take(&mut status.legs)
        .into_iter()
        .chain(status.arriving.take())
        .collect();
    for membership::Leg { node, slot, state } in record.legs_by_slot() {
        let known = former.iter().find(|it| it.node == node).cloned();
        let host = host_of(node).or(known.as_ref().map(|it| it.host.clone()));
        let (path, more_paths) = known.map(|it| (it.path, it.more_paths)).unwrap_or_default();
        let leg = Leg {
            seat: Some(slot),
            since: (state == LegState::Out).then(|| now.clone()),
            path,
            more_paths,
            ..Leg::new(host.unwrap_or_else(|| node.to_string()), node, state)
        };
        if node == record.head {
            status.head = Some(leg.host.clone());
        }
        status.legs.push(leg);
    }
    (status.leftovers).retain(|it| record.state(it.node).is_none());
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

fn take_all_but_legs(status: &mut VolumeStatus, record: &Membership) {
    status.snapshots = record.snapshots.iter().copied().map(Into::into).collect();
    status.gaps = record.gaps.iter().cloned().map(Into::into).collect();
    (status.epoch, status.size) = (Some(record.epoch.cast_signed()), Some(record.size));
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
            node(1),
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
            change(&mut newer, step(node(1)), &now).unwrap();
        }
        skip_to(&mut newer, 1000);
        let mut old = status(&[LegState::InSync; 2]);
        old.leftovers = vec![leftover(newer.legs[1].clone())];
        let record = membership(&newer).unwrap();
        adopt(&mut old, &record, |_| None, &now);
        assert_eq!(membership(&old), membership(&newer));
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
        change(&mut status, Change::Remove(node(1)), &now).unwrap();
        change(&mut status, Change::Add(node(9)), &now).unwrap();
        let record = spec(&status, None).unwrap().membership;
        assert!(record.legs.iter().map(|leg| leg.slot).eq([0, 2]));
        assert_eq!(status.leftovers[0].node, node(1));
        assert_eq!(
            change(&mut status, Change::Drop(node(0)), &now),
            Err(ChangeError::LastLeg)
        );
    }
}
