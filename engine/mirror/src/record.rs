//! What the controller keeps of a volume, and how that may change.

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::Gap;
use crate::guard::Guard;

/// Three copies, and one more while a volume moves.
pub const MAX_LEGS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeId(pub u128);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Epoch(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SnapshotId {
    /// The one in which it was taken.
    pub epoch: Epoch,
    /// Each attempt to take a snapshot needs its own.
    pub serial: u128,
    /// That of the volume then.
    pub size: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LegState {
    InSync,
    Syncing,
    Out,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    pub node: NodeId,
    pub state: LegState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub epoch: Epoch,
    pub head: NodeId,
    /// A leg keeps its place while others come and go.
    pub legs: [Option<Member>; MAX_LEGS],
    pub size: u64,
    /// Oldest first.
    pub snapshots: Vec<SnapshotId>,
    /// Oldest first.
    pub gaps: Vec<Gap>,
}

/// Only the head may ask for the first two. The controller decides on the rest.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Drop(NodeId),
    Join(NodeId),
    Promote(NodeId),
    Resync(NodeId),
    /// The leg must be a new one, with no marks of its own.
    Add(NodeId),
    Remove(NodeId),
    Grow(u64),
    /// A snapshot that the head has reported as taken.
    Keep(SnapshotId),
    Forget(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum Refusal {
    #[error("the volume has changed since the request was made")]
    Outdated,
    #[error("the node has no leg of this volume")]
    NoSuchLeg,
    #[error("the leg is {0:?}")]
    WrongState(LegState),
    #[error("it is the last leg that is in sync")]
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

impl Record {
    /// The next record, which counts once it has replaced this one by compare-and-swap.
    pub fn changed(&self, seen: Epoch, change: Change) -> Result<Self, Refusal> {
        use LegState::{InSync, Out, Syncing};

        if Guard::NameEpoch.objects(seen != self.epoch) {
            return Err(Refusal::Outdated);
        }
        let mut next = self.clone();
        next.epoch.0 += 1;
        match change {
            Change::Drop(node) if Guard::KeepLastLeg.objects(self.is_last(node)) => {
                return Err(Refusal::LastLeg);
            }
            Change::Drop(node) => next.shift(node, &[InSync, Syncing], Some(Out))?,
            Change::Join(node) => next.shift(node, &[Syncing], Some(InSync))?,
            Change::Resync(node) => next.shift(node, &[Out], Some(Syncing))?,
            Change::Promote(node) | Change::Remove(node) if node == self.head => {
                return Err(Refusal::IsHead);
            }
            Change::Promote(node) => match self.state(node).ok_or(Refusal::NoSuchLeg)? {
                state if Guard::PromoteInSyncOnly.allows(state == InSync) => next.head = node,
                state => return Err(Refusal::WrongState(state)),
            },
            Change::Remove(node) => next.shift(node, &[Out], None)?,
            Change::Add(node) if self.state(node).is_some() => return Err(Refusal::HasLeg),
            Change::Add(node) => {
                let vacant = next.legs.iter_mut().find(|leg| leg.is_none());
                let state = Syncing;
                *vacant.ok_or(Refusal::TooManyLegs)? = Some(Member { node, state });
            }
            Change::Grow(size) if size <= self.size => return Err(Refusal::NoLarger),
            Change::Grow(size) => next.size = size,
            // A leg that has joined since would lack it.
            Change::Keep(id) if Guard::RecordSnapshotInItsEpoch.objects(id.epoch != self.epoch) => {
                return Err(Refusal::Outdated);
            }
            Change::Keep(id) => next.snapshots.push(id),
            Change::Forget(id) if !self.snapshots.contains(&id) => {
                return Err(Refusal::NoSuchSnapshot);
            }
            Change::Forget(id) => next.snapshots.retain(|kept| *kept != id),
        }
        Ok(next)
    }

    pub fn members(&self) -> impl Iterator<Item = Member> {
        self.legs.into_iter().flatten()
    }

    pub fn state(&self, node: NodeId) -> Option<LegState> {
        let member = self.members().find(|member| member.node == node);
        member.map(|member| member.state)
    }

    pub fn in_sync(&self) -> impl Iterator<Item = NodeId> + use<> {
        let members = self.legs.into_iter().flatten();
        members.filter_map(|member| (member.state == LegState::InSync).then_some(member.node))
    }

    /// Whether a snapshot was deleted, or can no longer be recorded.
    pub fn disowns(&self, id: SnapshotId) -> bool {
        id.epoch < self.epoch && !self.snapshots.contains(&id)
    }

    fn is_last(&self, node: NodeId) -> bool {
        self.in_sync().eq([node])
    }

    fn shift(
        &mut self,
        node: NodeId,
        from: &[LegState],
        to: Option<LegState>,
    ) -> Result<(), Refusal> {
        for leg in &mut self.legs {
            match *leg {
                Some(member) if member.node == node && from.contains(&member.state) => {
                    *leg = to.map(|state| Member { node, state });
                    return Ok(());
                }
                Some(member) if member.node == node => {
                    return Err(Refusal::WrongState(member.state));
                }
                _ => {}
            }
        }
        Err(Refusal::NoSuchLeg)
    }
}

#[cfg(test)]
mod tests {
    use super::Change::*;
    use super::LegState::*;
    use super::*;

    const A: NodeId = NodeId(1);
    const B: NodeId = NodeId(2);
    const C: NodeId = NodeId(3);

    fn record() -> Record {
        let leg = |node, state| Some(Member { node, state });
        Record {
            epoch: Epoch(7),
            head: A,
            legs: [leg(A, InSync), None, leg(B, Out), None],
            size: 100,
            snapshots: Vec::new(),
            gaps: Vec::new(),
        }
    }

    fn after(changes: &[Change]) -> Result<Record, Refusal> {
        let change = |record: Record, change: &Change| record.changed(record.epoch, *change);
        changes.iter().try_fold(record(), change)
    }

    #[test]
    fn a_volume_moves_by_adding_a_leg_and_dropping_another() {
        let moved = after(&[Add(C), Join(C), Promote(C), Drop(A), Remove(A)]).unwrap();
        assert_eq!((moved.epoch, moved.head), (Epoch(12), C));
        let states = [A, B, C].map(|node| moved.state(node));
        assert_eq!(states, [None, Some(Out), Some(InSync)]);
    }

    #[test]
    fn each_refusal_names_its_cause() {
        let snapshot = SnapshotId {
            size: 0,
            epoch: Epoch(7),
            serial: 1,
        };
        let cases: [(&[Change], _); 11] = [
            (&[Drop(A)], Refusal::LastLeg),
            (&[Drop(C)], Refusal::NoSuchLeg),
            (&[Join(B)], Refusal::WrongState(Out)),
            (&[Resync(B), Promote(B)], Refusal::WrongState(Syncing)),
            (
                &[Resync(B), Join(B), Remove(B)],
                Refusal::WrongState(InSync),
            ),
            (&[Resync(B), Join(B), Drop(A), Remove(A)], Refusal::IsHead),
            (&[Add(B)], Refusal::HasLeg),
            (
                &[Add(C), Add(NodeId(4)), Add(NodeId(5))],
                Refusal::TooManyLegs,
            ),
            (&[Grow(100)], Refusal::NoLarger),
            (&[Grow(200), Keep(snapshot)], Refusal::Outdated),
            (&[Forget(snapshot)], Refusal::NoSuchSnapshot),
        ];
        for (changes, refusal) in cases {
            assert_eq!(after(changes), Err(refusal), "{changes:?}");
        }
        assert_eq!(
            record().changed(Epoch(6), Resync(B)),
            Err(Refusal::Outdated)
        );
    }
}
