//! Empties a drive onto the node's others. A family of snapshots and volumes moves to one drive,
//! parents first, so that it goes on sharing its data.

use std::collections::HashMap;
use std::rc::Rc;

use davit_format::Record;
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::CommandError;
use davit_spdk::{Errno, Result};
use tokio::sync::SetOnce;
use uuid::Uuid;

use super::{Node, Snapshot, failed};
use crate::drive::{Drive, Member, Progress, Transfer};

pub struct Evacuation {
    drive: Uuid,
    total: u64,
    progress: Progress,
    ended: SetOnce<()>,
}

impl Evacuation {
    pub fn describe(&self) -> sidecar::Evacuation {
        sidecar::Evacuation {
            drive: self.drive,
            copied: self.progress.copied.get(),
            total: self.total,
        }
    }
}

impl Node {
    /// The blobs of a drive that is being evacuated must stay as they were found.
    pub(super) fn require_at_rest(&self, drive: &Drive) -> Result<(), CommandError> {
        match self.evacuation.borrow().as_ref() {
            Some(evacuation) if evacuation.drive == drive.id => Err(CommandError::Busy(drive.id)),
            _ => Ok(()),
        }
    }

    pub(super) fn cancel_evacuation(&self) {
        if let Some(evacuation) = self.evacuation.borrow().as_ref() {
            evacuation.progress.cancelled.set(true);
        }
    }

    /// An evacuation takes no lock once it runs, so the holder of any may wait for this.
    pub(super) async fn interrupt_evacuation(&self) {
        self.cancel_evacuation();
        let running = self.evacuation.borrow().clone();
        if let Some(evacuation) = running {
            evacuation.ended.wait().await;
        }
    }

    pub(super) async fn evacuate(&self, id: Uuid) -> Result<(), CommandError> {
        let drive_set = self.lock_drive_set().await;
        if let Some(running) = self.evacuation.borrow().as_ref() {
            return Err(CommandError::Busy(running.drive));
        }
        let source = self.drive(id)?;
        self.require_settled(&source).await?;
        let holds_data = |drive: &Rc<Drive>| drive.capacity() > 0;
        if !holds_data(&source) {
            return Ok(());
        }
        let drives: Vec<_> = self
            .drives
            .borrow()
            .values()
            .flatten()
            .filter(|drive| holds_data(drive))
            .cloned()
            .collect();
        let held = (self.locks.lock(id).await, self.lock_records_on(id).await);
        let members = source
            .members()
            .await
            .map_err(failed("list the drive's blobs"))?;
        let total = members.iter().map(|member| member.used).sum();
        let evacuation = Rc::new(Evacuation {
            drive: id,
            total,
            progress: Progress::default(),
            ended: SetOnce::new(),
        });
        self.evacuation.replace(Some(Rc::clone(&evacuation)));
        drop(held);
        // A drive that fails here fails the move that needs it.
        for drive in &drives {
            let _failed = drive.set_sweeping(false).await;
        }
        drop(drive_set);

        let mut result = Ok(());
        for family in families(&members) {
            result = self
                .move_family(&source, &drives, &family, &evacuation.progress)
                .await;
            if result.is_err() {
                break;
            }
        }
        for drive in &drives {
            let _failed = drive.set_sweeping(true).await;
        }
        self.evacuation.replace(None);
        let _once = evacuation.ended.set(());
        self.changed();
        let _drives = self.lock_drive_set().await;
        self.settle_moves().await;
        result
    }

    async fn move_family(
        &self,
        from: &Drive,
        drives: &[Rc<Drive>],
        family: &[Member],
        progress: &Progress,
    ) -> Result<(), CommandError> {
        let needed = family.iter().map(|member| member.used).sum();
        let others = drives
            .iter()
            .filter(|drive| drive.id != from.id && !drive.medium.has_failed());
        let best = others.max_by_key(|drive| (self.has_part_of(drive, family), drive.free()));
        let to = best
            .filter(|drive| drive.free() >= needed)
            .ok_or(CommandError::NoRoom { needed })?;
        let transfer = Transfer { from, to, progress };
        for member in family {
            self.move_member(&transfer, to, *member)
                .await
                .map_err(|errno| match errno {
                    _ if from.medium.has_failed() => CommandError::DriveOffline(from.id),
                    _ if to.medium.has_failed() => CommandError::DriveOffline(to.id),
                    Errno::ECANCELED => CommandError::Cancelled,
                    Errno::ENOSPC => CommandError::NoRoom { needed },
                    errno => failed("move a volume")(errno),
                })?;
        }
        Ok(())
    }

