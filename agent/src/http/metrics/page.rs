//! Writes one metric at a time, from rows of labelled things.

use std::fmt;

use davit_api::{IoStats, wire_name};
use prometheus_client::encoding::{DescriptorEncoder, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;
use serde::Serialize;

pub type Labels = Vec<(&'static str, String)>;

/// As powers of two microseconds. Every second one is enough, and halves the series of a volume.
const LATENCY_BOUNDS: [u8; 10] = [4, 6, 8, 10, 12, 14, 16, 18, 20, 22];

pub type Page<'a> = DescriptorEncoder<'a>;

/// Things of one kind, each with its labels. A metric has one series for each.
pub struct Rows<'a, 'page, T>(&'a mut Page<'page>, Vec<(Labels, T)>);

impl<'a, 'page, T: Copy> Rows<'a, 'page, T> {
    pub fn new(page: &'a mut Page<'page>, rows: impl IntoIterator<Item = (Labels, T)>) -> Self {
        Self(page, Vec::from_iter(rows))
    }

    /// A row for which `value` gives `None` has no series.
    pub fn gauge<V>(&mut self, name: &str, help: &str, value: impl Fn(T) -> V) -> fmt::Result
    where
        V: Into<Option<u64>>,
    {
        self.family(name, help, MetricType::Gauge, |mut series, row| {
            (value(row).into()).map_or(Ok(()), |value| series.encode_gauge(&value))
        })
    }

    /// The name gains `_total`.
    pub fn counter(&mut self, name: &str, help: &str, value: impl Fn(T) -> u64) -> fmt::Result {
        self.family(name, help, MetricType::Counter, |mut series, row| {
            series.encode_counter::<NoLabelSet, _, u64>(&value(row), None)
        })
    }

    pub fn status<S: Serialize>(&mut self, name: &str, status: impl Fn(T) -> S) -> fmt::Result {
        let rows = self.1.iter().map(|(labels, row)| {
            let status = [("status", wire_name(status(*row)))];
            ([&labels[..], &status].concat(), ())
        });
        Rows::new(self.0, rows).gauge(name, "1 for the present status", |()| 1)
    }

    fn family(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        write: impl Fn(MetricEncoder, T) -> fmt::Result,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        (self.1.iter()).try_for_each(|(labels, row)| write(family.encode_family(labels)?, *row))
    }
}

impl Rows<'_, '_, &IoStats> {
    pub fn latencies(&mut self, name: &str, help: &str) -> fmt::Result {
        self.family(name, help, MetricType::Histogram, |mut series, stats| {
            let seconds = stats.nanoseconds as f64 / 1e9;
            series.encode_histogram::<NoLabelSet>(seconds, stats.count, &buckets(stats), None)
        })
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
