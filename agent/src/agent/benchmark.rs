//! Measuring a node's write latency as a client sees it, on a volume that lasts only meanwhile.

mod client;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_api::sidecar::ALLOCATION_UNIT;
use davit_api::{Code, Latency, Name, Operation, Problem, Task, Volume, VolumeSpec, VolumeStatus};
use serde_json::json;
use uuid::Uuid;

use super::{Agent, IfExists, Wish};
use crate::tasks::TaskHandle;
use client::{BLOCK, Client};

const PREFIX: &str = "davit_benchmark_";
const SIZE: u64 = 8 << 20;
/// It ends with whichever comes first.
const WRITES: usize = 2000;
const LONGEST: Duration = Duration::from_secs(2);
const SWEEP_PAUSE: Duration = Duration::from_secs(10);

impl Agent {
    pub async fn benchmark(
        self: Arc<Self>,
        node: Name,
        task: TaskHandle,
    ) -> Result<Latency, Problem> {
        self.node(&node)?;
        let uuid = Uuid::new_v4();
        let host = format!("nqn.2014-08.org.nvmexpress:uuid:{}", Uuid::new_v4());
        let spec = json!({"size": SIZE, "allowedHosts": [host], "node": node, "uuid": uuid});
        let spec: VolumeSpec = serde_json::from_value(spec).map_err(failed)?;
        let name: Name = scratch_name(uuid).parse().map_err(failed)?;
        let volume = (self.put_volume(
            name.clone(),
            Wish::try_from(spec)?,
            IfExists::Change,
            task.clone(),
        ))
        .await?;
        let measured = tokio::task::spawn_blocking(move || measure(&volume, &host)).await;
        self.delete_volume(name, true, task).await?;
        measured.map_err(failed)?.map_err(failed)
    }

    /// Those that the end of an agent or a sidecar has left behind.
    pub(super) async fn drop_scratch_volumes(self: Arc<Self>) {
        let mut changes = crate::changes::listen();
        loop {
            let mut names = self.scratch_volumes();
            let is_measuring =
                |it: &Task| it.operation == Operation::BenchmarkNode && !it.status.is_final();
            if !names.is_empty() && self.tasks.list().iter().any(is_measuring) {
                names.clear();
            }
            for name in names {
                let task = self.spawn(Operation::DeleteVolume, name, async |agent, name, task| {
                    agent.delete_volume(name, true, task).await
                });
                task.finished().await;
            }
            tokio::time::sleep(SWEEP_PAUSE).await;
            // The sender lasts as long as the process.
            let _ = changes.changed().await;
        }
    }

    fn scratch_volumes(&self) -> Vec<Name> {
        let mut names = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            let ours = (state.catalog.values())
                .filter(|it| it.wish.name == scratch_name(it.wish.uuid))
                .filter(|it| state.volume_view(it).status == VolumeStatus::Online);
            names.extend(ours.filter_map(|it| it.wish.name.parse().ok()));
        }
        names
    }
}

/// A name that holds the volume's own UUID is none that a user gives by chance.
fn scratch_name(volume: Uuid) -> String {
    format!("{PREFIX}{volume}")
}

fn failed(cause: impl std::fmt::Display) -> Problem {
    Code::SidecarFailed.because(format!("the benchmark has failed: {cause}; try again"))
}

fn measure(volume: &Volume, host: &str) -> io::Result<Latency> {
    let path = volume.connections.first().ok_or(io::ErrorKind::NotFound)?;
    let mut client = Client::connect(SocketAddr::new(path.ip, path.port), &volume.nqn, host)?;
    // The first write to a place allocates it, which is not what is measured.
    for unit in 0..SIZE / ALLOCATION_UNIT {
        client.write(unit * ALLOCATION_UNIT / BLOCK)?;
    }
    let (start, mut times) = (Instant::now(), Vec::with_capacity(WRITES));
    while times.len() < WRITES && start.elapsed() < LONGEST {
        let block = Uuid::new_v4().as_u64_pair().1 % (SIZE / BLOCK);
        let sent = Instant::now();
        client.write(block)?;
        times.push(sent.elapsed().as_nanos().try_into().unwrap_or(u64::MAX));
    }
    Ok(summary(times))
}

fn summary(mut times: Vec<u64>) -> Latency {
    times.sort_unstable();
    let percentile = |percent: usize| {
        let rank = (times.len() * percent).div_ceil(100).saturating_sub(1);
        times.get(rank).copied().unwrap_or_default()
    };
    Latency {
        p50_ns: percentile(50),
        p99_ns: percentile(99),
        writes: times.len(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_a_time_that_was_measured() {
        let found = summary((1..=200).rev().collect());
        assert_eq!((found.p50_ns, found.p99_ns, found.writes), (100, 198, 200));
        assert_eq!((summary(vec![7]).p50_ns, summary(vec![7]).p99_ns), (7, 7));
    }
}
