//! Adopting a newer membership and size from the hosts, since Kubernetes can go back in time.

use davit_api::membership::Membership;
use davit_mirror::history::Freshness;
use davit_policy::failover::{self, ObservedHost};
use davit_policy::volume::{readiness, size};
use davit_policy::{Outcome, Time};
use davit_resources::{Bytes, Volume};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use crate::reconcile::volume::VolumeReconciler;
use crate::runtime::draft::Draft;
use crate::runtime::error::Error;
use crate::state::Context;

/// Returns what the user must be told if the membership cannot be trusted yet.
pub async fn recover(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
) -> Result<Option<Outcome>, Error> {
    let context = &*reconciler.context;
    loop {
        let observed = context.observe_mirror(&draft.object, &draft.status);
        follow_growth(context, draft, &observed.hosts).await?;
        match failover::freshness(&draft.status, &observed) {
            Freshness::Current => return Ok(None),
            Freshness::Awaits(node) => return Ok(readiness::of_awaited_leg(&observed.legs, node)),
            Freshness::Superseded(newer) => {
                adopt(reconciler, draft, &newer, &observed.hosts).await?
            }
        }
    }
}

pub async fn adopt(
    reconciler: &VolumeReconciler,
    draft: &mut Draft<'_, Volume>,
    newer: &Membership,
    hosts: &[ObservedHost],
) -> Result<(), Error> {
    let (context, old, now) = (
        &*reconciler.context,
        draft.status.epoch(),
        Time::new(Timestamp::now()),
    );
    failover::adopt(
        &mut draft.status,
        newer,
        hosts,
        |node| context.host_of(node),
        now,
    );
    follow_growth(context, draft, hosts).await?;
    reconciler.save(draft).await?;
    let text = format!(
        "its membership of epoch {old} was out of date, and the agents' has taken its place"
    );
    context.warn(&draft.object, "RecordRecovered", text).await;
    Ok(())
}

/// The spec has gone back in time too, and would now ask the volume to shrink.
pub async fn follow_growth(
    context: &Context,
    draft: &mut Draft<'_, Volume>,
    hosts: &[ObservedHost],
) -> Result<(), Error> {
    let on_hosts = hosts
        .iter()
        .filter_map(|it| Some(it.leg.as_ref()?.1.size))
        .max();
    let stored = draft.object.status.as_ref().and_then(|it| it.size);
    let grown = on_hosts
        .max(draft.status.size)
        .filter(|it| Some(*it) > stored);
    if let Some(size) = grown.filter(|it| size::would_shrink(&draft.object.spec.size, *it)) {
        let patch = json!({"spec": {"size": Bytes::from(size)}});
        draft.object = context.volumes.merge(&draft.object, patch).await?;
    }
    Ok(())
}
