//! Orders for volumes.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use davit_api::mirror::{Activity, Mirror, NewLeg};
use davit_api::services::{DataKey, Limits};
use davit_api::sidecar::{self, Refusal, Traffic, VolumeWish};
use davit_format::VolumeRecord;
use davit_spdk::{Result, Xts};
use uuid::Uuid;

use super::wire::{self, Basis};
use super::{Exports, Node, failed, mirrors, not_stored, standing};
use crate::drive::{Drive, Leg};
use crate::export::{Door, Export};
use crate::head::{Head, Limiter};
use crate::mirror::{Past, Report};

#[derive(Clone)]
pub struct Volume {
    pub record: VolumeRecord,
    pub drive: Rc<Drive>,
    pub leg: Arc<Leg>,
    pub head: Arc<Head>,
}

impl Volume {
    pub fn describe(&self) -> sidecar::Volume {
        let (used, locked) = (self.leg.used(), self.head.is_locked());
        sidecar::Volume {
            mirror: self.describe_mirror().map(Box::new),
            ..wire::describe_volume(&self.record, self.drive.id, used, locked)
        }
    }

    fn describe_mirror(&self) -> Option<Mirror> {
        let peers = self.record.mirror.as_ref()?.peers.clone();
        let alone = || Report {
            record: standing::stored(&self.record).record,
            activity: Activity {
                serving: true,
                ..Activity::default()
            },
        };
        let Report { record, activity } = self.head.mirror().map_or_else(alone, |it| it.report());
        let record = standing::describe(&record);
        Some(Mirror {
            record,
            peers,
            activity,
        })
    }
}

impl Node {
    pub(super) fn volume(&self, uuid: Uuid) -> Result<Volume, Refusal> {
        self.volumes
            .borrow()
            .get(&uuid)
            .cloned()
            .ok_or(Refusal::NotFound(uuid))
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
        exports: &mut Exports,
        drive: Rc<Drive>,
        record: VolumeRecord,
        past: Past,
    ) -> Result<()> {
        let leg = drive.leg(record.uuid).await?;
        let head = Arc::new(Head::new(Arc::clone(&leg), &record));
        let export = Export::new(&self.target, &record, Arc::clone(&head)).await?;
        exports.insert(record.uuid, export);
        let volume = Volume {
            record,
            drive,
            leg,
            head,
        };
        self.keep(volume.clone());
        if !volume.record.is_alone_on(self.launch.node) {
            self.start_mirror(&volume, past);
        }
        self.publish(exports, &volume).await
    }

    /// Brings a volume's head and export in line with its record.
    pub(super) async fn publish(
        &self,
        exports: &mut Exports,
        Volume { record, head, .. }: &Volume,
    ) -> Result<()> {
        head.configure(
            record.access.read_only,
            record.limits,
            record.pool.as_deref().map(|name| self.pool(name)),
        );
        head.set_standby(record.replica.standby);
        let Some(export) = exports.get_mut(&record.uuid) else {
            return Ok(());
        };
        // One door serves all addresses, so the most exposed one decides.
        let exposed = self.launch.addresses().find(|it| !it.ip().is_loopback());
        let address = exposed.unwrap_or(self.launch.address).ip();
        export
            .admit(Door::new(record, address), &self.target)
            .await?;
        if self.serving.get() {
            export.serve(&self.target, record.size).await?;
        }
        Ok(())
    }

    pub(super) async fn put_volume(
        &self,
        wish: VolumeWish,
        leg: Option<&NewLeg>,
    ) -> Result<sidecar::Volume, Refusal> {
        let (mut exports, uuid) = (self.begin().await, wish.uuid);
        match self.volume(uuid) {
            Ok(volume) => self.change_volume(&mut exports, volume, wish).await?,
            Err(_) => self.create_volume(&mut exports, wish, leg).await?,
        }
        self.volume(uuid).map(|volume| volume.describe())
    }

    async fn create_volume(
        &self,
        exports: &mut Exports,
        wish: VolumeWish,
        leg: Option<&NewLeg>,
    ) -> Result<(), Refusal> {
        let origin = wish
            .services
            .origin
            .map(|uuid| self.snapshot(uuid))
            .transpose()?;
        let drive = self.drive(origin.as_ref().map_or(wish.drive, |origin| origin.drive.id))?;
        self.require_at_rest(&drive)?;
        let origin = origin.as_ref().map(|origin| &origin.record);
        let mut record = wire::volume_record(
            wish,
            Basis::New {
                node: self.launch.node,
                origin,
            },
        )?;
        let enlist = |leg| mirrors::enlist(&mut record, leg, self.launch.node);
        let past = leg.map_or(Ok(Past::Clean), enlist)?;
        if exports.len() >= self.launch.max_volumes as usize {
            return Err(Refusal::TooManyVolumes(self.launch.max_volumes));
        }
        drive.create(&record).await.map_err(not_stored(&drive))?;
        let uuid = record.uuid;
        let restored = self.restore(exports, Rc::clone(&drive), record, past).await;
        // Otherwise it would return at the next start, beside the one that a repeated call makes.
        if restored.is_err() && !exports.contains_key(&uuid) {
            drive.delete(uuid).await.map_err(not_stored(&drive))?;
        }
        restored.map_err(failed("export the volume"))
    }

    async fn change_volume(
        &self,
        exports: &mut Exports,
        mut volume: Volume,
        wish: VolumeWish,
    ) -> Result<(), Refusal> {
        let record = wire::volume_record(wish, Basis::Existing(&volume.record))?;
        if record.size != volume.record.size && volume.head.mirror().is_some() {
            return Err(Refusal::Mirrored);
        }
        if record != volume.record {
            self.require_at_rest(&volume.drive)?;
            volume
                .drive
                .update(&record)
                .await
                .map_err(not_stored(&volume.drive))?;
            let is_freezing = record.replica.standby && !volume.record.replica.standby;
            volume.record = record;
            // Whoever learns that it stands by relies on its last write having ended.
            if is_freezing {
                (self.publish(exports, &volume).await).map_err(failed("stop its I/O"))?;
            }
            self.keep(volume.clone());
        }
        self.publish(exports, &volume)
            .await
            .map_err(failed("export the volume"))
    }

    pub(super) async fn unlock(
        &self,
        uuid: Uuid,
        key: &DataKey,
    ) -> Result<sidecar::Volume, Refusal> {
        let mut exports = self.begin().await;
        let volume = self.volume(uuid)?;
        if volume.head.is_locked() {
            volume
                .head
                .unlock(Xts::new(&key.0).map_err(failed("use AES on this CPU"))?);
            self.changed();
        }
        self.publish(&mut exports, &volume)
            .await
            .map_err(failed("export the volume"))?;
        Ok(volume.describe())
    }

    pub(super) async fn delete_volume(&self, uuid: Uuid) -> Result<(), Refusal> {
        let mut exports = self.begin().await;
        let Ok(Volume { drive, .. }) = self.volume(uuid) else {
            return Ok(());
        };
        self.require_at_rest(&drive)?;
        if let Some(export) = exports.remove(&uuid) {
            export
                .withdraw()
                .await
                .map_err(failed("withdraw the volume"))?;
        }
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

    fn pool(&self, name: &str) -> Arc<Limiter> {
        Arc::clone(self.pools.borrow_mut().entry(name.to_owned()).or_default())
    }
}
