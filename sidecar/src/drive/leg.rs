//! One thin copy of a volume on one drive. Any reactor reads and writes it.
//!
//! I/O to a cluster that the leg has goes straight to the drive. Anything that changes the cluster
//! map is a chore for the drive, on the main reactor.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, PoisonError, RwLock};

use davit_format::CLUSTER_SIZE;
use davit_spdk::blob::Blob;
use davit_spdk::disk::Direction;
use davit_spdk::{Buffer, Errno, Result, reactor};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use super::gate::{Gate, Pass};
use super::map::{Cluster, ClusterMap, Place};
use super::span::{self, Span};
use crate::medium::Medium;

pub struct Leg {
    pub uuid: Uuid,
    pub medium: Arc<Medium>,
    pub(super) map: ClusterMap,
    pub(super) gate: Gate,
    pub(super) handover: Handover,
    /// Its blob is deleted, though a move that failed may still pass writes on to it.
    deleted: AtomicBool,
    store_start: u64,
    own_clusters: AtomicU64,
    chores: mpsc::UnboundedSender<Errand>,
}

/// The state of a leg's move to another drive. It changes only behind the closed gate.
#[derive(Default)]
pub(super) struct Handover {
    pub heir: RwLock<Option<Arc<Leg>>>,
    /// The clusters below this one have been copied, so changes to them go to the heir too.
    pub copied: AtomicU64,
    /// The heir missed a change, so it must not take over.
    pub spoilt: AtomicBool,
    /// The heir has taken over, and this leg only passes I/O on.
    pub done: AtomicBool,
}

/// A change to a leg's cluster map.
pub(super) enum Chore {
    /// Makes a cluster the leg's own, without changing what it reads as.
    Allocate(u64),
    /// Makes clusters read as zeros, and gives back those that it can.
    Clear(Range<u64>),
}

pub(super) struct Errand {
    pub leg: Arc<Leg>,
    pub chore: Chore,
    pub done: oneshot::Sender<Result<()>>,
}

/// Where a change goes.
enum Destination<'a> {
    /// To this offset on the drive, for as long as the pass is held.
    Here(Pass<'a>, u64),
    Heir(Arc<Leg>),
}

impl Leg {
    pub(super) fn new(
        uuid: Uuid,
        medium: Arc<Medium>,
        store_start: u64,
        chores: mpsc::UnboundedSender<Errand>,
    ) -> Self {
        Self {
            uuid,
            medium,
            map: ClusterMap::default(),
            gate: Gate::new(reactor::all().len()),
            handover: Handover::default(),
            deleted: AtomicBool::new(false),
            store_start,
            own_clusters: 0.into(),
            chores,
        }
    }

    pub fn used(&self) -> u64 {
        self.own_clusters.load(SeqCst) * CLUSTER_SIZE
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(SeqCst)
    }

    /// Whether the clusters of these bytes take no space.
    pub async fn is_empty(&self, bytes: Range<u64>) -> bool {
        let clusters = bytes.start / CLUSTER_SIZE..bytes.end.div_ceil(CLUSTER_SIZE);
        let has_data = self.has_data(clusters).await;
        match self.successor() {
            Some(heir) => Box::pin(heir.is_empty(bytes)).await,
            None => !has_data,
        }
    }

    /// Where a cluster lies on the drive, unless it takes no space.
    pub fn place(&self, cluster: u64) -> Option<Place> {
        match self.map.get(cluster) {
            Cluster::Empty => None,
            Cluster::Own(place) | Cluster::Inherited(place) => Some(place),
        }
    }

    /// Whether the cluster at this offset is a snapshot's.
    pub fn inherits(&self, offset: u64) -> bool {
        match self.successor() {
            Some(heir) => heir.inherits(offset),
            None => matches!(self.map.get(offset / CLUSTER_SIZE), Cluster::Inherited(_)),
        }
    }

    /// The buffer must not reach into the next cluster.
    pub async fn read<B: Buffer>(&self, mut buffer: B, offset: u64) -> (Result<()>, B) {
        let pass = self.enter().await;
        if let Some(heir) = self.successor() {
            drop(pass);
            return Box::pin(heir.read(buffer, offset)).await;
        }
        match self.map.get(offset / CLUSTER_SIZE) {
            Cluster::Empty => {
                buffer.bytes().fill(0);
                (Ok(()), buffer)
            }
            Cluster::Own(place) | Cluster::Inherited(place) => {
                self.medium
                    .transfer(Direction::Read, buffer, self.locate(place, offset))
                    .await
            }
        }
    }

    /// The buffer must not reach into the next cluster.
    pub async fn write<B: Buffer>(self: &Arc<Self>, buffer: B, offset: u64) -> (Result<()>, B) {
        let (_pass, on_drive) = match self.destination(offset).await {
            Ok(Destination::Here(pass, on_drive)) => (pass, on_drive),
            Ok(Destination::Heir(heir)) => return Box::pin(heir.write(buffer, offset)).await,
            Err(errno) => return (Err(errno), buffer),
        };
        let (result, buffer) = self
            .medium
            .transfer(Direction::Write, buffer, on_drive)
            .await;
        let Some(heir) = self.heir_of(offset / CLUSTER_SIZE) else {
            return (result, buffer);
        };
        let (copied, buffer) = Box::pin(heir.write(buffer, offset)).await;
        self.note_copy(copied.and(result));
        (result, buffer)
    }

