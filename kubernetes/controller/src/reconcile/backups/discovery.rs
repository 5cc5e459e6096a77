//! Comparing each cluster's bucket with the StorageBackups: whether it can be used, which backups
//! have no object, and which objects have lost their backup.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_api::backup::{Backup, BackupStatus};
use davit_policy::Outcome;
use davit_resources::{BackupPhase, StorageBackup, StorageBackupSpec, StorageCluster};
use kube::ResourceExt;
use uuid::Uuid;

use super::backup::FINALIZER;
use super::halt::{Halt, RETRY, Verdict};
use super::{Shared, record, recovery, restore, store};
use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::runner;
use crate::runtime::sync::lock;

const BACKUP_READY: &str = "BackupReady";
const DISCOVERED: &str = "storage.simplyblock.io/imported";
const INTERVAL: Duration = Duration::from_secs(60);

/// When each cluster's next look is due, unless its spec changes first. By its UID.
type Due = Mutex<HashMap<Option<String>, (Option<i64>, Instant)>>;

pub async fn run(shared: &Arc<Shared>) {
    let (context, due) = (&shared.context, Arc::<Due>::default());
    runner::run_fn(context, &context.clusters, Vec::new(), |it, _| {
        reconcile(it, shared.clone(), due.clone())
    })
    .await;
}

async fn reconcile(
    cluster: Arc<StorageCluster>,
    shared: Arc<Shared>,
    due: Arc<Due>,
) -> Result<Outcome, Error> {
    if is_deleted(&*cluster) || cluster.uuid().is_none() || cluster.spec.backup.is_none() {
        lock(&due).remove(&cluster.uid());
        tell(&shared, &cluster, None).await?;
        return Ok(Outcome::Done);
    }
    let generation = cluster.metadata.generation;
    if let Some(&(seen, at)) = lock(&due).get(&cluster.uid())
        && seen == generation
        && at > Instant::now()
    {
        return Ok(Outcome::Requeue(at - Instant::now()));
    }
    let outcome = async {
        store::require_identity(&cluster)?;
        let compared = compare(&shared, &cluster).await;
        let needed = keys_of_backups(&shared, &cluster);
        compared.and((shared.keys.distribute(&shared.context, &cluster, needed)).await)
    };
    let verdict = Verdict::of(outcome.await)?;
    let pause = match verdict.obstacle {
        None => INTERVAL,
        Some(_) if verdict.is_trouble() => RETRY,
        // It has no agent yet, and its status will change when it has.
        Some(_) => return Ok(Outcome::Requeue(RETRY)),
    };
    tell(&shared, &cluster, Some(&verdict)).await?;
    lock(&due).insert(cluster.uid(), (generation, Instant::now() + pause));
    Ok(Outcome::Requeue(pause))
}

/// Their fingerprints. The key of an imported backup stays with its own cluster.
fn keys_of_backups(shared: &Shared, cluster: &StorageCluster) -> BTreeSet<String> {
    let backups = shared.backups.filter(|it| {
        refers(it, &it.spec.cluster_name, cluster)
            && store::filled(&it.spec.source_cluster_uuid).is_none()
    });
    let key = |it: &Arc<StorageBackup>| it.status.as_ref()?.key_fingerprint.clone();
    backups.iter().filter_map(key).collect()
}

async fn tell(
    shared: &Shared,
    cluster: &StorageCluster,
    verdict: Option<&Verdict>,
) -> Result<(), Error> {
    let (context, generation) = (&shared.context, cluster.metadata.generation);
    // Its own reconciler may have written it during the listing.
    let fresh = context.clusters.beside(cluster, &cluster.name_any());
    let Some((cluster, old)) = fresh
        .as_ref()
        .and_then(|it| Some((it, it.status.as_ref()?)))
    else {
        return Ok(());
    };
    let mut new = old.clone();
    match verdict {
        Some(it) => conditions::set_unless(
            &mut new.conditions,
            generation,
            BACKUP_READY,
            it.obstacle.as_ref(),
        ),
        None => new.conditions.retain(|it| it.type_ != BACKUP_READY),
    }
    context.clusters.set_status(cluster, &new).await?;
    (context.warn_of(
        &**cluster,
        &[BACKUP_READY],
        &old.conditions,
        &new.conditions,
    ))
    .await;
    Ok(())
}

