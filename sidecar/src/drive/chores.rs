//! Gives legs space and takes it back, one chore at a time per drive.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use davit_format::CLUSTER_SIZE;
use davit_spdk::blob::{Blob, CLUSTERS_PER_PAGE};
use davit_spdk::{Errno, Result};

use super::Drive;
use super::contents::Contents;
use super::leg::{Chore, Leg};
use super::map::{Cluster, Place};

const CLEARED_AT_ONCE: usize = 32;

/// The percentage of each drive that clients' writes may fill. A process has one node.
static FILL_LIMIT: AtomicU8 = AtomicU8::new(100);

pub fn limit_fill(percent: Option<u8>) {
    FILL_LIMIT.store(percent.unwrap_or(100), Relaxed);
}

impl Drive {
    async fn is_at_fill_limit(&self) -> Result<bool> {
        let (percent, in_layout) = (FILL_LIMIT.load(Relaxed), self.usage().in_layout);
        // A file system that is quite full refuses the write itself.
        if percent == 100 || self.space() == in_layout {
            return Ok(in_layout.is_filled_to(percent));
        }
        self.medium.disk().room_on_host().await?;
        Ok(self.space().is_filled_to(percent))
    }
}

impl Contents {
    pub(super) async fn carry_out(
        &self,
        drive: &Drive,
        leg: &Arc<Leg>,
        chore: Chore,
    ) -> Result<()> {
        // A leg that has moved away, or was deleted, may have a namesake here by now.
        self.legs
            .get(&leg.uuid)
            .filter(|known| Arc::ptr_eq(known, leg))
            .ok_or(Errno::ENOENT)?;
        let blob = self.blob(leg.uuid)?;
        match chore {
            Chore::Allocate(cluster)
                if blob.own_place(cluster).is_none() && drive.is_at_fill_limit().await? =>
            {
                Err(Errno::ENOSPC)
            }
            Chore::Allocate(cluster) => self.allocate(leg, blob, cluster).await.map(drop),
            Chore::Clear(clusters) => {
                let cleared = self.clear(leg, blob, clusters.clone()).await;
                if let Some(heir) = leg.heir_of(clusters.start) {
                    let bytes = clusters.start * CLUSTER_SIZE..clusters.end * CLUSTER_SIZE;
                    leg.note_copy(heir.zero(bytes).await.and(cleared));
                }
                cleared
            }
        }
    }

    async fn clear(&self, leg: &Leg, blob: &Blob, clusters: Range<u64>) -> Result<()> {
        self.release(leg, blob, clusters.clone()).await?;
        // What is left hides an ancestor's data, so it has to be zeros of the leg's own.
        for cluster in clusters.filter(|cluster| leg.map.get(*cluster) != Cluster::Empty) {
            let place = self.allocate(leg, blob, cluster).await?;
            leg.medium
                .write_zeroes(leg.locate(place, 0), CLUSTER_SIZE)
                .await?;
        }
        Ok(())
    }

    async fn allocate(&self, leg: &Leg, blob: &Blob, cluster: u64) -> Result<Place> {
        if let Some(place) = blob.own_place(cluster) {
            return Ok(place);
        }
        let next = *self
            .store
            .next_free_clusters::<1>()
            .first()
            .ok_or(Errno::ENOSPC)?;
        let copies = blob.inherited_place(cluster).is_some();
        let page = cluster - cluster % CLUSTERS_PER_PAGE;
        let has_page =
            (page..page + CLUSTERS_PER_PAGE).any(|cluster| blob.own_place(cluster).is_some());
        if copies || !has_page {
            self.require_metadata_room().await?;
        }
        if !copies && !self.io.is_cleared(next) {
            self.io
                .clear(self.store.next_free_clusters::<CLEARED_AT_ONCE>())
                .await?;
        }
        // Every other change ends with a flush, and allocations may reach the drive in any order.
        self.io.start_afresh();
        // A cluster that cannot be copied or cleared fails this write alone.
        let allocated = blob.allocate(cluster).await;
        self.io.take_data_error().map_or(allocated, Err)?;
        self.settle(Ok(()))?;
        leg.follow(blob, cluster..cluster + 1);
        blob.own_place(cluster).ok_or(Errno::EIO)
    }

    async fn release(&self, leg: &Leg, blob: &Blob, clusters: Range<u64>) -> Result<()> {
        let unshared = clusters
            .clone()
            .filter(|cluster| blob.inherited_place(*cluster).is_none());
        let places: Vec<_> = unshared
            .filter_map(|cluster| blob.own_place(cluster))
            .collect();
        if places.is_empty() {
            return Ok(());
        }
        // I/O that found these places in the map must end before another volume can have them.
        let closed = leg.gate.close().await;
        self.io.start_afresh();
        let released = blob.release(clusters.clone()).await;
        leg.follow(blob, clusters);
        drop(closed);
        self.settle(released)?;
        // A discarded place may read as anything, so no power cut may bring its mapping back.
        self.io.flush().await?;
        self.io.discard(places).await;
        Ok(())
    }
}
