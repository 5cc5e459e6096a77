//! Writing a changed or a newer membership into a volume's status.

use davit_api::membership::Membership;
use davit_mirror::{Change, ChangeError};
use jiff::SignedDuration;
use uuid::Uuid;

use crate::Time;
use crate::volume::{Leg, LegState, MirrorStatus};

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(1);
pub const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(64);

/// Makes a change that the mirror's rules allow. The leg that it adds is the one that is `arriving`.
pub fn apply(status: &mut MirrorStatus, change: Change, now: Time) -> Result<(), ChangeError> {
    let before = status.membership().ok_or(ChangeError::NoSuchLeg)?;
    let after = change.apply(&before)?;
    if let Change::Add(node) = change {
        let leg = status.arriving.take_if(|it| it.node == node);
        status.legs.push(leg.ok_or(ChangeError::NoSuchLeg)?);
    }
    let removed = (status.legs).extract_if(.., |leg| after.state(leg.node).is_none());
    status.leftovers.extend(removed.map(Leg::into_leftover));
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
    copy_all_but_legs(status, &after);
    Ok(())
}

/// Moves a membership that has just been changed to this epoch.
pub fn skip_to(status: &mut MirrorStatus, epoch: u64) {
    if let Some(mut membership) = status.membership() {
        davit_mirror::history::skip_to(&mut membership, epoch);
        copy_all_but_legs(status, &membership);
    }
}

/// Replaces the whole membership. Legs that the new one lacks become leftovers.
pub fn replace(
    status: &mut MirrorStatus,
    membership: &Membership,
    host_of: impl Fn(Uuid) -> Option<String>,
    now: Time,
) {
    let former = Vec::from_iter(status.legs.drain(..).chain(status.arriving.take()));
    for member in membership.legs_by_slot() {
        let (node, state) = (member.node, member.state);
        let known = former.iter().find(|it| it.node == node).cloned();
        let host = host_of(node).or(known.as_ref().map(|it| it.host.clone()));
        let (path, more_paths) = known.map(|it| (it.path, it.more_paths)).unwrap_or_default();
        let leg = Leg {
            slot: Some(member.slot),
            since: (state == LegState::Out).then_some(now),
            path,
            more_paths,
            ..Leg::new(host.unwrap_or_else(|| node.to_string()), node, state)
        };
        if node == membership.head {
            status.head = Some(leg.host.clone());
        }
        status.legs.push(leg);
    }
    (status.leftovers).retain(|it| membership.state(it.node).is_none());
    former.into_iter().for_each(|leg| status.leave_behind(leg));
    copy_all_but_legs(status, membership);
}

/// The pause before the next resync doubles with each that fails.
fn drop_out(leg: &mut Leg, now: Time) {
    let pause = match leg.state {
        LegState::Out => return,
        LegState::InSync => SignedDuration::ZERO,
        LegState::Syncing => (leg.resync_pause() * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
    };
    (leg.state, leg.remaining) = (LegState::Out, None);
    (leg.since, leg.retry_at) = (Some(now), Some(Time(now.0 + pause)));
}

fn copy_all_but_legs(status: &mut MirrorStatus, from: &Membership) {
    status.snapshots = from.snapshots.iter().copied().map(Into::into).collect();
    status.gaps = from.gaps.iter().cloned().map(Into::into).collect();
    (status.epoch, status.size) = (Some(from.epoch.cast_signed()), Some(from.size));
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::failover::tests::{node, status};

    const NOW: Time = Time(Timestamp::UNIX_EPOCH);

    #[test]
    fn each_resync_that_fails_doubles_the_pause_and_joining_ends_it() {
        let (mut status, leg) = (status(&[LegState::InSync; 2]), node(1));
        let mut pauses = Vec::new();
        for _ in 0..9 {
            apply(&mut status, Change::Drop(leg), NOW).unwrap();
            pauses.push(status.legs[1].resync_pause().as_secs());
            apply(&mut status, Change::Resync(leg), NOW).unwrap();
        }
        assert_eq!(pauses, [0, 1, 2, 4, 8, 16, 32, 64, 64]);
        apply(&mut status, Change::Join(leg), NOW).unwrap();
        assert_eq!(
            (status.legs[1].resync_pause().as_secs(), status.epoch),
            (0, Some(26))
        );
    }

    #[test]
    fn a_newer_membership_swaps_legs_with_leftovers_and_keeps_its_gaps() {
        let mut newer = status(&[LegState::InSync; 3]);
        for step in [Change::Drop, Change::Remove] {
            apply(&mut newer, step(node(1)), NOW).unwrap();
        }
        skip_to(&mut newer, 1000);
        let mut old = status(&[LegState::InSync; 2]);
        old.leftovers = vec![newer.legs[1].clone().into_leftover()];
        replace(&mut old, &newer.spec().unwrap().membership, |_| None, NOW);
        assert_eq!(old.membership(), newer.membership());
        assert_eq!((old.leftovers, old.gaps.len()), (newer.leftovers, 1));
    }

    #[test]
    fn a_new_leg_keeps_the_slot_that_it_was_made_for() {
        let mut status = status(&[LegState::InSync, LegState::Out]);
        status.arriving = Some(Leg {
            slot: status.vacant_slot(),
            ..Leg::new("w9".into(), node(9), LegState::Syncing)
        });
        apply(&mut status, Change::Remove(node(1)), NOW).unwrap();
        apply(&mut status, Change::Add(node(9)), NOW).unwrap();
        let membership = status.spec().unwrap().membership;
        assert!(membership.legs.iter().map(|leg| leg.slot).eq([0, 2]));
        assert_eq!(status.leftovers[0].node, node(1));
        assert_eq!(
            apply(&mut status, Change::Drop(node(0)), NOW),
            Err(ChangeError::LastLeg)
        );
    }
}
