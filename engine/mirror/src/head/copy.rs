//! Copies one region from the source to the legs that may lack it.

use super::calls::{Call, Calls, Tally};
use super::link::Session;
use super::roster::{Roster, Seat};
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Command, Extent, MAX_LEGS, Region, View};

pub struct Copy {
    pub region: Region,
    pub view: View,
    stage: Stage,
}

#[derive(Clone, Copy)]
enum Stage {
    New,
    Reading(Origin),
    Writing(Origin),
}

#[derive(Clone, Copy)]
struct Origin {
    source: Seat,
    election: u64,
    extent: Extent,
}

impl Copy {
    pub fn new(region: Region, view: View) -> Self {
        let stage = Stage::New;
        Self {
            region,
            view,
            stage,
        }
    }

    /// Returns whether it has ended. What it has not mended is picked again.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        data: &mut Option<D>,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> bool {
        match (self.stage, &data) {
            (Stage::New, _) => {
                self.read(calls, roster, turn);
                false
            }
            (Stage::Reading(origin) | Stage::Writing(origin), _)
                if Guard::DistrustOldCopies.objects(origin.election != roster.elections) =>
            {
                !calls.are_in_flight(roster)
            }
            (Stage::Reading(origin), Some(_)) => {
                calls.forget();
                self.stage = Stage::Writing(origin);
                self.advance(calls, data, roster, turn)
            }
            (Stage::Writing(origin), Some(data)) => self.write(origin, data, calls, roster, turn),
            (Stage::Reading(origin) | Stage::Writing(origin), None) => {
                if let Some(Call::Failed(_)) = calls.get(origin.source, roster) {
                    self.give_up_a_side(origin.source, roster, turn);
                }
                !calls.are_in_flight(roster)
            }
        }
    }

    fn read<D>(&mut self, calls: &mut Calls, roster: &Roster, turn: &mut Turn<D>) {
        let (extent, view) = (self.region.within(roster.record.size), self.view);
        let has_grown = |seat: &Seat| roster.session(*seat).is_some_and(|it| it.covers(extent));
        if let Some(source) = roster.source().filter(has_grown) {
            calls.send(source, Command::Read { extent, view }, roster, turn);
            self.stage = Stage::Reading(Origin {
                source,
                election: roster.elections,
                extent,
            });
        }
    }

    fn write<D: Clone>(
        &self,
        origin: Origin,
        data: &D,
        calls: &mut Calls,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> bool {
        let command = Command::Write {
            extent: origin.extent,
            data: data.clone(),
            durable: false,
        };
        let is_target = |_, session: &Session| session.lacks(self.region, self.view);
        let tally = calls.fan_out(&command, is_target, roster, turn);
        if tally == Tally::Waiting {
            return false;
        }
        // A leg may have gone on to the next view meanwhile.
        let is_mended = |it: &&mut Session| Guard::KeepViewsApart.allows(it.view() == self.view);
        for seat in 0..MAX_LEGS {
            let done = calls.get(seat, roster) == Some(Call::Done);
            if let Some(session) = roster.session_mut(seat).filter(|it| done && is_mended(it)) {
                session.stale.remove(self.region);
            }
        }
        true
    }

    /// Flushes would wait for ever for a region that the source cannot read.
    fn give_up_a_side<D>(&self, source: Seat, roster: &mut Roster, turn: &Turn<D>) {
        if roster.can_spare(source) {
            return roster.give_up(source, turn);
        }
        for seat in 0..MAX_LEGS {
            let is_target = roster
                .session(seat)
                .is_some_and(|it| it.lacks(self.region, self.view));
            if is_target && roster.can_spare(seat) {
                roster.give_up(seat, turn);
            }
        }
    }
}
