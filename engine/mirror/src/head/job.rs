//! The pieces of work in a head's queue, and which must wait for which.

use super::calls::Calls;
use super::copy::Copy;
use super::roster::Roster;
use super::serve::{Read, Snapshot, Write};
use super::upkeep::{Seal, Sweep};
use super::{Failure, Outcome, Ticket, serve};
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Effect, Region};

pub struct Job<D> {
    pub calls: Calls,
    pub work: Work<D>,
    /// An earlier job may be in its way.
    pub held: bool,
    /// The client that waits for it.
    pub ticket: Option<Ticket>,
    /// What its last read gave.
    pub data: Option<D>,
}

pub enum Work<D> {
    Read(Read),
    Write(Write<D>),
    Flush,
    Snapshot(Snapshot),
    Copy(Copy),
    Seal(Seal),
    Sweep(Sweep),
}

/// Nothing while the job goes on.
pub type Ending<D> = Option<Result<Outcome<D>, Failure>>;

impl<D: Clone> Job<D> {
    /// Returns whether the job has ended.
    pub fn advance(&mut self, roster: &mut Roster, turn: &mut Turn<D>) -> bool {
        let (calls, data) = (&mut self.calls, &mut self.data);
        let ending = match &mut self.work {
            Work::Read(read) => read.advance(calls, data, roster, turn),
            Work::Write(write) => write.advance(calls, roster, turn),
            Work::Flush => serve::flush(calls, roster, turn),
            Work::Snapshot(snapshot) => snapshot.advance(calls, roster, turn),
            Work::Copy(copy) => return copy.advance(calls, data, roster, turn),
            Work::Seal(seal) => return seal.advance(calls, roster, turn),
            Work::Sweep(sweep) => return sweep.advance(calls, roster, turn),
        };
        let Some((ticket, result)) = self.ticket.zip(ending) else {
            return false;
        };
        turn.effects.push(Effect::Complete { ticket, result });
        true
    }
}

impl<D> Work<D> {
    /// The region that it changes.
    pub fn region(&self) -> Option<Region> {
        match self {
            Self::Write(write) => Some(write.extent.region()),
            Self::Copy(copy) => Some(copy.region),
            _ => None,
        }
    }

    /// Legs carry out calls in any order, so two that must not swap are never in flight together.
    pub fn waits_for(&self, earlier: &Self) -> bool {
        match (self, earlier) {
            (Self::Write(one), Self::Write(other)) => {
                Guard::OrderWrites.objects(one.extent.overlaps(other.extent))
            }
            (Self::Write(_) | Self::Copy(_), Self::Write(_) | Self::Copy(_)) => {
                Guard::OrderCopies.objects(self.region() == earlier.region())
            }
            (_, Self::Sweep(sweep)) => {
                Guard::OrderUnmarking.objects(self.region().is_some_and(|it| sweep.unmarks(it)))
            }
            (Self::Snapshot(_), other) | (other, Self::Snapshot(_)) => {
                Guard::DrainBeforeSnapshot.objects(other.region().is_some())
            }
            _ => false,
        }
    }
}
