//! A drive's volumes and snapshots by UUID, with their records.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use davit_format::Record;
use davit_format::store::ImageRecord;
use davit_spdk::{Errno, Result};
use davit_store::{ImageId, Kind};
use tokio::sync::Notify;
use uuid::Uuid;

use super::OpenError;
use super::leg::Leg;
use super::store_device::{BLOCK, Store, errno};

/// Its changes run one at a time, and each is one atomic step of the store.
pub struct Catalog {
    pub store: Arc<Store>,
    changed: Arc<Notify>,
    legs: RefCell<HashMap<Uuid, Arc<Leg>>>,
    /// The images whose record is [`Record::Deleting`].
    pending_delete: RefCell<HashSet<Uuid>>,
    /// The records of moves that are pending.
    pub moves: RefCell<HashMap<Uuid, Record>>,
    /// While images move between drives, each must keep its parent.
    pub is_deleting_allowed: Cell<bool>,
}

impl Catalog {
    pub fn new(store: Store, changed: &Arc<Notify>) -> Self {
        Self {
            store: Arc::new(store),
            changed: Arc::clone(changed),
            legs: RefCell::default(),
            pending_delete: RefCell::default(),
            moves: RefCell::default(),
            is_deleting_allowed: Cell::new(true),
        }
    }

    /// Returns the records that count, having deleted those in `discard` and what a crash left.
    pub async fn load(&self, discard: &[Uuid]) -> Result<Vec<Record>, OpenError> {
        let mut found = Vec::new();
        for image in self.store.images() {
            match ImageRecord::decode(&image.record).map_err(OpenError::Record)? {
                Some(stored) => found.push((image.id, image.kind, stored.record)),
                None => {
                    let bytes = self.store.usage(image.id)?.own * BLOCK;
                    tracing::warn!("{} MiB of data have no record; they are kept", bytes >> 20);
                }
            }
        }
        let mut records = Vec::new();
        for (image, kind, record) in found {
            let uuid = record.uuid().ok_or(Errno::EUCLEAN)?;
            let is_deleted = matches!(record, Record::Deleting { .. });
            if is_deleted && kind == Kind::Volume {
                self.store.delete(image).await?;
                continue;
            }
            self.add(image, &record)?;
            records.extend((!is_deleted && !discard.contains(&uuid)).then_some(record));
        }
        for uuid in discard.iter().filter(|it| self.leg(**it).is_ok()) {
            self.delete(*uuid).await?;
        }
        self.delete_pending().await?;
        Ok(records)
    }

    pub fn leg(&self, uuid: Uuid) -> Result<Arc<Leg>> {
        self.legs.borrow().get(&uuid).cloned().ok_or(Errno::ENOENT)
    }

    pub fn leg_of(&self, image: ImageId) -> Option<Arc<Leg>> {
        let legs = self.legs.borrow();
        legs.values().find(|leg| leg.image == image).cloned()
    }

    pub fn legs(&self) -> Vec<Arc<Leg>> {
        self.legs.borrow().values().cloned().collect()
    }

    pub fn is_pending_delete(&self, uuid: Uuid) -> bool {
        self.pending_delete.borrow().contains(&uuid)
    }

    /// Makes a volume, which is a clone if it has an origin.
    pub async fn create(&self, origin: Option<Uuid>, record: &Record) -> Result<Arc<Leg>> {
        let origin = origin.map(|uuid| self.image(uuid)).transpose()?;
        let created = self.store.create(origin, self.encode_new(record)?).await;
        self.add(created.map_err(errno)?, record)
    }

    pub async fn snapshot(&self, volume: Uuid, record: &Record) -> Result<()> {
        let (volume, bytes) = (self.image(volume)?, self.encode_new(record)?);
        let snapshot = self.store.snapshot(volume, bytes).await.map_err(errno)?;
        self.add(snapshot, record).map(drop)
    }

    /// Puts a snapshot in the place of a volume whose record is [`Record::Deleting`].
    pub async fn freeze(&self, uuid: Uuid) -> Result<()> {
        let (volume, record) = (self.leg(uuid)?, Record::Deleting { uuid });
        let snapshot = self.store.snapshot(volume.image, encode(&record, 0)?).await;
        let leg = Leg::new(uuid, &self.store, snapshot.map_err(errno)?, &self.changed);
        (self.legs.borrow_mut()).insert(uuid, Arc::new(leg.with_damage_of(&volume)));
        self.store.delete(volume.image).await.map_err(errno)
    }

