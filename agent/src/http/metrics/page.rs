//! Writes one metric at a time, from rows of labelled things.

use std::fmt;

use davit_api::IoStats;
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

pub type Labels = Vec<(&'static str, String)>;

/// As powers of two microseconds. Every second one is enough, and halves the series of a volume.
const LATENCY_BOUNDS: [u8; 10] = [4, 6, 8, 10, 12, 14, 16, 18, 20, 22];

pub struct Page<'a>(pub DescriptorEncoder<'a>);

impl Page<'_> {
    /// A row for which `value` gives `None` has no series.
    pub fn gauge<T, V: Into<Option<u64>>>(
        &mut self,
        name: &str,
        help: &str,
        rows: &[(Labels, T)],
        value: impl Fn(&T) -> V,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, rows, |mut series, row| {
            value(row)
                .into()
                .map_or(Ok(()), |value| series.encode_gauge(&value))
        })
    }

    /// The name gains `_total`.
    pub fn counter<T>(
        &mut self,
        name: &str,
        help: &str,
        rows: &[(Labels, T)],
        value: impl Fn(&T) -> u64,
    ) -> fmt::Result {
        self.family(name, help, MetricType::Counter, rows, |mut series, row| {
            series.encode_counter::<NoLabelSet, _, u64>(&value(row), None)
        })
    }

    pub fn latencies(
        &mut self,
        name: &str,
        help: &str,
        rows: &[(Labels, &IoStats)],
    ) -> fmt::Result {
        let write = |mut series: MetricEncoder, stats: &&IoStats| {
            let seconds = stats.nanoseconds as f64 / 1e9;
            series.encode_histogram::<NoLabelSet>(seconds, stats.count, &buckets(stats), None)
        };
        self.family(name, help, MetricType::Histogram, rows, write)
    }

    fn family<T>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        rows: &[(Labels, T)],
        write: impl Fn(MetricEncoder, &T) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        rows.iter()
            .try_for_each(|(labels, row)| write(family.encode_family(labels)?, row))
    }
}

/// Each bound in seconds, with the requests that are in no earlier bucket.
fn buckets(stats: &IoStats) -> Vec<(f64, u64)> {
    let mut latencies = stats.latencies.iter();
    let mut taken = 0;
    let mut buckets = Vec::from(LATENCY_BOUNDS.map(|power| {
        let more = usize::from(power) + 1 - taken;
        taken += more;
        let seconds = f64::from(1u32 << power) / 1e6;
        (seconds, latencies.by_ref().take(more).sum())
    }));
    buckets.push((f64::INFINITY, latencies.sum()));
    buckets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_buckets_keep_their_bounds_and_lose_no_request() {
        let buckets = buckets(&IoStats {
            latencies: (0..24).collect(),
            ..IoStats::default()
        });
        assert_eq!(buckets[..2], [(16e-6, 1 + 2 + 3 + 4), (64e-6, 5 + 6)]);
        assert_eq!(buckets[9..], [(4.194304, 21 + 22), (f64::INFINITY, 23)]);
    }
}
