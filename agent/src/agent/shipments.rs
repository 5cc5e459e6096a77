//! The snapshots that other agents may fetch for now, each by its ticket.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use davit_api::chunks::{CHUNK_SIZE, ChunkState, MAX_DIFF_CHUNKS};
use davit_api::replication::{SendSession, SnapshotDiff};
use davit_api::{Code, Name, Origin, Problem};
use futures_util::future::try_join_all;
use uuid::Uuid;

use super::Agent;
use super::chunks::SnapshotChunks;
use crate::access::Ticket;
use crate::sync::lock;

const LAPSE: Duration = Duration::from_mins(5);

#[derive(Default)]
pub struct Shipments(Mutex<HashMap<Uuid, Entry>>);

struct Entry {
    ticket: Ticket,
    content: Arc<Compared>,
    used: Instant,
}

/// A snapshot beside an older one.
pub struct Compared {
    chunks: SnapshotChunks,
    since: Option<Uuid>,
}

impl Agent {
    pub async fn open_shipment(
        &self,
        volume: Name,
        difference: SnapshotDiff,
    ) -> Result<SendSession, Problem> {
        let content = Arc::new(self.compare(volume, difference).await?);
        let (ticket, text) = Ticket::issue().map_err(|error| Code::Internal.because(error))?;
        let session = SendSession {
            id: Uuid::new_v4(),
            ticket: text,
            size: content.chunks.snapshot.size,
        };
        let entry = Entry {
            ticket,
            content,
            used: Instant::now(),
        };
        self.shipments.current().insert(session.id, entry);
        Ok(session)
    }

    pub(super) async fn compare(
        &self,
        volume: Name,
        SnapshotDiff { snapshot, since }: SnapshotDiff,
    ) -> Result<Compared, Problem> {
        let snapshot = Name::from(snapshot);
        let chunks = self.open_snapshot(&Origin { volume, snapshot }).await?;
        match since.filter(|it| !chunks.neighbours.contains(it)) {
            Some(since) => Err(Code::NotFound.because(format!(
                "there is no snapshot {since} on the same drive; leave `since` out"
            ))),
            None => Ok(Compared { chunks, since }),
        }
    }
}

impl Shipments {
    /// Takes an `Authorization` header.
    pub fn admit(&self, id: Uuid, header: &[u8]) -> bool {
        (self.current().get(&id)).is_some_and(|it| it.ticket.is_in(header))
    }

    pub fn get(&self, id: Uuid) -> Result<Arc<Compared>, Problem> {
        let mut all = self.current();
        let entry = all.get_mut(&id).ok_or_else(|| {
            Code::NotFound.because(format!("there is no shipment {id}; open another"))
        })?;
        entry.used = Instant::now();
        Ok(entry.content.clone())
    }

    fn current(&self) -> MutexGuard<'_, HashMap<Uuid, Entry>> {
        let mut all = lock(&self.0);
        all.retain(|_, it| it.used.elapsed() < LAPSE);
        all
    }
}

impl Compared {
    /// As many chunks from `first` on as a survey takes, or as there are.
    pub async fn survey(&self, first: u64) -> Result<Vec<ChunkState>, Problem> {
        let count = self.chunks.snapshot.size / CHUNK_SIZE as u64;
        let end = count.min(first.saturating_add(MAX_DIFF_CHUNKS));
        match first < end {
            true => self.chunks.survey(first..end, self.since).await,
            false => Ok(Vec::new()),
        }
    }

    pub async fn read(&self, chunks: &[u64]) -> Result<Vec<u8>, Problem> {
        let count = self.chunks.snapshot.size / CHUNK_SIZE as u64;
        if chunks.iter().any(|chunk| *chunk >= count) {
            return Err(Code::InvalidField.because(format!("the snapshot has {count} chunks")));
        }
        let reads = chunks.iter().map(|chunk| self.chunks.read(*chunk));
        Ok(try_join_all(reads).await?.concat())
    }
}
