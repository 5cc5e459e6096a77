//! Stores a slot's progress, with the fields that explain it to the user.

use std::time::Duration;

use davit_policy::replication::{Role, SlotProgress, SlotState, describe};
use davit_policy::{Cause, Reason};
use davit_resources::Direction;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::Draft;
use super::copies::Copies;
use crate::runtime::{READY, Result, conditions, is_deleted};
use crate::state::Context;

/// A status is not written for a smaller change of the lag alone.
pub const LAG_STEP: Duration = Duration::from_secs(30);

pub async fn save(context: &Context, draft: &mut Draft<'_>, blocked: Option<&Cause>) -> Result {
    let copies = (draft.status.progress.as_ref()).map(|it| Copies::new(context, &draft.object, it));
    let blocked = (blocked.cloned()).or_else(|| excluded_worker(copies.as_ref()?));
    explain(draft, copies.as_ref(), blocked);
    let before = draft.save().await?;
    let (slot, status) = (&draft.object, &draft.status);
    let entered = status.state.filter(|_| before.state != status.state);
    if let Some((reason, note)) = entered.and_then(SlotState::event) {
        context.note(slot, reason, note).await;
    }
    let changed = conditions::changed(&before.conditions, &status.conditions, READY);
    if let Some(bad) = changed.filter(|it| it.status == "False" && it.reason != Reason::Attaching) {
        context.warn(slot, "Error", &bad.message).await;
    }
    Ok(())
}

fn explain(draft: &mut Draft, copies: Option<&Copies>, blocked: Option<Cause>) {
    let (status, progress) = (&mut draft.status, copies.map(|it| &it.progress));
    // While a round is attempted again, its last failure stands.
    let failure = progress.and_then(|it| it.round.as_ref()?.failure.as_ref());
    let blocked = blocked.or(failure.map(|why| Reason::DeliveryFailed.because(why)));
    let state = match is_deleted(&draft.object) {
        true => SlotState::Detaching,
        false => SlotState::of(progress, blocked.is_some()),
    };
    let base = progress.and_then(|it| it.base.as_ref());
    let is_on_target = progress.is_some_and(|it| !it.is_source_primary());
    let uuid = progress.map(|it| it.uuid.to_string());
    let nqn = copies.and_then(|it| it.volume(Role::Primary)?.status.as_ref()?.nqn.clone());
    status.state = Some(state);
    status.direction = Some(match is_on_target {
        true => Direction::Target,
        false => Direction::Source,
    });
    status.target_lvol_id = uuid.clone().filter(|_| is_on_target || base.is_some());
    status.source_lvol_id =
        uuid.filter(|_| progress.is_some_and(|it| !is_on_target || it.standby.is_some()));
    status.target_nqn = nqn.or(status.target_nqn.take()).filter(|_| is_on_target);
    if base.is_some() || !is_on_target {
        status.last_replicated_at = base.map(|it| Time(it.taken_at.0));
    }
    let stage = progress.and_then(SlotProgress::stage).map(describe);
    let message = blocked.as_ref().map(|it| it.message.as_str()).or(stage);
    status.message = message.map(davit_policy::shortened);
    status.observed_generation = draft.object.metadata.generation;
    let attaching = Reason::Attaching.because("the first snapshot has not arrived yet");
    let cause = blocked.or((state == SlotState::Attaching).then_some(attaching));
    draft.set_condition(READY, cause.as_ref());

    let lag = base.filter(|_| !is_on_target);
    let lag = lag.map(|it| it.taken_at.age(conditions::now().0).as_secs().cast_signed());
    let is_near = |(old, new): (i64, i64)| old.abs_diff(new) < LAG_STEP.as_secs();
    let is_unchanged = draft.object.status.as_ref() == Some(&draft.status);
    if !is_unchanged || !draft.status.lag_seconds.zip(lag).is_some_and(is_near) {
        draft.status.lag_seconds = lag;
    }
}

/// A worker of the claim that the standby's pool would refuse after a failover.
fn excluded_worker(copies: &Copies) -> Option<Cause> {
    if copies.progress.base.is_none() || copies.progress.switch.is_some() {
        return None;
    }
    let (primary, standby) = (copies.volume(Role::Primary)?, copies.volume(Role::Standby)?);
    let pool = copies.context.pools.beside(&*standby, &standby.spec.pool)?;
    let allowed = Some(&pool.spec.allowed_nodes).filter(|it| !it.is_empty())?;
    let mut workers = primary.spec.attachments.keys();
    let worker = workers.find(|worker| allowed.iter().all(|it| it.trim() != *worker))?;
    Some(Reason::WorkerNotAllowed.because(format!(
        "after a failover {worker} could not connect; add it to `allowedNodes` of the pool {}",
        pool.name_any()
    )))
}
