//! What a mirror needs done on the main reactor, where drives and records change.

use std::sync::Arc;

use davit_format::JournalLocation;
use davit_mirror::PersistedState;
use davit_spdk::{Errno, Result};
use davit_types::membership::SnapshotId;
use tokio::sync::{mpsc, oneshot};

use crate::drive::{BlockDevice, Leg};

type Done<T> = oneshot::Sender<Result<T>>;

pub enum NodeRequest {
    Store(PersistedState, Done<()>),
    Snapshot(SnapshotId, Done<()>),
    OpenSnapshot(SnapshotId, Done<Arc<Leg>>),
    MarkLossReported(Done<()>),
    FindJournal(Done<Option<OpenJournal>>),
    /// Writes the pages, which bear this id, wherever there is room, and then records the location.
    MoveJournal(uuid::Uuid, Vec<u8>, Done<Option<OpenJournal>>),
}

/// A journal's location, with the copies whose drives are online.
#[derive(Clone)]
pub struct OpenJournal {
    pub location: JournalLocation,
    pub copies: Vec<(Arc<BlockDevice>, u64)>,
}

#[derive(Clone)]
pub struct NodeRequests(pub mpsc::UnboundedSender<NodeRequest>);

impl NodeRequests {
    pub async fn run<T>(&self, request: impl FnOnce(Done<T>) -> NodeRequest) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        let _stopped = self.0.send(request(done));
        outcome.await.unwrap_or(Err(Errno::ENODEV))
    }
}
