//! Sleeping, for tasks.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use nix::time::ClockId;

thread_local! {
    /// The number tells equal deadlines apart.
    static SLEEPERS: RefCell<BTreeMap<(Instant, u64), Waker>> = const { RefCell::new(BTreeMap::new()) };
    static SLEEPS: Cell<u64> = const { Cell::new(0) };
}

/// Unlike an `Instant`, this clock advances while the host is suspended.
pub fn since_boot() -> Duration {
    // Every Linux that SPDK runs on has this clock.
    ClockId::CLOCK_BOOTTIME
        .now()
        .map_or(Duration::ZERO, Duration::from)
}

pub async fn sleep(duration: Duration) {
    let deadline = Instant::now() + duration;
    let key = (deadline, SLEEPS.replace(SLEEPS.get() + 1));
    poll_fn(|context| {
        if Instant::now() >= deadline {
            return Poll::Ready(());
        }
        SLEEPERS.with_borrow_mut(|sleepers| sleepers.insert(key, context.waker().clone()));
        Poll::Pending
    })
    .await;
}

/// For rare waits whose end nothing signals. Returns whether `holds` became true within `limit`.
pub async fn poll_until(limit: Duration, mut holds: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !holds() {
        let waited = start.elapsed();
        if waited >= limit {
            return false;
        }
        sleep((waited / 8).clamp(Duration::from_micros(100), Duration::from_millis(20))).await;
    }
    true
}

pub(super) fn next_deadline() -> Option<Instant> {
    SLEEPERS.with_borrow(|sleepers| sleepers.first_key_value().map(|(key, _)| key.0))
}

pub(super) fn wake_due() -> bool {
    let mut woke = false;
    while next_deadline().is_some_and(|deadline| deadline <= Instant::now()) {
        if let Some((_, waker)) = SLEEPERS.with_borrow_mut(BTreeMap::pop_first) {
            waker.wake();
            woke = true;
        }
    }
    woke
}
