//! Empties a drive onto the node's others. A family of snapshots and volumes moves to one drive,
//! parents first, so that it goes on sharing its data.

use std::collections::HashMap;
use std::rc::Rc;

use davit_format::Record;
use davit_sidecar_protocol::CommandError;
use davit_spdk::{Errno, Result};

use crate::drive::{Drive, ImageSummary, Progress, Transfer};
use crate::node::{CommandResult, Node, Snapshot, failed};

/// Moves `images` off the drive `from`, and stops at the first family that fails.
pub async fn move_images(
    node: &Node,
    from: &Drive,
    drives: &[Rc<Drive>],
    images: &[ImageSummary],
    progress: &Progress,
) -> CommandResult<()> {
    for family in &families(images) {
        let needed = family.iter().map(|image| image.used).sum();
        let others = drives
            .iter()
            .filter(|drive| drive.id != from.id && !drive.device.has_failed());
        let best = others.max_by_key(|drive| (has_part_of(node, drive, family), drive.free()));
        let to = best
            .filter(|drive| drive.free() >= needed)
            .ok_or(CommandError::NoRoom { needed })?;
        let transfer = Transfer { from, to, progress };
        for image in family {
            move_image(node, &transfer, to, *image)
                .await
                .map_err(|errno| match errno {
                    _ if from.device.has_failed() => CommandError::DriveOffline(from.id),
                    _ if to.device.has_failed() => CommandError::DriveOffline(to.id),
                    Errno::EBUSY => CommandError::Resyncing,
                    Errno::ECANCELED => CommandError::Cancelled,
                    Errno::ENOSPC => CommandError::NoRoom { needed },
                    errno => failed("move a volume")(errno),
                })?;
        }
    }
    Ok(())
}

/// Whether an earlier attempt moved some of the family's snapshots there.
fn has_part_of(node: &Node, drive: &Drive, family: &[ImageSummary]) -> bool {
    let is_in_family = |uuid| family.iter().any(|image| image.uuid == uuid);
    let is_related = |Snapshot { record, .. }: &Snapshot| {
        is_in_family(record.uuid) || is_in_family(record.volume)
    };
    let is_part = |it: &Snapshot| it.drive.id == drive.id && is_related(it);
    !node.snapshots.filter(is_part).is_empty()
}

async fn move_image(
    node: &Node,
    transfer: &Transfer<'_>,
    to: &Rc<Drive>,
    image: ImageSummary,
) -> Result<()> {
    let from = transfer.from.id;
    let volume = node
        .volumes
        .get(image.uuid)
        .filter(|it| it.drive.id == from);
    let snapshot = (node.snapshots.get(image.uuid)).filter(|it| it.drive.id == from);
    match (volume, snapshot) {
        (Some(mut volume), _) => {
            let record = Record::Volume(volume.record.clone());
            let result = transfer.volume(image, &volume.leg, &record).await;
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
            transfer.snapshot(image, Some(&stored), moved).await
        }
        _ if transfer.from.is_pending_delete(image.uuid) => {
            transfer.snapshot(image, None, || {}).await
        }
        // The image has a record and could not be served, so it must not be left behind unnoticed.
        _ => Err(Errno::EUCLEAN),
    }
}

/// Groups images by their oldest ancestor. Parents come before children, and large families first.
fn families(images: &[ImageSummary]) -> Vec<Vec<ImageSummary>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for image in images {
        children.entry(image.parent).or_default().push(*image);
    }
    let roots = children.remove(&None).unwrap_or_default();
    let descendants = |root: ImageSummary| {
        let (mut family, mut visited) = (vec![root], 0);
        while let Some(parent) = family.get(visited) {
            family.extend(children.remove(&Some(parent.uuid)).unwrap_or_default());
            visited += 1;
        }
        family
    };
    let mut families: Vec<_> = roots.into_iter().map(descendants).collect();
    families.sort_by_key(|family| {
        std::cmp::Reverse(family.iter().map(|image| image.used).sum::<u64>())
    });
    families
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;

    #[test]
    fn families_stay_together_with_parents_first() {
        let image = |(uuid, parent, used): (u128, Option<u128>, u64)| ImageSummary {
            uuid: Uuid::from_u128(uuid),
            parent: parent.map(Uuid::from_u128),
            used,
        };
        let images = [
            (4, Some(2), 1),
            (9, None, 3),
            (2, Some(1), 1),
            (1, None, 1),
            (3, Some(1), 1),
        ]
        .map(image);
        let uuids =
            |family: &Vec<ImageSummary>| family.iter().map(|image| image.uuid.as_u128()).collect();
        let found: Vec<Vec<_>> = families(&images).iter().map(uuids).collect();
        assert_eq!(found, [vec![1, 2, 3, 4], vec![9]]);
    }
}
