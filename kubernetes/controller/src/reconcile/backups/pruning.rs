//! Which of its own backups a policy deletes.

use std::collections::{BTreeMap, HashMap};

use davit_api::backup::BackupStatus;
use davit_policy::backup::retention::Retention;
use davit_resources::{BackupPhase, DeletionPolicy, StorageBackup};
use uuid::Uuid;

use super::halt::Halt;
use super::{Shared, record, store, verification};
use crate::runtime::error::Error;

/// `volumes` has the policy's backups of each volume.
pub async fn prune(
    shared: &Shared,
    retention: &Retention,
    volumes: &[Vec<&StorageBackup>],
    now: u64,
) -> Result<(), Error> {
    // Objects can be ahead of their bucket or behind it, above all after etcd was restored.
    let mut buckets = BTreeMap::new();
    for all in volumes {
        if surplus(retention, all, now).is_empty() {
            continue;
        }
        let mut confirmed = Vec::new();
        for &backup in all {
            let Some(url) = record::store(backup) else {
                confirmed.push(backup);
                continue;
            };
            if !buckets.contains_key(url) {
                buckets.insert(url, statuses(shared, backup).await.ok());
            }
            if let Some(Some(listed)) = buckets.get(url) {
                let status = record::id(backup).and_then(|it| listed.get(&it).copied());
                confirmed.extend(agrees(backup, status).then_some(backup));
            }
        }
        for backup in surplus(retention, &confirmed, now) {
            shared.backups.delete(backup).await?;
        }
    }
    Ok(())
}

/// Of the backups in the bucket of `backup`.
async fn statuses(
    shared: &Shared,
    backup: &StorageBackup,
) -> Result<HashMap<Uuid, BackupStatus>, Halt> {
    let cluster = shared
        .context
        .find_cluster(backup, &backup.spec.cluster_name)?;
    let store = store::holding(&shared.context, backup).await?;
    let listing = shared
        .catalog
        .list(&shared.context, &cluster, &store)
        .await?;
    Ok(listing.iter().map(|it| (it.id, it.status)).collect())
}

fn agrees(backup: &StorageBackup, listed: Option<BackupStatus>) -> bool {
    match record::phase(backup) {
        Some(BackupPhase::Failed) => listed.is_none(),
        _ => !record::is_whole(backup) || listed == Some(BackupStatus::Complete),
    }
}

/// Of one volume's backups. Those that are to be retained neither count nor go. One that has failed
/// stays until there is a newer one. One that is damaged or missing displaces no other, and goes when
/// it would have gone if it were whole. No finished one goes unless a sound one stays.
fn surplus<'a>(
    retention: &Retention,
    all: &[&'a StorageBackup],
    now: u64,
) -> Vec<&'a StorageBackup> {
    let in_phase = |phase| {
        all.iter().copied().filter(move |it| {
            record::phase(it) == Some(phase)
                && record::deletion_policy(it) == DeletionPolicy::Delete
        })
    };
    let newest = all.iter().map(|it| record::recency(it, now)).max();
    let failures = in_phase(BackupPhase::Failed);
    let failures = failures.filter(|it| Some(record::recency(it, now)) < newest);
    let Some(sound) = verification::last_sound(all, now) else {
        return failures.collect();
    };
    let dated = |it| (it, record::time(it));
    let whole = in_phase(BackupPhase::Done).filter(|it| record::is_whole(it));
    let mut expired = retention.expired(whole.map(dated), now);
    // A verification may take longer than a backup is kept, and none would ever end.
    expired.retain(|it| !std::ptr::eq(*it, sound) && !verification::is_requested(it));
    let mut damaged = retention.expired(in_phase(BackupPhase::Done).map(dated), now);
    damaged.retain(|it| !record::is_whole(it));
    expired.into_iter().chain(damaged).chain(failures).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::super::policy::retention;
    use super::super::record::tests::{State, State::*, made};
    use super::*;

    fn pruned(mut spec: Value, history: &[State]) -> Vec<u64> {
        spec["clusterName"] = json!("c");
        let retention = retention(&from_value(spec).unwrap()).unwrap();
        let all: Vec<_> = (0..).zip(history).map(|(at, it)| made(at, *it)).collect();
        let gone = surplus(&retention, &Vec::from_iter(&all), 1000);
        gone.into_iter().map(record::time).collect()
    }

    #[test]
    fn retention_counts_only_backups_that_restore_and_may_be_deleted() {
        let history = [Retained, Whole, Failed, Sound(9), Damaged, Retained, Failed];
        for spec in [
            json!({"maxVersions": 1}),
            json!({"maxAge": "1m"}),
            json!({"schedule": "1m,1"}),
        ] {
            assert_eq!(pruned(spec, &history), [1, 2]);
        }
    }

    #[test]
    fn a_damaged_backup_displaces_no_whole_one_and_goes_in_its_turn() {
        let history = [Damaged, Whole, Sound(9), Damaged];
        assert_eq!(pruned(json!({"maxVersions": 2}), &history), [0]);
    }

    #[test]
    fn the_last_sound_backup_stays_and_without_one_all_do() {
        let one = || json!({"maxVersions": 1});
        assert_eq!(pruned(one(), &[Sound(9), Sound(9), Whole, Whole]), [0, 2]);
        assert_eq!(pruned(one(), &[Damaged, Whole, Failed, Whole]), [2]);
    }

    #[test]
    fn an_object_counts_only_if_its_bucket_agrees() {
        let whole = Some(BackupStatus::Complete);
        assert!(agrees(&made(0, Sound(9)), whole) && agrees(&made(0, Failed), None));
        assert!(!agrees(&made(0, Sound(9)), None) && !agrees(&made(0, Failed), whole));
    }
}
