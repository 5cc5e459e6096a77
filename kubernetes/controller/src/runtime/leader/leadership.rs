//! Until when this replica is sure that it leads. Every write and every command waits for it.

use tokio::sync::watch;
use tokio::time::Instant;

#[derive(Clone)]
pub struct Leadership(Option<watch::Receiver<Instant>>);

impl Leadership {
    /// For work that needs no Lease.
    pub const UNLIMITED: Self = Self(None);

    /// The sender extends it, and ends it for good by going.
    pub fn until(end: Instant) -> (watch::Sender<Instant>, Self) {
        let (sender, receiver) = watch::channel(end);
        (sender, Self(Some(receiver)))
    }

    /// Waits while a renewal is late. It reads the clock, so that a process that was stopped does
    /// nothing on waking.
    pub async fn confirmed(&self) {
        let Some(mut end) = self.0.clone() else {
            return;
        };
        let is_extended = end.wait_for(|end| Instant::now() < *end).await.is_ok();
        if !is_extended || end.has_changed().is_err() {
            std::future::pending().await
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn work_waits_for_a_late_renewal_and_never_outlives_the_term() {
        let (renewals, leadership) = Leadership::until(Instant::now());
        let mut waiting = Box::pin(leadership.confirmed());
        assert!((&mut waiting).now_or_never().is_none());
        renewals.send_replace(Instant::now() + Duration::from_hours(1));
        assert!(waiting.now_or_never().is_some());
        drop(renewals);
        assert!(leadership.confirmed().now_or_never().is_none());
    }
}
