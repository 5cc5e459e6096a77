//! Fetching another agent's shipment into a standby volume.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use davit_api::chunks::{CHUNK_SIZE, ChunkState, MAX_DIFF_CHUNKS};
use davit_api::replication::{MAX_FETCH_CHUNKS, ReceiveSpec, Received};
use davit_api::{Code, Name, Operation, Problem, Progress};
use davit_client::{Client, Method};
use futures_util::future::join_all;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::chunks::VolumeChunks;
use super::{Agent, volumes};
use crate::sync::NameLocks;
use crate::tasks::TaskHandle;

const CHUNK: u64 = CHUNK_SIZE as u64;
/// For one delivery, and for all of an agent's together. The second bounds their memory.
const PARCELS_AT_ONCE: usize = 3;
const PARCELS_IN_ALL: usize = 8;
const FETCH_LIMIT: Duration = Duration::from_secs(30);
/// An interrupted delivery goes on from its last flush.
const FLUSH_EVERY: Duration = Duration::from_secs(2);
const STOP_CHECK: Duration = Duration::from_millis(100);

pub struct Deliveries {
    volumes: NameLocks,
    parcels: Semaphore,
}

impl Default for Deliveries {
    fn default() -> Self {
        Self {
            volumes: NameLocks::default(),
            parcels: Semaphore::new(PARCELS_IN_ALL),
        }
    }
}

impl Agent {
    /// Any other delivery to the volume ends first.
    pub async fn deliver(
        self: &Arc<Self>,
        name: &Name,
        delivery: ReceiveSpec,
    ) -> Result<TaskHandle, Problem> {
        let (id, sender) = (delivery.id, &delivery.sender);
        let invalid = |field, error: &dyn ToString| {
            Code::InvalidField.because(format!("`{field}`: {}", error.to_string()))
        };
        let ticket = delivery.session.ticket.parse();
        let ticket = ticket.map_err(|error| invalid("shipment.ticket", &error))?;
        let client = Client::of_peer(sender.address, &sender.name, ticket, &sender.ca);
        let client = client.map_err(|error| invalid("sender", &error))?;
        let (agent, volume) = (self.clone(), self.stop_deliveries(name, Some(id)).await?);
        let target = volume.clone();
        let work = async move |task| agent.receive(volume, delivery, client, task).await;
        (self.tasks).spawn_once(id, Operation::ReceiveSnapshot, target, work)
    }

