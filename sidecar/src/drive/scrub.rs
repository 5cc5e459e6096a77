//! Reads all of a drive once a month, to find damage while another copy may still be sound.

use std::ops::Range;
use std::time::{Duration, Instant};

use davit_format::{CHUNK_SIZE, DataArea};
use davit_spdk::{Errno, Result};
use davit_store::{MAX_BLOCKS, Scope};
use davit_types::now_ms;

use super::Drive;
use super::catalog::Catalog;
use super::leg::Leg;
use super::scrub_order::ScrubOrder;
use super::store_device::{BLOCK, errno};

const INTERVAL: Duration = Duration::from_secs(30 * 24 * 3600);
/// After each step the scrub rests this many times as long, so it takes a tenth of the drive's time.
const REST: u32 = 9;
/// A timer does not follow the clock when that is set.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

impl Drive {
    /// The label has the time of the last scrub that found no damage. So damage that is still there
    /// is found again after each start.
    pub(super) async fn scrub_monthly(&self, catalog: &Catalog) {
        let mut last = self.scrubbed.get();
        while !self.device.has_failed() {
            // A time in the future comes from a clock that was wrong.
            let age = Duration::from_secs((now_ms() / 1000).abs_diff(last));
            if let Some(rest) = INTERVAL.checked_sub(age).filter(|it| !it.is_zero()) {
                self.device.sleep(rest.min(LONGEST_SLEEP)).await;
                continue;
            }
            last = now_ms() / 1000;
            match self.scrub_all(catalog).await {
                Ok(true) => self.record_scrub(last).await,
                Ok(false) => tracing::error!("the scrub of drive {} has found damage", self.id),
                Err(errno) => tracing::warn!("the scrub of drive {} has ended: {errno}", self.id),
            }
        }
    }

    /// Returns whether all is sound.
    async fn scrub_all(&self, catalog: &Catalog) -> Result<bool> {
        let (store, mut is_sound) = (&catalog.store, true);
        let (mut version, mut order) = (store.images_version(), ScrubOrder::new(&store.images()));
        while let Some((image, from)) = order.next().filter(|it| it.1 < MAX_BLOCKS * BLOCK) {
            let started = Instant::now();
            let step = match catalog.leg_of(image) {
                Some(leg) => leg.scrub(Scope::Own, from).await,
                None => Err(Errno::ENOENT),
            };
            let now = store.images_version();
            if std::mem::replace(&mut version, now) != now {
                order.update(&store.images());
            }
            match step {
                // It is deleted, or is data without a record.
                Err(Errno::ENOENT) => order.advance(image, u64::MAX),
                step => {
                    let step = step?;
                    order.advance(image, step.end);
                    if !step.damaged.is_empty() {
                        is_sound = false;
                        let sharers = order.sharers(image).into_iter();
                        for leg in sharers.filter_map(|it| catalog.leg_of(it)) {
                            scrub_ranges(&leg, &step.damaged).await;
                        }
                    }
                }
            }
            self.device.sleep(REST * started.elapsed()).await;
        }
        let repaired = catalog.store.scrub_structures().await.map_err(errno)?;
        if repaired > 0 {
            tracing::warn!("drive {}: {repaired} damaged pages were rewritten", self.id);
        }
        Ok(is_sound)
    }

    async fn record_scrub(&self, time: u64) {
        let mut slots = self.label.lock().await;
        let mut label = slots.label.clone();
        if let Some(DataArea::Store(area)) = &mut label.layout.data {
            area.scrubbed = time;
        }
        match slots.write(&self.device, label).await {
            Ok(()) => self.scrubbed.set(time),
            Err(error) => tracing::warn!("drive {} cannot record its scrub: {error}", self.id),
        }
        self.changed.notify_one();
    }
}

/// So that a volume reports the damage that it shares with a snapshot, which may be hidden.
async fn scrub_ranges(leg: &Leg, ranges: &[Range<u64>]) {
    let mut next = 0;
    for range in ranges {
        while next < range.end {
            let from = next.max(range.start - range.start % CHUNK_SIZE);
            next = (leg.scrub(Scope::All, from).await).map_or(u64::MAX, |step| step.end);
        }
    }
}
