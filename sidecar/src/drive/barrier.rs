//! Lets the main reactor hold a leg's I/O back, while it copies a part of the leg.
//!
//! It is a read-write lock whose readers touch only their own reactor's cache line.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use tokio::sync::Notify;

pub struct IoBarrier {
    closed: AtomicBool,
    in_flight: Box<[Count]>,
    changed: Notify,
}

#[derive(Default)]
#[repr(align(128))]
struct Count(AtomicU32);

pub struct IoGuard<'a> {
    barrier: &'a IoBarrier,
    count: &'a AtomicU32,
}

pub struct BarrierGuard<'a>(&'a IoBarrier);

impl IoBarrier {
    pub fn new(reactors: usize) -> Self {
        let in_flight = (0..reactors).map(|_| Count::default()).collect();
        Self {
            closed: AtomicBool::new(false),
            in_flight,
            changed: Notify::new(),
        }
    }

    pub async fn enter(&self, reactor: usize) -> IoGuard<'_> {
        let count = &self.in_flight[reactor].0;
        loop {
            count.fetch_add(1, SeqCst);
            let guard = IoGuard {
                barrier: self,
                count,
            };
            if !self.closed.load(SeqCst) {
                return guard;
            }
            drop(guard);
            self.until(|| !self.closed.load(SeqCst)).await;
        }
    }

    /// Holds new I/O back and waits for the I/O in flight. The drive's lock keeps callers apart.
    pub async fn close(&self) -> BarrierGuard<'_> {
        self.closed.store(true, SeqCst);
        let raised = BarrierGuard(self);
        self.until(|| self.in_flight.iter().all(|count| count.0.load(SeqCst) == 0))
            .await;
        raised
    }

    async fn until(&self, condition: impl Fn() -> bool) {
        loop {
            let changed = self.changed.notified();
            if condition() {
                return;
            }
            changed.await;
        }
    }
}

impl Drop for IoGuard<'_> {
    fn drop(&mut self) {
        if self.count.fetch_sub(1, SeqCst) == 1 && self.barrier.closed.load(SeqCst) {
            self.barrier.changed.notify_waiters();
        }
    }
}

impl Drop for BarrierGuard<'_> {
    fn drop(&mut self) {
        self.0.closed.store(false, SeqCst);
        self.0.changed.notify_waiters();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn closing_waits_for_io_in_flight_and_holds_back_the_rest() {
        let barrier = IoBarrier::new(2);
        let first = barrier.enter(0).now_or_never().unwrap();
        let second = barrier.enter(1).now_or_never().unwrap();

        let mut closing = pin!(barrier.close());
        assert!(closing.as_mut().now_or_never().is_none());
        let mut late = pin!(barrier.enter(0));
        assert!(late.as_mut().now_or_never().is_none());

        drop(first);
        assert!(closing.as_mut().now_or_never().is_none());
        drop(second);
        let raised = closing.now_or_never().unwrap();
        assert!(late.as_mut().now_or_never().is_none());

        drop(raised);
        assert!(late.now_or_never().is_some());
    }
}
