//! Bringing each leg's clients and limits, and the volume's size, to what is desired.

use davit_api::{self as api, Authentication, VolumeChange};
use davit_client::{Call, routes};
use davit_mirror::Change;
use davit_policy::volume::{DesiredVolume, ObservedLeg, Progress, UNKNOWN, min_legs, readiness};
use davit_resources::{Content, Leg, StoragePool, Volume};
use futures_util::future::join_all;
use serde_json::json;

use super::{VolumeReconciler, desired, mirror, observe, placement, requests};
use crate::agents::{Agent, Report};
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::runtime::sync::lock;
use crate::state::Context;

/// It is stored before any client is admitted, so that none is ever expelled for want of a leg.
pub async fn end_wait_for_legs(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
) -> Result<(), Error> {
    let (context, status) = (&*reconciler.context, &draft.status);
    let legs = || observe::legs(context, draft, &status.legs);
    if status.awaits_legs()
        && min_legs::are_reached(status, &legs(), desired::min_legs(context, draft))
    {
        draft.status.awaits_legs = None;
        reconciler.save(draft).await?;
    }
    Ok(())
}

/// A size that cannot be had does not hold the other changes up. Only the head's failure counts:
/// another leg does not become head until it is updated.
pub async fn run(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> Result<(), Error> {
    let context = &*reconciler.context;
    follow_term(context, draft).await?;
    let pool = observe::pool(context, &draft.object)?;
    let desired = desired::volume(reconciler, draft, &pool);
    let legs = observe::legs(context, draft, draft.status.legs_and_arriving());
    let updates = Vec::from_iter(
        legs.iter()
            .map(|leg| update_leg(context, draft, leg, &desired)),
    );
    let results = join_all(updates).await;
    progress.is_pending |= results.iter().any(Result::is_err);
    let of_head = (legs.iter().zip(results)).find(|(it, _)| draft.status.is_head(&it.leg));
    of_head.map_or(Ok(()), |(_, result)| result)?;
    grow(reconciler, draft, progress, &pool, &desired).await?;
    Ok(desired.invalid.map_or(Ok(()), Err)?)
}

/// Takes the role of a leg that has seen more swaps with its counterpart than the spec, which is
/// then an old one.
async fn follow_term(context: &Context, draft: &mut Draft<'_, Volume>) -> Result<(), Error> {
    let legs = observe::legs(context, draft, draft.status.legs_and_arriving());
    let newest =
        (legs.into_iter().filter_map(|it| Some(it.volume?.replica))).max_by_key(|it| it.term);
    if let Some(role) = newest.filter(|it| it.term > draft.object.spec.term.unwrap_or(0)) {
        let patch = json!({"spec": {"term": role.term, "standby": role.standby.then_some(true)}});
        draft.object = context.volumes.merge(&draft.object, patch).await?;
    }
    Ok(())
}

async fn update_leg(
    context: &Context,
    draft: &Draft<'_, Volume>,
    leg: &ObservedLeg,
    desired: &DesiredVolume,
) -> Result<(), Error> {
    let (volume, Some((agent, found))) = (&draft.object, context.running(leg)) else {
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
        change_leg(
            &agent,
            draft,
            &leg.leg,
            routes::put_volume(found.uuid, &body),
        )
        .await?;
    }
    if volume.content() == Content::Used && !found.formatted {
        let change = VolumeChange {
            formatted: Some(true),
            ..VolumeChange::default()
        };
        change_leg(
            &agent,
            draft,
            &leg.leg,
            routes::change_volume(found.uuid, &change),
        )
        .await?;
    }
    Ok(())
}

async fn grow(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
    pool: &StoragePool,
    desired: &DesiredVolume,
) -> Result<(), Error> {
    let (context, present) = (&*reconciler.context, draft.status.size.unwrap_or_default());
    let head = observe::head(context, draft).ok_or(UNKNOWN)?;
    let Some((agent, found)) = context.running(&head) else {
        return Ok(());
    };
    // It may have grown just before it got a second leg.
    let size = desired::size(&draft.object, pool, present)?.max(found.size);
    if size <= present {
        return Ok(());
    }
    let cluster = observe::cluster(context, &draft.object)?;
    {
        let mut ledger = lock(&reconciler.ledger);
        let (quota, nodes) = placement::observe(context, &ledger, draft, pool, &cluster)?;
        quota.admit(&nodes, size - present.max(found.size))?;
        ledger.claim(&placement::key(&draft.object), &draft.status.legs, size);
    }
    if draft.status.legs.len() == 1 {
        let call = routes::put_volume(found.uuid, &requests::body(desired, size)?);
        return change_leg(&agent, draft, &head.leg, call).await;
    }
    mirror::commit(reconciler, draft, Change::Grow(size)).await?;
    mirror::run(reconciler, draft, progress).await?;
    (agent.until(|it| it.volumes.get(&found.uuid).is_none_or(|it| it.size >= size))).await;
    Ok(())
}

/// Waits for the report too, or the next reconcile would bring the old state back.
async fn change_leg(
    agent: &Agent,
    draft: &Draft<'_, Volume>,
    leg: &Leg,
    call: Call<api::Volume>,
) -> Result<(), Error> {
    let answer = match draft.status.legs.len() {
        1 => agent.send(call).await?,
        _ => requests::send_briefly(agent, call).await?,
    };
    if Some(answer.uuid) != draft.status.uuid {
        // The leg went just now, and the call has made an empty volume with its UUID for a name.
        agent
            .delete_forcing(routes::delete_volume(answer.uuid))
            .await?;
        return Err(readiness::of_missing_leg(leg, agent.report().is_serving(leg.node)).into());
    }
    let is_same = |it: &api::Volume| {
        (it.size, it.qos, it.formatted, it.replica)
            == (answer.size, answer.qos, answer.formatted, answer.replica)
            && (&it.allowed_hosts, it.authentication)
                == (&answer.allowed_hosts, answer.authentication)
            && (&it.dhchap_id, it.secrets_unreadable)
                == (&answer.dhchap_id, answer.secrets_unreadable)
    };
    let shows = |it: &Report| it.volumes.get(&answer.uuid).is_some_and(is_same);
    agent.until(shows).await;
    // A status that says the spec is met must not describe the volume as it was before.
    Ok(shows(&agent.report()).then_some(()).ok_or(UNKNOWN)?)
}
