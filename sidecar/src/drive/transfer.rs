//! Moves a volume or snapshot to another drive, thin, and under the same parent as before.
//!
//! The copy's record is `Deleting` while it is made, and `Arriving` once it is whole. The move
//! counts from the moment that the source's record becomes `Departed`. So whatever a crash or a
//! missing drive hides, two copies are never both served.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, PoisonError};
use std::time::{Duration, Instant};

use davit_format::{BlobTag, CLUSTER_SIZE, Record};
use davit_spdk::{Errno, Result, reactor};
use uuid::Uuid;

use super::map::Cluster;
use super::{Drive, Leg};

/// A volume's clients wait while this many of its clusters are copied.
const CLUSTERS_AT_ONCE: usize = 4;
/// And while at most this many are looked at.
const LONGEST_STRIDE: u64 = 1 << 16;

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
pub struct Member {
    pub uuid: Uuid,
    pub parent: Option<Uuid>,
    pub size: u64,
    pub used: u64,
}

impl Drive {
    pub async fn members(&self) -> Result<Vec<Member>> {
        self.change(async |contents| {
            let names: HashMap<_, _> = contents
                .blobs
                .iter()
                .map(|(uuid, blob)| (blob.id(), *uuid))
                .collect();
            let describe = |(uuid, blob): (&Uuid, &davit_spdk::blob::Blob)| {
                Ok(Member {
                    uuid: *uuid,
                    // The copy of a child would lack what it inherits from a blob without a record.
                    parent: blob
                        .parent()
                        .map(|id| names.get(&id).copied().ok_or(Errno::EUCLEAN))
                        .transpose()?,
                    size: blob.clusters() * CLUSTER_SIZE,
                    used: blob.own_clusters() * CLUSTER_SIZE,
                })
            };
            contents.blobs.iter().map(describe).collect()
        })
        .await
    }

    pub async fn is_doomed(&self, uuid: Uuid) -> bool {
        self.change(async |contents| Ok(contents.doomed.contains(&uuid)))
            .await
            == Ok(true)
    }

    /// The `Arriving` and `Departed` records, by UUID.
    pub async fn unsettled_moves(&self) -> Result<HashMap<Uuid, Record>> {
        if self.capacity == 0 {
            return Ok(HashMap::new());
        }
        self.change(async |contents| Ok(contents.records.moves.clone()))
            .await
    }

    /// Deleted snapshots are kept whole until this is turned on again.
    pub async fn set_sweeping(&self, sweeping: bool) -> Result<()> {
        self.reshape(async |contents| {
            contents.sweeping = sweeping;
            contents.sweep().await
        })
        .await
    }
}

