//! A drive's records and blobs, and the order in which they change so that any crash is harmless.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use davit_format::{
    CLUSTER_SIZE, DataArea, LEG_ATTRIBUTE, METADATA_PAGE_RESERVE, Record, VolumeRecord,
};
use davit_spdk::blob::{Attribute, Blob, Store};
use davit_spdk::{Errno, Result};
use uuid::Uuid;

use super::OpenError;
use super::records::RecordTable;
use super::store_io::StoreIo;
use crate::medium::{Failure, Medium};

/// A file's own file system must keep this much, or a metadata write could fail half-way.
const HOST_RESERVE: u64 = 4 << 20;

pub struct Contents {
    medium: Arc<Medium>,
    pub io: Rc<StoreIo>,
    pub store: Store,
    records: RecordTable,
    blobs: HashMap<Uuid, Blob>,
}

impl Contents {
    /// Loads the drive, finishes what was interrupted, deletes the `discard` volumes and returns
    /// the others.
    pub async fn load(
        medium: Arc<Medium>,
        area: &DataArea,
        discard: &[Uuid],
    ) -> Result<(Self, Vec<VolumeRecord>), OpenError> {
        let (records, found) = RecordTable::load(Arc::clone(&medium), area.records).await?;
        let io = StoreIo::new(Arc::clone(&medium), area);
        let load = async {
            let store = Store::load(area.blobstore.length, io.handler()).await?;
            store.open_all().await.map(|blobs| (store, blobs))
        };
        let (store, blobs) = io
            .read_ahead_for(load)
            .await
            .map_err(OpenError::Blobstore)?;
        let mut contents = Self {
            medium,
            io,
            store,
            records,
            blobs: HashMap::new(),
        };
        match contents.repair(blobs, found, discard).await {
            Ok(volumes) => Ok((contents, volumes)),
            Err(errno) => {
                contents.unload().await;
                Err(errno.into())
            }
        }
    }

    async fn repair(
        &mut self,
        blobs: Vec<Blob>,
        records: Vec<Record>,
        discard: &[Uuid],
    ) -> Result<Vec<VolumeRecord>> {
        let mut strays = Vec::new();
        for blob in blobs {
            match blob
                .attribute(LEG_ATTRIBUTE)
                .and_then(|bytes| Uuid::from_slice(&bytes).ok())
            {
                Some(uuid) if self.records.contains(uuid) && !self.blobs.contains_key(&uuid) => {
                    self.blobs.insert(uuid, blob);
                }
                _ => strays.push(blob),
            }
        }
        for blob in strays {
            // An empty one is from a creation that never got its record. Data is never deleted
            // without a record that says so.
            if blob.own_clusters() == 0 {
                self.store.delete(blob).await?;
            } else {
                tracing::warn!(
                    "{} MiB of data have no record; they are kept",
                    blob.own_clusters()
                );
                blob.close().await?;
            }
        }
        let mut volumes = Vec::new();
        for record in records {
            match record {
                Record::Volume(volume) if discard.contains(&volume.uuid) => {
                    self.delete(volume.uuid).await?
                }
                Record::Volume(volume) if self.blobs.contains_key(&volume.uuid) => {
                    volumes.push(volume)
                }
                Record::Volume(volume) => {
                    tracing::error!("volume {} has a record but no data", volume.uuid)
                }
                Record::Deleting { uuid } => self.delete(uuid).await?,
                Record::Free => {}
            }
        }
        Ok(volumes)
    }

    pub fn blob(&self, uuid: Uuid) -> Result<&Blob> {
        self.blobs.get(&uuid).ok_or(Errno::ENOENT)
    }

    pub async fn create(&mut self, volume: &VolumeRecord) -> Result<()> {
        if self.records.contains(volume.uuid) {
            return Err(Errno::EEXIST);
        }
        if self.records.is_full() {
            return Err(Errno::ENOSPC);
        }
        self.require_metadata_room().await?;
        let attribute = Attribute {
            name: LEG_ATTRIBUTE,
            value: volume.uuid.into(),
        };
        let create = async {
            let id = self
                .store
                .create_blob(volume.size / CLUSTER_SIZE, attribute)
                .await?;
            self.blobs
                .insert(volume.uuid, self.store.open_blob(id).await?);
            self.io.flush().await?;
            self.records.insert(&Record::Volume(volume.clone())).await
        };
        let result = create.await;
        self.settle(result)
    }

    /// The blob grows first: the record's size is the one that counts.
    pub async fn update(&mut self, volume: &VolumeRecord) -> Result<()> {
        let (blob, clusters) = (self.blob(volume.uuid)?, volume.size / CLUSTER_SIZE);
        if clusters > blob.clusters() {
            self.require_metadata_room().await?;
            self.settle(blob.grow(clusters).await)?;
            self.io.flush().await?;
        }
        let result = self
            .records
            .replace(volume.uuid, &Record::Volume(volume.clone()))
            .await;
        self.settle(result)
    }

    pub async fn delete(&mut self, uuid: Uuid) -> Result<()> {
        let delete = async {
            self.records
                .replace(uuid, &Record::Deleting { uuid })
                .await?;
            if let Some(blob) = self.blobs.remove(&uuid) {
                self.store.delete(blob).await?;
            }
            self.io.flush().await?;
            self.records.replace(uuid, &Record::Free).await
        };
        let result = delete.await;
        self.settle(result)
    }

    /// Everything but a delete asks first, since the blobstore does not undo a change that runs
    /// out of room.
    pub(super) async fn require_metadata_room(&self) -> Result<()> {
        let host_is_full = self
            .medium
            .disk()
            .room_on_host()
            .await?
            .is_some_and(|room| room < HOST_RESERVE);
        if host_is_full || self.store.free_metadata_pages() <= METADATA_PAGE_RESERVE {
            return Err(Errno::ENOSPC);
        }
        Ok(())
    }

    /// After a failed change, memory and drive may disagree. Only loading it again is safe.
    pub(super) fn settle<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|errno| {
            self.medium.fail(Failure::Metadata(errno));
            Errno::EIO
        })
    }

    /// It works on a closed medium too, and then writes nothing.
    pub async fn unload(self) {
        for blob in self.blobs.into_values() {
            let _failed = blob.close().await;
        }
        let _failed = self.store.unload().await;
    }
}
