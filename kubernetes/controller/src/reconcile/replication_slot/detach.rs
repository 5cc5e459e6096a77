//! What a deleted slot does with its standby and its snapshots.

use std::sync::Arc;

use davit_client::routes;
use davit_policy::Outcome;
use davit_policy::replication::{Role, reason_to_keep_standby};
use davit_resources::{RECLAIM_POLICY, ReplicationSlot, SLOT_LABEL, Volume};
use kube::ResourceExt;

use super::copies::{Copies, update};
use super::specs;
use crate::actions::teardown;
use crate::runtime::{Result, is_deleted};
use crate::state::{Context, claims};

/// It does not wait for the data to be deleted, as a cluster may be down.
pub async fn detach(context: &Context, slot: &ReplicationSlot) -> Result {
    let Some(progress) = slot.progress() else {
        return Ok(());
    };
    let mut copies = Copies::new(context, slot, progress);
    copies.progress.switch = None;
    let cluster_of = |it: Arc<Volume>| context.cluster_of_volume(&it);
    if (copies.volumes().filter_map(cluster_of)).any(|it| !context.all_agents_tried(&it)) {
        return Err(Outcome::waiting("the agents are being asked").into());
    }
    match reason_to_keep(slot, &copies).await? {
        Some(why) => keep_standby(slot, &copies, why).await,
        None => {
            if let Some(primary) = copies.volume(Role::Primary) {
                update(context, &primary, &specs::unreplicated(&primary)).await?;
            }
            copies.delete_all_but(&[], &[]).await?;
            let note = "the slot's standby and snapshots are being deleted";
            context.note(slot, "Detached", note).await;
            Ok(())
        }
    }
}

async fn reason_to_keep(
    slot: &ReplicationSlot,
    copies: &Copies<'_>,
) -> Result<Option<&'static str>> {
    if teardown::scope(copies.context, slot).await?.is_some() {
        return Ok(Some("the slot's namespace or CRD is being deleted"));
    }
    if is_reclaimed(slot, copies) {
        return Ok(None);
    }
    let [primary, standby] = Role::BOTH.map(|role| ask_head(copies, role));
    let answers = tokio::join!(primary, standby).into();
    let remains = Role::BOTH.map(|role| copies.volume(role).is_some_and(|it| !is_deleted(&*it)));
    let is_created = (copies.volume(Role::Standby)).is_some_and(|it| it.uuid().is_some());
    let progress = &copies.progress;
    Ok(reason_to_keep_standby(
        progress, remains, answers, is_created,
    ))
}

/// Whether the claim is deleted, and its PersistentVolume asks for the data to go with it.
fn is_reclaimed(slot: &ReplicationSlot, copies: &Copies) -> bool {
    let claim = copies.context.claims.beside(slot, &slot.spec.pvc_ref);
    let by_uuid = &copies.context.index.pvs_by_uuid;
    let policy = match by_uuid.get(&copies.progress.uuid).pop() {
        Some(pv) => claims::reclaim_policy(&pv),
        // The PersistentVolume goes with the primary, which may be before this slot's turn.
        None if copies.volume(Role::Primary).is_none() => {
            slot.annotations().get(RECLAIM_POLICY).cloned()
        }
        None => None,
    };
    claim.is_none_or(|it| is_deleted(&*it)) && policy.as_deref() == Some("Delete")
}

/// A Volume's status can be seconds behind a host's death.
async fn ask_head(copies: &Copies<'_>, role: Role) -> Option<davit_api::Volume> {
    let head = copies.head(role)?;
    if !head.answers().await {
        return None;
    }
    (head.send(routes::get_volume(copies.progress.uuid)).await).ok()
}

/// A later slot of the claim takes the standby and its snapshots over.
async fn keep_standby(slot: &ReplicationSlot, copies: &Copies<'_>, why: &str) -> Result {
    copies.apply_specs().await?;
    // Either copy may yet turn out to be the primary, so no selector may take it for a leftover.
    for role in Role::BOTH {
        if let Some(copy) = copies.volume(role) {
            update(copies.context, &copy, &specs::unlabelled(&copy)).await?;
        }
    }
    let selector = format!("{SLOT_LABEL}={}", copies.label);
    let name = copies.progress.standby.as_ref().map_or("", |it| &it.name);
    let note = format!(
        "the standby {name} stays, because {why}; so do the snapshots with the label {selector}"
    );
    copies.context.warn(slot, "StandbyKept", note).await;
    Ok(())
}
