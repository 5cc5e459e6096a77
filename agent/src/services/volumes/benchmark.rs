//! Measuring a node's write latency as a client sees it, on a volume that lasts only meanwhile.

mod client;

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use davit_api::{ALLOCATION_UNIT, Latency, Name, Size, Volume, VolumeSpec};
use uuid::Uuid;

use super::Volumes;
use super::scratch::Scratch;
use crate::services::{Error, IfExists, Result};
use crate::tasks::TaskHandle;
use client::{BLOCK, Client};

const SIZE: u64 = 8 << 20;
/// The benchmark ends with whichever comes first.
const MAX_WRITES: usize = 2000;
const MAX_TIME: Duration = Duration::from_secs(2);

impl Volumes {
    pub async fn benchmark(&self, node: Name, task: TaskHandle) -> Result<Latency> {
        self.registry.node(&node)?;
        let uuid = Uuid::new_v4();
        let host = format!("nqn.2014-08.org.nvmexpress:uuid:{}", Uuid::new_v4());
        let spec = VolumeSpec {
            size: Size(SIZE),
            allowed_hosts: Some(vec![host.parse()?]),
            node: Some(node),
            uuid: Some(uuid),
            ..VolumeSpec::default()
        };
        let (name, spec) = (Scratch::Benchmark.name(uuid)?, spec.try_into()?);
        let volume = self.put(&name, spec, IfExists::Change, &task).await?;
        let measured = tokio::task::spawn_blocking(move || measure(&volume, &host)).await;
        self.delete(&name, true, &task).await?;
        let measured = measured.unwrap_or_else(|error| Err(io::Error::other(error)));
        measured.map_err(Error::Benchmark)
    }
}

fn measure(volume: &Volume, host: &str) -> io::Result<Latency> {
    let path = volume.connections.first().ok_or(io::ErrorKind::NotFound)?;
    let mut client = Client::connect(SocketAddr::new(path.ip, path.port), &volume.nqn, host)?;
    // The first write to a place allocates it, which is not what is measured.
    for unit in 0..SIZE / ALLOCATION_UNIT {
        client.write(unit * ALLOCATION_UNIT / BLOCK)?;
    }
    let (start, mut times) = (Instant::now(), Vec::with_capacity(MAX_WRITES));
    while times.len() < MAX_WRITES && start.elapsed() < MAX_TIME {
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
