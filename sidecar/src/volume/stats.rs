//! Counts a volume's requests. Each reactor writes only its own counters, so none is contended.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use davit_sidecar_protocol::Traffic;
use davit_spdk::bdev::Operation;
use davit_types::{IoStats, LATENCY_BUCKETS};
use uuid::Uuid;

/// Reads, writes and others, by reactor.
pub struct Stats(Box<[[Counters; 3]]>);

#[derive(Default)]
#[repr(align(64))]
struct Counters {
    bytes: AtomicU64,
    errors: AtomicU64,
    nanoseconds: AtomicU64,
    latencies: [AtomicU64; LATENCY_BUCKETS],
}

impl Stats {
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
        let counters = &self.0[reactor][kind];
        let nanoseconds = u64::try_from(took.as_nanos()).unwrap_or(u64::MAX);
        let bucket = (nanoseconds / 1000)
            .checked_ilog2()
            .map_or(0, |log| log as usize + 1);
        add(&counters.latencies[bucket.min(LATENCY_BUCKETS - 1)], 1);
        add(&counters.nanoseconds, nanoseconds);
        if succeeded {
            add(&counters.bytes, bytes);
        } else {
            add(&counters.errors, 1);
        }
    }

    pub fn read(&self, volume: Uuid) -> Traffic {
        let [reads, writes, others] = [0, 1, 2].map(|kind| {
            let sum = |counter: &dyn Fn(&Counters) -> &AtomicU64| {
                let each = self.0.iter().map(|it| counter(&it[kind]).load(Relaxed));
                each.fold(0, u64::wrapping_add)
            };
            let latencies: Vec<_> = (0..LATENCY_BUCKETS)
                .map(|bucket| sum(&|counters| &counters.latencies[bucket]))
                .collect();
            IoStats {
                count: latencies.iter().sum(),
                bytes: sum(&|counters| &counters.bytes),
                errors: sum(&|counters| &counters.errors),
                nanoseconds: sum(&|counters| &counters.nanoseconds),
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
    fn the_reactors_counters_add_up() {
        let stats = Stats::new(2);
        stats.count(0, Operation::Read, 4096, Duration::from_nanos(999), true);
        stats.count(1, Operation::Read, 8192, Duration::from_micros(4), true);
        stats.count(1, Operation::Read, 4096, Duration::from_secs(60), false);
        stats.count(0, Operation::Flush, 1 << 30, Duration::ZERO, true);

        let Traffic {
            reads,
            writes,
            others,
            ..
        } = stats.read(Uuid::nil());
        assert_eq!((reads.count, reads.bytes, reads.errors), (3, 12288, 1));
        assert_eq!(
            [0, 3, LATENCY_BUCKETS - 1].map(|bucket| reads.latencies[bucket]),
            [1, 1, 1]
        );
        assert_eq!((writes.count, others.count, others.bytes), (0, 1, 0));
    }
}
