//! Receiving a snapshot from another agent into a standby volume.

mod copy;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use davit_api::chunks::{CHUNK_SIZE, ChunkState, MAX_DIFF_CHUNKS};
use davit_api::replication::{MAX_FETCH_CHUNKS, ReceiveSpec, Received};
use davit_api::{Name, Operation, Progress};
use davit_client::{Client, ClientError, routes};
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::chunks::{DiffReader, VolumeWriter};
use super::{Error, Registry, Result, Volumes};
use crate::sync::NameLocks;
use crate::tasks::{TaskHandle, TaskId, Tasks};

const CHUNK: u64 = CHUNK_SIZE as u64;
/// Fetches in flight for one volume, and for all together. The second bounds their memory.
const FETCHES_PER_VOLUME: usize = 3;
const MAX_FETCHES: usize = 8;
const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// An interrupted receive goes on from its last flush.
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);

pub struct Receiver {
    registry: Arc<Registry>,
    volumes: Arc<Volumes>,
    tasks: Arc<Tasks>,
    /// By UUID. A volume receives one snapshot at a time.
    receiving: NameLocks,
    fetches: Semaphore,
}

impl Receiver {
    pub fn new(registry: &Arc<Registry>, volumes: &Arc<Volumes>, tasks: &Arc<Tasks>) -> Arc<Self> {
        Arc::new(Self {
            registry: registry.clone(),
            volumes: volumes.clone(),
            tasks: tasks.clone(),
            receiving: NameLocks::default(),
            fetches: Semaphore::new(MAX_FETCHES),
        })
    }

    /// Any other receive into the volume ends first.
    pub async fn start(self: &Arc<Self>, name: &Name, spec: ReceiveSpec) -> Result<TaskHandle> {
        let (id, sender) = (spec.id, &spec.sender);
        let invalid = |field, error: &dyn ToString| Error::InvalidSender {
            field,
            cause: error.to_string(),
        };
        let ticket = spec.session.ticket.parse();
        let ticket = ticket.map_err(|error| invalid("shipment.ticket", &error))?;
        let client = Client::of_peer(sender.address, &sender.name, ticket, &sender.ca);
        let client = client.map_err(|error| invalid("sender", &error))?;
        let (this, volume) = (self.clone(), self.stop(name, Some(id)).await?);
        let work = async move |volume, task| this.receive(volume, spec, client, task).await;
        let (id, operation) = (TaskId::Once(id), Operation::ReceiveSnapshot);
        Ok(self.tasks.spawn_as(id, operation, volume, work)?)
    }

    /// Returns once the volume's receives write no more, and gives the volume's UUID as its name.
    pub async fn stop(&self, name: &Name, except: Option<Uuid>) -> Result<Name> {
        let found = self.registry.find_volume(name).await?;
        let volume = Name::from(found.ok_or_else(|| Error::NoVolume(name.clone()))?.1.uuid);
        for task in self.tasks.list() {
            if (task.operation, &task.target) == (Operation::ReceiveSnapshot, &volume)
                && Some(task.id) != except
                && let Ok(task) = self.tasks.get(task.id)
            {
                let _may_have_ended = task.cancel().await;
                task.finished().await;
            }
        }
        Ok(volume)
    }

    async fn receive(
        &self,
        name: Name,
        spec: ReceiveSpec,
        client: Client,
        task: TaskHandle,
    ) -> Result<Received> {
        let _volume = self.receiving.lock(&name).await;
        task.set_stoppable(true);
        task.begin()?;
        let target = VolumeWriter::open(&self.registry, &name).await?;
        let total = target.volume.size;
        if total < spec.session.size {
            return Err(Error::SnapshotTooLarge);
        }
        let local = match spec.diverged {
            Some(diff) => Some(DiffReader::open(&self.registry, name.clone(), diff).await?),
            None => None,
        };
        let start = spec.from.unwrap_or(0) / CHUNK;
        let mut transfer = Transfer {
            receiver: self,
            name,
            spec,
            client,
            target,
            task,
            flushed_at: Instant::now(),
        };
        let mut bytes = 0;
        let mut next = start;
        while next < total / CHUNK {
            let first = next - next % MAX_DIFF_CHUNKS;
            let diverged = match &local {
                Some(local) => local.diff(first).await?,
                None => Vec::new(),
            };
            let mut work = Work::of(first, &transfer.fetch_diff(first).await?, &diverged);
            work.fetch.retain(|chunk| *chunk >= start);
            transfer.apply(&work).await?;
            bytes += work.fetch.len() as u64 * CHUNK;
            next = first + MAX_DIFF_CHUNKS;
            if work == Work::default() {
                next = transfer.skip_unchanged(next, local.as_ref()).await;
            }
            transfer.checkpoint(next).await?;
        }
        transfer.target.flush().await?;
        transfer.task.report(Progress { done: total, total });
        Ok(Received { bytes })
    }
}

/// What makes a range of the volume equal to the snapshot.
#[derive(Debug, Default, PartialEq)]
struct Work {
    fetch: Vec<u64>,
    zero: Vec<Range<u64>>,
}

