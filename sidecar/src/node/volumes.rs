//! Orders for volumes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::VolumeRecord;
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{CommandError, DesiredVolume, Traffic};
use davit_spdk::{Errno, Result, Xts, reactor};
use davit_types::membership::Membership;
use davit_types::mirror::{Activity, Mirror, NewLeg};
use davit_types::{DataKey, Limits, Secrets, crypto};
use uuid::Uuid;

use super::exports::ExportSlot;
use super::keyring::Keyring;
use super::wire::{self, Basis, Origin};
use super::{Node, failed, membership, mirrors, not_stored};
use crate::drive::{Drive, Leg};
use crate::export::Export;
use crate::head::{Head, Limiter};
use crate::mirror::{Past, Report};

#[derive(Clone)]
pub struct Volume {
    pub record: VolumeRecord,
    pub drive: Rc<Drive>,
    pub leg: Arc<Leg>,
    pub head: Arc<Head>,
    pub export: Rc<ExportSlot>,
}

impl Volume {
    pub fn describe(&self, keyring: &Keyring) -> sidecar::Volume {
        let in_force = self.export.in_force.borrow();
        let record = in_force.as_ref().unwrap_or(&self.record);
        let secrets = keyring.open_dhchap(&record.access);
        let locked = self.head.is_locked() || secrets.is_none();
        let [host, controller] = secrets.unwrap_or_default();
        sidecar::Volume {
            dhchap_id: host.map(|host| Secrets { host, controller }.fingerprint()),
            mirror: self.describe_mirror(keyring).map(Box::new),
            secrets_state: keyring.state(&self.record),
            ..wire::describe_volume(record, self.drive.id, self.leg.used(), locked)
        }
    }

    fn describe_mirror(&self, keyring: &Keyring) -> Option<Mirror> {
        let peers = self.record.mirror.as_ref()?.peers.clone();
        let alone = || Report {
            membership: membership::load(&self.record).membership,
            activity: Activity {
                serving: true,
                ..Activity::default()
            },
        };
        let Report {
            membership,
            activity,
        } = self.head.mirror().map_or_else(alone, |it| it.report());
        let secret = keyring.open_mirror(&self.record);
        Some(Mirror {
            membership: Membership::clone(&membership),
            peers,
            secret_id: secret.as_ref().map(crypto::fingerprint),
            activity,
        })
    }
}

impl Node {
    pub(super) fn volume(&self, uuid: Uuid) -> Result<Volume, CommandError> {
        self.volumes
            .borrow()
            .get(&uuid)
            .cloned()
            .ok_or(CommandError::NotFound(uuid))
    }

    pub(super) fn describe(&self, uuid: Uuid) -> Result<sidecar::Volume, CommandError> {
        Ok(self.volume(uuid)?.describe(&self.keyring))
    }

    pub(super) fn keep(&self, volume: Volume) {
        self.volumes.borrow_mut().insert(volume.record.uuid, volume);
        self.changed();
    }

    pub(super) fn traffic(&self) -> Vec<Traffic> {
        self.volumes
            .borrow()
            .iter()
            .map(|(uuid, volume)| volume.head.meter.read(*uuid))
            .collect()
    }

    /// Loads a volume whose record is on `drive`. Its snapshots come first.
    pub(super) async fn restore(
        &self,
        drive: Rc<Drive>,
        record: VolumeRecord,
        past: Past,
    ) -> Result<()> {
        let (uuid, leg) = (record.uuid, drive.leg(record.uuid).await?);
        let head = Arc::new(Head::new(Arc::clone(&leg), &record));
        let export = Export::new(&self.target, &record, Arc::clone(&head)).await?;
        let volume = Volume {
            record,
            drive,
            leg,
            head,
            export: Rc::new(ExportSlot::new(export)),
        };
        self.keep(volume.clone());
        if !volume.record.is_alone_on(self.launch.node) {
            self.start_mirror(&volume, past);
        }
        // It is new, so this does not wait.
        let mut export = self.lock_export(uuid).await.map_err(|_| Errno::ENOENT)?;
        self.publish(&mut export, uuid).await
    }

    pub(super) async fn put_volume(
        &self,
        wish: DesiredVolume,
        leg: Option<&NewLeg>,
    ) -> Result<sidecar::Volume, CommandError> {
        let uuid = wish.uuid;
        match self.volume(uuid) {
            Ok(_) => self.change_volume(wish).await?,
            Err(_) => self.create_volume(wish, leg).await?,
        }
        self.describe(uuid)
    }

