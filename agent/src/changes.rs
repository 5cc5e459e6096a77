//! A signal that something the API shows may have changed. Listeners look to find out what.

use std::ops::{Deref, DerefMut};
use std::sync::{LazyLock, MutexGuard};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

/// A process has one agent, and a needless wake-up is harmless, so one channel serves all.
static CHANGES: LazyLock<watch::Sender<()>> = LazyLock::new(watch::Sender::default);

pub fn announce() {
    CHANGES.send_replace(());
}

pub fn listen() -> watch::Receiver<()> {
    CHANGES.subscribe()
}

/// Waits for a change, and a moment longer, so that a burst of changes is read as one.
pub async fn next_burst(changes: &mut watch::Receiver<()>) {
    // The sender lasts as long as the process.
    let _ = changes.changed().await;
    sleep(Duration::from_millis(20)).await;
    changes.mark_unchanged();
}

/// A guard that announces whatever is written through it, so that no change can be forgotten.
pub struct Announcing<'a, T>(pub MutexGuard<'a, T>);

impl<T> Deref for Announcing<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Announcing<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // A listener needs the lock to look, so it cannot look too early.
        announce();
        &mut self.0
    }
}
