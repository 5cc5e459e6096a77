//! Collects and compares the in-sync legs' digests of a region.

use std::collections::HashMap;

use davit_mirror::Region;
use tokio::sync::oneshot;

use crate::peers::RegionDigest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// No leg has data between the region and this byte either.
    Equal {
        until: u64,
    },
    /// The legs differ, as they may while a region is dirty.
    Changing,
    Different,
}

/// The comparisons that wait for digests, by serial. One that is dropped fails its scrub.
#[derive(Default)]
pub struct Comparisons {
    open: HashMap<u64, PendingComparison>,
    last: u64,
}

struct PendingComparison {
    region: Region,
    is_touched: bool,
    legs: usize,
    digests: Vec<RegionDigest>,
    reply: oneshot::Sender<Comparison>,
}

impl Comparisons {
    pub fn begin(
        &mut self,
        region: Region,
        is_dirty: bool,
        legs: usize,
        reply: oneshot::Sender<Comparison>,
    ) -> u64 {
        self.last += 1;
        let comparison = PendingComparison {
            region,
            is_touched: is_dirty,
            legs,
            digests: Vec::new(),
            reply,
        };
        self.open.insert(self.last, comparison);
        self.last
    }

    pub fn touch(&mut self, region: Region) {
        for comparison in self.open.values_mut() {
            comparison.is_touched |= comparison.region == region;
        }
    }

    pub fn answer(&mut self, serial: u64, digest: RegionDigest) {
        let Some(mut it) = self.open.remove(&serial) else {
            return;
        };
        it.digests.push(digest);
        if it.digests.len() < it.legs {
            return drop(self.open.insert(serial, it));
        }
        let is_same =
            |other: &RegionDigest| digest.digest.is_some() && other.digest == digest.digest;
        let until = (it.digests.iter().map(|it| it.next_used)).fold(u64::MAX, u64::min);
        let _abandoned = it.reply.send(match it.digests.iter().all(is_same) {
            true => Comparison::Equal { until },
            false if it.is_touched && it.digests.iter().all(|it| it.digest.is_some()) => {
                Comparison::Changing
            }
            false => Comparison::Different,
        });
    }

    pub fn abandon(&mut self) {
        self.open.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_difference_counts_only_where_nothing_was_written() {
        let [one, other] = [Some([1; 32]), Some([2; 32])];
        for (digests, is_dirty, written, wanted) in [
            ([one, one], true, 7, Comparison::Equal { until: 40 }),
            ([one, other], false, 8, Comparison::Different),
            ([None, None], false, 8, Comparison::Different),
            ([one, None], true, 7, Comparison::Different),
            ([one, other], true, 8, Comparison::Changing),
            ([one, other], false, 7, Comparison::Changing),
        ] {
            let (mut all, (reply, mut result)) = (Comparisons::default(), oneshot::channel());
            let serial = all.begin(Region(7), is_dirty, 2, reply);
            let answer = |leg: usize, next_used| RegionDigest {
                digest: digests[leg],
                next_used,
            };
            all.answer(serial, answer(0, 40));
            all.touch(Region(written));
            assert!(result.try_recv().is_err());
            all.answer(serial, answer(1, 50));
            assert_eq!(result.try_recv(), Ok(wanted));
        }
    }
}
