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

use davit_format::{CHUNK_SIZE, Record};
use davit_spdk::{Errno, PooledBuffer, Result, reactor};
use davit_store::{Change, Error, Kind, MAX_BLOCKS};
use futures_util::future::join_all;
use uuid::Uuid;

use super::Drive;
use super::block_device::buffer;
use super::leg::Leg;
use super::range::cut;
use super::store_device::{BLOCK, Bytes, errno};

/// A volume's clients wait while this much of it is copied.
const BYTES_AT_ONCE: u64 = 4 * CHUNK_SIZE;
const END: u64 = MAX_BLOCKS * BLOCK;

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

/// A volume or snapshot as an evacuation sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageSummary {
    pub uuid: Uuid,
    pub parent: Option<Uuid>,
    pub used: u64,
}

impl Drive {
    pub async fn images(&self) -> Result<Vec<ImageSummary>> {
        self.change(async |catalog| {
            let legs = catalog.legs().into_iter();
            let legs: HashMap<_, _> = legs.map(|leg| (leg.image, leg)).collect();
            let summarize = |image: davit_store::ImageInfo| {
                let leg = legs.get(&image.id)?;
                // Under a parent without a record, all that the image has is copied.
                let parent = image.parent.and_then(|it| legs.get(&it));
                Some(ImageSummary {
                    uuid: leg.uuid,
                    parent: parent.map(|it| it.uuid),
                    used: leg.usage().own,
                })
            };
            Ok((catalog.store.images().into_iter().filter_map(summarize)).collect())
        })
        .await
    }

    pub fn is_pending_delete(&self, uuid: Uuid) -> bool {
        (self.catalog.as_ref()).is_some_and(|it| it.is_pending_delete(uuid))
    }

    /// The `Arriving` and `Departed` records, by UUID.
    pub async fn pending_moves(&self) -> Result<HashMap<Uuid, Record>> {
        if !self.holds_data() {
            return Ok(HashMap::new());
        }
        self.change(async |catalog| Ok(catalog.moves.borrow().clone()))
            .await
    }

    /// While deleting is not allowed, deleted snapshots keep their images.
    pub async fn set_deleting_allowed(&self, is_deleting_allowed: bool) -> Result<()> {
        self.change(async |catalog| {
            catalog.is_deleting_allowed.set(is_deleting_allowed);
            catalog.delete_pending().await
        })
        .await
    }
}

