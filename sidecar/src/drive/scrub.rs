//! Reads all of a drive once a month, to find damage while another copy may still be sound.

use std::time::{Duration, Instant};

use davit_format::DataArea;
use davit_spdk::{Errno, Result};
use davit_store::{MAX_BLOCKS, Scope};
use davit_types::now_ms;

use super::Drive;
use super::catalog::Catalog;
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
        let mut is_sound = true;
        for leg in catalog.legs() {
            let mut next = 0;
            while next < MAX_BLOCKS * BLOCK {
                let started = Instant::now();
                next = match leg.scrub(Scope::Own, next).await {
                    Err(Errno::ENOENT) => break,
                    step => step?.end,
                };
                self.device.sleep(REST * started.elapsed()).await;
            }
            is_sound &= leg.damage().is_none();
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