    /// Whether an earlier attempt moved some of the family's snapshots there.
    fn has_part_of(&self, drive: &Drive, family: &[Member]) -> bool {
        let is_member = |uuid| family.iter().any(|member| member.uuid == uuid);
        let is_related =
            |Snapshot { record, .. }: &Snapshot| is_member(record.uuid) || is_member(record.volume);
        self.snapshots
            .borrow()
            .values()
            .any(|snapshot| snapshot.drive.id == drive.id && is_related(snapshot))
    }

    async fn move_member(
        &self,
        transfer: &Transfer<'_>,
        to: &Rc<Drive>,
        member: Member,
    ) -> Result<()> {
        let from = transfer.from.id;
        let volume = self
            .volume(member.uuid)
            .ok()
            .filter(|volume| volume.drive.id == from);
        let snapshot = self
            .snapshot(member.uuid)
            .ok()
            .filter(|snapshot| snapshot.drive.id == from);
        match (volume, snapshot) {
            (Some(mut volume), _) => {
                let record = Record::Volume(volume.record.clone());
                let result = transfer.volume(member, &volume.leg, &record).await;
                if let Some(leg) = volume.leg.successor() {
                    (volume.leg, volume.drive) = (leg, Rc::clone(to));
                    self.keep(volume);
                }
                result
            }
            (_, Some(Snapshot { record, .. })) => {
                let stored = Record::Snapshot(record.clone());
                let moved = || {
                    drop(self.keep_snapshot(Snapshot {
                        record,
                        drive: Rc::clone(to),
                    }))
                };
                transfer.snapshot(member, Some(&stored), moved).await
            }
            _ if transfer.from.is_doomed(member.uuid).await => {
                transfer.snapshot(member, None, || {}).await
            }
            // It has a record and could not be served, so it must not be left behind unnoticed.
            _ => Err(Errno::EUCLEAN),
        }
    }
}

/// Groups blobs by their oldest ancestor. Parents come before children, and large families first.
fn families(members: &[Member]) -> Vec<Vec<Member>> {
    let mut children = HashMap::<_, Vec<_>>::new();
    for member in members {
        children.entry(member.parent).or_default().push(*member);
    }
    let roots = children.remove(&None).unwrap_or_default();
    let descendants = |root: Member| {
        let (mut family, mut visited) = (vec![root], 0);
        while let Some(parent) = family.get(visited) {
            family.extend(children.remove(&Some(parent.uuid)).unwrap_or_default());
            visited += 1;
        }
        family
    };
    let mut families: Vec<_> = roots.into_iter().map(descendants).collect();
    families.sort_by_key(|family| {
        std::cmp::Reverse(family.iter().map(|member| member.used).sum::<u64>())
    });
    families
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn families_stay_together_with_parents_first() {
        let member = |(uuid, parent, used): (u128, Option<u128>, u64)| Member {
            uuid: Uuid::from_u128(uuid),
            parent: parent.map(Uuid::from_u128),
            size: 0,
            used,
        };
        let members = [
            (4, Some(2), 1),
            (9, None, 3),
            (2, Some(1), 1),
            (1, None, 1),
            (3, Some(1), 1),
        ]
        .map(member);
        let uuids =
            |family: &Vec<Member>| family.iter().map(|member| member.uuid.as_u128()).collect();
        let found: Vec<Vec<_>> = families(&members).iter().map(uuids).collect();
        assert_eq!(found, [vec![1, 2, 3, 4], vec![9]]);
    }
}
