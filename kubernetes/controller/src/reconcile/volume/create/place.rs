//! Choosing the nodes of a new volume. Once the choice is stored, the volume must wait for its head.

use std::sync::Arc;

use davit_policy::placement::{Candidate, choose_legs};
use davit_policy::volume::{UNKNOWN, min_legs};
use davit_policy::{Cause, Reason};
use davit_resources::{
    ClusterState, HasConditions, Leg, LegState, StorageCluster, StoragePool, Volume, VolumeState,
    VolumeStatus,
};
use futures_util::future::join_all;
use kube::ResourceExt;

use super::clone;
use crate::agents::Report;
use crate::names;
use crate::reconcile::volume::{Draft, desired, placement};
use crate::runtime::{Result, is_deleted, lock, refers};
use crate::state::Context;

pub async fn run(draft: &mut Draft<'_>, pool: &StoragePool, cluster: &StorageCluster) -> Result {
    let context = draft.context;
    await_pool(context, pool, cluster).await;
    loop {
        check(draft, pool, cluster)?;
        let size = desired::size(&draft.object, pool, 0)?;
        let least = desired::min_legs(draft);
        let legs = claim_legs(draft, pool, cluster, size, least)?;
        let head = legs.first().ok_or(UNKNOWN)?;
        if context.agent_of(head)?.answers().await {
            draft.status.place(legs, size, least);
            draft.status.state = Some(VolumeState::Pending);
            return draft.save().await;
        }
        let cause = Reason::Offline.because(format!("{} does not answer", head.host));
        placement::record_refusal(draft, head.node, cause);
    }
}

pub fn undo(status: &mut VolumeStatus) {
    (status.head, status.legs, status.size) = (None, Vec::new(), None);
    (status.content, status.awaits_legs) = (None, None);
}

/// The volume's copy in another cluster, if that has the UUID which this one asks for.
pub fn counterpart(context: &Context, volume: &Volume) -> Option<Arc<Volume>> {
    let other = context.counterpart(volume)?;
    (other.status.as_ref()?.uuid == volume.spec.uuid).then_some(other)
}

/// A new pool reaches its agents one by one, and a volume that came between would pass some over.
async fn await_pool(context: &Context, pool: &StoragePool, cluster: &StorageCluster) {
    let (nodes, name) = (context.nodes_of(cluster), names::agent_pool(pool));
    let has_pool = |it: &Report| name.as_ref().is_none_or(|name| it.pools.contains_key(name));
    let healthy = nodes.iter().filter(|it| it.is_healthy());
    let agents =
        Vec::from_iter(healthy.filter_map(|it| context.agents.connected(&it.spec.worker_node)));
    let waits = Vec::from_iter(agents.iter().map(|it| it.until(has_pool)));
    join_all(waits).await;
}

fn check(draft: &Draft, pool: &StoragePool, cluster: &StorageCluster) -> Result<(), Cause> {
    use ClusterState::{Active, Degraded, InExpansion};
    let not_ready = |why: &str| {
        Err(Reason::ClusterNotReady.because(format!("StorageCluster {} {why}", cluster.name_any())))
    };
    let status = cluster.status.as_ref();
    if is_deleted(pool) {
        return Err(Reason::PoolNotReady.because("its pool is being deleted"));
    }
    let state = status.and_then(|it| it.status);
    if !matches!(state, Some(Active | Degraded | InExpansion)) {
        return not_ready("is not active");
    }
    if draft.object.spec.encryption == Some(true)
        && cluster.spec.hashicorp_vault_settings.is_some()
        && (status.and_then(|it| it.condition("VaultReady"))).is_some_and(|it| it.status != "True")
    {
        return not_ready("cannot use its Vault");
    }
    check_uuid(draft.context, &draft.object, cluster)?;
    let invalid = desired::volume(draft, pool).invalid;
    (invalid.filter(|it| it.reason == Reason::InvalidSpec)).map_or(Ok(()), Err)
}

/// Only a volume and its counterpart in another cluster may have the same UUID.
fn check_uuid(context: &Context, volume: &Volume, cluster: &StorageCluster) -> Result<(), Cause> {
    let Some(uuid) = volume.spec.uuid else {
        return Ok(());
    };
    let mut others = context.index.volumes_by_uuid.get(&uuid);
    others.retain(|it| it.uid() != volume.uid() && !it.legs().is_empty());
    // Their legs would be taken for each other's.
    let is_in_cluster = |other: &Arc<Volume>| {
        let pool = context.pools.beside(&**other, &other.spec.pool);
        pool.is_some_and(|pool| refers(&*pool, &pool.spec.cluster_name, cluster))
    };
    if others.is_empty()
        || counterpart(context, volume).is_some() && !others.iter().any(is_in_cluster)
    {
        return Ok(());
    }
    Err(Reason::InvalidSpec.because(format!("another Volume has the uuid {uuid}")))
}

/// Chooses the legs, the head's first, and enters them in the ledger.
fn claim_legs(
    draft: &Draft,
    pool: &StoragePool,
    cluster: &StorageCluster,
    size: u64,
    least: usize,
) -> Result<Vec<Leg>, Cause> {
    let (context, volume) = (draft.context, &draft.object);
    let (origin, sites) = (clone::nodes(context, volume, size)?, context.sites(cluster));
    let mut preference = volume.spec.placement.clone().unwrap_or_default();
    if preference == Default::default() {
        preference.preferred_node = context.coolest_node(cluster);
    }
    // A restore fills one leg, from which the others are then copied.
    let count = (volume.spec.restore.as_ref()).map_or(cluster.spec.legs(), |_| 1);

    let (mut ledger, key) = (lock(draft.ledger), placement::key(volume));
    ledger.release(&key);
    let (quota, nodes) = placement::observe(draft, &ledger, pool, cluster)?;
    quota.admit(&nodes, size)?;
    let best = choose_legs(&nodes, &sites, &preference, origin.as_deref(), size, count)?;
    // A clone or a restore starts where it can, and gets its other legs from there.
    if origin.is_none() && best.len() < least.min(count) {
        let why = "too few nodes that lie apart are online";
        return Err(min_legs::too_few(best.len(), least, why));
    }
    let leg = |(it, slot): (Candidate, u8)| Leg {
        slot: (count > 1).then_some(slot),
        ..Leg::new(it.host, it.node, LegState::InSync)
    };
    let legs: Vec<_> = best.into_iter().zip(0..).map(leg).collect();
    ledger.claim(&key, &legs, size);
    Ok(legs)
}
