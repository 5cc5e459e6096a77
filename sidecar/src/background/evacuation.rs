//! Empties a drive onto the node's others. A family of snapshots and volumes moves to one drive,
//! parents first, so that it goes on sharing its data.

use std::collections::HashMap;
use std::rc::Rc;

use davit_format::Record;
use davit_sidecar_protocol::CommandError;
use davit_spdk::{Errno, Result};

use crate::drive::{BlobInfo, Drive, Progress, Transfer};
use crate::node::{CommandResult, Node, Snapshot, failed};

/// Moves `blobs` off the drive `from`, and stops at the first family that fails.
pub async fn move_blobs(
    node: &Node,
    from: &Drive,
    drives: &[Rc<Drive>],
    blobs: &[BlobInfo],
    progress: &Progress,
) -> CommandResult<()> {
    for family in &families(blobs) {
        let needed = family.iter().map(|blob| blob.used).sum();
        let others = drives
            .iter()
            .filter(|drive| drive.id != from.id && !drive.device.has_failed());
        let best = others.max_by_key(|drive| (has_part_of(node, drive, family), drive.free()));
        let to = best
            .filter(|drive| drive.free() >= needed)
            .ok_or(CommandError::NoRoom { needed })?;
        let transfer = Transfer { from, to, progress };
        for blob in family {
            move_blob(node, &transfer, to, *blob)
                .await
                .map_err(|errno| match errno {
                    _ if from.device.has_failed() => CommandError::DriveOffline(from.id),
                    _ if to.device.has_failed() => CommandError::DriveOffline(to.id),
                    Errno::ECANCELED => CommandError::Cancelled,
                    Errno::ENOSPC => CommandError::NoRoom { needed },
                    errno => failed("move a volume")(errno),
                })?;
        }
    }
    Ok(())
}

/// Whether an earlier attempt moved some of the family's snapshots there.
fn has_part_of(node: &Node, drive: &Drive, family: &[BlobInfo]) -> bool {
    let is_in_family = |uuid| family.iter().any(|blob| blob.uuid == uuid);
    let is_related = |Snapshot { record, .. }: &Snapshot| {
        is_in_family(record.uuid) || is_in_family(record.volume)
    };
    let is_part = |it: &Snapshot| it.drive.id == drive.id && is_related(it);
    !node.snapshots.filter(is_part).is_empty()
}

async fn move_blob(
    node: &Node,
    transfer: &Transfer<'_>,
    to: &Rc<Drive>,
    blob: BlobInfo,
) -> Result<()> {
    let from = transfer.from.id;
    let volume = node.volumes.get(blob.uuid).filter(|it| it.drive.id == from);
    let snapshot = (node.snapshots.get(blob.uuid)).filter(|it| it.drive.id == from);
    match (volume, snapshot) {
        (Some(mut volume), _) => {
            let record = Record::Volume(volume.record.clone());
            let result = transfer.volume(blob, &volume.leg, &record).await;
            if let Some(leg) = volume.leg.successor() {
                (volume.leg, volume.drive) = (leg, Rc::clone(to));
                node.insert_volume(volume);
            }
            result
        }
        (_, Some(Snapshot { record, .. })) => {
            let stored = Record::Snapshot(record.clone());
            let moved = || {
                drop(node.insert_snapshot(Snapshot {
                    record,
                    drive: Rc::clone(to),
                }))
            };
            transfer.snapshot(blob, Some(&stored), moved).await
        }
        _ if transfer.from.is_pending_delete(blob.uuid).await => {
            transfer.snapshot(blob, None, || {}).await
        }
        // The blob has a record and could not be served, so it must not be left behind unnoticed.
        _ => Err(Errno::EUCLEAN),
    }
}

/// Groups blobs by their oldest ancestor. Parents come before children, and large families first.
fn families(blobs: &[BlobInfo]) -> Vec<Vec<BlobInfo>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for blob in blobs {
        children.entry(blob.parent).or_default().push(*blob);
    }
    let roots = children.remove(&None).unwrap_or_default();
    let descendants = |root: BlobInfo| {
        let (mut family, mut visited) = (vec![root], 0);
        while let Some(parent) = family.get(visited) {
            family.extend(children.remove(&Some(parent.uuid)).unwrap_or_default());
            visited += 1;
        }
        family
    };
    let mut families: Vec<_> = roots.into_iter().map(descendants).collect();
    families
        .sort_by_key(|family| std::cmp::Reverse(family.iter().map(|blob| blob.used).sum::<u64>()));
    families
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn families_stay_together_with_parents_first() {
        let blob = |(uuid, parent, used): (u128, Option<u128>, u64)| BlobInfo {
            uuid: Uuid::from_u128(uuid),
            parent: parent.map(Uuid::from_u128),
            size: 0,
            used,
        };
        let blobs = [
            (4, Some(2), 1),
            (9, None, 3),
            (2, Some(1), 1),
            (1, None, 1),
            (3, Some(1), 1),
        ]
        .map(blob);
        let uuids =
            |family: &Vec<BlobInfo>| family.iter().map(|blob| blob.uuid.as_u128()).collect();
        let found: Vec<Vec<_>> = families(&blobs).iter().map(uuids).collect();
        assert_eq!(found, [vec![1, 2, 3, 4], vec![9]]);
    }
}
