//! One thin copy of a volume on one drive, as its head sees it from any reactor.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use davit_format::CLUSTER_SIZE;
use davit_spdk::blob::Blob;
use davit_spdk::{Errno, Result, reactor};
use tokio::sync::{mpsc, oneshot};
use uuid::Uuid;

use crate::head::{Cluster, ClusterMap, Gate, Meter, Place};
use crate::medium::Medium;

pub struct Leg {
    pub volume: Uuid,
    pub medium: Arc<Medium>,
    pub map: ClusterMap,
    pub gate: Gate,
    pub meter: Meter,
    store_start: u64,
    own_clusters: AtomicU64,
    chores: mpsc::UnboundedSender<Errand>,
}

/// A change to a leg's cluster map.
pub enum Chore {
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

impl Leg {
    pub(super) fn new(
        volume: Uuid,
        medium: Arc<Medium>,
        store_start: u64,
        chores: mpsc::UnboundedSender<Errand>,
    ) -> Self {
        let gate = Gate::new(reactor::all().len());
        let map = ClusterMap::default();
        Self {
            volume,
            medium,
            map,
            gate,
            meter: Meter::new(reactor::all().len()),
            store_start,
            own_clusters: 0.into(),
            chores,
        }
    }

    /// Where a cluster of the blobstore starts on the drive.
    pub fn start_of(&self, place: Place) -> u64 {
        self.store_start + place * CLUSTER_SIZE
    }

    pub fn used(&self) -> u64 {
        self.own_clusters.load(Ordering::Relaxed) * CLUSTER_SIZE
    }

    pub async fn ask(self: &Arc<Self>, chore: Chore) -> Result<()> {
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

    /// Brings the map in line with the blob.
    pub(super) fn follow(&self, blob: &Blob, clusters: Range<u64>) {
        for cluster in clusters {
            let own = blob.own_place(cluster).map(Cluster::Own);
            let state = own.or_else(|| blob.inherited_place(cluster).map(Cluster::Inherited));
            self.map.set(cluster, state.unwrap_or(Cluster::Empty));
        }
        self.own_clusters
            .store(blob.own_clusters(), Ordering::Relaxed);
    }
}