    pub async fn revert(&self, volume: Uuid, snapshot: Uuid) -> Result<()> {
        let (volume, snapshot) = (self.leg(volume)?, self.image(snapshot)?);
        let record = self.store.image(volume.image).map_err(errno)?.record;
        (self.store.revert(volume.image, snapshot, record).await).map_err(errno)?;
        volume.note_replaced(0..u64::MAX);
        self.delete_pending().await
    }

    /// Stores a record in place of the one with its UUID.
    pub async fn put(&self, record: &Record) -> Result<()> {
        let uuid = record.uuid().ok_or(Errno::EINVAL)?;
        let (image, reported) = (self.image(uuid)?, self.stored(uuid)?.0.reported_losses);
        (self.store.update(image, encode(record, reported)?).await).map_err(errno)?;
        self.note(uuid, record);
        Ok(())
    }

    /// Whether the volume may have lost writes that were answered, and nobody knows yet.
    pub fn has_unreported_loss(&self, uuid: Uuid) -> bool {
        (self.stored(uuid)).is_ok_and(|(stored, losses)| stored.reported_losses != losses)
    }

    pub async fn mark_loss_reported(&self, uuid: Uuid) -> Result<()> {
        let (stored, losses) = self.stored(uuid)?;
        if stored.reported_losses == losses {
            return Ok(());
        }
        let bytes = encode(&stored.record, losses)?;
        (self.store.update(self.image(uuid)?, bytes).await).map_err(errno)
    }

    /// A snapshot with several children stays, hidden, so that they share its data when they move.
    pub async fn delete(&self, uuid: Uuid) -> Result<()> {
        match self.can_go(uuid)? {
            true => self.remove(uuid).await?,
            false => self.put(&Record::Deleting { uuid }).await?,
        }
        self.delete_pending().await
    }

    pub async fn delete_pending(&self) -> Result<()> {
        let next = || {
            let pending = self.pending_delete.borrow();
            let allowed = pending.iter().filter(|_| self.is_deleting_allowed.get());
            allowed.copied().find(|it| self.can_go(*it) == Ok(true))
        };
        while let Some(uuid) = next() {
            self.remove(uuid).await?;
        }
        Ok(())
    }

    fn can_go(&self, uuid: Uuid) -> Result<bool> {
        let image = self.image(uuid)?;
        Ok(match self.store.image(image).map_err(errno)?.kind {
            Kind::Volume => true,
            _ if !self.is_deleting_allowed.get() => false,
            _ => self.store.count_children(image).map_err(errno)? <= 1,
        })
    }

    async fn remove(&self, uuid: Uuid) -> Result<()> {
        self.store.delete(self.image(uuid)?).await.map_err(errno)?;
        self.legs.borrow_mut().remove(&uuid);
        self.note(uuid, &Record::Free);
        Ok(())
    }

    fn image(&self, uuid: Uuid) -> Result<ImageId> {
        self.leg(uuid).map(|leg| leg.image)
    }

    /// With the image's count of losses.
    fn stored(&self, uuid: Uuid) -> Result<(ImageRecord, u64)> {
        let image = self.store.image(self.image(uuid)?).map_err(errno)?;
        let stored = ImageRecord::decode(&image.record).ok().flatten();
        Ok((stored.ok_or(Errno::EUCLEAN)?, image.losses))
    }

    fn encode_new(&self, record: &Record) -> Result<Vec<u8>> {
        match self.leg(record.uuid().ok_or(Errno::EINVAL)?) {
            Ok(_) => Err(Errno::EEXIST),
            Err(_) => encode(record, 0),
        }
    }

    fn add(&self, image: ImageId, record: &Record) -> Result<Arc<Leg>> {
        let uuid = record.uuid().ok_or(Errno::EINVAL)?;
        let leg = Arc::new(Leg::new(uuid, &self.store, image, &self.changed));
        self.legs.borrow_mut().insert(uuid, Arc::clone(&leg));
        self.note(uuid, record);
        Ok(leg)
    }

    fn note(&self, uuid: Uuid, record: &Record) {
        let (mut pending, mut moves) = (self.pending_delete.borrow_mut(), self.moves.borrow_mut());
        pending.remove(&uuid);
        moves.remove(&uuid);
        match record {
            Record::Deleting { .. } => _ = pending.insert(uuid),
            Record::Arriving { .. } | Record::Departed { .. } => {
                moves.insert(uuid, record.clone());
            }
            Record::Volume(_) | Record::Snapshot(_) | Record::Free => {}
        }
    }
}

fn encode(record: &Record, reported_losses: u64) -> Result<Vec<u8>> {
    let stored = ImageRecord {
        record: record.clone(),
        reported_losses,
    };
    stored.encode().map_err(|_| Errno::E2BIG)
}