impl Work {
    /// Both diffs start at chunk `first`, and are empty beyond their snapshot's end.
    fn of(first: u64, sent: &[ChunkState], diverged: &[ChunkState]) -> Self {
        use ChunkState::{Changed, Cleared, Empty, Same};
        let mut work = Self::default();
        for (index, chunk) in (0..sent.len().max(diverged.len())).zip(first..) {
            let has_diverged = matches!(diverged.get(index), Some(Changed | Cleared));
            match (sent.get(index).unwrap_or(&Empty), has_diverged) {
                (Same | Empty, false) => {}
                (Changed, _) | (Same, true) => work.fetch.push(chunk),
                (Cleared, _) | (Empty, true) => match work.zero.last_mut() {
                    Some(run) if run.end == chunk => run.end += 1,
                    _ => work.zero.push(chunk..chunk + 1),
                },
            }
        }
        work
    }
}

/// One receive in progress.
struct Transfer<'a> {
    receiver: &'a Receiver,
    name: Name,
    spec: ReceiveSpec,
    client: Client,
    target: VolumeWriter,
    task: TaskHandle,
    flushed_at: Instant,
}

impl Transfer<'_> {
    async fn fetch_diff(&self, first: u64) -> Result<Vec<ChunkState>> {
        let session = &self.spec.session;
        let left = (session.size / CHUNK).saturating_sub(first);
        let request = self.client.send(routes::fetch_diff(session.id, first));
        let states = self.fetch(request).await?;
        let complete = Some(states).filter(|it| it.len() as u64 == left.min(MAX_DIFF_CHUNKS));
        complete.ok_or_else(|| self.sender_failed("its diff has the wrong length"))
    }

    /// A chunk before which neither side has changed. If the sender fails, the next diff says why.
    async fn skip_unchanged(&self, chunk: u64, local: Option<&DiffReader>) -> u64 {
        let request = routes::skip_unchanged(self.spec.session.id, chunk);
        let sent = self.fetch(self.client.send(request)).await.unwrap_or(chunk);
        let diverged = match local {
            Some(local) => local.skip_unchanged(chunk).await,
            None => u64::MAX,
        };
        (sent.min(diverged).min(self.target.volume.size / CHUNK)).max(chunk)
    }

    /// No write is left in flight, even after a failure.
    async fn apply(&mut self, work: &Work) -> Result<()> {
        for run in &work.zero {
            self.require_standby().await?;
            self.target.zero(run.clone()).await?;
        }
        for chunks in work.fetch.chunks(MAX_FETCH_CHUNKS * FETCHES_PER_VOLUME) {
            let copies = chunks.chunks(MAX_FETCH_CHUNKS).map(|it| self.copy(it));
            (join_all(copies).await.into_iter()).collect::<Result<()>>()?;
            if let Some(last) = chunks.last() {
                self.checkpoint(last + 1).await?;
            }
        }
        Ok(())
    }

    /// All before chunk `next` is written. The task's progress tells only what is durable.
    async fn checkpoint(&mut self, next: u64) -> Result<()> {
        if self.flushed_at.elapsed() >= FLUSH_INTERVAL {
            self.target.flush().await?;
            let total = self.target.volume.size;
            let done = total.min(next * CHUNK);
            self.task.report(Progress { done, total });
            self.flushed_at = Instant::now();
        }
        Ok(())
    }

    async fn copy(&self, chunks: &[u64]) -> Result<()> {
        let _slot = self.receiver.fetches.acquire().await;
        let call = routes::fetch_chunks(self.spec.session.id, chunks);
        let mut bytes = self.fetch(self.client.send_raw(call)).await?;
        if bytes.len() != chunks.len() * CHUNK_SIZE {
            return Err(self.sender_failed("its chunks have the wrong length"));
        }
        self.require_standby().await?;
        for chunk in chunks {
            (self.target.write(*chunk, bytes.split_to(CHUNK_SIZE))).await?;
        }
        Ok(())
    }

    async fn require_standby(&self) -> Result<()> {
        match self.receiver.registry.find_volume(&self.name).await? {
            Some((_, volume)) if volume.replica.standby => Ok(()),
            Some(_) => Err(Error::NotStandby),
            None => Err(Error::NoVolume(self.name.clone())),
        }
    }

    async fn fetch<T>(&self, request: impl Future<Output = Result<T, ClientError>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.task.stop_requested() => Err(Error::ReceiveStopped),
            response = timeout(FETCH_TIMEOUT, request) => {
                let response = response.map_err(|_| self.sender_failed("it does not answer"))?;
                response.map_err(|error| self.sender_failed(error))
            }
        }
    }

    fn sender_failed(&self, cause: impl ToString) -> Error {
        Error::SenderFailed(self.spec.sender.address, cause.to_string())
    }
}

#[cfg(test)]
mod tests {
    use ChunkState::{Changed, Cleared, Empty, Same};

    use super::*;

    #[test]
    fn a_volume_that_has_not_diverged_gets_only_what_changed() {
        let work = Work::of(8, &[Same, Changed, Cleared, Cleared, Empty, Cleared], &[]);
        assert_eq!((work.fetch, work.zero), (vec![9], vec![10..12, 13..14]));
    }

    #[test]
    fn what_has_diverged_is_put_back_also_beyond_the_snapshots_end() {
        let sent = [Same, Same, Same, Empty, Empty];
        let diverged = [Changed, Cleared, Same, Changed, Empty, Changed];
        let work = Work::of(0, &sent, &diverged);
        assert_eq!((work.fetch, work.zero), (vec![0, 1], vec![3..4, 5..6]));
    }
}
