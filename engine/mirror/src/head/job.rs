//! The pieces of work in a head's queue, and which must wait for which.

use super::calls::Calls;
use super::clear_bits::ClearBits;
use super::client_io::{self, Snapshot};
use super::leg_set::LegSet;
use super::resync::{CopyRegion, FinishResync};
use crate::{Context, Effect, Extent, Guard, Region, RequestId, Write};

pub struct Job<D> {
    pub calls: Calls,
    pub work: Work<D>,
    /// The job may have to wait for an earlier one.
    pub is_blocked: bool,
    /// The client request that waits for the job.
    pub request_id: Option<RequestId>,
    /// The data of the job's last read.
    pub data: Option<D>,
}

pub enum Work<D> {
    Read(Extent),
    Write(Write<D>),
    Flush,
    Snapshot(Snapshot),
    Copy(CopyRegion),
    FinishResync(FinishResync),
    ClearBits(ClearBits),
}

impl<D: Clone> Job<D> {
    /// Returns whether the job has ended.
    pub fn advance(&mut self, legs: &mut LegSet, cx: &mut Context<D>) -> bool {
        let (calls, data) = (&mut self.calls, &mut self.data);
        let completion = match &mut self.work {
            Work::Read(extent) => client_io::read(*extent, calls, data, legs, cx),
            Work::Write(write) => write.advance(calls, legs, cx),
            Work::Flush => client_io::flush(calls, legs, cx),
            Work::Snapshot(snapshot) => snapshot.advance(calls, legs, cx),
            Work::Copy(copy) => return copy.advance(calls, data, legs, cx),
            Work::FinishResync(finish) => return finish.advance(calls, legs, cx),
            Work::ClearBits(clear_bits) => return clear_bits.advance(calls, legs, cx),
        };
        let Some((request_id, result)) = self.request_id.zip(completion) else {
            return false;
        };
        cx.effects.push(Effect::Complete { request_id, result });
        true
    }
}

impl<D> Work<D> {
    /// The region that the work changes.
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
                Guard::OrderWrites.applies(one.extent.overlaps(other.extent))
            }
            (Self::Write(_) | Self::Copy(_), Self::Write(_) | Self::Copy(_)) => {
                Guard::OrderCopies.applies(self.region() == earlier.region())
            }
            (_, Self::ClearBits(clear_bits)) => Guard::OrderClearingBits
                .applies(self.region().is_some_and(|it| clear_bits.clears(it))),
            (Self::Snapshot(_), other) | (other, Self::Snapshot(_)) => {
                Guard::DrainBeforeSnapshot.applies(other.region().is_some())
            }
            _ => false,
        }
    }
}
