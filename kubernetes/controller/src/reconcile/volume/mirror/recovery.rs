//! Catching up with the hosts, since Kubernetes can go back in time: adopting their newer membership
//! and size, and fencing legs that have gone on in a lost history.

use davit_api as api;
use davit_api::membership::Membership;
use davit_client::routes;
use davit_mirror::Change;
use davit_mirror::history::Freshness;
use davit_policy::failover::divergence::Plan;
use davit_policy::failover::{self, ObservedHost};
use davit_policy::volume::{readiness, size};
use davit_policy::{Cause, Outcome};
use davit_resources::{Bytes, KEEP_LEG, Leg};
use serde_json::json;

use super::commit::commit;
use crate::actions::membership;
use crate::reconcile::volume::{Draft, observe};
use crate::runtime::Result;

/// Returns what the user must be told if the membership cannot be trusted yet.
pub async fn catch_up(draft: &mut Draft<'_>) -> Result<Option<Outcome>> {
    let in_doubt = recover(draft).await?;
    isolate_diverged_legs(draft).await?;
    Ok(in_doubt)
}

pub async fn recover(draft: &mut Draft<'_>) -> Result<Option<Outcome>> {
    loop {
        let observed = draft.context.observe_mirror(&draft.object, &draft.status);
        follow_growth(draft, &observed.hosts).await?;
        match failover::freshness(&draft.status, &observed) {
            Freshness::Current => return Ok(None),
            Freshness::Awaits(node) => return Ok(readiness::of_awaited_leg(&observed.legs, node)),
            Freshness::Superseded(newer) => adopt(draft, &newer, &observed.hosts).await?,
        }
    }
}

pub async fn adopt(draft: &mut Draft<'_>, newer: &Membership, hosts: &[ObservedHost]) -> Result {
    let context = draft.context;
    let old = draft.status.epoch();
    membership::adopt(context, &mut draft.status, newer, hosts);
    follow_growth(draft, hosts).await?;
    draft.save().await?;
    let text = format!(
        "its membership of epoch {old} was out of date, and the agents' has taken its place"
    );
    context.warn(&draft.object, "RecordRecovered", text).await;
    Ok(())
}

/// The spec has gone back in time too, and would now ask the volume to shrink.
pub async fn follow_growth(draft: &mut Draft<'_>, hosts: &[ObservedHost]) -> Result {
    let sizes = hosts.iter().filter_map(|it| Some(it.leg.as_ref()?.1.size));
    let stored = draft.object.status.as_ref().and_then(|it| it.size);
    let grown = (sizes.max().max(draft.status.size)).filter(|it| Some(*it) > stored);
    if let Some(size) = grown.filter(|it| size::would_shrink(&draft.object.spec.size, *it)) {
        let patch = json!({"spec": {"size": Bytes::from(size)}});
        draft.patch(patch).await?;
    }
    Ok(())
}

async fn isolate_diverged_legs(draft: &mut Draft<'_>) -> Result {
    let context = draft.context;
    let has_chosen = observe::divergence(draft).choice.is_some();
    if draft.status.gaps.is_empty() && !has_chosen {
        return Ok(());
    }
    let hosts = context.observe_hosts(&draft.object, draft.status.uuid.unwrap_or_default());
    let on_hosts = Vec::from_iter(hosts.iter().filter_map(ObservedHost::as_leftover));
    match observe::divergence(draft).plan(&observe::legs(draft, &on_hosts)) {
        Plan::Keep(next) => {
            for other in draft.status.legs.iter().filter(|it| it.node != next.head) {
                fence(draft, other).await?;
            }
            membership::adopt(context, &mut draft.status, &next, &hosts);
            draft.progress.is_pending = true;
            draft.save().await?;
        }
        Plan::Isolate(legs) if legs.is_empty() => draft.annotate(KEEP_LEG, None).await?,
        Plan::Isolate(legs) => {
            for leg in legs {
                fence(draft, &leg).await?;
                if draft.status.leg(leg.node).is_some() {
                    commit(draft, Change::Remove(leg.node)).await?;
                }
                draft.status.leave_behind(leg);
            }
        }
    }
    Ok(())
}

/// Makes the leg a standby. As the head of its own history, it would serve beside the volume's.
async fn fence(draft: &Draft<'_>, leg: &Leg) -> Result {
    let context = draft.context;
    let observed = observe::leg(draft, leg);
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
    let observed = observe::leg(draft, leg);
    if let Some(Cause { reason, message }) = observe::divergence(draft).awaited_choice(&observed) {
        context.warn(&draft.object, reason, message).await;
    }
    Ok(())
}