pub async fn compare(shared: &Shared, cluster: &StorageCluster) -> Result<(), Halt> {
    let (context, namespace) = (&*shared.context, cluster.namespace().unwrap_or_default());
    let store = store::of(context, cluster).await?;
    // A backup may be finished or deleted during the listing, so both moments count.
    let before = shared.backups.in_namespace(&namespace);
    let listing = shared.catalog.list(context, cluster, &store).await?;
    let (url, name) = (store.url.to_string(), cluster.name_any());
    if (context.clusters.beside(cluster, &name)).is_none_or(|it| is_deleted(&*it)) {
        return Ok(());
    }
    for backup in before
        .iter()
        .filter(|it| it.spec.cluster_name == name && is_unfinished(it))
    {
        if let Some(found) = listing.iter().find(|it| recovery::is_made_by(it, backup)) {
            finish(shared, cluster, backup, found, &url).await?;
        }
    }
    let after = shared.backups.all();
    // One whose cluster is gone cannot be restored, so it must not hide its backup.
    let has_cluster = |it: &&Arc<StorageBackup>| {
        (context.clusters.beside(&***it, &it.spec.cluster_name)).is_some()
    };
    let known = before.iter().chain(&after).filter(has_cluster);
    let known = known.filter_map(|it| record::id(it));
    let shares_the_bucket = |it: &StorageCluster| {
        it.uid() != cluster.uid() && store::url(it).is_ok_and(|url| url == store.url)
    };
    let others = context.clusters.filter(shares_the_bucket);
    let others: Vec<_> = others.iter().filter_map(|it| it.uuid()).collect();
    for id in strangers(&listing, &known.collect(), &others) {
        introduce(shared, cluster, id).await;
    }
    let listed: HashMap<_, _> = listing.iter().map(|it| (it.id, it)).collect();
    let makers = after
        .iter()
        .filter(|it| !record::is_found(it) && record::is_usable(it));
    let makers: HashMap<_, _> = makers.map(|it| (record::id(it), it)).collect();
    for backup in before {
        let maker = makers.get(&record::id(&backup));
        if maker.is_some_and(|it| is_duplicate(&backup, it)) && !restore::needs(shared, &backup) {
            shared.backups.delete(&backup).await?;
            continue;
        }
        let keeper = store::filled(&backup.spec.source_cluster_uuid);
        let is_ours = keeper.map_or(backup.spec.cluster_name == name, |it| {
            Some(it) == cluster.uuid()
        });
        if is_ours
            && backup
                .status
                .as_ref()
                .is_some_and(|it| it.store.as_ref() == Some(&url))
        {
            let found = record::id(&backup).and_then(|it| listed.get(&it).copied());
            vouch(shared, &backup, found).await?;
        }
    }
    Ok(())
}

fn is_unfinished(backup: &StorageBackup) -> bool {
    record::phase(backup) != Some(BackupPhase::Done)
        && !record::is_found(backup)
        && !is_deleted(backup)
}

/// For an object that has failed or is held up, and whose backup was finished all the same.
async fn finish(
    shared: &Shared,
    cluster: &StorageCluster,
    backup: &StorageBackup,
    found: &Backup,
    url: &str,
) -> Result<(), Error> {
    let mut status = backup.status.clone().unwrap_or_default();
    (status.cluster_uuid, status.store) = (cluster.uuid().map(Into::into), Some(url.into()));
    status
        .snapshot_name
        .get_or_insert(record::snapshot_name(backup));
    record::complete(&mut status, found);
    let verdict = Verdict {
        obstacle: record::defect(Some(found.status)),
        has_failed: false,
    };
    status.message = verdict.write(&mut status.conditions, backup.metadata.generation);
    shared.backups.set_status(backup, &status).await.map(drop)
}

