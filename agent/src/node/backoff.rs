//! Whether and when a sidecar is started again.

use std::time::Duration;

use davit_api::Supervision;
use tokio::time::Instant;

/// A fault after so long in service starts no crash loop.
const STABLE_AFTER: Duration = Duration::from_secs(60);
const FIRST_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Backoff {
    /// Exits in a row that look like a crash loop.
    crashes: u32,
    /// Starts in a row that the host blocked. They never end the attempts, as the host may recover.
    blocked_starts: u32,
    retry_at: Option<Instant>,
    given_up: bool,
}

impl Backoff {
    /// `served` is how long the sidecar had served, and `is_fault` whether it failed by itself.
    pub(super) fn after_exit(
        &mut self,
        served: Option<Duration>,
        is_fault: bool,
        policy: &Supervision,
    ) {
        let looping = served.is_none_or(|time| is_fault && time < STABLE_AFTER);
        self.crashes = if looping {
            self.crashes.saturating_add(1)
        } else {
            0
        };
        self.given_up = self.crashes.max(1) > policy.restart_limit;
        let delay = Duration::from_millis(policy.restart_delay_ms.into());
        self.retry_at = Some(Instant::now() + delay + delay_after(self.crashes));
    }

    pub(super) fn after_blocked_start(&mut self) {
        self.blocked_starts = self.blocked_starts.saturating_add(1);
        self.retry_at = Some(Instant::now() + delay_after(self.blocked_starts));
    }

    pub(super) fn after_start(&mut self) {
        (self.blocked_starts, self.retry_at, self.given_up) = (0, None, false);
    }

    /// `None` once it has given up.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        (!self.given_up).then(|| self.retry_at.unwrap_or_else(Instant::now))
    }
}

fn delay_after(failures: u32) -> Duration {
    match failures.checked_sub(1) {
        None => Duration::ZERO,
        Some(doublings) => (FIRST_DELAY * (1 << doublings.min(16))).min(MAX_DELAY),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_crash_loop_gives_up() {
        let brief = Some(Duration::ZERO);
        for (served, is_fault, gives_up) in [
            (None, false, true),
            (brief, true, true),
            (brief, false, false),
            (Some(STABLE_AFTER), true, false),
        ] {
            let (mut backoff, policy) = (Backoff::default(), Supervision::default());
            for _ in 0..=policy.restart_limit {
                assert!(backoff.retry_at().is_some());
                backoff.after_exit(served, is_fault, &policy);
            }
            let due = backoff.retry_at().map(|time| time <= Instant::now());
            assert_eq!(due, (!gives_up).then_some(true));
        }
    }

    #[test]
    fn the_delay_doubles_up_to_a_bound() {
        let delays = [0, 1, 2, 5, u32::MAX].map(|count| delay_after(count).as_millis());
        assert_eq!(delays, [0, 50, 100, 800, 30_000]);
    }
}
