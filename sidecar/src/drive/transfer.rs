//! Moves a volume or snapshot to another drive, thin, and under the same parent as before.
//!
//! The copy's record is `Deleting` while the copy is made, and `Arriving` once it is complete. The
//! move counts from the moment that the source's record becomes `Departed`. So whatever a crash or
//! a missing drive hides, two copies are never both served.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use davit_format::{BlobTag, CHUNK_SIZE, Record};
use davit_spdk::{Errno, Result, reactor};
use uuid::Uuid;

use super::Drive;
use super::leg::Leg;
use super::map::Chunk;

/// A volume's clients wait while this many of its chunks are copied.
const CHUNKS_AT_ONCE: usize = 4;
/// And while at most this many are looked at.
const MAX_STRIDE: u64 = 1 << 16;

#[derive(Default)]
pub struct Progress {
    pub copied: Cell<u64>,
    pub cancelled: Cell<bool>,
}

pub struct Transfer<'a> {
    pub from: &'a Drive,
    pub to: &'a Drive,
    pub progress: &'a Progress,
}

/// A blob as an evacuation sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlobInfo {
    pub uuid: Uuid,
    pub parent: Option<Uuid>,
    pub size: u64,
    pub used: u64,
}

impl Drive {
    pub async fn blobs(&self) -> Result<Vec<BlobInfo>> {
        self.change(async |metadata| {
            let names: HashMap<_, _> = metadata
                .blobs
                .iter()
                .map(|(uuid, blob)| (blob.id(), *uuid))
                .collect();
            let describe = |(uuid, blob): (&Uuid, &davit_spdk::blob::Blob)| {
                Ok(BlobInfo {
                    uuid: *uuid,
                    // The copy of a child would lack what it inherits from a blob without a record.
                    parent: blob
                        .parent()
                        .map(|id| names.get(&id).copied().ok_or(Errno::EUCLEAN))
                        .transpose()?,
                    size: blob.clusters() * CHUNK_SIZE,
                    used: blob.own_clusters() * CHUNK_SIZE,
                })
            };
            metadata.blobs.iter().map(describe).collect()
        })
        .await
    }

    pub async fn is_pending_delete(&self, uuid: Uuid) -> bool {
        self.change(async |metadata| Ok(metadata.pending_delete.contains(&uuid)))
            .await
            == Ok(true)
    }

    /// The `Arriving` and `Departed` records, by UUID.
    pub async fn pending_moves(&self) -> Result<HashMap<Uuid, Record>> {
        if self.capacity == 0 {
            return Ok(HashMap::new());
        }
        self.change(async |metadata| Ok(metadata.records.moves.clone()))
            .await
    }

    /// While deleting is not allowed, deleted snapshots keep their blobs.
    pub async fn set_deleting_allowed(&self, is_deleting_allowed: bool) -> Result<()> {
        self.change_snapshots(async |metadata| {
            metadata.is_deleting_allowed = is_deleting_allowed;
            metadata.delete_pending().await
        })
        .await
    }
}

