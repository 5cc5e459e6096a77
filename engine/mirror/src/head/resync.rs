//! The jobs of a resync: copying a region from the source to the legs that may lack it, and
//! finishing.

use super::calls::{Call, Calls, Progress};
use super::leg_set::{LegSet, SLOTS, Slot};
use super::link::Session;
use crate::{Command, Context, Extent, Guard, Region, Token, View, Write};

pub struct CopyRegion {
    pub region: Region,
    pub view: View,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Reading(SourceRead),
    Writing(SourceRead),
}

#[derive(Clone, Copy)]
struct SourceRead {
    source: Slot,
    election: u64,
    extent: Extent,
}

impl CopyRegion {
    pub fn new(region: Region, view: View) -> Self {
        let stage = Stage::New;
        Self {
            region,
            view,
            stage,
        }
    }

    /// Returns whether the job has ended. A region that is still stale is picked again.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        data: &mut Option<D>,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> bool {
        match (self.stage, &data) {
            (Stage::New, _) => {
                self.read(calls, legs, cx);
                false
            }
            (Stage::Reading(read) | Stage::Writing(read), _)
                if Guard::DistrustOldCopies.applies(read.election != legs.elections) =>
            {
                !calls.are_in_flight(legs)
            }
            (Stage::Reading(read), Some(_)) => {
                calls.reset();
                self.stage = Stage::Writing(read);
                self.advance(calls, data, legs, cx)
            }
            (Stage::Writing(read), Some(data)) => self.write(read, data, calls, legs, cx),
            (Stage::Reading(read) | Stage::Writing(read), None) => {
                if let Some(Call::Failed(_)) = calls.get(read.source, legs) {
                    self.fail_source_or_targets(read.source, legs, cx);
                }
                !calls.are_in_flight(legs)
            }
        }
    }

    fn read<D>(&mut self, calls: &mut Calls, legs: &LegSet, cx: &mut Context<D>) {
        let (extent, view) = (self.region.within(legs.membership.size), self.view);
        let has_grown = |slot: &Slot| legs.session(*slot).is_some_and(|it| it.covers(extent));
        if let Some(source) = legs.source().filter(has_grown) {
            calls.send(source, Command::Read { extent, view }, legs, cx);
            self.stage = Stage::Reading(SourceRead {
                source,
                election: legs.elections,
                extent,
            });
        }
    }

    fn write<D: Clone>(
        &self,
        read: SourceRead,
        data: &D,
        calls: &mut Calls,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> bool {
        let command = Command::Write(Write {
            extent: read.extent,
            data: data.clone(),
            durable: false,
        });
        let is_target = |_, session: &Session| session.lacks(self.region, self.view);
        let progress = calls.fan_out(&command, is_target, legs, cx);
        if progress == Progress::Waiting {
            return false;
        }
        // A leg may have gone on to the next view meanwhile.
        let is_repaired = |it: &&mut Session| Guard::KeepViewsApart.allows(it.view() == self.view);
        for slot in 0..SLOTS {
            let done = calls.get(slot, legs) == Some(Call::Done);
            if let Some(session) = legs.session_mut(slot).filter(|it| done && is_repaired(it)) {
                session.stale.remove(self.region);
            }
        }
        true
    }

    /// Flushes would wait for ever for a region that the source cannot read.
    fn fail_source_or_targets<D>(&self, source: Slot, legs: &mut LegSet, cx: &Context<D>) {
        if legs.can_drop(source) {
            return legs.fail(source, cx);
        }
        for slot in 0..SLOTS {
            let is_target = legs
                .session(slot)
                .is_some_and(|it| it.lacks(self.region, self.view));
            if is_target && legs.can_drop(slot) {
                legs.fail(slot, cx);
            }
        }
    }
}

/// Tells a leg that it has become equal to the source's snapshot, or to its live data.
pub struct FinishResync {
    pub slot: Slot,
    pub session: Token,
    pub view: View,
}

impl FinishResync {
    /// Returns whether the job has ended.
    pub fn advance<D: Clone>(
        &self,
        calls: &mut Calls,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> bool {
        let command = match self.view {
            View::Live => Command::MarkClean,
            View::Snapshot(id) => Command::Snapshot(id),
        };
        let progress = calls.fan_out(&command, |_, it| it.token == self.session, legs, cx);
        if progress == Progress::Done && legs.is_current(self.slot, self.session) {
            self.note(legs);
        }
        progress != Progress::Waiting
    }

    fn note(&self, legs: &mut LegSet) {
        let dirty = legs.dirty.clone();
        match (legs.session_mut(self.slot), self.view) {
            (Some(session), View::Live) => session.clean = true,
            (Some(session), View::Snapshot(id)) => {
                session.missed.retain(|missed| *missed != id);
                session.snapshots.push(id);
                session.stale = dirty;
            }
            (None, _) => {}
        }
    }
}
