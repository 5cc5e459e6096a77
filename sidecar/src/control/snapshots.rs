//! Commands for snapshots.

use davit_format::{Record, SnapshotRecord, VolumeRecord};
use davit_sidecar_protocol::{self as sidecar, CommandError};
use davit_types::SnapshotIdentity;
use davit_types::membership::MAX_SNAPSHOTS;
use davit_types::store_memory::MAX_NODE_SNAPSHOTS;
use uuid::Uuid;

use crate::node::{
    CommandResult, Guard, Node, Snapshot, Volume, failed, membership, not_stored, records,
};

impl Node {
    pub(super) async fn put_snapshot(
        &self,
        uuid: Uuid,
        name: String,
        volume: Uuid,
    ) -> CommandResult<sidecar::Snapshot> {
        let record = |of: &VolumeRecord| records::snapshot_record(uuid, name, of);
        self.take_snapshot(uuid, volume, record).await
    }

    pub(super) async fn put_snapshot_as(
        &self,
        volume: Uuid,
        identity: SnapshotIdentity,
    ) -> CommandResult<sidecar::Snapshot> {
        let uuid = identity.uuid;
        let record = |of: &VolumeRecord| SnapshotRecord {
            volume: identity.volume_uuid,
            volume_name: identity.volume,
            created: identity.created,
            epoch: identity.epoch,
            ..records::snapshot_record(uuid, identity.name, of)
        };
        self.take_snapshot(uuid, volume, record).await
    }

    async fn take_snapshot(
        &self,
        uuid: Uuid,
        volume: Uuid,
        record: impl FnOnce(&VolumeRecord) -> SnapshotRecord,
    ) -> CommandResult<sidecar::Snapshot> {
        let _lock = self.locks.lock(volume).await;
        if let Ok(snapshot) = self.snapshot(uuid) {
            return Ok(snapshot.describe());
        }
        let volume = self.volume(volume)?;
        if volume.mirror().is_some() {
            return Err(CommandError::Mirrored);
        }
        let (record, drive) = (record(&volume.record), volume.drive);
        records::require_fit(Record::Snapshot(record.clone()))?;
        self.require_room_for_snapshot(record.volume)?;
        self.require_not_evacuating(&drive)?;
        (drive.snapshot(volume.record.uuid, &record).await).map_err(not_stored(&drive))?;
        Ok(self.insert_snapshot(Snapshot { record, drive }))
    }

    pub(super) fn require_room_for_snapshot(&self, volume: Uuid) -> CommandResult<()> {
        let owners = self.snapshots.pick(|_, it| Some(it.record.volume));
        let own = owners.iter().filter(|it| **it == volume).count();
        let has_room = own < MAX_SNAPSHOTS && owners.len() < MAX_NODE_SNAPSHOTS;
        has_room.then_some(()).ok_or(CommandError::TooManySnapshots)
    }

    pub(super) async fn rewrap_snapshot(
        &self,
        uuid: Uuid,
        wrapped_key: String,
    ) -> CommandResult<sidecar::Snapshot> {
        let (_lock, mut snapshot) = self.lock_snapshot(uuid).await?;
        let encryption = snapshot.record.encryption.as_mut();
        *encryption.ok_or(CommandError::CannotChangeEncryption)? = records::encryption(wrapped_key);
        self.store_snapshot(snapshot).await
    }

    async fn store_snapshot(&self, snapshot: Snapshot) -> CommandResult<sidecar::Snapshot> {
        let record = Record::Snapshot(snapshot.record.clone());
        records::require_fit(record.clone())?;
        self.require_not_evacuating(&snapshot.drive)?;
        (snapshot.drive.put(&record).await).map_err(not_stored(&snapshot.drive))?;
        Ok(self.insert_snapshot(snapshot))
    }

    async fn lock_snapshot(&self, uuid: Uuid) -> CommandResult<(Guard, Snapshot)> {
        let lock = self.locks.lock(self.snapshot(uuid)?.record.volume).await;
        Ok((lock, self.snapshot(uuid)?))
    }

    /// The record that a clone starts from: the snapshot's, with the access of its volume as it is
    /// now or as it last was.
    pub(super) fn origin(&self, mut snapshot: SnapshotRecord) -> SnapshotRecord {
        if let Ok(volume) = self.volume(snapshot.volume) {
            snapshot.clone_access = volume.record.clone_access();
        }
        snapshot
    }

