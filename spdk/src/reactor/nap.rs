//! Gives the core back while no I/O comes.
//!
//! Only volumes' I/O and orders count as activity. Were keep-alives to count, a few dozen idle
//! connections would keep the core spinning.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use super::timer;
use crate::sys;

const SPIN: Duration = Duration::from_millis(20);
const LONGEST_NAP: Duration = Duration::from_millis(2);

thread_local! {
    static IDLE_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    static BUSY_TICKS: Cell<u64> = const { Cell::new(0) };
}

pub fn stay_awake() {
    IDLE_SINCE.set(None);
}

/// A nap delays the next request by at most a hundredth of the pause before it.
fn length(idle: Duration) -> Option<Duration> {
    (idle >= SPIN).then(|| LONGEST_NAP.min(idle / 100))
}

pub(super) fn consider(worked: bool) {
    if worked {
        return;
    }
    let now = Instant::now();
    let since = IDLE_SINCE.get().unwrap_or(now);
    IDLE_SINCE.set(Some(since));
    let Some(nap) = length(now - since) else {
        return;
    };
    if !spdk_has_worked() {
        let until_timer = timer::next_deadline().map_or(nap, |deadline| deadline - now);
        thread::park_timeout(nap.min(until_timer));
    }
}

/// Whether any of SPDK's own pollers has found work since the last call. More may follow from it.
fn spdk_has_worked() -> bool {
    let mut stats = sys::spdk_thread_stats::default();
    // SAFETY: it only fills the structure, with the figures of this thread.
    unsafe { sys::spdk_thread_get_stats(&raw mut stats) };
    BUSY_TICKS.replace(stats.busy_tsc) != stats.busy_tsc
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn naps_start_late_and_grow_to_a_limit() {
        assert_eq!(length(Duration::from_millis(19)), None);
        assert_eq!(
            length(Duration::from_millis(50)),
            Some(Duration::from_micros(500))
        );
        assert_eq!(length(Duration::from_secs(3600)), Some(LONGEST_NAP));
    }
}
