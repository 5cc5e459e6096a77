//! The jobs that a client waits for.

use davit_types::membership::SnapshotId;
use uuid::Uuid;

use super::calls::{Call, Calls, Progress};
use super::leg_set::{LegSet, Slot};
use super::link::Session;
use crate::{
    Command, Context, DriveError, Extent, Guard, RegionSet, RequestError, Response, View, Write,
};

/// `None` while the job goes on.
pub type Completion<D> = Option<Result<Response<D>, RequestError>>;

/// Asks one leg after another, the head's own first, until one has the data.
pub fn read<D>(
    extent: Extent,
    calls: &mut Calls,
    data: &mut Option<D>,
    legs: &LegSet,
    cx: &mut Context<D>,
) -> Completion<D> {
    if let Some(data) = data.take() {
        return Some(Ok(Response::Data(data)));
    }
    if calls.are_in_flight(legs) {
        return None;
    }
    let view = View::Live;
    let is_untried = |(slot, session): &(Slot, &Session)| {
        calls.get(*slot, legs).is_none()
            && Guard::ReadCurrentLegsOnly.allows(!session.stale.contains(extent.region()))
    };
    let untried = legs.required_sessions().filter(is_untried);
    let Some((slot, session)) = untried.max_by_key(|(slot, _)| legs.is_own(*slot)) else {
        return Some(Err(DriveError::Io.into()));
    };
    if session.covers(extent) {
        calls.send(
            slot,
            Command::Read {
                extent,
                view,
                past_damage: false,
            },
            legs,
            cx,
        );
    }
    None
}

impl<D: Clone> Write<D> {
    pub(super) fn advance(
        &mut self,
        calls: &mut Calls,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> Completion<D> {
        // If the other legs lose power too, nobody can tell that the unclean leg is the one with
        // the write.
        let has_unclean_leg = legs.required_sessions().any(|(_, it)| !it.clean);
        if Guard::WriteThroughWhileUnclean.applies(has_unclean_leg && !self.durable) {
            if calls.are_in_flight(legs) {
                return None;
            }
            calls.reset();
            self.durable = true;
        }
        let command = Command::Write(self.clone());
        let has_it = |(slot, _)| calls.get(slot, legs) == Some(Call::Done);
        if Guard::AwaitEveryLeg.is_off() && legs.required_sessions().any(has_it) {
            return Some(Ok(Response::Done));
        }
        let progress = calls.fan_out(&command, is_live, legs, cx);
        if Guard::CopyAfterFailedWrite.applies(matches!(progress, Progress::Failed(_))) {
            let mut written = RegionSet::default();
            written.insert(self.extent.region());
            legs.mark_stale(&written);
        }
        completion(progress)
    }
}

pub fn flush<D: Clone>(calls: &mut Calls, legs: &mut LegSet, cx: &mut Context<D>) -> Completion<D> {
    if Guard::CopyBeforeFlushing.applies(!legs.required_legs_are_equal()) {
        return None;
    }
    completion(calls.fan_out(&Command::Flush, is_live, legs, cx))
}

pub struct Snapshot {
    pub uuid: Uuid,
    /// Set once the legs have been called.
    pub id: Option<SnapshotId>,
}

impl Snapshot {
    /// A snapshot holds back writes and copies, so it must not wait for a leg to be repaired.
    pub fn advance<D: Clone>(
        &mut self,
        calls: &mut Calls,
        legs: &mut LegSet,
        cx: &mut Context<D>,
    ) -> Completion<D> {
        let id = self.id.unwrap_or(SnapshotId {
            epoch: legs.membership.epoch,
            uuid: self.uuid,
            size: legs.membership.size,
        });
        if self.id.replace(id).is_none() {
            if Guard::CopyBeforeSnapshot.applies(!legs.required_legs_are_equal()) {
                return Some(Err(RequestError::Resyncing));
            }
            for (slot, _) in legs.required_sessions() {
                calls.send(slot, Command::Snapshot(id), legs, cx);
            }
        }
        if calls.are_in_flight(legs) {
            return None;
        }
        let mut result = Ok(Response::Snapshot(id));
        for slot in legs.required_sessions().map(|it| it.0).collect::<Vec<_>>() {
            match (calls.get(slot, legs), legs.session_mut(slot)) {
                (Some(Call::Done), Some(session)) => session.snapshots.push(id),
                (Some(Call::Failed(fault)), _) => result = Err(fault.into()),
                _ => result = Err(RequestError::Resyncing),
            }
        }
        Some(result)
    }
}

/// A leg that is still taking old snapshots gets no new writes.
fn is_live(_: Slot, session: &Session) -> bool {
    session.view() == View::Live
}

fn completion<D>(progress: Progress) -> Completion<D> {
    match progress {
        Progress::Waiting => None,
        Progress::Done => Some(Ok(Response::Done)),
        Progress::Failed(fault) => Some(Err(fault.into())),
    }
}
