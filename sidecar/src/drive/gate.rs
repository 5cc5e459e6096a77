//! Lets the main reactor wait until no I/O is acting on an old reading of the cluster map.
//!
//! It is a read-write lock whose readers touch only their own reactor's cache line.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU32};

use tokio::sync::Notify;

pub struct Gate {
    closed: AtomicBool,
    inside: Box<[Count]>,
    changed: Notify,
}

#[derive(Default)]
#[repr(align(128))]
struct Count(AtomicU32);

pub struct Pass<'a> {
    gate: &'a Gate,
    count: &'a AtomicU32,
}

pub struct Closure<'a>(&'a Gate);

impl Gate {
    pub fn new(reactors: usize) -> Self {
        let inside = (0..reactors).map(|_| Count::default()).collect();
        Self {
            closed: AtomicBool::new(false),
            inside,
            changed: Notify::new(),
        }
    }

    pub async fn enter(&self, reactor: usize) -> Pass<'_> {
        let count = &self.inside[reactor].0;
        loop {
            count.fetch_add(1, SeqCst);
            let pass = Pass { gate: self, count };
            if !self.closed.load(SeqCst) {
                return pass;
            }
            drop(pass);
            self.until(|| !self.closed.load(SeqCst)).await;
        }
    }

    /// Holds new I/O back and waits for the rest to leave. The drive's lock keeps closers apart.
    pub async fn close(&self) -> Closure<'_> {
        self.closed.store(true, SeqCst);
        let closure = Closure(self);
        self.until(|| self.inside.iter().all(|count| count.0.load(SeqCst) == 0))
            .await;
        closure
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

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.count.fetch_sub(1, SeqCst) == 1 && self.gate.closed.load(SeqCst) {
            self.gate.changed.notify_waiters();
        }
    }
}

impl Drop for Closure<'_> {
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
    fn closing_waits_for_those_inside_and_holds_back_the_rest() {
        let gate = Gate::new(2);
        let first = gate.enter(0).now_or_never().unwrap();
        let second = gate.enter(1).now_or_never().unwrap();

        let mut closing = pin!(gate.close());
        assert!(closing.as_mut().now_or_never().is_none());
        let mut late = pin!(gate.enter(0));
        assert!(late.as_mut().now_or_never().is_none());

        drop(first);
        assert!(closing.as_mut().now_or_never().is_none());
        drop(second);
        let closure = closing.now_or_never().unwrap();
        assert!(late.as_mut().now_or_never().is_none());

        drop(closure);
        assert!(late.now_or_never().is_some());
    }
}
