//! What a mirror needs done on the main reactor, where drives and records change.

use std::sync::Arc;

use davit_format::JournalHome;
use davit_mirror::PersistedState;
use davit_spdk::{Errno, Result};
use davit_types::membership::SnapshotId;
use tokio::sync::{mpsc, oneshot};

use crate::drive::Leg;
use crate::medium::Medium;

type Done<T> = oneshot::Sender<Result<T>>;

pub enum Errand {
    Store(PersistedState, Done<()>),
    Snapshot(SnapshotId, Done<()>),
    OpenSnapshot(SnapshotId, Done<Arc<Leg>>),
    FindJournal(Done<Option<Home>>),
    /// Writes the pages, which bear this id, wherever there is room, and then records the place.
    MoveJournal(uuid::Uuid, Vec<u8>, Done<Option<Home>>),
}

/// A journal's home, with the copies whose drives are online.
#[derive(Clone)]
pub struct Home {
    pub recorded: JournalHome,
    pub copies: Vec<(Arc<Medium>, u64)>,
}

#[derive(Clone)]
pub struct Errands(mpsc::UnboundedSender<Errand>);

impl From<mpsc::UnboundedSender<Errand>> for Errands {
    fn from(sender: mpsc::UnboundedSender<Errand>) -> Self {
        Self(sender)
    }
}

impl Errands {
    pub async fn run<T>(&self, errand: impl FnOnce(Done<T>) -> Errand) -> Result<T> {
        let (done, outcome) = oneshot::channel();
        let _stopped = self.0.send(errand(done));
        outcome.await.unwrap_or(Err(Errno::ENODEV))
    }
}
