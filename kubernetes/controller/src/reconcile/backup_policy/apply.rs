//! Creates, verifies and prunes a policy's StorageBackups.

use std::collections::{BTreeMap, HashMap};

use davit_api::backup::BackupStatus;
use davit_policy::backup::{Retention, VolumePlan, bucket_agrees, surplus};
use davit_resources::{
    BACKUP_FINALIZER, BackupPolicy, ClaimRef, StorageBackup, StorageBackupSpec, VERIFY,
};
use kube::ResourceExt;
use uuid::Uuid;

use super::observe::{POLICY_LABEL, ServedVolume};
use crate::names;
use crate::runtime::{Result, clock, conditions};
use crate::state::Context;
use crate::state::backups::{self, catalog, store};

pub async fn plan(
    context: &Context,
    policy: &BackupPolicy,
    volume: &ServedVolume,
    plan: &VolumePlan,
    now: u64,
) -> Result {
    if plan.starts_backup {
        (context.backups.create(&new_backup(policy, volume, now))).await?;
    }
    if let Some(backup) = (volume.backups.iter()).find(|it| Some(it.name_any()) == plan.verify) {
        context.backups.annotate(backup, VERIFY, "true").await?;
    }
    Ok(())
}

fn new_backup(policy: &BackupPolicy, volume: &ServedVolume, now: u64) -> StorageBackup {
    let (policy_name, name) = (policy.name_any(), volume.status.pvc_name.clone());
    let namespace = Some(volume.status.pvc_namespace.clone());
    let namespace = namespace.filter(|it| Some(it) != policy.metadata.namespace.as_ref());
    let stem = match &namespace {
        Some(namespace) => format!("{policy_name}-{namespace}-{name}"),
        None => format!("{policy_name}-{name}"),
    };
    let spec = StorageBackupSpec {
        cluster_name: volume.cluster.clone(),
        pvc_ref: Some(ClaimRef { name, namespace }),
        ..StorageBackupSpec::default()
    };
    let time = clock::time(now).unwrap_or_else(conditions::now).0;
    let (stem, time) = (names::fit(&stem, 200), time.strftime("%Y%m%d-%H%M%S"));
    let mut backup = StorageBackup::new(&format!("{stem}-{time}"), spec);
    backup.metadata.namespace = policy.namespace();
    backup.finalizers_mut().push(BACKUP_FINALIZER.to_owned());
    (backup.labels_mut()).insert(POLICY_LABEL.to_owned(), names::label_value(&policy_name));
    backup
}

/// A bucket is listed only if there is something to prune. If that fails, its backups do not count.
pub async fn prune(
    context: &Context,
    retention: &Retention,
    volumes: &[ServedVolume],
    now: u64,
) -> Result {
    let mut buckets = BTreeMap::new();
    for ServedVolume { backups: all, .. } in volumes {
        let observed = Vec::from_iter(all.iter().map(|it| backups::observe(it)));
        if surplus(retention, &observed, now).is_empty() {
            continue;
        }
        let mut confirmed = Vec::new();
        for (backup, observed) in all.iter().zip(observed) {
            let Some(url) = backups::store_url(backup) else {
                confirmed.push(observed);
                continue;
            };
            if !buckets.contains_key(url) {
                buckets.insert(url, list_bucket(context, backup).await.ok());
            }
            if let Some(Some(listed)) = buckets.get(url) {
                let status = backups::id(backup).and_then(|it| listed.get(&it).copied());
                confirmed.extend(bucket_agrees(&observed, status).then_some(observed));
            }
        }
        for expired in surplus(retention, &confirmed, now) {
            if let Some(backup) = all.iter().find(|it| it.name_any() == expired.name) {
                context.backups.delete(backup).await?;
            }
        }
    }
    Ok(())
}

async fn list_bucket(
    context: &Context,
    backup: &StorageBackup,
) -> Result<HashMap<Uuid, BackupStatus>> {
    let cluster = context.find_cluster(backup, &backup.spec.cluster_name)?;
    let store = store::of_backup(context, backup).await?;
    let listing = catalog::list(context, &cluster, &store).await?;
    Ok(listing.iter().map(|it| (it.id, it.status)).collect())
}