/// Whether `backup` was discovered only because `maker` had not been restored yet.
pub fn is_duplicate(backup: &StorageBackup, maker: &StorageBackup) -> bool {
    backup.labels().contains_key(DISCOVERED)
        && backup.spec.deletion_policy.is_none()
        && backup.metadata.namespace == maker.metadata.namespace
        && backup.spec.cluster_name == maker.spec.cluster_name
        && !record::is_found(maker)
}

/// The whole backups without an object, but for those that `others` have made and will find.
fn strangers(listing: &[Backup], known: &HashSet<Uuid>, others: &[&str]) -> Vec<Uuid> {
    let is_stranger = |it: &&Backup| {
        it.status == BackupStatus::Complete
            && !known.contains(&it.id)
            && record::maker(it).is_none_or(|maker| !others.contains(&maker))
    };
    listing.iter().filter(is_stranger).map(|it| it.id).collect()
}

async fn introduce(shared: &Shared, cluster: &StorageCluster, id: Uuid) {
    let spec = StorageBackupSpec {
        cluster_name: cluster.name_any(),
        backup_id: Some(id.to_string()),
        ..StorageBackupSpec::default()
    };
    let mut backup = StorageBackup::new(&id.to_string(), spec);
    backup.metadata.namespace = cluster.namespace();
    backup.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
    (backup.labels_mut()).insert(DISCOVERED.to_owned(), "true".to_owned());
    let context = &shared.context;
    let is_left_behind = |it: &Arc<StorageBackup>| {
        it.labels().contains_key(DISCOVERED)
            && it.spec.deletion_policy.is_none()
            && (context.clusters.beside(&**it, &it.spec.cluster_name)).is_none()
    };
    let made = async {
        let namesake = shared.backups.beside(cluster, &backup.name_any());
        if let Some(old) = namesake.filter(is_left_behind) {
            shared.backups.delete(&old).await?;
            (shared
                .backups
                .until(|all| all.beside(cluster, &old.name_any()).is_none()))
            .await;
        }
        shared.backups.create(&backup).await
    };
    match made.await {
        Ok(()) => {
            (context.note(
                cluster,
                "StorageBackupImported",
                format!("found backup {id}"),
            ))
            .await
        }
        Err(error) => {
            let text = format!("backup {id} gets no object: {error}");
            (context.warn(cluster, "StorageBackupImportFailed", text)).await;
        }
    }
}

/// The object of a backup that has gone stays, to tell of that.
async fn vouch(
    shared: &Shared,
    backup: &StorageBackup,
    found: Option<&Backup>,
) -> Result<(), Error> {
    let is_done = record::phase(backup) == Some(BackupPhase::Done) && !is_deleted(backup);
    if !is_done {
        return Ok(());
    }
    let (old, generation) = (
        backup.status.clone().unwrap_or_default(),
        backup.metadata.generation,
    );
    let mut new = old.clone();
    if let Some(found) = found {
        record::take_labels(&mut new, found);
    }
    let obstacle = record::defect(found.map(|it| it.status));
    let reason = obstacle.as_ref().map_or(READY, |it| it.reason.as_ref());
    if record::reason(backup) != Some(reason) && !record::was_found_damaged(backup) {
        let has_failed = false;
        new.message = Verdict {
            obstacle,
            has_failed,
        }
        .write(&mut new.conditions, generation);
    }
    shared.backups.set_status(backup, &new).await?;
    (shared
        .context
        .warn_of(backup, &[READY], &old.conditions, &new.conditions))
    .await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::record::tests::stored;
    use super::*;

    #[test]
    fn a_whole_backup_gets_an_object_unless_it_has_one_or_its_own_cluster_will_make_it() {
        let listing = [
            stored(1, "whole", json!({})),
            stored(2, "whole", json!({"cluster": "gone"})),
            stored(3, "whole", json!({"cluster": "neighbour"})),
            stored(4, "whole", json!({})),
            stored(5, "unreadable", json!({})),
        ];
        let found = strangers(&listing, &[Uuid::from_u128(4)].into(), &["neighbour"]);
        assert_eq!(found, [1, 2].map(Uuid::from_u128));
    }
}
