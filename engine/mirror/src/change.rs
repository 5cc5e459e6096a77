//! How a membership may change.

use davit_types::membership::{Leg, LegState, MAX_LEGS, Membership, SnapshotId};
use thiserror::Error;
use uuid::Uuid;

use crate::guard::Guard;

/// Only the head may request `Drop` and `Join`. The controller decides on the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Drop(Uuid),
    Join(Uuid),
    Promote(Uuid),
    Resync(Uuid),
    /// The leg must be a new one, with no bitmap of its own.
    Add(Uuid),
    Remove(Uuid),
    Grow(u64),
    /// A snapshot that the head has reported as taken.
    AddSnapshot(SnapshotId),
    RemoveSnapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum ChangeError {
    #[error("the volume has changed since the request was made")]
    Outdated,
    #[error("the node has no leg of this volume")]
    NoSuchLeg,
    #[error("the leg is {0:?}")]
    WrongState(LegState),
    #[error("the leg is the last that is in sync")]
    LastLeg,
    #[error("the node is the volume's head")]
    IsHead,
    #[error("the node already has a leg of this volume")]
    HasLeg,
    #[error("a volume has at most {MAX_LEGS} legs")]
    TooManyLegs,
    #[error("a volume can only grow")]
    NoLarger,
    #[error("the volume has no such snapshot")]
    NoSuchSnapshot,
}

impl Change {
    /// Returns the next membership, which counts once it has replaced `current` by
    /// compare-and-swap.
    pub fn apply(self, current: &Membership) -> Result<Membership, ChangeError> {
        use LegState::{InSync, Out, Syncing};

        let mut next = current.clone();
        next.epoch += 1;
        match self {
            Self::Drop(node) if Guard::KeepLastLeg.applies(current.in_sync().eq([node])) => {
                return Err(ChangeError::LastLeg);
            }
            Self::Drop(node) => leg_in_state(&mut next, node, &[InSync, Syncing])?.state = Out,
            Self::Join(node) => leg_in_state(&mut next, node, &[Syncing])?.state = InSync,
            Self::Resync(node) => leg_in_state(&mut next, node, &[Out])?.state = Syncing,
            Self::Promote(node) | Self::Remove(node) if node == current.head => {
                return Err(ChangeError::IsHead);
            }
            Self::Promote(node) => match current.state(node).ok_or(ChangeError::NoSuchLeg)? {
                state if Guard::PromoteInSyncOnly.allows(state == InSync) => next.head = node,
                state => return Err(ChangeError::WrongState(state)),
            },
            Self::Remove(node) => {
                leg_in_state(&mut next, node, &[Out])?;
                next.legs.retain(|leg| leg.node != node);
            }
            Self::Add(node) if current.state(node).is_some() => return Err(ChangeError::HasLeg),
            Self::Add(node) => {
                let slot = current.vacant_slot().ok_or(ChangeError::TooManyLegs)?;
                let state = Syncing;
                next.legs.push(Leg { node, slot, state });
            }
            Self::Grow(size) if size <= current.size => return Err(ChangeError::NoLarger),
            Self::Grow(size) => next.size = size,
            // A leg that has joined since would lack the snapshot.
            Self::AddSnapshot(id)
                if Guard::AddSnapshotInItsEpoch.applies(id.epoch != current.epoch) =>
            {
                return Err(ChangeError::Outdated);
            }
            Self::AddSnapshot(id) => next.snapshots.push(id),
            Self::RemoveSnapshot(id) if !current.snapshots.contains(&id) => {
                return Err(ChangeError::NoSuchSnapshot);
            }
            Self::RemoveSnapshot(id) => next.snapshots.retain(|kept| *kept != id),
        }
        Ok(next)
    }
}

fn leg_in_state<'a>(
    membership: &'a mut Membership,
    node: Uuid,
    states: &[LegState],
) -> Result<&'a mut Leg, ChangeError> {
    match membership.legs.iter_mut().find(|leg| leg.node == node) {
        Some(leg) if states.contains(&leg.state) => Ok(leg),
        Some(leg) => Err(ChangeError::WrongState(leg.state)),
        None => Err(ChangeError::NoSuchLeg),
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::LegState::*;
    use super::*;

    const A: Uuid = Uuid::from_u128(1);
    const B: Uuid = Uuid::from_u128(2);
    const C: Uuid = Uuid::from_u128(3);

    fn membership() -> Membership {
        let mut membership = Membership::new(A, &[B], 100);
        (
            membership.epoch,
            membership.legs[1].slot,
            membership.legs[1].state,
        ) = (7, 2, Out);
        membership
    }

    fn after(changes: &[Change]) -> Result<Membership, ChangeError> {
        let change = |membership: Membership, change: &Change| change.apply(&membership);
        changes.iter().try_fold(membership(), change)
    }

    #[test]
    fn a_volume_moves_by_adding_a_leg_and_dropping_another() {
        let moved = after(&[Add(C), Join(C), Promote(C), Drop(A), Remove(A)]).unwrap();
        assert_eq!((moved.epoch, moved.head), (12, C));
        let states = [A, B, C].map(|node| moved.state(node));
        assert_eq!(states, [None, Some(Out), Some(InSync)]);
    }

    #[test]
    fn each_error_names_its_cause() {
        let snapshot = SnapshotId {
            size: 0,
            epoch: 7,
            uuid: A,
        };
        let cases: [(&[Change], _); 11] = [
            (&[Drop(A)], ChangeError::LastLeg),
            (&[Drop(C)], ChangeError::NoSuchLeg),
            (&[Join(B)], ChangeError::WrongState(Out)),
            (&[Resync(B), Promote(B)], ChangeError::WrongState(Syncing)),
            (
                &[Resync(B), Join(B), Remove(B)],
                ChangeError::WrongState(InSync),
            ),
            (
                &[Resync(B), Join(B), Drop(A), Remove(A)],
                ChangeError::IsHead,
            ),
            (&[Add(B)], ChangeError::HasLeg),
            (
                &[Add(C), Add(Uuid::from_u128(4)), Add(Uuid::from_u128(5))],
                ChangeError::TooManyLegs,
            ),
            (&[Grow(100)], ChangeError::NoLarger),
            (&[Grow(200), AddSnapshot(snapshot)], ChangeError::Outdated),
            (&[RemoveSnapshot(snapshot)], ChangeError::NoSuchSnapshot),
        ];
        for (changes, error) in cases {
            assert_eq!(after(changes), Err(error), "{changes:?}");
        }
    }
}
