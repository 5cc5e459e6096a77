//! Commands for volumes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::VolumeRecord;
use davit_sidecar_protocol::{self as sidecar, CommandError, DesiredVolume};
use davit_spdk::{Errno, Result, Xts, reactor};
use davit_types::mirror::NewLeg;
use davit_types::{DataKey, Limits};
use uuid::Uuid;

use super::mirrors;
use crate::drive::Drive;
use crate::node::{Base, CommandResult, ExportSlot, Node, Volume, failed, not_stored, records};
use crate::redundancy::LegCondition;
use crate::target::Export;
use crate::volume::{Limiter, VolumeIo};

impl Node {
    /// Loads a volume whose record is on `drive`. The volume's snapshots must be loaded first.
    pub(super) async fn load_volume(
        &self,
        drive: Rc<Drive>,
        record: VolumeRecord,
        mut condition: LegCondition,
    ) -> Result<()> {
        let (uuid, leg) = (record.uuid, drive.leg(record.uuid)?);
        let io = Arc::new(VolumeIo::new(Arc::clone(&leg), &record));
        let export = Export::new(&self.target, &record, Arc::clone(&io)).await?;
        let volume = Volume {
            record,
            drive,
            leg,
            io,
            export: Rc::new(ExportSlot::new(export)),
        };
        self.insert_volume(volume.clone());
        let is_alone = volume.record.is_alone_on(self.launch.node);
        let has_lost_writes = volume.drive.has_unreported_loss(uuid);
        if has_lost_writes {
            tracing::warn!("volume {uuid} may have lost writes that were not flushed");
            condition = LegCondition::Unclean;
        }
        if !is_alone {
            self.start_mirror(&volume, condition);
        }
        // The export is new, so this does not wait.
        let mut export = self.lock_export(uuid).await.map_err(|_| Errno::ENOENT)?;
        if has_lost_writes && is_alone {
            // They would take the next flush as proof that those writes are safe.
            volume.export.revoker.revoke_all().await?;
            volume.drive.mark_loss_reported(uuid).await?;
        }
        self.publish(&mut export, uuid).await
    }

    pub(super) async fn put_volume(
        &self,
        desired: DesiredVolume,
        leg: Option<&NewLeg>,
    ) -> CommandResult<sidecar::Volume> {
        let uuid = desired.uuid;
        match self.volume(uuid) {
            Ok(_) => self.change_volume(desired).await?,
            Err(not_found) if desired.must_exist => {
                // It may have moved to any drive that is offline now.
                for drive in [desired.drive].into_iter().chain(self.drives.uuids()) {
                    self.drive(drive)?;
                }
                return Err(not_found);
            }
            Err(_) => self.create_volume(desired, leg).await?,
        }
        self.describe(uuid)
    }

    async fn create_volume(
        &self,
        desired: DesiredVolume,
        leg: Option<&NewLeg>,
    ) -> CommandResult<()> {
        let (uuid, node, origin) = (desired.uuid, self.launch.node, desired.settings.origin);
        let find_origin = || origin.map(|uuid| self.snapshot(uuid)).transpose();
        let drive = find_origin()?.map_or(desired.drive, |origin| origin.drive.id);
        let _drive = self.locks.lock(drive).await;
        if self.volume(uuid).is_ok() {
            // The same command was sent twice.
            return Ok(());
        }
        let (drive, origin) = (self.drive(drive)?, find_origin()?);
        self.require_not_evacuating(&drive)?;
        if origin.as_ref().is_some_and(|it| it.drive.id != drive.id) {
            return Err(CommandError::Busy(drive.id));
        }
        let origin = origin.map(|it| self.origin(it.record));
        let origin = origin.as_ref();
        let mut record =
            records::volume_record(desired, Base::New { node, origin }, &self.keyring)?;
        let make_leg = |leg| mirrors::make_leg(&mut record, leg, node, &self.keyring);
        let condition = leg.map_or(Ok(LegCondition::Clean), make_leg)?;
        if self.volumes.len() >= self.launch.max_volumes as usize {
            return Err(CommandError::TooManyVolumes(self.launch.max_volumes));
        }
        drive.create(&record).await.map_err(not_stored(&drive))?;
        let loaded = self.load_volume(Rc::clone(&drive), record, condition).await;
        // Otherwise the volume would return at the next start, beside the one that a repeated call
        // makes.
        if loaded.is_err() && self.volume(uuid).is_err() {
            drive.delete(uuid).await.map_err(not_stored(&drive))?;
        }
        loaded.map_err(failed("export the volume"))
    }

    async fn change_volume(&self, desired: DesiredVolume) -> CommandResult<()> {
        let uuid = desired.uuid;
        let mut export = self.lock_export(uuid).await?;
        let lock = self.locks.lock(uuid).await;
        let mut volume = self.volume(uuid)?;
        let record =
            records::volume_record(desired, Base::Existing(&volume.record), &self.keyring)?;
        if record.size != volume.record.size && volume.mirror().is_some() {
            return Err(CommandError::Mirrored);
        }
        if record != volume.record {
            self.require_not_evacuating(&volume.drive)?;
            (volume.drive.update(&record).await).map_err(not_stored(&volume.drive))?;
            let before = std::mem::replace(&mut volume.record, record);
            volume.export.in_force.borrow_mut().get_or_insert(before);
            self.insert_volume(volume);
        }
        drop(lock);
        let published = self.publish(&mut export, uuid).await;
        // The change is stored, and is reported once its fence has drained.
        if published == Err(Errno::ETIMEDOUT)
            && let Some(node) = self.this.upgrade()
        {
            reactor::spawn(
                async move { while node.republish(uuid).await == Err(Errno::ETIMEDOUT) {} },
            );
        }
        published.map_err(failed("export the volume"))
    }

    pub(super) async fn unlock(&self, uuid: Uuid, key: &DataKey) -> CommandResult<sidecar::Volume> {
        let io = self.volume(uuid)?.io;
        if io.is_locked() {
            io.unlock(Xts::new(&key.0).map_err(failed("use AES on this CPU"))?);
        }
        (self.republish(uuid).await).map_err(failed("export the volume"))?;
        self.describe(uuid)
    }

    pub(super) async fn delete_volume(&self, uuid: Uuid, force: bool) -> CommandResult<()> {
        let volume = self.volume(uuid)?;
        self.require_not_evacuating(&volume.drive)?;
        if force {
            volume.stop_mirror().await;
        }
        let check = |export: &Export| match force || export.clients().connected == 0 {
            true => Ok(()),
            false => Err(CommandError::Connected),
        };
        volume.delete_export(check).await?;
        let lock = self.locks.lock(uuid).await;
        let Volume { record, drive, .. } = self.volume_to_change(uuid).await?;
        self.copy_access_to_snapshots(&record).await;
        drive.delete(uuid).await.map_err(not_stored(&drive))?;
        self.volumes.remove(uuid);
        self.changed();
        drop(lock);
        drive.await_freed_space().await;
        Ok(())
    }

    pub(super) fn limit_pools(&self, limits: &BTreeMap<String, Limits>) {
        let mut pools = self.pools.borrow_mut();
        pools.retain(|name, limiter| limits.contains_key(name) || Arc::strong_count(limiter) > 1);
        for name in limits.keys() {
            pools.entry(name.clone()).or_default();
        }
        for (name, limiter) in pools.iter() {
            limiter.set(records::limits(
                limits.get(name).copied().unwrap_or_default(),
            ));
        }
    }

    pub(super) fn pool(&self, name: &str) -> Arc<Limiter> {
        Arc::clone(self.pools.borrow_mut().entry(name.to_owned()).or_default())
    }
}
