//! The jobs that a client waits for.

use super::calls::{Call, Calls, Tally};
use super::job::Ending;
use super::link::Session;
use super::roster::{Roster, Seat};
use super::{Failure, Outcome};
use crate::guard::Guard;
use crate::turn::Turn;
use crate::{Command, Extent, Fault, Regions, SnapshotId, View};

pub struct Read {
    pub extent: Extent,
}

impl Read {
    /// Asks one leg after another, its own first, until one has the data.
    pub fn advance<D>(
        &self,
        calls: &mut Calls,
        data: &mut Option<D>,
        roster: &Roster,
        turn: &mut Turn<D>,
    ) -> Ending<D> {
        if let Some(data) = data.take() {
            return Some(Ok(Outcome::Data(data)));
        }
        if calls.are_in_flight(roster) {
            return None;
        }
        let (extent, view) = (self.extent, View::Live);
        let is_untried = |(seat, session): &(Seat, &Session)| {
            calls.get(*seat, roster).is_none()
                && Guard::ReadCurrentLegsOnly.allows(!session.stale.contains(extent.region()))
        };
        let untried = roster.required_sessions().filter(is_untried);
        let Some((seat, session)) = untried.max_by_key(|(seat, _)| roster.is_own(*seat)) else {
            return Some(Err(Fault::Drive.into()));
        };
        if session.covers(extent) {
            calls.send(seat, Command::Read { extent, view }, roster, turn);
        }
        None
    }
}

pub struct Write<D> {
    pub extent: Extent,
    pub data: D,
    pub durable: bool,
}

impl<D: Clone> Write<D> {
    pub fn advance(
        &mut self,
        calls: &mut Calls,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> Ending<D> {
        // If the others lose power too, nobody can tell that a leg in doubt is the one that has it.
        let in_doubt = roster.required_sessions().any(|(_, it)| !it.whole);
        if Guard::WriteThroughWhileInDoubt.objects(in_doubt && !self.durable) {
            if calls.are_in_flight(roster) {
                return None;
            }
            calls.forget();
            self.durable = true;
        }
        let command = Command::Write {
            extent: self.extent,
            data: self.data.clone(),
            durable: self.durable,
        };
        let has_it = |(seat, _)| calls.get(seat, roster) == Some(Call::Done);
        if Guard::AwaitEveryLeg.is_off() && roster.required_sessions().any(has_it) {
            return Some(Ok(Outcome::Done));
        }
        let tally = calls.fan_out(&command, is_live, roster, turn);
        if Guard::CopyAfterFailedWrite.objects(matches!(tally, Tally::Failed(_))) {
            let mut written = Regions::default();
            written.insert(self.extent.region());
            roster.doubt(&written);
        }
        ending(tally)
    }
}

pub fn flush<D: Clone>(calls: &mut Calls, roster: &mut Roster, turn: &mut Turn<D>) -> Ending<D> {
    if Guard::CopyBeforeFlushing.objects(!roster.required_legs_are_equal()) {
        return None;
    }
    ending(calls.fan_out(&Command::Flush, is_live, roster, turn))
}

pub struct Snapshot {
    pub serial: u128,
    /// Once the legs have been told.
    pub id: Option<SnapshotId>,
}

impl Snapshot {
    /// It holds back writes and copies, so it must not wait for a leg to be mended.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        roster: &mut Roster,
        turn: &mut Turn<D>,
    ) -> Ending<D> {
        let id = self.id.unwrap_or(SnapshotId {
            epoch: roster.record.epoch,
            serial: self.serial,
            size: roster.record.size,
        });
        if self.id.replace(id).is_none() {
            if Guard::CopyBeforeSnapshot.objects(!roster.required_legs_are_equal()) {
                return Some(Err(Failure::Unsettled));
            }
            for (seat, _) in roster.required_sessions() {
                calls.send(seat, Command::Snapshot(id), roster, turn);
            }
        }
        if calls.are_in_flight(roster) {
            return None;
        }
        let mut result = Ok(Outcome::Snapshot(id));
        for seat in roster
            .required_sessions()
            .map(|it| it.0)
            .collect::<Vec<_>>()
        {
            match (calls.get(seat, roster), roster.session_mut(seat)) {
                (Some(Call::Done), Some(session)) => session.snapshots.push(id),
                (Some(Call::Failed(fault)), _) => result = Err(fault.into()),
                _ => result = Err(Failure::Unsettled),
            }
        }
        Some(result)
    }
}

/// A leg that is still taking old snapshots gets no new writes.
fn is_live(_: Seat, session: &Session) -> bool {
    session.view() == View::Live
}

fn ending<D>(tally: Tally) -> Ending<D> {
    match tally {
        Tally::Waiting => None,
        Tally::Done => Some(Ok(Outcome::Done)),
        Tally::Failed(fault) => Some(Err(fault.into())),
    }
}
