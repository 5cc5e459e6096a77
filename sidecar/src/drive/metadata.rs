//! A drive's records and blobs, and the order in which they change so that any crash is harmless.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::Arc;

use davit_format::{
    BLOB_SIZE_STEP, BlobTag, CHUNK_SIZE, METADATA_PAGE_RESERVE, Record, SnapshotRecord,
    VolumeRecord,
};
use davit_spdk::blob::{Attribute, Blob, Store};
use davit_spdk::{Errno, Result};
use uuid::Uuid;

use super::block_device::{BlockDevice, DeviceFailure};
use super::leg::Leg;
use super::records::RecordTable;
use super::space::FILE_SYSTEM_RESERVE;
use super::store_io::StoreIo;

pub struct DriveMetadata {
    pub device: Arc<BlockDevice>,
    pub io: Rc<StoreIo>,
    pub store: Store,
    pub records: RecordTable,
    pub blobs: HashMap<Uuid, Blob>,
    pub legs: HashMap<Uuid, Arc<Leg>>,
    /// The blobs whose record is [`Record::Deleting`].
    pub pending_delete: HashSet<Uuid>,
    /// While blobs move between drives, no snapshot may merge into its child.
    pub is_deleting_allowed: bool,
}

impl DriveMetadata {
    pub fn blob(&self, uuid: Uuid) -> Result<&Blob> {
        self.blobs.get(&uuid).ok_or(Errno::ENOENT)
    }

    /// A blob without a record is empty, and the next load deletes it.
    pub async fn create(&mut self, volume: &VolumeRecord) -> Result<()> {
        self.require_entry(volume.uuid).await?;
        volume.origin.map(|origin| self.blob(origin)).transpose()?;
        let blob = self
            .new_blob(volume.tag(), volume.origin, volume.size)
            .await?;
        self.blobs.insert(volume.uuid, blob);
        self.store_record(&Record::Volume(volume.clone())).await
    }

    /// The blob grows first: the record's size is the one that counts.
    pub async fn update(&mut self, volume: &VolumeRecord) -> Result<()> {
        self.grow(self.blob(volume.uuid)?, volume.size).await?;
        self.store_record(&Record::Volume(volume.clone())).await
    }

    /// The record names another volume if the snapshot is a copy from another host.
    pub async fn snapshot(&mut self, volume: Uuid, snapshot: &SnapshotRecord) -> Result<()> {
        self.require_entry(snapshot.uuid).await?;
        let leg = Arc::clone(self.legs.get(&volume).ok_or(Errno::ENOENT)?);
        self.grow(self.blob(leg.uuid)?, snapshot.size).await?;
        // The record's flush also leaves little for the flush that clients wait for.
        let uuid = snapshot.uuid;
        self.store_record(&Record::Deleting { uuid }).await?;
        let closed = leg.barrier.close().await;
        let frozen = self.freeze(self.blob(leg.uuid)?, snapshot.uuid).await?;
        self.blobs.insert(snapshot.uuid, frozen);
        self.refresh(&leg)?;
        drop(closed);
        self.store_record(&Record::Snapshot(snapshot.clone())).await
    }

    /// `volume` is the record with its next generation. A load deletes the blob of any other.
    pub async fn revert(&mut self, volume: &VolumeRecord, snapshot: Uuid) -> Result<()> {
        let leg = Arc::clone(self.legs.get(&volume.uuid).ok_or(Errno::ENOENT)?);
        self.blob(snapshot)?;
        self.require_metadata_room().await?;
        let blob = self
            .new_blob(volume.tag(), Some(snapshot), volume.size)
            .await?;
        let closed = leg.barrier.close().await;
        let old = self.blobs.insert(volume.uuid, blob).ok_or(Errno::ENOENT)?;
        let stored = self.store_record(&Record::Volume(volume.clone())).await;
        self.refresh(&leg)?;
        drop(closed);
        if let Err(errno) = stored {
            return old.close().await.and(Err(errno));
        }
        self.delete_blob(old).await?;
        self.delete_pending().await
    }

    /// Deletes a volume whose export is gone, or a snapshot.
    pub async fn delete(&mut self, uuid: Uuid) -> Result<()> {
        self.store_record(&Record::Deleting { uuid }).await?;
        if self.blobs.get(&uuid).is_none_or(|blob| !blob.is_snapshot()) {
            self.finish_deleting(uuid).await?;
        }
        self.delete_pending().await
    }

    /// Finishes pending deletes, as far as possible: SPDK merges a snapshot into one child only.
    pub async fn delete_pending(&mut self) -> Result<()> {
        loop {
            let children = |uuid: &Uuid| self.blobs.get(uuid).map_or(0, Blob::children);
            let next = self.pending_delete.iter().copied().min_by_key(children);
            match next.filter(|uuid| self.is_deleting_allowed && children(uuid) <= 1) {
                Some(uuid) => self.finish_deleting(uuid).await?,
                None => return Ok(()),
            }
        }
    }

