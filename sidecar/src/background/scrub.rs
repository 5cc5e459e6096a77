//! Compares a mirror's in-sync legs a region at a time, while clients go on.

use std::ops::Range;
use std::time::{Duration, Instant};

use davit_mirror::{Extent, REGION_SIZE, RequestError};
use davit_spdk::reactor;
use davit_types::mirror::Scrub;

use crate::redundancy::{Comparison, Mirror};

/// While clients are busy, the scrub pauses for as long as it works.
pub async fn scrub(mirror: &Mirror, bytes: Range<u64>) -> Result<Scrub, RequestError> {
    let size = mirror.report().membership.size;
    let (mut scrub, start) = (Scrub::default(), bytes.start / REGION_SIZE * REGION_SIZE);
    for region in crate::drive::cut(start..bytes.end.min(size), REGION_SIZE) {
        let (length, started) = (region.end - region.start, Instant::now());
        let extent = Extent::new(region.clone()).ok_or(RequestError::PastEnd)?;
        match mirror.compare(extent).await? {
            Comparison::Equal => scrub.equal += length,
            Comparison::Changing => scrub.skipped += length,
            Comparison::Different => {
                scrub.differing += length;
                scrub.offsets.push(region.start);
            }
        }
        if mirror.is_busy() {
            reactor::sleep(started.elapsed().min(Duration::from_millis(100))).await;
        }
    }
    Ok(scrub)
}