impl Transfer<'_> {
    /// Copies a snapshot, unless that has been done. Without a `record` it is one that was deleted
    /// and is still a parent. It calls `moved` at the moment that the move counts.
    pub async fn snapshot(
        &self,
        blob: BlobInfo,
        record: Option<&Record>,
        moved: impl FnOnce(),
    ) -> Result<()> {
        let uuid = blob.uuid;
        if self
            .to
            .change(async |metadata| Ok(metadata.blob(uuid).is_err()))
            .await?
        {
            // Only a volume can be written, so one is filled, frozen and deleted.
            let generation = 1;
            let destination = self.stage(blob, BlobTag { uuid, generation }).await?;
            let leg = self.from.leg(uuid).await?;
            let filled = self.fill(&leg, &destination, blob).await;
            self.from
                .change(async |metadata| Ok(metadata.legs.remove(&uuid)))
                .await?;
            filled?;
            self.to
                .change(async |metadata| {
                    metadata.require_metadata_room().await?;
                    let frozen = metadata.freeze(metadata.blob(uuid)?, uuid).await?;
                    metadata.legs.remove(&uuid);
                    let writable = metadata.blobs.insert(uuid, frozen).ok_or(Errno::ENOENT)?;
                    metadata.delete_blob(writable).await
                })
                .await?;
        }
        let Some(record) = record else { return Ok(()) };
        self.record_arrival(record).await?;
        self.from.put(&self.departure(uuid)).await?;
        moved();
        self.to.put(record).await?;
        self.from.delete(uuid).await
    }

    /// Moves a volume that is in use. It has moved if `leg` has a successor, even after an error.
    pub async fn volume(&self, blob: BlobInfo, leg: &Arc<Leg>, record: &Record) -> Result<()> {
        let destination = self.stage(blob, record.tag().ok_or(Errno::EINVAL)?).await?;
        let moved = async {
            self.fill(leg, &destination, blob).await?;
            // This leaves little for the flush that clients wait for.
            destination.flush().await?;
            self.switch_over(leg, &destination, record).await
        };
        let result = moved.await;
        if leg.successor().is_none() {
            // Not while the source has failed: its record may say that the move counts.
            if self.from.change(async |_| abandon(leg).await).await.is_ok() {
                self.to.delete(leg.uuid).await?;
            }
            return result;
        }
        result?;
        self.from.delete(leg.uuid).await
    }

    async fn switch_over(&self, leg: &Leg, destination: &Leg, record: &Record) -> Result<()> {
        self.from
            .change(async |metadata| {
                let _closed = leg.barrier.close().await;
                if leg.move_state.failed.load(SeqCst) {
                    return Err(Errno::ENOSPC);
                }
                destination.flush().await?;
                self.record_arrival(record).await?;
                let departed = metadata.store_record(&self.departure(leg.uuid)).await;
                // If that failed, nobody knows which copy counts, and this one takes no more I/O.
                if departed.is_err() {
                    leg.device.close().await;
                }
                departed?;
                leg.move_state.done.store(true, SeqCst);
                self.to.put(record).await
            })
            .await
    }

    fn departure(&self, uuid: Uuid) -> Record {
        Record::Departed {
            uuid,
            to: self.to.id,
        }
    }

    async fn record_arrival(&self, record: &Record) -> Result<()> {
        self.to
            .put(&Record::Arriving {
                from: self.from.id,
                record: Box::new(record.clone()),
            })
            .await
    }

    async fn stage(&self, blob: BlobInfo, tag: BlobTag) -> Result<Arc<Leg>> {
        self.to
            .change(async |metadata| {
                metadata.require_entry(tag.uuid).await?;
                metadata
                    .store_record(&Record::Deleting { uuid: tag.uuid })
                    .await?;
                let copy = metadata.new_blob(tag, blob.parent, blob.size).await?;
                metadata.blobs.insert(tag.uuid, copy);
                Ok(())
            })
            .await?;
        self.to.leg(tag.uuid).await
    }

    /// Copies the leg's own chunks. After each batch, the barrier stays open for as long as the
    /// batch took.
    async fn fill(&self, leg: &Leg, destination: &Arc<Leg>, blob: BlobInfo) -> Result<()> {
        leg.set_destination(Some(Arc::clone(destination)));
        let (mut next, end) = (0, blob.size / CHUNK_SIZE);
        while next < end {
            if self.progress.cancelled.get() {
                return Err(Errno::ECANCELED);
            }
            let started = Instant::now();
            let stride = next..end.min(next + MAX_STRIDE);
            next = self
                .from
                .change(async |_| self.copy_batch(leg, destination, stride).await)
                .await?;
            reactor::sleep(started.elapsed().min(Duration::from_millis(20))).await;
        }
        Ok(())
    }

    /// Returns the first chunk that is left.
    async fn copy_batch(
        &self,
        leg: &Leg,
        destination: &Arc<Leg>,
        stride: Range<u64>,
    ) -> Result<u64> {
        let _closed = leg.barrier.close().await;
        let own = stride.clone().filter_map(|chunk| match leg.map.get(chunk) {
            Chunk::Own(physical) => Some((chunk, physical)),
            _ => None,
        });
        let batch: Vec<_> = own.take(CHUNKS_AT_ONCE).collect();
        for (chunk, physical) in &batch {
            let data = leg
                .device
                .read(leg.locate(*physical, 0), CHUNK_SIZE)
                .await?;
            destination.write(data, chunk * CHUNK_SIZE).await.0?;
            self.progress.copied.update(|bytes| bytes + CHUNK_SIZE);
        }
        let next = batch
            .get(CHUNKS_AT_ONCE - 1)
            .map_or(stride.end, |(last, _)| last + 1);
        leg.move_state.copied.store(next, SeqCst);
        Ok(next)
    }
}

async fn abandon(leg: &Leg) -> Result<()> {
    let _closed = leg.barrier.close().await;
    leg.move_state.copied.store(0, SeqCst);
    leg.move_state.failed.store(false, SeqCst);
    leg.set_destination(None);
    Ok(())
}
