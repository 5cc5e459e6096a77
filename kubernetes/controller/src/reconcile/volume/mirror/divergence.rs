//! Fencing legs that have gone on in a lost history, and carrying out the user's choice among them.

use davit_api as api;
use davit_client::routes;
use davit_mirror::Change;
use davit_policy::Time;
use davit_policy::failover::divergence::Plan;
use davit_policy::failover::{self, ObservedHost};
use davit_policy::volume::Progress;
use davit_resources::{KEEP_LEG, Leg, Volume};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::commit::commit;
use crate::reconcile::volume::requests::send_briefly;
use crate::reconcile::volume::{VolumeReconciler, observe};
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::state::Context;

pub async fn isolate(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    progress: &mut Progress,
) -> Result<(), Error> {
    let (context, has_chosen) = (
        &*reconciler.context,
        observe::divergence(draft).choice.is_some(),
    );
    if draft.status.gaps.is_empty() && !has_chosen {
        return Ok(());
    }
    let hosts = context.observe_hosts(&draft.object, draft.status.uuid.unwrap_or_default());
    let on_hosts = Vec::from_iter(hosts.iter().filter_map(ObservedHost::as_leftover));
    match observe::divergence(draft).plan(&observe::legs(context, draft, &on_hosts)) {
        Plan::Keep(chosen, membership) => {
            for other in draft.status.legs.iter().filter(|it| it.node != chosen.node) {
                fence(context, draft, other).await?;
            }
            let now = Time::new(Timestamp::now());
            failover::adopt(
                &mut draft.status,
                &membership,
                &hosts,
                |node| context.host_of(node),
                now,
            );
            progress.is_pending = true;
            reconciler.save(draft).await?;
        }
        Plan::Isolate(legs) if legs.is_empty() && has_chosen => {
            let patch = json!({"metadata": {"annotations": {KEEP_LEG: null}}});
            draft.object = context.volumes.merge(&draft.object, patch).await?;
        }
        Plan::Isolate(legs) => {
            for leg in legs {
                fence(context, draft, &leg).await?;
                if draft.status.leg(leg.node).is_some() {
                    commit(reconciler, draft, Change::Remove(leg.node)).await?;
                }
                draft.status.leave_behind(leg);
            }
        }
    }
    Ok(())
}

/// Makes the leg a standby. As the head of its own history, it would serve beside the volume's.
async fn fence(context: &Context, draft: &Draft<'_, Volume>, leg: &Leg) -> Result<(), Error> {
    let observed = observe::leg(context, draft, leg);
    let Some((agent, found)) = context
        .running(&observed)
        .filter(|(_, it)| !it.replica.standby)
    else {
        return Ok(());
    };
    let body = api::VolumeSpec {
        size: api::Size(found.size),
        qos: found.qos,
        pool: found.pool.as_ref().and_then(|it| it.parse().ok()),
        replica: Some(api::Replica {
            standby: true,
            ..found.replica
        }),
        ..api::VolumeSpec::default()
    };
    send_briefly(&agent, routes::put_volume(found.uuid, &body)).await?;
    (agent.until(|it| {
        it.volumes
            .get(&found.uuid)
            .is_none_or(|it| it.replica.standby)
    }))
    .await;
    if let Some(cause) =
        observe::divergence(draft).awaited_choice(&observe::leg(context, draft, leg))
    {
        context
            .warn(&draft.object, cause.reason, cause.message)
            .await;
    }
    Ok(())
}
