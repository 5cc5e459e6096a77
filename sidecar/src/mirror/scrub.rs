//! Compares the in-sync legs by their digests, a region at a time, while clients go on.

use std::collections::HashMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use davit_mirror::{Extent, REGION_SIZE, Region, RequestError};
use davit_spdk::reactor;
use davit_types::mirror::Scrub;
use tokio::sync::oneshot;

use super::Mirror;
use super::engine::Input;
use super::payload::Digest;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Equal,
    /// They differ, as they may while a region is marked.
    Changing,
    Different,
}

impl Mirror {
    /// It rests as long as it works while clients are busy.
    pub async fn scrub(&self, bytes: Range<u64>) -> Result<Scrub, RequestError> {
        let size = self.report().membership.size;
        let (mut scrub, start) = (Scrub::default(), bytes.start / REGION_SIZE * REGION_SIZE);
        for region in crate::drive::cut(start..bytes.end.min(size), REGION_SIZE) {
            let (length, started) = (region.end - region.start, Instant::now());
            let (reply, verdict) = oneshot::channel();
            self.post(Input::Compare(
                Extent::new(region.clone()).ok_or(RequestError::PastEnd)?,
                reply,
            ));
            match verdict.await.map_err(|_| RequestError::Resyncing)? {
                Verdict::Equal => scrub.equal += length,
                Verdict::Changing => scrub.skipped += length,
                Verdict::Different => {
                    scrub.differing += length;
                    scrub.offsets.push(region.start);
                }
            }
            if self.is_busy.load(std::sync::atomic::Ordering::Relaxed) {
                reactor::sleep(started.elapsed().min(Duration::from_millis(100))).await;
            }
        }
        Ok(scrub)
    }
}

/// Those that wait for digests, by serial. One that is dropped fails its scrub.
#[derive(Default)]
pub struct Comparisons {
    open: HashMap<u64, Comparison>,
    last: u64,
}

struct Comparison {
    region: Region,
    is_touched: bool,
    legs: usize,
    digests: Vec<Option<Digest>>,
    reply: oneshot::Sender<Verdict>,
}

impl Comparisons {
    pub fn begin(
        &mut self,
        region: Region,
        is_dirty: bool,
        legs: usize,
        reply: oneshot::Sender<Verdict>,
    ) -> u64 {
        self.last += 1;
        let comparison = Comparison {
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

    pub fn answer(&mut self, serial: u64, digest: Option<Digest>) {
        let Some(mut it) = self.open.remove(&serial) else {
            return;
        };
        it.digests.push(digest);
        if it.digests.len() < it.legs {
            return drop(self.open.insert(serial, it));
        }
        let _abandoned = it.reply.send(
            match it
                .digests
                .iter()
                .all(|other| digest.is_some() && *other == digest)
            {
                true => Verdict::Equal,
                false if it.is_touched => Verdict::Changing,
                false => Verdict::Different,
            },
        );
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
            ([one, one], true, 7, Verdict::Equal),
            ([one, other], false, 8, Verdict::Different),
            ([None, None], false, 8, Verdict::Different),
            ([one, other], true, 8, Verdict::Changing),
            ([one, other], false, 7, Verdict::Changing),
        ] {
            let (mut all, (reply, mut verdict)) = (Comparisons::default(), oneshot::channel());
            let serial = all.begin(Region(7), is_dirty, 2, reply);
            all.answer(serial, digests[0]);
            all.touch(Region(written));
            assert!(verdict.try_recv().is_err());
            all.answer(serial, digests[1]);
            assert_eq!(verdict.try_recv(), Ok(wanted));
        }
    }
}
