//! A pool's limits hold for the whole cluster, and each host enforces a share of them.

use davit_api::{Limits, Size, Throughput};

/// Agents take no less.
const LEAST_THROUGHPUT: u64 = 64 << 10;

/// The part for a host with `here` of `all` volumes. One with none is ready for its first.
pub fn share(limits: Limits, here: usize, all: usize) -> Limits {
    let (here, all) = if here == 0 { (1, all + 1) } else { (here, all) };
    let part = |rate: u64, least: u64| match rate {
        0 => 0,
        _ => least.max(rate.saturating_mul(here as u64) / all.max(here) as u64),
    };
    let bytes = |Size(rate)| Size(part(rate, LEAST_THROUGHPUT));
    Limits {
        iops: part(limits.iops, 1),
        throughput: Throughput {
            read: bytes(limits.throughput.read),
            write: bytes(limits.throughput.write),
            read_write: bytes(limits.throughput.read_write),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_the_volumes_and_never_lift_a_limit() {
        let mut limits = Limits::default();
        (limits.iops, limits.throughput.read) = (900, Size(1 << 20));
        let iops = [(2, 3), (1, 3), (0, 2), (0, 0), (1, 5000)]
            .map(|(here, all)| share(limits, here, all).iops);
        assert_eq!(iops, [600, 300, 300, 900, 1]);
        let Throughput { read, write, .. } = share(limits, 1, 100).throughput;
        assert_eq!([read.0, write.0], [LEAST_THROUGHPUT, 0]);
    }
}
