//! What the state and conditions of a volume or snapshot say of the observed facts.

use davit_api::{self as api, Code};
use uuid::Uuid;

use super::{
    GIVE_UP_LEG, Leg, LegState, MirrorStatus, ObservedLeg, Presence, UNKNOWN, VolumeState,
};
use crate::{Cause, Outcome, Reason};

/// For a call to an agent that has failed, with this code if the agent has refused it.
pub fn reason_for(code: Option<Code>) -> Reason {
    match code {
        Some(Code::InvalidField | Code::CannotChange | Code::CannotMove) => Reason::InvalidSpec,
        Some(Code::CannotShrink) => Reason::SizeOutOfRange,
        Some(Code::NoCapacity | Code::NodeSuspended) => Reason::NoCapacity,
        Some(Code::ThresholdReached) => Reason::ThresholdReached,
        Some(Code::PoolLimit) => Reason::PoolLimit,
        Some(Code::NodeOffline) => Reason::Offline,
        Some(Code::KeyUnavailable) => Reason::Locked,
        Some(Code::VolumeLost) => Reason::Lost,
        _ => Reason::AgentFailed,
    }
}

/// Of a leg that its agent lists.
pub fn of_leg(status: api::VolumeStatus, leg: &Leg) -> (VolumeState, Result<(), Cause>) {
    use VolumeState::{Locked, Lost, Offline, Online};
    let (state, reason, why) = match status {
        api::VolumeStatus::Online => return (Online, Ok(())),
        api::VolumeStatus::Locked => (Locked, Reason::Locked, "its key cannot be had"),
        api::VolumeStatus::Lost => (Lost, Reason::Lost, "its drive is missing or has failed"),
        api::VolumeStatus::Offline => (Offline, Reason::Offline, "its node is not online"),
    };
    (state, Err(reason.because(format!("{}: {why}", leg.host))))
}

/// Of a leg that its agent does not list.
pub fn of_missing_leg(leg: &Leg, is_node_serving: bool) -> Cause {
    let host = &leg.host;
    match is_node_serving {
        true => Reason::Lost.because(format!(
            "{host} does not have it; bring its drive back, or delete it to give up its data"
        )),
        false => Reason::Offline.because(format!("its node on {host} is not online")),
    }
}

/// Of a mirror whose head is online, and does not serve.
pub fn of_idle_head(status: &MirrorStatus, head: &Leg, legs: &[ObservedLeg]) -> Outcome {
    let in_sync = || legs.iter().filter(|it| it.is_in_sync());
    let is_headless =
        |leg: &ObservedLeg| leg.activity(status.epoch()).is_some_and(|it| it.headless);
    let why = match in_sync().find(|it| !it.presence.runs()) {
        Some(away) => format!("its head waits for the leg on {}", away.leg.host),
        // The head is taking over, unless it cannot reach a leg that the controller can.
        None if !in_sync().any(is_headless) => return UNKNOWN,
        None => format!("its head on {} cannot reach its legs", head.host),
    };
    Reason::Offline.because(why).into()
}

/// Of a mirror whose membership cannot change until the leg on `awaited` is heard. There is nothing
/// to say while no other in-sync leg runs, since the volume then waits anyway.
pub fn of_awaited_leg(legs: &[ObservedLeg], awaited: Uuid) -> Option<Outcome> {
    let awaited = legs.iter().find(|it| it.node() == awaited)?;
    legs.iter()
        .find(|it| it.is_in_sync() && it.presence.runs())?;
    let host = &awaited.leg.host;
    Some(match awaited.presence {
        Presence::Unknown => UNKNOWN,
        _ => may_be_newer(host, host).into(),
    })
}

/// `name` is that by which the user can give the leg up.
pub fn may_be_newer(place: &str, name: &str) -> Cause {
    Reason::Offline.because(format!(
        "its leg on {place} may be newer than those that are online; if it is gone for good, \
         annotate the volume with {GIVE_UP_LEG}={name}"
    ))
}

/// The state after a reconcile that has ended with this cause.
pub fn state(
    exists: bool,
    cause: Option<&Cause>,
    last: Option<VolumeState>,
) -> Option<VolumeState> {
    match cause.map(|it| it.reason) {
        _ if !exists => Some(VolumeState::Pending),
        Some(Reason::Offline) => Some(VolumeState::Offline),
        Some(Reason::Lost) => Some(VolumeState::Lost),
        _ => last,
    }
}

/// Why a volume is not redundant. `no_further_leg` says why no node can take one.
pub fn shortfall(
    status: &MirrorStatus,
    desired: usize,
    no_further_leg: Option<&str>,
) -> Option<Cause> {
    let count = status.in_sync().count();
    let first = |state| Some(&status.legs.iter().find(|leg| leg.state == state)?.host);
    let why = no_further_leg.unwrap_or("another is being made");
    let (reason, detail) = match (first(LegState::Out), first(LegState::Syncing)) {
        _ if count >= desired => return None,
        (Some(host), _) => (Reason::LegOut, format!("the one on {host} is out")),
        (_, Some(on)) => (Reason::Syncing, format!("the one on {on} is being copied")),
        _ => (Reason::LegMissing, why.to_owned()),
    };
    Some(reason.because(format!("{count} of {desired} legs are in sync; {detail}")))
}