impl Transfer<'_> {
    /// Copies a snapshot, unless that has been done. Without a `record` it is one that was deleted
    /// and is still a parent. It calls `moved` at the moment that the move counts.
    pub async fn snapshot(
        &self,
        member: Member,
        record: Option<&Record>,
        moved: impl FnOnce(),
    ) -> Result<()> {
        let uuid = member.uuid;
        if self
            .to
            .change(async |contents| Ok(contents.blob(uuid).is_err()))
            .await?
        {
            // Only a volume can be written, so one is filled, frozen and deleted.
            let heir = self
                .stage(
                    member,
                    BlobTag {
                        uuid,
                        generation: 1,
                    },
                )
                .await?;
            let leg = self.from.leg(uuid).await?;
            let filled = self.fill(&leg, &heir, member).await;
            self.from
                .change(async |contents| Ok(contents.legs.remove(&uuid)))
                .await?;
            filled?;
            self.to
                .change(async |contents| {
                    contents.require_metadata_room().await?;
                    let frozen = contents.freeze(contents.blob(uuid)?, uuid).await?;
                    contents.legs.remove(&uuid);
                    let scratch = contents.blobs.insert(uuid, frozen).ok_or(Errno::ENOENT)?;
                    contents.erase(scratch).await
                })
                .await?;
        }
        let Some(record) = record else { return Ok(()) };
        self.announce(record).await?;
        self.from.put(&self.departure(uuid)).await?;
        moved();
        self.to.put(record).await?;
        self.from.delete(uuid).await
    }

    /// Moves a volume that is in use. It has moved if `leg` has a successor, even after an error.
    pub async fn volume(&self, member: Member, leg: &Arc<Leg>, record: &Record) -> Result<()> {
        let heir = self
            .stage(member, record.tag().ok_or(Errno::EINVAL)?)
            .await?;
        let moved = async {
            self.fill(leg, &heir, member).await?;
            // This leaves little for the flush that clients wait for.
            heir.flush().await?;
            self.hand_over(leg, &heir, record).await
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

    async fn hand_over(&self, leg: &Leg, heir: &Leg, record: &Record) -> Result<()> {
        self.from
            .change(async |contents| {
                let _closed = leg.gate.close().await;
                if leg.handover.spoilt.load(SeqCst) {
                    return Err(Errno::ENOSPC);
                }
                heir.flush().await?;
                self.announce(record).await?;
                let given_up = contents.store_record(&self.departure(leg.uuid)).await;
                // If that failed, nobody knows which copy counts, and this one takes no more I/O.
                if given_up.is_err() {
                    leg.medium.close().await;
                }
                given_up?;
                leg.handover.done.store(true, SeqCst);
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

    async fn announce(&self, record: &Record) -> Result<()> {
        self.to
            .put(&Record::Arriving {
                from: self.from.id,
                record: Box::new(record.clone()),
            })
            .await
    }

    async fn stage(&self, member: Member, tag: BlobTag) -> Result<Arc<Leg>> {
        self.to
            .change(async |contents| {
                contents.require_entry(tag.uuid).await?;
                contents
                    .store_record(&Record::Deleting { uuid: tag.uuid })
                    .await?;
                let blob = contents.new_blob(tag, member.parent, member.size).await?;
                contents.blobs.insert(tag.uuid, blob);
                Ok(())
            })
            .await?;
        self.to.leg(tag.uuid).await
    }

    /// Copies the leg's own clusters, and leaves it its gate for as long as each batch took.
    async fn fill(&self, leg: &Leg, heir: &Arc<Leg>, member: Member) -> Result<()> {
        *leg.handover
            .heir
            .write()
            .unwrap_or_else(PoisonError::into_inner) = Some(Arc::clone(heir));
        let (mut next, end) = (0, member.size / CLUSTER_SIZE);
        while next < end {
            if self.progress.cancelled.get() {
                return Err(Errno::ECANCELED);
            }
            let started = Instant::now();
            let stride = next..end.min(next + LONGEST_STRIDE);
            next = self
                .from
                .change(async |_| self.copy_batch(leg, heir, stride).await)
                .await?;
            reactor::sleep(started.elapsed().min(Duration::from_millis(20))).await;
        }
        Ok(())
    }

    /// Returns the first cluster that is left.
    async fn copy_batch(&self, leg: &Leg, heir: &Arc<Leg>, stride: Range<u64>) -> Result<u64> {
        let _closed = leg.gate.close().await;
        let own = stride
            .clone()
            .filter_map(|cluster| match leg.map.get(cluster) {
                Cluster::Own(place) => Some((cluster, place)),
                _ => None,
            });
        let batch: Vec<_> = own.take(CLUSTERS_AT_ONCE).collect();
        for (cluster, place) in &batch {
            let data = leg.medium.read(leg.locate(*place, 0), CLUSTER_SIZE).await?;
            heir.write(data, cluster * CLUSTER_SIZE).await.0?;
            self.progress.copied.update(|bytes| bytes + CLUSTER_SIZE);
        }
        let next = batch
            .get(CLUSTERS_AT_ONCE - 1)
            .map_or(stride.end, |(last, _)| last + 1);
        leg.handover.copied.store(next, SeqCst);
        Ok(next)
    }
}

async fn abandon(leg: &Leg) -> Result<()> {
    let _closed = leg.gate.close().await;
    leg.handover.copied.store(0, SeqCst);
    leg.handover.spoilt.store(false, SeqCst);
    *leg.handover
        .heir
        .write()
        .unwrap_or_else(PoisonError::into_inner) = None;
    Ok(())
}
