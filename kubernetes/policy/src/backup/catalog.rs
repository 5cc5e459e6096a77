//! Which bucket a cluster uses, and what that bucket's listing says.

use std::collections::{HashMap, HashSet};

use davit_api::backup::{Backup, BackupStatus, StoreKind, StoreUrl};
use uuid::Uuid;

use crate::{Cause, Reason};

/// The label with the UUID of the cluster that made a backup.
pub const CLUSTER_LABEL: &str = "cluster";
/// The label with the first UID of the StorageBackup that made a backup.
pub const ORIGIN_LABEL: &str = "origin";

pub fn is_finished(backup: &Backup) -> bool {
    matches!(
        backup.status,
        BackupStatus::Complete | BackupStatus::Damaged
    )
}

/// What is wrong with a backup that was made, by what its bucket lists.
pub fn defect(listed: Option<&Backup>) -> Option<Cause> {
    match listed.map(|it| it.status) {
        Some(BackupStatus::Complete) => None,
        Some(BackupStatus::Damaged) => Some(Reason::BackupDamaged.because(
            "an object that it needs was found missing or damaged; verifying it names that object",
        )),
        _ => Some(
            Reason::BackupMissing
                .because("its bucket no longer has it, or its record there is damaged"),
        ),
    }
}

/// Completes a listing from an earlier one. Returns apart the ids of the backups that neither describes.
pub fn merge(known: &[Backup], listing: Vec<Backup>) -> (Vec<Backup>, Vec<Uuid>) {
    let is_described = |it: &Backup| !it.volume.is_empty();
    let known = known.iter().filter(|it| is_described(it));
    let known: HashMap<_, _> = known.map(|it| (it.id, it)).collect();
    let (mut merged, mut unknown) = (Vec::new(), Vec::new());
    for entry in listing {
        match known.get(&entry.id) {
            _ if is_described(&entry) || entry.status != BackupStatus::Complete => {
                merged.push(entry)
            }
            Some(&described) => merged.push(Backup {
                status: entry.status,
                ..described.clone()
            }),
            None => unknown.push(entry.id),
        }
    }
    (merged, unknown)
}

/// The complete backups that need an object. `other_clusters` share the bucket, and discover their own.
pub fn undiscovered(
    listing: &[Backup],
    known: &HashSet<Uuid>,
    other_clusters: &[&str],
) -> Vec<Uuid> {
    let is_new = |it: &&Backup| {
        it.status == BackupStatus::Complete
            && !known.contains(&it.id)
            && (it.labels.get(CLUSTER_LABEL)).is_none_or(|it| !other_clusters.contains(&&**it))
    };
    listing.iter().filter(is_new).map(|it| it.id).collect()
}

pub const KNOWN_TARGETS: &str = "`secondaryTarget` must be 0 for S3, or 1 for a file system";

pub fn store_url(
    kind: Option<StoreKind>,
    bucket: Option<&str>,
    cluster_uuid: &str,
) -> Result<StoreUrl, Cause> {
    let kind = kind.ok_or_else(|| Reason::InvalidConfig.because(KNOWN_TARGETS))?;
    let text = match bucket {
        Some(url) if url.contains("://") => url.to_owned(),
        Some(bucket) => format!("{kind}://{bucket}"),
        None => format!("{kind}://simplyblock-backup-{cluster_uuid}"),
    };
    let why = match text.parse::<StoreUrl>() {
        Ok(url) if url.kind == kind => return Ok(url),
        Ok(_) => format!("this `secondaryTarget` needs {kind}://"),
        Err(error) => error.to_string(),
    };
    Err(Reason::InvalidConfig.because(format!("`backup.bucket`: {why}")))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn stored(id: u128, status: &str, labels: Value) -> Backup {
        let nil = Uuid::nil();
        let backup = json!({
            "id": Uuid::from_u128(id), "status": status, "volume": "v.ns", "volumeUuid": nil,
            "snapshot": nil, "node": nil, "size": 9, "used": 1, "sent": 1, "encryption": true,
            "created": 60, "finishedMs": 61_000, "labels": labels,
        });
        from_value(backup).unwrap()
    }

    #[test]
    fn only_the_records_of_new_and_unreadable_backups_are_asked_for() {
        let full = |id, status| stored(id, status, json!({"claim": "data"}));
        let bare = |id, status| Backup {
            volume: String::new(),
            ..stored(id, status, json!({}))
        };
        let known = [
            full(1, "damaged"),
            full(2, "whole"),
            bare(3, "unreadable"),
            full(4, "whole"),
        ];
        let listing = [1, 3, 5].map(|id| bare(id, "whole"));
        let listing = [&listing[..], &[full(2, "damaged")]].concat();
        let (merged, unknown) = merge(&known, listing);
        assert_eq!(merged, [full(1, "whole"), full(2, "damaged")]);
        assert_eq!(unknown, [3, 5].map(Uuid::from_u128));
    }

    #[test]
    fn a_complete_backup_gets_an_object_unless_it_has_one_or_its_own_cluster_will_make_it() {
        let listing = [
            stored(1, "whole", json!({})),
            stored(2, "whole", json!({"cluster": "gone"})),
            stored(3, "whole", json!({"cluster": "neighbour"})),
            stored(4, "whole", json!({})),
            stored(5, "unreadable", json!({})),
        ];
        let found = undiscovered(&listing, &[Uuid::from_u128(4)].into(), &["neighbour"]);
        assert_eq!(found, [1, 2].map(Uuid::from_u128));
    }
}
