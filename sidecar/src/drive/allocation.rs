//! Allocates and releases legs' chunks, one request at a time for each drive.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use davit_format::CHUNK_SIZE;
use davit_spdk::blob::{Blob, CLUSTERS_PER_PAGE};
use davit_spdk::{Errno, Result};

use super::Drive;
use super::leg::{Leg, MapChange};
use super::map::{Chunk, PhysicalChunk};
use super::metadata::DriveMetadata;

const CLEARED_AT_ONCE: usize = 32;

/// The percentage of each drive that clients' writes may fill. A process has one node.
static FILL_LIMIT: AtomicU8 = AtomicU8::new(100);

pub fn limit_fill(percent: Option<u8>) {
    FILL_LIMIT.store(percent.unwrap_or(100), Relaxed);
}

impl Drive {
    async fn is_at_fill_limit(&self) -> Result<bool> {
        let (percent, in_layout) = (FILL_LIMIT.load(Relaxed), self.usage().in_layout);
        // A file system that is completely full refuses the write itself.
        if percent == 100 || self.space() == in_layout {
            return Ok(in_layout.is_filled_to(percent));
        }
        self.device.disk().refresh_file_system_space().await?;
        Ok(self.space().is_filled_to(percent))
    }
}

impl DriveMetadata {
    pub(super) async fn apply(
        &self,
        drive: &Drive,
        leg: &Arc<Leg>,
        change: MapChange,
    ) -> Result<()> {
        // A leg that has moved away, or was deleted, may have been replaced by another with its
        // UUID.
        self.legs
            .get(&leg.uuid)
            .filter(|known| Arc::ptr_eq(known, leg))
            .ok_or(Errno::ENOENT)?;
        let blob = self.blob(leg.uuid)?;
        match change {
            MapChange::Allocate(chunk)
                if blob.physical_cluster(chunk).is_none() && drive.is_at_fill_limit().await? =>
            {
                Err(Errno::ENOSPC)
            }
            MapChange::Allocate(chunk) => self.allocate(leg, blob, chunk).await.map(drop),
            MapChange::Clear(chunks) => {
                let cleared = self.clear(leg, blob, chunks.clone()).await;
                if let Some(destination) = leg.destination_of(chunks.start) {
                    let bytes = chunks.start * CHUNK_SIZE..chunks.end * CHUNK_SIZE;
                    leg.note_copy(destination.zero(bytes).await.and(cleared));
                }
                cleared
            }
        }
    }

    async fn clear(&self, leg: &Leg, blob: &Blob, chunks: Range<u64>) -> Result<()> {
        self.release(leg, blob, chunks.clone()).await?;
        // What is left hides an ancestor's data, so it has to be zeros of the leg's own.
        for chunk in chunks.filter(|chunk| leg.map.get(*chunk) != Chunk::Empty) {
            let physical = self.allocate(leg, blob, chunk).await?;
            leg.device
                .write_zeroes(leg.locate(physical, 0), CHUNK_SIZE)
                .await?;
        }
        Ok(())
    }

    async fn allocate(&self, leg: &Leg, blob: &Blob, chunk: u64) -> Result<PhysicalChunk> {
        if let Some(physical) = blob.physical_cluster(chunk) {
            return Ok(physical);
        }
        let next = *self
            .store
            .next_free_clusters::<1>()
            .first()
            .ok_or(Errno::ENOSPC)?;
        let copies = blob.inherited_cluster(chunk).is_some();
        let page = chunk - chunk % CLUSTERS_PER_PAGE;
        let has_page =
            (page..page + CLUSTERS_PER_PAGE).any(|chunk| blob.physical_cluster(chunk).is_some());
        if copies || !has_page {
            self.require_metadata_room().await?;
        }
        if !copies && !self.io.is_cleared(next) {
            self.io
                .clear(self.store.next_free_clusters::<CLEARED_AT_ONCE>())
                .await?;
        }
        // Every other change ends with a flush, and allocations may reach the drive in any order.
        self.io.skip_next_flush();
        // A chunk that cannot be copied or cleared fails this write alone.
        let allocated = blob.allocate(chunk).await;
        self.io.take_data_error().map_or(allocated, Err)?;
        self.check(Ok(()))?;
        leg.update_map(blob, chunk..chunk + 1);
        blob.physical_cluster(chunk).ok_or(Errno::EIO)
    }

    async fn release(&self, leg: &Leg, blob: &Blob, chunks: Range<u64>) -> Result<()> {
        let unshared = chunks
            .clone()
            .filter(|chunk| blob.inherited_cluster(*chunk).is_none());
        let physical_chunks: Vec<_> = unshared
            .filter_map(|chunk| blob.physical_cluster(chunk))
            .collect();
        if physical_chunks.is_empty() {
            return Ok(());
        }
        // I/O that found these chunks in the map must end before another volume can have them.
        let closed = leg.barrier.close().await;
        self.io.skip_next_flush();
        let released = blob.release(chunks.clone()).await;
        leg.update_map(blob, chunks);
        drop(closed);
        self.check(released)?;
        // A discarded chunk may read as anything, so no power cut may bring its mapping back.
        self.io.flush().await?;
        self.io.discard(physical_chunks).await;
        Ok(())
    }
}