    pub async fn zero(self: &Arc<Self>, bytes: Range<u64>) -> Result<()> {
        for span in span::split(bytes) {
            match span {
                Span::Whole(clusters) => self.clear(clusters).await?,
                Span::Part(bytes) => self.zero_part(bytes).await?,
            }
        }
        Ok(())
    }

    /// Once the heir has taken over it has every earlier write, durably.
    pub async fn flush(&self) -> Result<()> {
        match self.successor() {
            Some(heir) => Box::pin(heir.flush()).await,
            None => self.medium.flush().await,
        }
    }

    async fn clear(self: &Arc<Self>, clusters: Range<u64>) -> Result<()> {
        let cleared = if self.has_data(clusters.clone()).await {
            self.ask(Chore::Clear(clusters.clone())).await
        } else {
            Ok(())
        };
        // Either the drive cleared the heir's clusters too, or the heir had taken over by then.
        match self.successor() {
            Some(heir) => Box::pin(heir.clear(clusters)).await,
            None => cleared,
        }
    }

    async fn zero_part(self: &Arc<Self>, bytes: Range<u64>) -> Result<()> {
        let cluster = bytes.start / CLUSTER_SIZE;
        if !self.has_data(cluster..cluster + 1).await && self.successor().is_none() {
            return Ok(());
        }
        match self.destination(bytes.start).await? {
            Destination::Heir(heir) => Box::pin(heir.zero_part(bytes)).await,
            Destination::Here(_pass, on_drive) => {
                let result = self
                    .medium
                    .write_zeroes(on_drive, bytes.end - bytes.start)
                    .await;
                if let Some(heir) = self.heir_of(cluster) {
                    self.note_copy(Box::pin(heir.zero_part(bytes)).await.and(result));
                }
                result
            }
        }
    }

    async fn destination(self: &Arc<Self>, offset: u64) -> Result<Destination<'_>> {
        let cluster = offset / CLUSTER_SIZE;
        let mut allocated = Ok(());
        loop {
            let pass = self.enter().await;
            if let Some(heir) = self.successor() {
                return Ok(Destination::Heir(heir));
            }
            allocated?;
            if self.deleted.load(SeqCst) {
                return Err(Errno::ENOENT);
            }
            if let Cluster::Own(place) = self.map.get(cluster) {
                return Ok(Destination::Here(pass, self.locate(place, offset)));
            }
            // The drive may be waiting to close the gate.
            drop(pass);
            allocated = self.ask(Chore::Allocate(cluster)).await;
        }
    }

    async fn ask(self: &Arc<Self>, chore: Chore) -> Result<()> {
        let (done, outcome) = oneshot::channel();
        self.chores
            .send(Errand {
                leg: Arc::clone(self),
                chore,
                done,
            })
            .map_err(|_| Errno::ENODEV)?;
        outcome.await.unwrap_or(Err(Errno::ENODEV))
    }

    async fn enter(&self) -> Pass<'_> {
        self.gate.enter(reactor::current_index()).await
    }

    pub(super) fn locate(&self, place: Place, offset: u64) -> u64 {
        self.store_start + place * CLUSTER_SIZE + offset % CLUSTER_SIZE
    }

    /// The leg that has taken over from this one.
    pub fn successor(&self) -> Option<Arc<Self>> {
        self.handover.done.load(SeqCst).then(|| self.heir())?
    }

    /// The leg that has a copy of this cluster.
    pub(super) fn heir_of(&self, cluster: u64) -> Option<Arc<Self>> {
        (cluster < self.handover.copied.load(SeqCst)).then(|| self.heir())?
    }

    fn heir(&self) -> Option<Arc<Self>> {
        self.handover
            .heir
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// A move's trouble is not the client's.
    pub(super) fn note_copy(&self, result: Result<()>) {
        self.handover.spoilt.fetch_or(result.is_err(), SeqCst);
    }

    /// Afterwards nothing writes to the leg's clusters.
    pub(super) async fn retire(&self) {
        let _closed = self.gate.close().await;
        self.deleted.store(true, SeqCst);
    }

    /// It waits at the gate, which a release keeps closed until the drive has been told.
    async fn has_data(&self, mut clusters: Range<u64>) -> bool {
        let _pass = self.enter().await;
        clusters.any(|cluster| self.map.get(cluster) != Cluster::Empty)
    }

    /// Brings the map in line with the blob.
    pub(super) fn follow(&self, blob: &Blob, clusters: Range<u64>) {
        let has_parent = blob.parent().is_some();
        for cluster in clusters {
            let inherited = || {
                has_parent
                    .then(|| blob.inherited_place(cluster))?
                    .map(Cluster::Inherited)
            };
            let state = blob.own_place(cluster).map(Cluster::Own).or_else(inherited);
            self.map.set(cluster, state.unwrap_or(Cluster::Empty));
        }
        self.own_clusters.store(blob.own_clusters(), SeqCst);
    }
}
