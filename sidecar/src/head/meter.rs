//! Counts a volume's requests. Each reactor writes only its own tallies, so none is contended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use davit_sidecar_protocol::Traffic;
use davit_spdk::bdev::Operation;
use davit_types::{IoStats, LATENCY_BUCKETS};
use uuid::Uuid;

/// Reads, writes and others, by reactor.
pub struct Meter(Box<[[Tally; 3]]>);

#[derive(Default)]
#[repr(align(64))]
struct Tally {
    bytes: AtomicU64,
    errors: AtomicU64,
    nanoseconds: AtomicU64,
    latencies: [AtomicU64; LATENCY_BUCKETS],
}

impl Meter {
    pub fn new(reactors: usize) -> Self {
        Self((0..reactors).map(|_| Default::default()).collect())
    }

    pub fn count(
        &self,
        reactor: usize,
        operation: Operation,
        bytes: u64,
        took: Duration,
        succeeded: bool,
    ) {
        let add = |counter: &AtomicU64, amount: u64| {
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed)
        };
        let (kind, bytes) = match operation {
            Operation::Read => (0, bytes),
            Operation::Write { .. } => (1, bytes),
            Operation::Trim | Operation::WriteZeroes => (2, bytes),
            Operation::Flush => (2, 0),
        };
        let tally = &self.0[reactor][kind];
        let nanoseconds = u64::try_from(took.as_nanos()).unwrap_or(u64::MAX);
        let bucket = (nanoseconds / 1000)
            .checked_ilog2()
            .map_or(0, |log| log as usize + 1);
        add(&tally.latencies[bucket.min(LATENCY_BUCKETS - 1)], 1);
        add(&tally.nanoseconds, nanoseconds);
        if succeeded {
            add(&tally.bytes, bytes);
        } else {
            add(&tally.errors, 1);
        }
    }

    pub fn read(&self, volume: Uuid) -> Traffic {
        let [reads, writes, others] = [0, 1, 2].map(|kind| {
            let sum = |counter: &dyn Fn(&Tally) -> &AtomicU64| {
                self.0
                    .iter()
                    .map(|tallies| counter(&tallies[kind]).load(Relaxed))
                    .fold(0, u64::wrapping_add)
            };
            let latencies: Vec<_> = (0..LATENCY_BUCKETS)
                .map(|bucket| sum(&|tally| &tally.latencies[bucket]))
                .collect();
            IoStats {
                count: latencies.iter().sum(),
                bytes: sum(&|tally| &tally.bytes),
                errors: sum(&|tally| &tally.errors),
                nanoseconds: sum(&|tally| &tally.nanoseconds),
                latencies,
            }
        });
        Traffic {
            volume,
            reads,
            writes,
            others,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reactors_tallies_add_up() {
        let meter = Meter::new(2);
        meter.count(0, Operation::Read, 4096, Duration::from_nanos(999), true);
        meter.count(1, Operation::Read, 8192, Duration::from_micros(4), true);
        meter.count(1, Operation::Read, 4096, Duration::from_secs(60), false);
        meter.count(0, Operation::Flush, 1 << 30, Duration::ZERO, true);

        let Traffic {
            reads,
            writes,
            others,
            ..
        } = meter.read(Uuid::nil());
        assert_eq!((reads.count, reads.bytes, reads.errors), (3, 12288, 1));
        assert_eq!(
            [0, 3, LATENCY_BUCKETS - 1].map(|bucket| reads.latencies[bucket]),
            [1, 1, 1]
        );
        assert_eq!((writes.count, others.count, others.bytes), (0, 1, 0));
    }
}
