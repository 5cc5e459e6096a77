//! Whether and when a sidecar is started again.

use std::time::Duration;

use davit_api::Supervision;
use tokio::time::Instant;

/// A fault after so long in service starts no crash loop.
const PROVEN_AFTER: Duration = Duration::from_secs(60);
const FIRST_PENALTY: Duration = Duration::from_millis(50);
const LONGEST_PENALTY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Backoff {
    /// Deaths in a row that look like a crash loop.
    strikes: u32,
    /// Starts in a row that the host hindered. They never end the attempts, as the host may mend.
    hindrances: u32,
    retry_at: Option<Instant>,
    given_up: bool,
}

impl Backoff {
    /// `served` is for how long the sidecar had, and `is_fault` whether it died of itself.
    pub(super) fn after_death(
        &mut self,
        served: Option<Duration>,
        is_fault: bool,
        policy: &Supervision,
    ) {
        let looping = served.is_none_or(|time| is_fault && time < PROVEN_AFTER);
        self.strikes = if looping {
            self.strikes.saturating_add(1)
        } else {
            0
        };
        self.given_up = self.strikes.max(1) > policy.restart_limit;
        let delay = Duration::from_millis(policy.restart_delay_ms.into());
        self.retry_at = Some(Instant::now() + delay + penalty(self.strikes));
    }

    pub(super) fn after_hindrance(&mut self) {
        self.hindrances = self.hindrances.saturating_add(1);
        self.retry_at = Some(Instant::now() + penalty(self.hindrances));
    }

    pub(super) fn after_start(&mut self) {
        (self.hindrances, self.retry_at, self.given_up) = (0, None, false);
    }

    /// `None` once it has given up.
    pub(super) fn retry_at(&self) -> Option<Instant> {
        (!self.given_up).then(|| self.retry_at.unwrap_or_else(Instant::now))
    }
}

fn penalty(failures: u32) -> Duration {
    match failures.checked_sub(1) {
        None => Duration::ZERO,
        Some(doublings) => (FIRST_PENALTY * (1 << doublings.min(16))).min(LONGEST_PENALTY),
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
            (Some(PROVEN_AFTER), true, false),
        ] {
            let (mut backoff, policy) = (Backoff::default(), Supervision::default());
            for _ in 0..=policy.restart_limit {
                assert!(backoff.retry_at().is_some());
                backoff.after_death(served, is_fault, &policy);
            }
            let due = backoff.retry_at().map(|time| time <= Instant::now());
            assert_eq!(due, (!gives_up).then_some(true));
        }
    }

    #[test]
    fn the_penalty_doubles_up_to_a_bound() {
        let penalties = [0, 1, 2, 5, u32::MAX].map(|count| penalty(count).as_millis());
        assert_eq!(penalties, [0, 50, 100, 800, 30_000]);
    }
}