    async fn create_volume(
        &self,
        wish: DesiredVolume,
        leg: Option<&NewLeg>,
    ) -> Result<(), CommandError> {
        let (uuid, node, origin) = (wish.uuid, self.launch.node, wish.services.origin);
        let find_origin = || origin.map(|uuid| self.snapshot(uuid)).transpose();
        let drive = find_origin()?.map_or(wish.drive, |origin| origin.drive.id);
        let _drive = self.locks.lock(drive).await;
        if self.volume(uuid).is_ok() {
            // The same order was given twice.
            return Ok(());
        }
        let (drive, origin) = (self.drive(drive)?, find_origin()?);
        self.require_at_rest(&drive)?;
        if origin.as_ref().is_some_and(|it| it.drive.id != drive.id) {
            return Err(CommandError::Busy(drive.id));
        }
        let origin = origin.as_ref().map(|origin| Origin {
            access: self.clone_access(&origin.record),
            snapshot: &origin.record,
        });
        let mut record = wire::volume_record(wish, Basis::New { node, origin }, &self.keyring)?;
        let enlist = |leg| mirrors::enlist(&mut record, leg, node, &self.keyring);
        let past = leg.map_or(Ok(Past::Clean), enlist)?;
        if self.volumes.borrow().len() >= self.launch.max_volumes as usize {
            return Err(CommandError::TooManyVolumes(self.launch.max_volumes));
        }
        drive.create(&record).await.map_err(not_stored(&drive))?;
        let restored = self.restore(Rc::clone(&drive), record, past).await;
        // Otherwise it would return at the next start, beside the one that a repeated call makes.
        if restored.is_err() && self.volume(uuid).is_err() {
            drive.delete(uuid).await.map_err(not_stored(&drive))?;
        }
        restored.map_err(failed("export the volume"))
    }

    async fn change_volume(&self, wish: DesiredVolume) -> Result<(), CommandError> {
        let uuid = wish.uuid;
        let mut export = self.lock_export(uuid).await?;
        let records = self.locks.lock(uuid).await;
        let mut volume = self.volume(uuid)?;
        let record = wire::volume_record(wish, Basis::Existing(&volume.record), &self.keyring)?;
        if record.size != volume.record.size && volume.head.mirror().is_some() {
            return Err(CommandError::Mirrored);
        }
        if record != volume.record {
            self.require_at_rest(&volume.drive)?;
            (volume.drive.update(&record).await).map_err(not_stored(&volume.drive))?;
            let before = std::mem::replace(&mut volume.record, record);
            volume.export.in_force.borrow_mut().get_or_insert(before);
            self.keep(volume);
        }
        drop(records);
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

    pub(super) async fn unlock(
        &self,
        uuid: Uuid,
        key: &DataKey,
    ) -> Result<sidecar::Volume, CommandError> {
        let head = self.volume(uuid)?.head;
        if head.is_locked() {
            head.unlock(Xts::new(&key.0).map_err(failed("use AES on this CPU"))?);
        }
        (self.republish(uuid).await).map_err(failed("export the volume"))?;
        self.describe(uuid)
    }

    pub(super) async fn delete_volume(&self, uuid: Uuid, force: bool) -> Result<(), CommandError> {
        let volume = self.volume(uuid)?;
        self.require_at_rest(&volume.drive)?;
        if force {
            volume.stop_mirror().await;
        }
        let check = |export: &Export| match force || export.clients().connected == 0 {
            true => Ok(()),
            false => Err(CommandError::Connected),
        };
        volume.delete_export(check).await?;
        let _records = self.locks.lock(uuid).await;
        let Volume { record, drive, .. } = self.at_rest(uuid).await?;
        self.leave_access_to_snapshots(&record).await;
        drive.delete(uuid).await.map_err(not_stored(&drive))?;
        self.volumes.borrow_mut().remove(&uuid);
        self.changed();
        Ok(())
    }

    pub(super) fn limit_pools(&self, limits: &BTreeMap<String, Limits>) {
        let mut pools = self.pools.borrow_mut();
        pools.retain(|name, limiter| limits.contains_key(name) || Arc::strong_count(limiter) > 1);
        for name in limits.keys() {
            pools.entry(name.clone()).or_default();
        }
        for (name, limiter) in pools.iter() {
            limiter.set(wire::limits(limits.get(name).copied().unwrap_or_default()));
        }
    }

    pub(super) fn pool(&self, name: &str) -> Arc<Limiter> {
        Arc::clone(self.pools.borrow_mut().entry(name.to_owned()).or_default())
    }
}
