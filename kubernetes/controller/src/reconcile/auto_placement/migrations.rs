//! The VolumeMigrations that automatic placement owns.

use std::sync::Arc;

use davit_resources::{MigrationPhase, StorageCluster, Volume, VolumeMigration};
use kube::{Resource, ResourceExt};
use uuid::Uuid;

use crate::actions::relocation;
use crate::names;
use crate::runtime::{Result, is_deleted, is_owned_by};
use crate::state::{Context, binding};

const REBALANCER: &str = "storage.simplyblock.io/rebalancer";
const CLUSTER: &str = "storage.simplyblock.io/cluster";

pub fn of(context: &Context, cluster: &StorageCluster) -> Vec<Arc<VolumeMigration>> {
    (context.migrations)
        .filter(|it| it.labels().contains_key(REBALANCER) && is_owned_by(it, cluster))
}

pub async fn create(
    context: &Context,
    cluster: &StorageCluster,
    volume: &Volume,
    to: Uuid,
) -> Result {
    let Some((uuid, _)) = volume.uuid().zip(binding::pv_name(context, volume)) else {
        return Ok(());
    };
    let mut new = relocation::migration(context, "rebalance", volume, to);
    let labels = [
        (REBALANCER, "true".to_owned()),
        (CLUSTER, names::label_value(&cluster.name_any())),
    ];
    new.metadata.name = Some(format!("rebalance-{uuid}"));
    new.metadata.labels = Some(labels.map(|(key, it)| (key.to_owned(), it)).into());
    new.metadata.owner_references = Some(Vec::from_iter(cluster.controller_owner_ref(&())));
    context.migrations.create(&new).await
}

/// Stores the time of the latest one first. Returns the cluster as it is stored afterwards.
pub async fn delete_ended(context: &Context, cluster: &StorageCluster) -> Result<StorageCluster> {
    let all = of(context, cluster);
    let mut status = cluster.status.clone().unwrap_or_default();
    if let Some(latest) = all.iter().filter_map(|it| it.creation_timestamp()).max() {
        let metrics = status.rebalancing_metrics.get_or_insert_default();
        metrics.last_migration_at = metrics.last_migration_at.take().max(Some(latest));
    }
    let cluster = context.clusters.set_status(cluster, &status).await?;
    let is_due = |it: &&Arc<VolumeMigration>| it.has_ended() && !is_deleted(&***it);
    for ended in all.iter().filter(is_due) {
        if ended.phase() == Some(MigrationPhase::Completed) {
            let text = format!("{} has moved", ended.spec.pv_name);
            (context.note(&cluster, "VolumeRebalancingComplete", text)).await;
        } else {
            let cause = ended.error().unwrap_or("it was aborted");
            let text = format!("{}: {cause}", ended.name_any());
            (context.warn(&cluster, "VolumeRebalancingFailed", text)).await;
        }
        context.migrations.delete(ended).await?;
    }
    Ok(cluster)
}
