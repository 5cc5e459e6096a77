//! Opens and closes drives, with everything on them.

use std::rc::Rc;

use davit_format::Record;
use davit_sidecar_protocol::{CommandError, DriveSource, SmartLog};
use davit_spdk::{Result, reactor};
use futures_util::future::join_all;
use uuid::Uuid;

use crate::drive::{DeviceFailure, Drive};
use crate::node::{CommandResult, Guard, Node, Snapshot, Volume, failed};
use crate::redundancy::LegCondition;

impl Node {
    pub(super) async fn drive_health(&self, id: Uuid) -> CommandResult<Option<SmartLog>> {
        let log = self.drive(id)?.device.disk().smart_log().await;
        log.map_err(failed("read the SMART log"))
    }

    pub(super) async fn label_drives(&self, cluster: Uuid) -> CommandResult<()> {
        let drives = self.online_drives();
        let label = |drive| Drive::set_cluster(Rc::as_ref(drive), cluster);
        let outcomes = join_all(drives.iter().map(label)).await;
        self.changed();
        let outcome: Result<(), _> = outcomes.into_iter().collect();
        outcome.map_err(|error| CommandError::Failed(format!("cannot label a drive: {error}")))
    }

    pub(super) async fn try_conversion(&self, sources: &[DriveSource]) -> CommandResult<()> {
        let _drives = self.lock_drive_set().await;
        let attempt = async |source: &DriveSource| {
            let tried = crate::drive::try_conversion(source, self.launch.node).await;
            tried.map_err(|error| CommandError::Failed(format!("drive {}: {error}", source.id)))
        };
        let closed = sources.iter().filter(|it| self.drive(it.id).is_err());
        join_all(closed.map(attempt)).await.into_iter().collect()
    }

    pub(super) async fn open_drives(self: &Rc<Self>, sources: &[DriveSource], discard: &[Uuid]) {
        let _drives = self.lock_drive_set().await;
        let closed = sources
            .iter()
            .filter(|source| self.drive(source.id).is_err());
        let open = async |source: &DriveSource| {
            let opened = Drive::open(source, self.launch.node, discard).await;
            (source.id, opened)
        };
        let opened = join_all(closed.map(open)).await;
        // No mirror may look for its journal, or move it, before the journals on all drives are
        // known.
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
            records.sort_by_key(|record| matches!(record, Record::Volume(_)));
            for record in records {
                self.load_record(&drive, record).await;
            }
            self.drives.insert(id, Ok(Rc::clone(&drive)));
            reactor::spawn(Rc::clone(self).unload_on_failure(drive));
            self.changed();
        }
        drop(loading);
        self.recover_moves().await;
    }

    /// A volume that cannot be served fails its drive, since the agent would take it for deleted.
    pub(super) async fn load_record(&self, drive: &Rc<Drive>, record: Record) {
        let drive = Rc::clone(drive);
        match record {
            Record::Volume(record) => {
                let uuid = record.uuid;
                if let Err(errno) = self
                    .load_volume(Rc::clone(&drive), record, LegCondition::Journalled)
                    .await
                {
                    drive.device.fail(DeviceFailure::Volume(uuid, errno));
                }
            }
            Record::Snapshot(record) => {
                self.snapshots
                    .insert(record.uuid, Snapshot { record, drive });
            }
            _ => {}
        }
    }

    /// Waits for the changes to the drive's volumes and snapshots, and keeps out new ones.
    pub(super) async fn lock_records_on(&self, drive: Uuid) -> Vec<Guard> {
        let mut uuids = (self.volumes).pick(|uuid, it| (it.drive.id == drive).then_some(uuid));
        let volume_of = |_, it: &Snapshot| (it.drive.id == drive).then_some(it.record.volume);
        uuids.extend(self.snapshots.pick(volume_of));
        self.locks.lock_all(uuids.into_iter().collect()).await
    }

    fn note_failure(&self, id: Uuid, reason: String) {
        let before = self.drives.insert(id, Err(reason.clone()));
        if before.and_then(Result::err).as_ref() != Some(&reason) {
            tracing::error!("drive {id} is offline: {reason}");
            self.changed();
        }
    }

    async fn unload_on_failure(self: Rc<Self>, drive: Rc<Drive>) {
        let failure = loop {
            tokio::select! {
                failure = drive.device.failure() => break failure,
                () = drive.changed.notified() => self.changed(),
            }
        };
        if matches!(failure, DeviceFailure::Closed) {
            return;
        }
        // First, since a command that holds a lock may be waiting for this drive.
        drive.device.close().await;
        // The drive's driver may keep requests for long, and other drives must open and close
        // meanwhile.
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
        self.drives.remove(id);
        self.changed();
    }

    async fn withdraw_volumes(&self, drive: &Drive) {
        let leaving = self.volumes.filter(|it| std::ptr::eq(&*it.drive, drive));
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
        self.volumes.retain(|volume| volume.drive.id != drive.id);
        self.snapshots
            .retain(|snapshot| snapshot.drive.id != drive.id);
    }
}
