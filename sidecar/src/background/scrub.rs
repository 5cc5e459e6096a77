//! Scrubs one volume on request, while clients go on.

use std::ops::Range;
use std::time::{Duration, Instant};

use davit_mirror::{Region, RequestError};
use davit_spdk::{Errno, reactor};
use davit_store::Scope;
use davit_types::mirror::Scrub;

use crate::drive::Leg;
use crate::redundancy::{Comparison, Mirror};

/// Compares the in-sync legs a region at a time, and passes over what none has written, also beyond
/// `bytes`. While clients are busy, the scrub pauses for as long as it works.
pub async fn scrub_mirror(mirror: &Mirror, bytes: Range<u64>) -> Result<Scrub, RequestError> {
    let size = mirror.report().membership.size;
    let (mut scrub, mut next) = (Scrub::default(), Region::at(bytes.start).start());
    while next < bytes.end.min(size) {
        let extent = Region::at(next).within(size);
        let (region, started) = (extent.bytes(), Instant::now());
        let length = region.end - region.start;
        next = region.end;
        match mirror.compare(extent).await? {
            Comparison::Equal { until } => {
                next = Region::at(until).start().clamp(next, size);
                scrub.equal += next - region.start;
            }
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

/// Checks a lone leg against its checksums. It may go past the end of `bytes`, up to `size`, since
/// what was never written takes no time.
pub async fn scrub_leg(leg: &Leg, bytes: Range<u64>, size: u64) -> Result<Scrub, Errno> {
    let (mut scrub, mut next) = (Scrub::default(), bytes.start);
    while next < bytes.end.min(size) {
        let step = leg.scrub(Scope::All, next).await?;
        let differing: u64 = step.damaged.iter().map(|it| it.end - it.start).sum();
        scrub.add(Scrub {
            equal: step.end.min(size).saturating_sub(next + differing),
            skipped: 0,
            differing,
            offsets: step.damaged.iter().map(|it| it.start).collect(),
        });
        next = step.end;
    }
    Ok(scrub)
}
