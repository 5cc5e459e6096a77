//! What a slot's record means to its user. Nothing here looks beyond its arguments.

use std::time::Duration;

use davit_policy::Reason;
use davit_resources::{
    Direction, ReplicationAction, ReplicationSlot, ReplicationSlotStatus, Shipping, SlotState,
    Stance, SwitchStage,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::course::Rest;
use crate::runtime::conditions::{self, READY};
use crate::runtime::object::is_deleted;

/// A status is not written for a smaller change of the lag alone.
pub const LAG_STEP: Duration = Duration::from_secs(30);
pub const ATTACHING: Reason = Reason::Attaching;

pub fn write(
    status: &mut ReplicationSlotStatus,
    slot: &ReplicationSlot,
    rest: &Rest,
    nqn: Option<String>,
    now: &Time,
) {
    let shipping = status.shipping.as_ref();
    let base = shipping.and_then(|it| it.base.as_ref());
    // While it is being tried again, the last failure stands.
    let failure = shipping.and_then(|it| it.round.as_ref()?.failure.as_ref());
    let trouble = match rest {
        Rest::Troubled(obstacle) => Some(obstacle.clone()),
        _ => failure.map(|why| Reason::DeliveryFailed.because(why)),
    };
    let state = match is_deleted(slot) {
        true => SlotState::Detaching,
        false => state(shipping, trouble.is_some()),
    };
    let is_on_target = shipping.is_some_and(|it| it.stance != Stance::Source);
    let uuid = shipping.map(|it| it.uuid.to_string());
    status.state = Some(state);
    status.direction = Some(if is_on_target {
        Direction::Target
    } else {
        Direction::Source
    });
    status.target_lvol_id = uuid.clone().filter(|_| is_on_target || base.is_some());
    status.source_lvol_id =
        uuid.filter(|_| shipping.is_some_and(|it| !is_on_target || it.standby.is_some()));
    status.target_nqn = nqn.or(status.target_nqn.take()).filter(|_| is_on_target);
    if base.is_some() || !is_on_target {
        status.last_replicated_at = base.map(|it| it.taken_at.clone());
    }
    let stage = shipping.and_then(|it| Some(it.switch.as_ref()?.stage));
    status.message = (trouble
        .as_ref()
        .map(|it| conditions::shortened(&it.message)))
    .or(stage.map(|it| doing(it).to_owned()));
    let lag = base
        .filter(|_| !is_on_target)
        .map(|it| conditions::age(&it.taken_at, now));
    let lag = lag.map(|it| it.as_secs().cast_signed());

    let unready = "its first snapshot has not arrived yet";
    let obstacle = trouble.or((state == SlotState::Attaching).then(|| ATTACHING.because(unready)));
    let generation = slot.metadata.generation;
    conditions::set_unless(&mut status.conditions, generation, READY, obstacle.as_ref());
    status.observed_generation = generation;
    let is_near = |(old, new): (i64, i64)| old.abs_diff(new) < LAG_STEP.as_secs();
    if slot.status.as_ref() != Some(status) || !status.lag_seconds.zip(lag).is_some_and(is_near) {
        status.lag_seconds = lag;
    }
}

fn state(shipping: Option<&Shipping>, is_troubled: bool) -> SlotState {
    let switch = shipping.and_then(|it| it.switch.as_ref());
    match (shipping.map(|it| it.stance), switch.map(|it| it.action)) {
        (_, Some(ReplicationAction::Migration)) => SlotState::CutoverPending,
        (Some(Stance::FailedOver), _) => SlotState::FailedOver,
        (Some(Stance::CutOver), _) => SlotState::CutoverDone,
        _ if shipping.is_some_and(|it| it.base.is_some()) => SlotState::Replicating,
        _ if is_troubled => SlotState::Error,
        _ => SlotState::Attaching,
    }
}

fn doing(stage: SwitchStage) -> &'static str {
    match stage {
        SwitchStage::Repairing => "making sure that the standby holds a whole snapshot",
        SwitchStage::CatchingUp => "sending what has changed",
        SwitchStage::Connecting => "waiting for the clients to connect to the standby's paths",
        SwitchStage::Freezing | SwitchStage::Finishing => "sending the rest, while I/O waits",
        SwitchStage::Promoting | SwitchStage::Settling => "swapping the roles",
    }
}

/// The reason and note of the Event that a change of state is worth.
pub fn news(
    old: &ReplicationSlotStatus,
    new: &ReplicationSlotStatus,
) -> Option<(&'static str, &'static str)> {
    Some(match new.state.filter(|_| old.state != new.state)? {
        SlotState::Replicating => ("Replicating", "the target holds a whole snapshot"),
        SlotState::CutoverPending => ("CutoverPending", "the cutover has begun"),
        SlotState::CutoverDone => ("CutoverDone", "the target is primary"),
        SlotState::FailedOver => ("FailedOver", "the target is primary"),
        SlotState::Attaching | SlotState::Detaching | SlotState::Error => return None,
    })
}
