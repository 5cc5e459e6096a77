//! Parks the reactor's thread while no I/O comes.
//!
//! Only volumes' I/O and the agent's commands count as activity. If keep-alives counted, a few
//! dozen idle connections would keep the core spinning.

use std::cell::Cell;
use std::thread;
use std::time::{Duration, Instant};

use super::timer;
use crate::sys;

const SPIN: Duration = Duration::from_millis(20);
const MAX_PARK: Duration = Duration::from_millis(2);

thread_local! {
    static IDLE_SINCE: Cell<Option<Instant>> = const { Cell::new(None) };
    static BUSY_TICKS: Cell<u64> = const { Cell::new(0) };
}

pub fn stay_awake() {
    IDLE_SINCE.set(None);
}

/// Parking delays the next request by at most a hundredth of the pause before it.
fn park_time(idle: Duration) -> Option<Duration> {
    (idle >= SPIN).then(|| MAX_PARK.min(idle / 100))
}

pub(super) fn park_if_idle(worked: bool) {
    if worked {
        return;
    }
    let now = Instant::now();
    let since = IDLE_SINCE.get().unwrap_or(now);
    IDLE_SINCE.set(Some(since));
    let Some(time) = park_time(now - since) else {
        return;
    };
    if !spdk_has_worked() {
        let until_timer = timer::next_deadline().map_or(time, |deadline| deadline - now);
        thread::park_timeout(time.min(until_timer));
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
    fn parking_starts_late_and_grows_to_a_limit() {
        assert_eq!(park_time(Duration::from_millis(19)), None);
        assert_eq!(
            park_time(Duration::from_millis(50)),
            Some(Duration::from_micros(500))
        );
        assert_eq!(park_time(Duration::from_secs(3600)), Some(MAX_PARK));
    }
}