    /// Returns once they write no more, and gives the volume's UUID as its name.
    pub async fn stop_deliveries(&self, name: &Name, but: Option<Uuid>) -> Result<Name, Problem> {
        let found = self.find_volume(name).await?;
        let volume = Name::from(found.ok_or_else(|| volumes::not_found(name))?.1.uuid);
        for task in self.tasks.list() {
            if (task.operation, &task.target) == (Operation::ReceiveSnapshot, &volume)
                && Some(task.id) != but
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
        delivery: ReceiveSpec,
        client: Client,
        task: TaskHandle,
    ) -> Result<Received, Problem> {
        let _alone = self.deliveries.volumes.lock(&name).await;
        task.set_stoppable(true);
        task.begin()?;
        let target = self.open_volume(&name).await?;
        let total = target.volume.size;
        if total < delivery.session.size {
            return Err(Code::CannotShrink.because("the snapshot is larger than the volume"));
        }
        let diverged = match delivery.diverged {
            Some(difference) => Some(self.compare(name.clone(), difference).await?),
            None => None,
        };
        let start = delivery.from.unwrap_or(0) / CHUNK;
        let mut reception = Reception {
            agent: self,
            name,
            delivery,
            client,
            target,
            task,
            flushed_at: Instant::now(),
        };
        let mut bytes = 0;
        let surveys = (total / CHUNK).div_ceil(MAX_DIFF_CHUNKS);
        for first in (start / MAX_DIFF_CHUNKS..surveys).map(|index| index * MAX_DIFF_CHUNKS) {
            let strayed = match &diverged {
                Some(diverged) => diverged.survey(first).await?,
                None => Vec::new(),
            };
            let mut work = Work::of(first, &reception.survey(first).await?, &strayed);
            work.fetch.retain(|chunk| *chunk >= start);
            reception.carry_out(&work).await?;
            bytes += work.fetch.len() as u64 * CHUNK;
            reception.checkpoint(first + MAX_DIFF_CHUNKS).await?;
        }
        reception.target.flush().await?;
        reception.task.report(Progress { done: total, total });
        Ok(Received { bytes })
    }
}

/// What makes a stretch of the volume equal to the snapshot.
#[derive(Debug, Default, PartialEq)]
struct Work {
    fetch: Vec<u64>,
    zero: Vec<Range<u64>>,
}

impl Work {
    /// Both surveys start at chunk `first`, and are empty beyond their snapshot's end.
    fn of(first: u64, shipped: &[ChunkState], strayed: &[ChunkState]) -> Self {
        use ChunkState::{Changed, Cleared, Empty, Same};
        let mut work = Self::default();
        for (index, chunk) in (0..shipped.len().max(strayed.len())).zip(first..) {
            let has_strayed = matches!(strayed.get(index), Some(Changed | Cleared));
            match (shipped.get(index).unwrap_or(&Empty), has_strayed) {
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

struct Reception<'a> {
    agent: &'a Agent,
    name: Name,
    delivery: ReceiveSpec,
    client: Client,
    target: VolumeChunks,
    task: TaskHandle,
    flushed_at: Instant,
}

impl Reception<'_> {
    async fn survey(&self, first: u64) -> Result<Vec<ChunkState>, Problem> {
        let left = (self.delivery.session.size / CHUNK).saturating_sub(first);
        let body = self.fetch(format!("survey?first={first}")).await?;
        let states = serde_json::from_slice::<Vec<ChunkState>>(&body).ok();
        let whole = states.filter(|it| it.len() as u64 == left.min(MAX_DIFF_CHUNKS));
        whole.ok_or_else(|| self.trouble("its survey is not understood"))
    }

    /// No write is left in flight, even after a failure.
    async fn carry_out(&mut self, work: &Work) -> Result<(), Problem> {
        for run in &work.zero {
            self.require_standby().await?;
            self.target.zero(run.clone()).await?;
        }
        for chunks in work.fetch.chunks(MAX_FETCH_CHUNKS * PARCELS_AT_ONCE) {
            let parcels = chunks.chunks(MAX_FETCH_CHUNKS).map(|it| self.copy(it));
            (join_all(parcels).await.into_iter()).collect::<Result<(), _>>()?;
            if let Some(last) = chunks.last() {
                self.checkpoint(last + 1).await?;
            }
        }
        Ok(())
    }

    /// All before chunk `next` is written. The task's progress tells only what is durable.
    async fn checkpoint(&mut self, next: u64) -> Result<(), Problem> {
        if self.flushed_at.elapsed() >= FLUSH_EVERY {
            self.target.flush().await?;
            let total = self.target.volume.size;
            let done = total.min(next * CHUNK);
            self.task.report(Progress { done, total });
            self.flushed_at = Instant::now();
        }
        Ok(())
    }

    async fn copy(&self, chunks: &[u64]) -> Result<(), Problem> {
        let _room = self.agent.deliveries.parcels.acquire().await;
        let numbers: Vec<_> = chunks.iter().map(u64::to_string).collect();
        let path = format!("chunks?numbers={}", numbers.join(","));
        let mut parcel = self.fetch(path).await?;
        if parcel.len() != chunks.len() * CHUNK_SIZE {
            return Err(self.trouble("a parcel has the wrong length"));
        }
        self.require_standby().await?;
        for chunk in chunks {
            (self.target.write(*chunk, parcel.split_to(CHUNK_SIZE))).await?;
        }
        Ok(())
    }

    async fn require_standby(&self) -> Result<(), Problem> {
        match self.agent.find_volume(&self.name).await? {
            Some((_, volume)) if volume.replica.standby => Ok(()),
            Some(_) => Err(Code::VolumeInUse.because("only a standby volume takes a delivery")),
            None => Err(volumes::not_found(&self.name)),
        }
    }

    async fn fetch(&self, part: String) -> Result<Bytes, Problem> {
        let path = format!("/v1/shipments/{}/{part}", self.delivery.session.id);
        let stopped = async {
            while !self.task.must_stop() {
                sleep(STOP_CHECK).await;
            }
        };
        tokio::select! {
            biased;
            () = stopped => Err(Code::Cancelled.because("the delivery was stopped")),
            answer = timeout(FETCH_LIMIT, self.client.call_raw(Method::GET, &path, None)) => {
                let answer = answer.map_err(|_| self.trouble("it does not answer"))?;
                answer.map_err(|error| self.trouble(&error.to_string()))
            }
        }
    }

    fn trouble(&self, cause: &str) -> Problem {
        let address = self.delivery.sender.address;
        Code::SenderFailed.because(format!("cannot fetch the snapshot from {address}: {cause}"))
    }
}

#[cfg(test)]
mod tests {
    use ChunkState::{Changed, Cleared, Empty, Same};

    use super::*;

    #[test]
    fn a_volume_that_has_not_strayed_gets_only_what_changed() {
        let work = Work::of(8, &[Same, Changed, Cleared, Cleared, Empty, Cleared], &[]);
        assert_eq!((work.fetch, work.zero), (vec![9], vec![10..12, 13..14]));
    }

    #[test]
    fn what_has_strayed_is_put_back_also_beyond_the_snapshots_end() {
        let shipped = [Same, Same, Same, Empty, Empty];
        let strayed = [Changed, Cleared, Same, Changed, Empty, Changed];
        let work = Work::of(0, &shipped, &strayed);
        assert_eq!((work.fetch, work.zero), (vec![0, 1], vec![3..4, 5..6]));
    }
}
