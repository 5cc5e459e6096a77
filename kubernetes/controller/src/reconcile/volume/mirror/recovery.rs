//! Adopting a newer membership and size from the hosts, since Kubernetes can go back in time.

use davit_api::membership::Membership;
use davit_mirror::history::Freshness;
use davit_policy::Outcome;
use davit_policy::failover::{self, ObservedHost};
use davit_policy::volume::{readiness, size};
use davit_resources::Bytes;

use serde_json::json;

use crate::actions::membership;
use crate::reconcile::volume::{Draft, Volumes};
use crate::runtime::Result;

/// Returns what the user must be told if the membership cannot be trusted yet.
pub async fn recover(this: &Volumes, draft: &mut Draft<'_>) -> Result<Option<Outcome>> {
    let context = &*this.context;
    loop {
        let observed = context.observe_mirror(&draft.object, &draft.status);
        follow_growth(draft, &observed.hosts).await?;
        match failover::freshness(&draft.status, &observed) {
            Freshness::Current => return Ok(None),
            Freshness::Awaits(node) => return Ok(readiness::of_awaited_leg(&observed.legs, node)),
            Freshness::Superseded(newer) => adopt(this, draft, &newer, &observed.hosts).await?,
        }
    }
}

pub async fn adopt(
    this: &Volumes,
    draft: &mut Draft<'_>,
    newer: &Membership,
    hosts: &[ObservedHost],
) -> Result {
    let context = &*this.context;
    let old = draft.status.epoch();
    membership::adopt(context, &mut draft.status, newer, hosts);
    follow_growth(draft, hosts).await?;
    this.save(draft).await?;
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
