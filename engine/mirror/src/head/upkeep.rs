//! The jobs that end a resync, and that clear marks.

use super::calls::{Call, Calls, Tally};
use super::roster::{Roster, Seat};
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Command, MAX_LEGS, Region, Regions, Token, View};

/// Tells a leg that it has become equal to the source's snapshot, or to its live data.
pub struct Seal {
    pub seat: Seat,
    pub session: Token,
    pub view: View,
}

impl Seal {
    /// Returns whether it has ended.
    pub fn advance<D: Clone>(
        &self,
        calls: &mut Calls,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> bool {
        let command = match self.view {
            View::Live => Command::Vouch,
            View::Snapshot(id) => Command::Snapshot(id),
        };
        let tally = calls.fan_out(&command, |_, it| it.token == self.session, roster, turn);
        if tally == Tally::Done && roster.is_current(self.seat, self.session) {
            self.note(roster);
        }
        tally != Tally::Waiting
    }

    fn note(&self, roster: &mut Roster) {
        let marked = roster.marked.clone();
        match (roster.session_mut(self.seat), self.view) {
            (Some(session), View::Live) => session.whole = true,
            (Some(session), View::Snapshot(id)) => {
                session.missed.retain(|missed| *missed != id);
                session.snapshots.push(id);
                session.stale = marked;
            }
            (None, _) => {}
        }
    }
}

/// Clears the marks of idle regions. Writes wait only for its second stage.
pub enum Sweep {
    Flushing,
    Unmarking(Regions),
}

impl Sweep {
    pub fn unmarks(&self, region: Region) -> bool {
        matches!(self, Self::Unmarking(regions) if regions.contains(region))
    }

    /// Returns whether it has ended.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> bool {
        // A leg that has connected since keeps its marks.
        if let Self::Unmarking(regions) = self {
            if (0..MAX_LEGS).any(|seat| matches!(calls.get(seat, roster), Some(Call::Failed(_)))) {
                roster.marked.add(regions);
            }
            return !calls.are_in_flight(roster);
        }
        let is_asked = |_, _: &_| Guard::FlushBeforeUnmarking.is_on();
        match calls.fan_out(&Command::Flush, is_asked, roster, turn) {
            Tally::Waiting => false,
            Tally::Done if !roster.idle.is_empty() => {
                let regions = std::mem::take(&mut roster.idle);
                roster.marked.subtract(&regions);
                for (seat, _) in roster.sessions() {
                    calls.send(seat, Command::Unmark(regions.clone()), roster, turn);
                }
                *self = Self::Unmarking(regions);
                false
            }
            Tally::Done | Tally::Failed(_) => true,
        }
    }
}
