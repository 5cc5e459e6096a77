//! Which volume a migration is about.

use std::sync::Arc;

use davit_resources::{StorageCluster, Volume, VolumeMigration};
use kube::ResourceExt;
use uuid::Uuid;

use crate::reconcile::volumes::binding;
use crate::state::Context;

/// No PersistentVolume's name has a slash.
const BY_NAME: &str = "volume/";

/// What stands in `pvName` for a Volume itself.
pub fn without_pv(volume: &Volume) -> String {
    format!("{BY_NAME}{}", volume.name_any())
}

pub fn cluster_of(context: &Context, volume: &Volume) -> Option<Arc<StorageCluster>> {
    let pool = context.pools.beside(volume, &volume.spec.pool)?;
    context.clusters.beside(volume, &pool.spec.cluster_name)
}

/// The UUID of its volume, once that was found.
pub fn known(migration: &VolumeMigration) -> Option<Uuid> {
    let uuid = migration.status.as_ref()?.volume_uuid.as_ref()?;
    uuid.parse().ok()
}

pub async fn find(
    context: &Context,
    migration: &VolumeMigration,
) -> Result<(Arc<Volume>, Arc<StorageCluster>), String> {
    let uuid = |volume: &Volume| volume.status.as_ref()?.uuid;
    let name = migration.spec.pv_name.trim();
    let volume = if let Some(known) = known(migration) {
        // Its copy in another cluster has the same UUID.
        let cluster = migration
            .status
            .as_ref()
            .and_then(|it| it.cluster_uuid.as_deref());
        let is_it = |it: &Volume| {
            let handle = it.status.as_ref().and_then(|it| it.handle.as_ref());
            uuid(it) == Some(known)
                && it.metadata.namespace == migration.metadata.namespace
                && handle.is_some_and(|it| it.starts_with(cluster.unwrap_or_default()))
        };
        let found = context.volumes.filter(is_it).pop();
        found.ok_or("the volume has been deleted")?
    } else if let Some(name) = name.strip_prefix(BY_NAME) {
        let found = context.volumes.beside(migration, name);
        let found = found.filter(|it| uuid(it).is_some());
        found.ok_or_else(|| format!("this namespace has no Volume {name:?} that has been made"))?
    } else {
        // Each kind has its own watch, so one that was made just before may yet show.
        let all = &context.persistent_volumes;
        all.until(|all| all.get("", name).is_some()).await;
        let pv = all.get("", name);
        let pv = pv.ok_or_else(|| format!("there is no PersistentVolume {name:?}"))?;
        binding::primary_of(context, &pv)?
    };
    // The right to make a migration in one namespace gives none over another's cluster.
    if let Some(namespace) = volume.namespace()
        && Some(&namespace) != migration.metadata.namespace.as_ref()
    {
        return Err(format!(
            "the volume's cluster is in the namespace {namespace}; make the migration there"
        ));
    }
    let cluster = cluster_of(context, &volume).ok_or("the volume's pool or cluster is gone")?;
    Ok((volume, cluster))
}
