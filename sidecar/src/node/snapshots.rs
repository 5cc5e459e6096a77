//! Orders for snapshots.

use std::rc::Rc;

use davit_api::sidecar::{self, Refusal};
use davit_format::{Record, SnapshotRecord};
use uuid::Uuid;

use super::{Node, failed, not_stored, standing, wire};
use crate::drive::Drive;
use crate::export::Door;

#[derive(Clone)]
pub struct Snapshot {
    pub record: SnapshotRecord,
    pub drive: Rc<Drive>,
}

impl Snapshot {
    pub fn describe(&self) -> sidecar::Snapshot {
        wire::describe_snapshot(
            &self.record,
            self.drive.id,
            self.drive.used_by_snapshot(self.record.uuid),
        )
    }
}

impl Node {
    pub(super) fn snapshot(&self, uuid: Uuid) -> Result<Snapshot, Refusal> {
        self.snapshots
            .borrow()
            .get(&uuid)
            .cloned()
            .ok_or(Refusal::NotFound(uuid))
    }

    pub(super) fn keep_snapshot(&self, snapshot: Snapshot) -> sidecar::Snapshot {
        let described = snapshot.describe();
        self.snapshots
            .borrow_mut()
            .insert(snapshot.record.uuid, snapshot);
        self.changed();
        described
    }

    pub(super) async fn put_snapshot(
        &self,
        uuid: Uuid,
        name: String,
        volume: Uuid,
    ) -> Result<sidecar::Snapshot, Refusal> {
        let _exports = self.begin().await;
        if let Ok(snapshot) = self.snapshot(uuid) {
            return Ok(snapshot.describe());
        }
        let volume = self.volume(volume)?;
        if volume.head.mirror().is_some() {
            return Err(Refusal::Mirrored);
        }
        let (record, drive) = (
            wire::snapshot_record(uuid, name, &volume.record),
            volume.drive,
        );
        wire::require_fit(Record::Snapshot(record.clone()))?;
        self.require_at_rest(&drive)?;
        drive.snapshot(&record).await.map_err(not_stored(&drive))?;
        Ok(self.keep_snapshot(Snapshot { record, drive }))
    }

    pub(super) async fn rewrap_snapshot(
        &self,
        uuid: Uuid,
        wrapped_key: String,
    ) -> Result<sidecar::Snapshot, Refusal> {
        let _exports = self.begin().await;
        let mut snapshot = self.snapshot(uuid)?;
        *snapshot
            .record
            .encryption
            .as_mut()
            .ok_or(Refusal::CannotChangeEncryption)? = wire::encryption(wrapped_key);
        let record = Record::Snapshot(snapshot.record.clone());
        wire::require_fit(record.clone())?;
        self.require_at_rest(&snapshot.drive)?;
        snapshot
            .drive
            .put(&record)
            .await
            .map_err(not_stored(&snapshot.drive))?;
        Ok(self.keep_snapshot(snapshot))
    }

    pub(super) async fn delete_snapshot(&self, uuid: Uuid) -> Result<(), Refusal> {
        let _exports = self.begin().await;
        let Ok(snapshot) = self.snapshot(uuid) else {
            return Ok(());
        };
        let mirror = self
            .volume(snapshot.record.volume)
            .ok()
            .and_then(|it| it.head.mirror());
        let id = standing::snapshot_id(&snapshot.record);
        if mirror.is_some_and(|it| !it.report().record.disowns(id)) {
            return Err(Refusal::Mirrored);
        }
        self.erase_snapshot(&snapshot).await
    }

    pub(super) async fn erase_snapshot(
        &self,
        Snapshot { record, drive }: &Snapshot,
    ) -> Result<(), Refusal> {
        self.require_at_rest(drive)?;
        drive.delete(record.uuid).await.map_err(not_stored(drive))?;
        self.snapshots.borrow_mut().remove(&record.uuid);
        self.changed();
        Ok(())
    }

    pub(super) async fn revert(
        &self,
        uuid: Uuid,
        snapshot: Uuid,
    ) -> Result<sidecar::Volume, Refusal> {
        let mut exports = self.begin().await;
        let (mut volume, snapshot) = (self.volume(uuid)?, self.snapshot(snapshot)?);
        if (snapshot.record.volume, snapshot.drive.id) != (uuid, volume.drive.id) {
            return Err(Refusal::ForeignSnapshot);
        }
        if volume.head.mirror().is_some() {
            return Err(Refusal::Mirrored);
        }
        self.require_at_rest(&volume.drive)?;
        // A client's caches would no longer match the volume, and it would corrupt it.
        let export = exports.get_mut(&uuid).ok_or(Refusal::NotFound(uuid))?;
        if export.clients().await.map_err(failed("look for clients"))? > 0 {
            return Err(Refusal::Connected);
        }
        export
            .admit(Door::default(), &self.target)
            .await
            .map_err(failed("keep clients out"))?;
        volume.record.generation += 1;
        let reverted = volume
            .drive
            .revert(&volume.record, snapshot.record.uuid)
            .await;
        if reverted.is_ok() {
            self.keep(volume.clone());
        }
        self.publish(&mut exports, &volume)
            .await
            .map_err(failed("export the volume"))?;
        reverted.map_err(not_stored(&volume.drive))?;
        Ok(volume.describe())
    }
}
