//! Counters for one kind of I/O request.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The length of [`IoStats::latencies`].
pub const LATENCY_BUCKETS: usize = 24;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
#[schema(as = Tally)]
pub struct IoStats {
    pub count: u64,
    pub bytes: u64,
    pub errors: u64,
    /// The time that all of them took.
    pub nanoseconds: u64,
    /// Entry i counts the requests that took under 2^i microseconds and are in no earlier entry.
    /// The last has no bound.
    pub latencies: Vec<u64>,
}

impl IoStats {
    pub fn plus(&self, other: &Self) -> Self {
        self.combine(other, u64::saturating_add)
    }

    /// What was added since `earlier`, or everything if the counters have started afresh.
    pub fn since(&self, earlier: &Self) -> Self {
        if self.count < earlier.count {
            return self.clone();
        }
        self.combine(earlier, u64::saturating_sub)
    }

    /// The microseconds under which `percent` of the requests stayed, as a power of two.
    pub fn percentile(&self, percent: u8) -> Option<u64> {
        let wanted = (u128::from(self.count) * u128::from(percent)).div_ceil(100);
        let mut seen = 0;
        let bucket = self.latencies.iter().position(|&count| {
            seen += u128::from(count);
            seen >= wanted.max(1)
        })?;
        1u64.checked_shl(bucket.try_into().ok()?)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let bucket = |stats: &Self, index| stats.latencies.get(index).copied().unwrap_or(0);
        Self {
            count: operation(self.count, other.count),
            bytes: operation(self.bytes, other.bytes),
            errors: operation(self.errors, other.errors),
            nanoseconds: operation(self.nanoseconds, other.nanoseconds),
            latencies: (0..self.latencies.len().max(other.latencies.len()))
                .map(|index| operation(bucket(self, index), bucket(other, index)))
                .collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(latencies: &[u64]) -> IoStats {
        IoStats {
            count: latencies.iter().sum(),
            latencies: latencies.to_vec(),
            ..IoStats::default()
        }
    }

    #[test]
    fn a_percentile_is_the_bound_of_its_bucket() {
        let found = [50, 99, 100].map(|percent| tally(&[0, 50, 0, 49, 1]).percentile(percent));
        assert_eq!(found, [Some(2), Some(8), Some(16)]);
        assert_eq!(tally(&[0, 0]).percentile(50), None);
    }

    #[test]
    fn a_restart_is_not_negative_traffic() {
        assert_eq!(tally(&[5, 3]).since(&tally(&[1, 3])), tally(&[4, 0]));
        assert_eq!(tally(&[2, 0]).since(&tally(&[1, 3])), tally(&[2, 0]));
    }
}
