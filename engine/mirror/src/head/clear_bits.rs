//! The job that clears bits of the write-intent bitmap.

use super::calls::{Call, Calls, Progress};
use super::leg_set::{LegSet, SLOTS};
use crate::{Command, Context, Guard, Region, RegionSet};

/// Clears the bits of idle regions. Writes wait only for the second stage.
pub enum ClearBits {
    Flushing,
    Clearing(RegionSet),
}

impl ClearBits {
    pub fn clears(&self, region: Region) -> bool {
        matches!(self, Self::Clearing(regions) if regions.contains(region))
    }

    /// Returns whether the job has ended.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> bool {
        // A leg that has connected since keeps its bits.
        if let Self::Clearing(regions) = self {
            if (0..SLOTS).any(|slot| matches!(calls.get(slot, legs), Some(Call::Failed(_)))) {
                legs.dirty.add(regions);
            }
            return !calls.are_in_flight(legs);
        }
        let is_asked = |_, _: &_| Guard::FlushBeforeClearingBits.is_on();
        match calls.fan_out(&Command::Flush, is_asked, legs, cx) {
            Progress::Waiting => false,
            Progress::Done if !legs.idle.is_empty() => {
                let regions = std::mem::take(&mut legs.idle);
                legs.dirty.subtract(&regions);
                for (slot, _) in legs.sessions() {
                    calls.send(slot, Command::ClearBits(regions.clone()), legs, cx);
                }
                *self = Self::Clearing(regions);
                false
            }
            Progress::Done | Progress::Failed(_) => true,
        }
    }
}