impl Transfer<'_> {
    /// Copies a snapshot, unless that has been done. Without a `record` it is one that was deleted
    /// and is still a parent. It calls `moved` at the moment that the move counts.
    pub async fn snapshot(
        &self,
        image: ImageSummary,
        record: Option<&Record>,
        moved: impl FnOnce(),
    ) -> Result<()> {
        let uuid = image.uuid;
        let kind = |leg: Arc<Leg>| leg.store.image(leg.image).map(|it| it.kind).map_err(errno);
        if self.to.leg(uuid).and_then(kind) != Ok(Kind::Snapshot) {
            // Only a volume can be written, so one is filled and then frozen.
            let (leg, destination) = (self.from.leg(uuid)?, self.stage(image).await?);
            let filled = self.fill(&leg, &destination, image).await;
            abandon(&leg).await?;
            filled?;
            (self.to.change(async |catalog| catalog.freeze(uuid).await)).await?;
        }
        let Some(record) = record else { return Ok(()) };
        self.record_arrival(record).await?;
        self.from.put(&self.departure(uuid)).await?;
        moved();
        self.to.put(record).await?;
        self.from.delete(uuid).await
    }

    /// Moves a volume that is in use. It has moved if `leg` has a successor, even after an error.
    pub async fn volume(&self, image: ImageSummary, leg: &Leg, record: &Record) -> Result<()> {
        // The copy would not know that its mirror has yet to make it clean.
        if self.from.has_unreported_loss(leg.uuid) {
            return Err(Errno::EBUSY);
        }
        let destination = self.stage(image).await?;
        let moved = async {
            self.fill(leg, &destination, image).await?;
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
            .change(async |catalog| {
                let _closed = leg.barrier.close().await;
                if leg.move_state.failed.load(SeqCst) {
                    return Err(Errno::ENOSPC);
                }
                destination.flush().await?;
                self.record_arrival(record).await?;
                let departed = catalog.put(&self.departure(leg.uuid)).await;
                // If that failed, nobody knows which copy counts, and this one takes no more I/O.
                if departed.is_err() {
                    leg.store.abort();
                    self.from.device.close().await;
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

    async fn stage(&self, image: ImageSummary) -> Result<Arc<Leg>> {
        let record = Record::Deleting { uuid: image.uuid };
        (self
            .to
            .change(async |catalog| catalog.create(image.parent, &record).await))
        .await
    }

    /// Copies what the leg does not share with its parent. After each batch, the barrier stays open
    /// for as long as the batch took.
    async fn fill(&self, leg: &Leg, destination: &Arc<Leg>, image: ImageSummary) -> Result<()> {
        let parent = image.parent.map(|it| self.from.leg(it)).transpose()?;
        leg.set_destination(Some(Arc::clone(destination)));
        while leg.move_state.copied.load(SeqCst) < END {
            if self.progress.cancelled.get() {
                return Err(Errno::ECANCELED);
            }
            let started = Instant::now();
            self.copy_batch(leg, parent.as_deref(), destination).await?;
            reactor::sleep(started.elapsed().min(Duration::from_millis(20))).await;
        }
        Ok(())
    }

    async fn copy_batch(&self, leg: &Leg, parent: Option<&Leg>, destination: &Leg) -> Result<()> {
        let _closed = leg.barrier.close().await;
        let start = leg.move_state.copied.load(SeqCst);
        let diff = leg.diff(parent, start..END).await?;
        let first = diff.extents.first().map_or(END, |it| it.0.start * BLOCK);
        let end = (first - first % CHUNK_SIZE + BYTES_AT_ONCE).min(diff.end * BLOCK);
        let pieces = diff.extents.iter().flat_map(|(blocks, change)| {
            let bytes = end.min(blocks.start * BLOCK)..end.min(blocks.end * BLOCK);
            cut(bytes, PooledBuffer::MAX_LENGTH as u64).map(|piece| (piece, *change))
        });
        let copy = async |(bytes, change)| match change {
            Change::Written => self.copy(leg, destination, bytes).await,
            Change::Trimmed => destination.zero(bytes).await,
        };
        let copies = join_all(pieces.map(copy)).await;
        copies.into_iter().collect::<Result<()>>()?;
        leg.move_state.copied.store(end, SeqCst);
        Ok(())
    }

    /// Reads past the leg's barrier, which is closed. A damaged block stays damaged.
    async fn copy(&self, leg: &Leg, destination: &Leg, bytes: Range<u64>) -> Result<()> {
        let length = bytes.end - bytes.start;
        let empty = Bytes(buffer(length).await?);
        let (read, Bytes(data)) = leg.store.read(leg.image, bytes.start / BLOCK, empty).await;
        match read {
            Err(Error::Damaged(_)) if length > BLOCK => {
                drop(data);
                for block in cut(bytes, BLOCK) {
                    Box::pin(self.copy(leg, destination, block)).await?;
                }
                return Ok(());
            }
            Err(Error::Damaged(_)) => destination.mark_damaged(bytes.start).await?,
            read => {
                read.map_err(errno)?;
                destination.write(data, bytes.start, false).await.0?;
            }
        }
        self.progress.copied.update(|copied| copied + length);
        Ok(())
    }
}

async fn abandon(leg: &Leg) -> Result<()> {
    let _closed = leg.barrier.close().await;
    leg.move_state.copied.store(0, SeqCst);
    leg.move_state.failed.store(false, SeqCst);
    leg.set_destination(None);
    Ok(())
}
