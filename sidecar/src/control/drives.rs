//! Drives coming and going, with everything on them.

use std::collections::BTreeSet;
use std::rc::Rc;

use davit_format::Record;
use davit_sidecar_protocol::{CommandError, DriveSource, SmartLog};
use davit_spdk::{Result, reactor};
use futures_util::future::join_all;
use uuid::Uuid;

use crate::drive::{DeviceFailure, Drive};
use crate::node::{Guard, Node, Snapshot, Volume, failed};
use crate::redundancy::LegCondition;

impl Node {
    pub(super) async fn drive_health(&self, id: Uuid) -> Result<Option<SmartLog>, CommandError> {
        self.drive(id)?
            .device
            .disk()
            .smart_log()
            .await
            .map_err(failed("read the SMART log"))
    }

    pub(super) async fn label_drives(&self, cluster: Uuid) -> Result<(), CommandError> {
        let drives = self.online_drives();
        let label = |drive| Drive::set_cluster(Rc::as_ref(drive), self.launch.node, cluster);
        let outcomes = join_all(drives.iter().map(label)).await;
        self.changed();
        let outcome: Result<(), _> = outcomes.into_iter().collect();
        outcome.map_err(|error| CommandError::Failed(format!("cannot label a drive: {error}")))
    }

    pub(super) async fn open_drives(self: &Rc<Self>, sources: &[DriveSource], discard: &[Uuid]) {
        let _drives = self.lock_drive_set().await;
        let closed = sources
            .iter()
            .filter(|source| self.drive(source.id).is_err());
        let open = async |source: &DriveSource| {
            (
                source.id,
                Drive::open(source, self.launch.node, discard).await,
            )
        };
        let opened = join_all(closed.map(open)).await;
        // No mirror may look for its journal, or move it, before every drive's are known.
        let records = opened.iter().flat_map(|(_, it)| it).flat_map(|it| &it.1);
        let loading = records.filter_map(Record::uuid).collect();
        let loading = self.locks.lock_all(loading).await;
        for (id, opened) in opened {
            let (drive, mut records) = match opened {
                Ok(opened) => opened,
                Err(error) => {
                    self.note_failure(id, error.to_string());
                    continue;
                }
            };
            tracing::info!(
                "drive {id} is online with {} volumes and snapshots",
                records.len()
            );
            let condition = match self.drives.borrow().contains_key(&id) {
                true => LegCondition::Interrupted,
                false => LegCondition::Journalled,
            };
            records.sort_by_key(|record| matches!(record, Record::Volume(_)));
            for record in records {
                self.load_record(&drive, record, condition).await;
            }
            self.drives.borrow_mut().insert(id, Ok(Rc::clone(&drive)));
            reactor::spawn(Rc::clone(self).unload_on_failure(drive));
            self.changed();
        }
        drop(loading);
        self.recover_moves().await;
    }

    /// A volume that cannot be served fails its drive, since the agent would take it for deleted.
    pub(super) async fn load_record(
        &self,
        drive: &Rc<Drive>,
        record: Record,
        condition: LegCondition,
    ) {
        let drive = Rc::clone(drive);
        match record {
            Record::Volume(record) => {
                let uuid = record.uuid;
                if let Err(errno) = self.load_volume(Rc::clone(&drive), record, condition).await {
                    drive.device.fail(DeviceFailure::Volume(uuid, errno));
                }
            }
            Record::Snapshot(record) => drop(
                self.snapshots
                    .borrow_mut()
                    .insert(record.uuid, Snapshot { record, drive }),
            ),
            _ => {}
        }
    }

    /// Waits for the changes to the drive's volumes and snapshots, and keeps out new ones.
    pub(super) async fn lock_records_on(&self, drive: Uuid) -> Vec<Guard> {
        let mut uuids = BTreeSet::new();
        for volume in self.volumes.borrow().values() {
            uuids.extend((volume.drive.id == drive).then_some(volume.record.uuid));
        }
        for snapshot in self.snapshots.borrow().values() {
            uuids.extend((snapshot.drive.id == drive).then_some(snapshot.record.volume));
        }
        self.locks.lock_all(uuids).await
    }

    fn note_failure(&self, id: Uuid, reason: String) {
        let before = self.drives.borrow_mut().insert(id, Err(reason.clone()));
        if before.and_then(Result::err).as_ref() != Some(&reason) {
            tracing::error!("drive {id} is offline: {reason}");
            self.changed();
        }
    }

    async fn unload_on_failure(self: Rc<Self>, drive: Rc<Drive>) {
        let failure = drive.device.failure().await;
        if matches!(failure, DeviceFailure::Closed) {
            return;
        }
        // First, since an order that holds a lock may be waiting for this drive.
        drive.device.close().await;
        // Its driver may keep requests for long, and other drives must come and go meanwhile.
        self.interrupt_evacuation().await;
        self.withdraw_volumes(&drive).await;
        drive.close().await;
        let _drives = self.lock_drive_set().await;
        if self
            .drive(drive.id)
            .is_ok_and(|current| Rc::ptr_eq(&current, &drive))
        {
            self.unload(&drive).await;
            self.note_failure(drive.id, failure.to_string());
        }
    }

    pub(super) async fn close_drive(&self, id: Uuid) {
        if let Ok(drive) = self.drive(id) {
            self.unload(&drive).await;
        }
        self.drives.borrow_mut().remove(&id);
        self.changed();
    }

    async fn withdraw_volumes(&self, drive: &Drive) {
        let is_here = |volume: &&Volume| std::ptr::eq(&*volume.drive, drive);
        let leaving: Vec<_> = (self.volumes.borrow().values().filter(is_here).cloned()).collect();
        let withdrawn = join_all(leaving.iter().map(Volume::unload)).await;
        for error in withdrawn.into_iter().filter_map(Result::err) {
            tracing::error!("drive {}: {error}", drive.id);
        }
    }

    async fn unload(&self, drive: &Drive) {
        self.interrupt_evacuation().await;
        let _drive = self.locks.lock(drive.id).await;
        self.withdraw_volumes(drive).await;
        let _lock = self.lock_records_on(drive.id).await;
        drive.close().await;
        self.volumes
            .borrow_mut()
            .retain(|_, volume| volume.drive.id != drive.id);
        self.snapshots
            .borrow_mut()
            .retain(|_, snapshot| snapshot.drive.id != drive.id);
    }
}