    async fn finish_deleting(&mut self, uuid: Uuid) -> Result<()> {
        if let Some(leg) = self.legs.remove(&uuid) {
            leg.mark_deleted().await;
        }
        if let Some(blob) = self.blobs.remove(&uuid) {
            let mut child_leg = None;
            if blob.is_snapshot() {
                // A read may still be on its way to a chunk that the reader has since replaced.
                for leg in self.legs.values() {
                    drop(leg.barrier.close().await);
                }
                let is_child = |leg: &&Arc<Leg>| {
                    self.blob(leg.uuid)
                        .is_ok_and(|child| child.parent() == Some(blob.id()))
                };
                child_leg = self.legs.values().find(is_child).cloned();
            }
            self.delete_blob(blob).await?;
            child_leg.map_or(Ok(()), |leg| self.refresh(&leg))?;
        }
        self.pending_delete.remove(&uuid);
        let freed = self.records.free(uuid).await;
        self.check(freed)
    }

    pub(super) async fn store_record(&mut self, record: &Record) -> Result<()> {
        let stored = self.records.put(record).await;
        self.check(stored)?;
        match record {
            Record::Deleting { uuid } => self.pending_delete.insert(*uuid),
            _ => record
                .uuid()
                .is_some_and(|uuid| self.pending_delete.remove(&uuid)),
        };
        Ok(())
    }

    pub(super) async fn new_blob(
        &self,
        tag: BlobTag,
        parent: Option<Uuid>,
        size: u64,
    ) -> Result<Blob> {
        let make = async {
            let (store, attribute) = (&self.store, attribute(tag));
            let id = match parent {
                Some(parent) => store.create_clone(self.blob(parent)?, attribute).await?,
                None => store.create_blob(blob_chunks(size), attribute).await?,
            };
            let blob = store.open_blob(id).await?;
            let grown = blob.grow(blob_chunks(size)).await;
            match grown.and(self.io.flush().await) {
                Ok(()) => Ok(blob),
                Err(errno) => blob.close().await.and(Err(errno)),
            }
        };
        make.await.map_err(|errno| self.fail_drive(errno))
    }

    /// Makes a snapshot of a blob that has no I/O in flight, with all its data durable.
    pub(super) async fn freeze(&self, blob: &Blob, snapshot: Uuid) -> Result<Blob> {
        let freeze = async {
            let id = self
                .store
                .create_snapshot(blob, attribute(BlobTag::first(snapshot)))
                .await?;
            self.io.flush().await?;
            self.store.open_blob(id).await
        };
        freeze.await.map_err(|errno| self.fail_drive(errno))
    }

    pub(super) async fn delete_blob(&self, blob: Blob) -> Result<()> {
        self.check(self.store.delete(blob).await.and(self.io.flush().await))
    }

    async fn grow(&self, blob: &Blob, size: u64) -> Result<()> {
        if blob_chunks(size) <= blob.clusters() {
            return Ok(());
        }
        self.require_metadata_room().await?;
        let grown = blob.grow(blob_chunks(size)).await;
        self.check(grown.and(self.io.flush().await))
    }

    pub(super) fn refresh(&self, leg: &Leg) -> Result<()> {
        self.blob(leg.uuid)
            .map(|blob| leg.update_map(blob, 0..blob.clusters()))
    }

    pub(super) async fn require_entry(&self, uuid: Uuid) -> Result<()> {
        if self.records.contains(uuid) {
            return Err(Errno::EEXIST);
        }
        if self.records.is_full() {
            return Err(Errno::ENOSPC);
        }
        self.require_metadata_room().await
    }

    /// Everything but a delete asks first, since the blobstore does not undo a change that runs
    /// out of room.
    pub(super) async fn require_metadata_room(&self) -> Result<()> {
        let room = self.device.disk().refresh_file_system_space().await?;
        let file_system_is_full = room.is_some_and(|room| room < FILE_SYSTEM_RESERVE);
        if file_system_is_full || self.store.free_metadata_pages() <= METADATA_PAGE_RESERVE {
            return Err(Errno::ENOSPC);
        }
        Ok(())
    }

    /// A change has failed if the drive has, even though the blobstore reports success.
    pub(super) fn check(&self, result: Result<()>) -> Result<()> {
        result.map_err(|errno| self.fail_drive(errno))?;
        if self.device.has_failed() {
            Err(Errno::EIO)
        } else {
            Ok(())
        }
    }

    /// After a failed change, memory and drive may disagree. Only loading it again is safe.
    fn fail_drive(&self, errno: Errno) -> Errno {
        self.device.fail(DeviceFailure::Metadata(errno));
        Errno::EIO
    }

    /// Works on a closed device too, and then writes nothing.
    pub async fn unload(self) {
        for blob in self.blobs.into_values() {
            let _failed = blob.close().await;
        }
        let _failed = self.store.unload().await;
    }
}

fn attribute(tag: BlobTag) -> Attribute {
    Attribute {
        name: BlobTag::ATTRIBUTE,
        value: tag.encode(),
    }
}

fn blob_chunks(size: u64) -> u64 {
    (size / CHUNK_SIZE).next_multiple_of(BLOB_SIZE_STEP)
}
