//! Bringing each leg's clients and limits, and the volume's size, to what is desired.

use davit_api::{self as api, Authentication, VolumeChange};
use davit_client::{Call, routes};
use davit_mirror::Change;
use davit_policy::volume::{
    DesiredVolume, ObservedLeg, UNKNOWN, has_same_settings, min_legs, readiness,
};
use davit_resources::{Content, Leg, StoragePool};
use futures_util::future::join_all;
use serde_json::json;

use super::{Draft, desired, mirror, observe, placement, requests};
use crate::agents::{Agent, Report};
use crate::runtime::{Result, lock};

/// It is stored before any client is admitted, so that none is ever expelled for want of a leg.
pub async fn end_wait_for_legs(draft: &mut Draft<'_>) -> Result {
    let status = &draft.status;
    let legs = || observe::legs(draft, &status.legs);
    if status.awaits_legs() && min_legs::are_reached(status, &legs(), desired::min_legs(draft)) {
        draft.status.awaits_legs = None;
        draft.save().await?;
    }
    Ok(())
}

/// A size that cannot be had does not hold the other changes up. Only the head's failure counts:
/// another leg does not become head until it is updated.
pub async fn run(draft: &mut Draft<'_>) -> Result {
    follow_term(draft).await?;
    let pool = observe::pool(draft)?;
    let desired = desired::volume(draft, &pool);
    let legs = observe::legs(draft, draft.status.legs_and_arriving());
    let update = |leg| update_leg(draft, leg, &desired);
    let results = join_all(Vec::from_iter(legs.iter().map(update))).await;
    draft.progress.is_pending |= results.iter().any(Result::is_err);
    let of_head = (legs.iter().zip(results)).find(|(it, _)| draft.status.is_head(&it.leg));
    of_head.map_or(Ok(()), |(_, result)| result)?;
    grow(draft, &pool, &desired).await?;
    Ok(desired.invalid.map_or(Ok(()), Err)?)
}

/// Takes the role of a leg that has seen more swaps with its counterpart than the spec, which is
/// then an old one.
async fn follow_term(draft: &mut Draft<'_>) -> Result {
    let legs = observe::legs(draft, draft.status.legs_and_arriving());
    let newest =
        (legs.into_iter().filter_map(|it| Some(it.volume?.replica))).max_by_key(|it| it.term);
    if let Some(role) = newest.filter(|it| it.term > draft.object.spec.term.unwrap_or(0)) {
        let patch = json!({"spec": {"term": role.term, "standby": role.standby.then_some(true)}});
        draft.patch(patch).await?;
    }
    Ok(())
}

async fn update_leg(draft: &Draft<'_>, leg: &ObservedLeg, desired: &DesiredVolume) -> Result {
    let (volume, Some((agent, found))) = (&draft.object, draft.context.running(leg)) else {
        return Ok(());
    };
    if found.replica.term > volume.spec.term.unwrap_or(0) {
        return Err(UNKNOWN.into());
    }
    let has_spec_changed =
        (draft.status.observed_generation).is_some_and(|it| Some(it) != volume.metadata.generation);
    if desired.needs_update(found, has_spec_changed) {
        let mut body = requests::body(desired, found.size)?;
        if found.authentication != Authentication::None {
            body.dhchap = body.dhchap.or_else(|| requests::no_secrets(&agent));
        }
        let call = routes::put_volume(found.uuid, &body);
        change_leg(&agent, draft, &leg.leg, call).await?;
    }
    if volume.content() == Content::Used && !found.formatted {
        let change = VolumeChange {
            formatted: Some(true),
            ..VolumeChange::default()
        };
        let call = routes::change_volume(found.uuid, &change);
        change_leg(&agent, draft, &leg.leg, call).await?;
    }
    Ok(())
}

async fn grow(draft: &mut Draft<'_>, pool: &StoragePool, desired: &DesiredVolume) -> Result {
    let (context, present) = (draft.context, draft.status.size.unwrap_or_default());
    let head = observe::head(draft).ok_or(UNKNOWN)?;
    let Some((agent, found)) = context.running(&head) else {
        return Ok(());
    };
    // It may have grown just before it got a second leg.
    let size = desired::size(&draft.object, pool, present)?.max(found.size);
    if size <= present {
        return Ok(());
    }
    let cluster = observe::cluster(draft)?;
    {
        let mut ledger = lock(draft.ledger);
        let (quota, nodes) = placement::observe(draft, &ledger, pool, &cluster)?;
        quota.admit(&nodes, size - present.max(found.size))?;
        ledger.claim(&placement::key(&draft.object), &draft.status.legs, size);
    }
    if draft.status.legs.len() == 1 {
        let call = routes::put_volume(found.uuid, &requests::body(desired, size)?);
        return change_leg(&agent, draft, &head.leg, call).await;
    }
    mirror::commit(draft, Change::Grow(size)).await?;
    mirror::run(draft).await?;
    (agent.until(|it| it.volumes.get(&found.uuid).is_none_or(|it| it.size >= size))).await;
    Ok(())
}

/// Waits for the report too, or the next reconcile would bring the old state back.
async fn change_leg(
    agent: &Agent,
    draft: &Draft<'_>,
    leg: &Leg,
    call: Call<api::Volume>,
) -> Result {
    let answer = match draft.status.legs.len() {
        1 => agent.send(call).await?,
        _ => agent.send_briefly(call).await?,
    };
    if Some(answer.uuid) != draft.status.uuid {
        // The leg went just now, and the call has made an empty volume with its UUID for a name.
        (agent.delete_forcing(routes::delete_volume(answer.uuid))).await?;
        return Err(readiness::of_missing_leg(leg, agent.report().is_serving(leg.node)).into());
    }
    let is_same = |it: &api::Volume| has_same_settings(it, &answer);
    let shows = |it: &Report| it.volumes.get(&answer.uuid).is_some_and(is_same);
    agent.until(shows).await;
    // A status that says the spec is met must not describe the volume as it was before.
    Ok(shows(&agent.report()).then_some(()).ok_or(UNKNOWN)?)
}
