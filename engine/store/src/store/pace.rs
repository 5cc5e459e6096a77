//! Keeps work in the background out of the clients' way.
//!
//! While clients use the store, such work takes steps that are no longer than one of their
//! requests, and pauses between them. The store has no clock, so it counts its pauses instead.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::shared::Store;
use crate::device::Device;

/// Clients count as gone after so many pauses without a request.
const PAUSES_TO_IDLE: u32 = 2000;
/// A discard cannot be made short: a file system holds all I/O to the file meanwhile.
const PAUSES_PER_DISCARD: u32 = 1000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pace {
    Full,
    Throttled,
}

impl<D: Device> Store<D> {
    pub(super) fn note_request(&self) {
        // Reactors share this word, and most find it as it should be.
        if self.pauses_left.load(Relaxed) != PAUSES_TO_IDLE {
            self.pauses_left.store(PAUSES_TO_IDLE, Relaxed);
        }
    }

    /// Goes before each step of work that holds a checkpoint up.
    pub(super) async fn pace(&self) -> Pace {
        let is_urgent = self.state().is_checkpoint_urgent();
        self.pause(u32::from(!is_urgent)).await
    }

    pub(super) async fn pause_after_discard(&self) {
        self.pause(PAUSES_PER_DISCARD).await;
    }

    async fn pause(&self, pauses: u32) -> Pace {
        let spend = |left: u32| (left > 0 && pauses > 0).then(|| left.saturating_sub(pauses));
        let (pace, time) = match self.pauses_left.fetch_update(Relaxed, Relaxed, spend) {
            Ok(_) => (Pace::Throttled, self.state().settings.pause * pauses),
            Err(_) => (Pace::Full, Duration::ZERO),
        };
        self.device.sleep(time).await;
        pace
    }
}
