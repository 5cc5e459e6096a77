//! Fencing legs that have gone on in a lost history, and carrying out the user's choice among them.

use davit_api as api;
use davit_client::routes;
use davit_mirror::Change;

use davit_policy::Cause;
use davit_policy::failover::ObservedHost;
use davit_policy::failover::divergence::Plan;
use davit_policy::volume::Progress;
use davit_resources::{KEEP_LEG, Leg};

use super::commit::commit;
use crate::actions::membership;
use crate::reconcile::volume::{Draft, Volumes, observe};
use crate::runtime::Result;
use crate::state::Context;

pub async fn isolate(this: &Volumes, draft: &mut Draft<'_>, progress: &mut Progress) -> Result {
    let context = &*this.context;
    let has_chosen = observe::divergence(draft).choice.is_some();
    if draft.status.gaps.is_empty() && !has_chosen {
        return Ok(());
    }
    let hosts = context.observe_hosts(&draft.object, draft.status.uuid.unwrap_or_default());
    let on_hosts = Vec::from_iter(hosts.iter().filter_map(ObservedHost::as_leftover));
    match observe::divergence(draft).plan(&observe::legs(context, draft, &on_hosts)) {
        Plan::Keep(chosen, next) => {
            for other in draft.status.legs.iter().filter(|it| it.node != chosen.node) {
                fence(context, draft, other).await?;
            }
            membership::adopt(context, &mut draft.status, &next, &hosts);
            progress.is_pending = true;
            this.save(draft).await?;
        }
        Plan::Isolate(legs) if legs.is_empty() => draft.annotate(KEEP_LEG, None).await?,
        Plan::Isolate(legs) => {
            for leg in legs {
                fence(context, draft, &leg).await?;
                if draft.status.leg(leg.node).is_some() {
                    commit(this, draft, Change::Remove(leg.node)).await?;
                }
                draft.status.leave_behind(leg);
            }
        }
    }
    Ok(())
}

/// Makes the leg a standby. As the head of its own history, it would serve beside the volume's.
async fn fence(context: &Context, draft: &Draft<'_>, leg: &Leg) -> Result {
    let observed = observe::leg(context, draft, leg);
    let running = context.running(&observed);
    let Some((agent, found)) = running.filter(|(_, it)| !it.replica.standby) else {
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
    (agent.send_briefly(routes::put_volume(found.uuid, &body))).await?;
    (agent.until_volume(found.uuid, |it| it.is_none_or(|it| it.replica.standby))).await;
    let observed = observe::leg(context, draft, leg);
    if let Some(Cause { reason, message }) = observe::divergence(draft).awaited_choice(&observed) {
        context.warn(&draft.object, reason, message).await;
    }
    Ok(())
}
