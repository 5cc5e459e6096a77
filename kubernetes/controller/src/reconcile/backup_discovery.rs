//! Lists each cluster's bucket once a minute, hands out its keys, and sets its condition `BackupReady`.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_policy::Outcome;
use davit_policy::backup::non_blank;
use davit_resources::{StorageBackup, StorageCluster};
use kube::ResourceExt;

use crate::actions::backups::{discovery, keys};
use crate::runtime::{
    Draft, Reconciler, Result, conditions, is_deleted, lock, outcome_of, refers, uid,
};
use crate::state::Context;
use crate::state::backups::store;

const BACKUP_READY: &str = "BackupReady";
const INTERVAL: Duration = Duration::from_secs(60);

pub struct BackupDiscovery {
    context: Arc<Context>,
    /// By a cluster's UID: when its next listing is due, unless its generation changes first.
    due: Mutex<HashMap<String, (Option<i64>, Instant)>>,
}

impl BackupDiscovery {
    pub fn new(context: Arc<Context>) -> Self {
        let due = Mutex::default();
        Self { context, due }
    }
}

impl Reconciler<StorageCluster> for BackupDiscovery {
    async fn reconcile(&self, cluster: Arc<StorageCluster>) -> Result<Outcome> {
        let (context, cluster) = (&self.context, &*cluster);
        let generation = cluster.metadata.generation;
        if is_deleted(cluster) || cluster.uuid().is_none() || cluster.spec.backup.is_none() {
            lock(&self.due).remove(&uid(cluster));
            set_condition(context, cluster, None).await?;
            return Ok(Outcome::Done);
        }
        if let Some(&(listed, at)) = lock(&self.due).get(&uid(cluster))
            && listed == generation
            && at > Instant::now()
        {
            return Ok(Outcome::Requeue(at - Instant::now()));
        }
        let outcome = outcome_of(discover(context, cluster).await)?;
        let pause = match outcome {
            Outcome::Done => INTERVAL,
            // The cluster has no agent yet, and its status will change when it has.
            Outcome::Waiting(_) => return Ok(Outcome::Requeue(Self::RETRY)),
            _ => Self::RETRY,
        };
        set_condition(context, cluster, Some(&outcome)).await?;
        lock(&self.due).insert(uid(cluster), (generation, Instant::now() + pause));
        Ok(Outcome::Requeue(pause))
    }
}

async fn discover(context: &Context, cluster: &StorageCluster) -> Result {
    store::require_final_uuid(cluster)?;
    let synced = discovery::sync_with_bucket(context, cluster).await;
    // The key of an imported backup stays with its own cluster.
    let own = context.backups.filter(|it| {
        refers(it, &it.spec.cluster_name, cluster)
            && non_blank(&it.spec.source_cluster_uuid).is_none()
    });
    let fingerprint = |it: &Arc<StorageBackup>| it.status.as_ref()?.key_fingerprint.clone();
    let needed = BTreeSet::from_iter(own.iter().filter_map(fingerprint));
    synced.and(keys::distribute(context, cluster, needed).await)
}

/// Without an outcome, the condition is removed.
async fn set_condition(
    context: &Context,
    cluster: &StorageCluster,
    outcome: Option<&Outcome>,
) -> Result {
    // The cluster's own reconciler may have written its status during the listing.
    let fresh = context.clusters.beside(cluster, &cluster.name_any());
    let Some(fresh) = fresh.filter(|it| it.status.is_some()) else {
        return Ok(());
    };
    let mut draft = Draft::new(&context.clusters, StorageCluster::clone(&fresh));
    let (all, generation) = (&mut draft.status.conditions, cluster.metadata.generation);
    match outcome {
        Some(outcome) => conditions::set_unless(all, generation, BACKUP_READY, outcome.cause()),
        None => all.retain(|it| it.type_ != BACKUP_READY),
    }
    let before = draft.save().await?.conditions;
    (context.warn_of(&*fresh, &[BACKUP_READY], &before, &draft.status.conditions)).await;
    Ok(())
}
