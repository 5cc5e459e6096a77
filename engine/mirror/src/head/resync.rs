//! The jobs of a resync: copying a region from the source to the legs that may lack it, and
//! finishing.

use super::calls::{Call, Calls, Progress};
use super::leg_set::{LegSet, SLOTS, Slot};
use super::link::Session;
use crate::{Command, Context, Extent, Guard, Region, Search, Token, View, Write};

/// Legs are equal wherever neither has changed since a snapshot that both have. So the job first
/// asks them for their next change, and copies only if that lies in its region.
pub struct CopyRegion {
    pub region: Region,
    pub view: View,
    stage: Stage,
    source: Slot,
    /// [`LegSet::doubts`] at the start.
    doubts: u64,
    changes: [Option<Region>; SLOTS],
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    New,
    Searching,
    Changed,
    Reading(Extent),
    Writing(Extent),
}

impl CopyRegion {
    pub fn new(region: Region, view: View) -> Self {
        Self {
            region,
            view,
            stage: Stage::New,
            source: 0,
            doubts: 0,
            changes: [None; SLOTS],
        }
    }

    pub fn note_change(&mut self, slot: Slot, region: Region) {
        self.changes[slot] = Some(region);
    }

    /// Returns whether the job has ended. A region that is still stale is picked again.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        data: &mut Option<D>,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> bool {
        let is_outdated = Guard::DistrustOldCopies.applies(self.doubts != legs.doubts);
        self.stage = match (self.stage, &data) {
            (Stage::New, _) => {
                self.search(calls, legs, cx);
                return false;
            }
            _ if is_outdated => return !calls.are_in_flight(legs),
            (Stage::Searching, _) if calls.are_in_flight(legs) => return false,
            (Stage::Searching, _) if self.skip_unchanged(calls, legs) => return true,
            (Stage::Searching, _) => Stage::Changed,
            (Stage::Changed, _) => return !self.read(calls, legs, cx),
            (Stage::Reading(extent), Some(_)) => Stage::Writing(extent),
            (Stage::Writing(extent), Some(data)) => {
                return self.write(extent, data, calls, legs, cx);
            }
            (Stage::Reading(_) | Stage::Writing(_), None) => {
                if let Some(Call::Failed(_)) = calls.get(self.source, legs) {
                    self.fail_source_or_targets(self.source, legs, cx);
                }
                return !calls.are_in_flight(legs);
            }
        };
        calls.reset();
        self.advance(calls, data, legs, cx)
    }

    /// A leg that connects later is not asked, since it may miss a write after the source's answer.
    fn search<D>(&mut self, calls: &mut Calls, legs: &LegSet, cx: &mut Context<D>) {
        let Some(source) = legs.source() else { return };
        let (from, since) = (self.region, legs.base_of(self.view));
        let targets = legs.sessions().filter(|(_, it)| it.lacks(from, self.view));
        for (slot, view) in targets
            .map(|it| (it.0, View::Live))
            .chain([(source, self.view)])
        {
            calls.send(
                slot,
                Command::FindChange(Search { from, view, since }),
                legs,
                cx,
            );
        }
        (self.stage, self.source, self.doubts) = (Stage::Searching, source, legs.doubts);
    }

    /// Returns whether no leg lacks the region any more.
    fn skip_unchanged(&self, calls: &Calls, legs: &mut LegSet) -> bool {
        let answer =
            |slot: Slot| self.changes[slot].filter(|_| calls.get(slot, legs) == Some(Call::Done));
        let answers: [_; SLOTS] = std::array::from_fn(answer);
        for (slot, own) in answers.into_iter().enumerate() {
            if let Some((own, sources)) = own.zip(answers[self.source])
                && let Some(session) = legs.session_mut(slot).filter(|it| self.is_view_of(it))
            {
                let end = if Guard::SearchTargets.applies(own < sources) {
                    own
                } else {
                    sources
                };
                session.stale.remove_all(self.region..end.max(self.region));
            }
        }
        legs.sessions()
            .all(|(_, it)| !it.lacks(self.region, self.view))
    }

    /// A leg may have gone on to the next view since the job began.
    fn is_view_of(&self, session: &Session) -> bool {
        Guard::KeepViewsApart.allows(session.view() == self.view)
    }

    /// Returns whether the source is still there.
    fn read<D>(&mut self, calls: &mut Calls, legs: &LegSet, cx: &mut Context<D>) -> bool {
        let (extent, view) = (self.region.within(legs.membership.size), self.view);
        let source = legs.session(self.source);
        if source.is_some_and(|it| it.covers(extent)) {
            // A block that the only leg cannot read must not keep the volume from getting another.
            let past_damage = legs.required_sessions().count() == 1;
            calls.send(
                self.source,
                Command::Read {
                    extent,
                    view,
                    past_damage,
                },
                legs,
                cx,
            );
            self.stage = Stage::Reading(extent);
        }
        source.is_some()
    }

    fn write<D: Clone>(
        &self,
        extent: Extent,
        data: &D,
        calls: &mut Calls,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> bool {
        // A leg that counts as in sync may become the source half-way through.
        let is_counted = (legs.required_sessions()).any(|(_, it)| it.lacks(self.region, self.view));
        let command = Command::Write(Write {
            extent,
            data: data.clone(),
            durable: false,
            atomic: Guard::CopyAtomically.applies(is_counted),
        });
        let is_target = |_, session: &Session| session.lacks(self.region, self.view);
        let progress = calls.fan_out(&command, is_target, legs, cx);
        if progress == Progress::Waiting {
            return false;
        }
        for slot in 0..SLOTS {
            let done = calls.get(slot, legs) == Some(Call::Done);
            if let Some(session) = legs
                .session_mut(slot)
                .filter(|it| done && self.is_view_of(it))
            {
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