    /// A snapshot that cannot store the access lists no hosts, so its clones start closed all the
    /// same.
    pub(super) async fn copy_access_to_snapshots(&self, volume: &VolumeRecord) {
        let mut access = volume.clone_access();
        if self.keyring.wrap_plain_dhchap(&mut access.access).is_err() {
            return;
        }
        let lacks_it =
            |it: &Snapshot| it.record.volume == volume.uuid && it.record.clone_access != access;
        for mut snapshot in self.snapshots.filter(lacks_it) {
            let uuid = snapshot.record.uuid;
            snapshot.record.clone_access = access.clone();
            if let Err(error) = self.store_snapshot(snapshot).await {
                tracing::warn!("snapshot {uuid} does not keep its volume's hosts: {error}");
            }
        }
    }

    pub(super) async fn compare_snapshot(&self, uuid: Uuid) -> CommandResult<()> {
        let (_lock, snapshot) = self.lock_snapshot(uuid).await?;
        let volume = self.volume(snapshot.record.volume)?;
        self.require_not_evacuating(&snapshot.drive)?;
        let size = snapshot.record.size;
        if (volume.drive.id, volume.record.size) != (snapshot.drive.id, size) {
            return Err(CommandError::Differs);
        }
        let leg = (snapshot.drive.leg(uuid)).map_err(failed("open the snapshot"))?;
        let differs = volume.leg.differs_from(Some(&leg), 0..size).await;
        match differs.map_err(failed("compare the snapshot"))? {
            true => Err(CommandError::Differs),
            false => Ok(()),
        }
    }

    pub(super) async fn delete_snapshot(&self, uuid: Uuid) -> CommandResult<()> {
        let (lock, snapshot) = self.lock_snapshot(uuid).await?;
        let volume = self.volume(snapshot.record.volume);
        let mirror = volume.ok().and_then(|it| it.mirror());
        let id = membership::snapshot_id(&snapshot.record);
        if mirror.is_some_and(|it| !it.report().membership.obsolete_snapshots()(id)) {
            return Err(CommandError::Mirrored);
        }
        self.remove_snapshot(&snapshot).await?;
        drop(lock);
        snapshot.drive.await_freed_space().await;
        Ok(())
    }

    pub(super) async fn remove_snapshot(
        &self,
        Snapshot { record, drive }: &Snapshot,
    ) -> CommandResult<()> {
        self.require_not_evacuating(drive)?;
        drive.delete(record.uuid).await.map_err(not_stored(drive))?;
        self.snapshots.remove(record.uuid);
        self.changed();
        Ok(())
    }

    pub(super) async fn revert(
        &self,
        uuid: Uuid,
        snapshot: Uuid,
        force: bool,
    ) -> CommandResult<sidecar::Volume> {
        let mut export = self.lock_export(uuid).await?;
        self.revertible(uuid, snapshot)?;
        // A client's caches would no longer match the volume, and the client would corrupt the
        // volume.
        let closed = export.close(force).await;
        if let Some(in_use) = closed.map_err(failed("keep clients out"))? {
            return Err(in_use);
        }
        let reverted = async {
            let _lock = self.locks.lock(uuid).await;
            let drive = self.revertible(uuid, snapshot)?.drive;
            (drive.revert(uuid, snapshot).await).map_err(not_stored(&drive))?;
            self.changed();
            Ok(())
        };
        let reverted = reverted.await;
        (self.publish(&mut export, uuid).await).map_err(failed("export the volume"))?;
        reverted.and_then(|()| self.describe(uuid))
    }

    fn revertible(&self, uuid: Uuid, snapshot: Uuid) -> CommandResult<Volume> {
        let (volume, snapshot) = (self.volume(uuid)?, self.snapshot(snapshot)?);
        if (snapshot.record.volume, snapshot.drive.id) != (uuid, volume.drive.id) {
            return Err(CommandError::ForeignSnapshot);
        }
        if volume.mirror().is_some() {
            return Err(CommandError::Mirrored);
        }
        self.require_not_evacuating(&volume.drive).map(|()| volume)
    }
}
