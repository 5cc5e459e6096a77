//! When a policy backs a volume up.

use super::retention::is_ahead;

#[derive(Clone, Copy, Debug)]
pub struct RunSchedule {
    pub interval: u64,
    /// How late a run may start.
    pub deadline: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RunHistory {
    /// When the next run was last planned for.
    pub next: Option<u64>,
    /// The time of the volume's newest backup, however that went.
    pub newest: Option<u64>,
    pub is_running: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct NextRun {
    pub starts: bool,
    /// A run that starts stays the next until its backup shows, so that it cannot be forgotten.
    pub at: u64,
    /// The latest of the runs that are skipped now.
    pub missed: Option<u64>,
}

impl RunSchedule {
    pub fn next_run(self, history: RunHistory, now: u64) -> NextRun {
        // A time that was noted under a clock that ran ahead must not hold the runs up.
        let newest = history.newest.filter(|it| !is_ahead(*it, now));
        let after_newest = newest.map(|it| it.saturating_add(self.interval));
        let next = (history.next).filter(|it| !is_ahead(*it, now.saturating_add(self.interval)));
        let due = next.unwrap_or(now).max(after_newest.unwrap_or(0));
        let lateness = self
            .deadline
            .and_then(|it| now.checked_sub(due)?.checked_sub(it));
        let skipped = lateness.map_or(0, |it| it.div_ceil(self.interval));
        let next = due + skipped * self.interval;
        NextRun {
            starts: next <= now && !history.is_running,
            at: next,
            missed: (skipped > 0).then(|| next - self.interval),
        }
    }

    /// When the next run can change by time alone.
    pub fn next_check(self, next: u64, now: u64) -> Option<u64> {
        let too_late = self
            .deadline
            .map(|it| next.saturating_add(it).saturating_add(1));
        Some(next).filter(|it| *it > now).or(too_late)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(deadline: Option<u64>, history: RunHistory, now: u64) -> (bool, u64, Option<u64>) {
        let interval = 100;
        let it = RunSchedule { interval, deadline }.next_run(history, now);
        (it.starts, it.at, it.missed)
    }

    const DUE_AT_1100: RunHistory = RunHistory {
        next: Some(1000),
        newest: Some(1000),
        is_running: false,
    };

    #[test]
    fn a_run_starts_once_the_newest_backup_is_an_interval_old_and_none_is_running() {
        assert_eq!(decide(None, RunHistory::default(), 7), (true, 7, None));
        assert_eq!(decide(None, DUE_AT_1100, 1099), (false, 1100, None));
        assert_eq!(decide(None, DUE_AT_1100, 1100), (true, 1100, None));
        assert_eq!(decide(None, DUE_AT_1100, 9000), (true, 1100, None));
        let running = RunHistory {
            is_running: true,
            ..DUE_AT_1100
        };
        assert_eq!(decide(None, running, 9000), (false, 1100, None));
        assert_eq!(decide(Some(10), running, 1111), (false, 1200, Some(1100)));
    }

    #[test]
    fn a_run_past_its_deadline_is_skipped_and_reported_once() {
        assert_eq!(decide(Some(10), DUE_AT_1100, 1110), (true, 1100, None));
        assert_eq!(
            decide(Some(10), DUE_AT_1100, 1111),
            (false, 1200, Some(1100))
        );
        assert_eq!(
            decide(Some(10), DUE_AT_1100, 1505),
            (true, 1500, Some(1400))
        );
        let told = RunHistory {
            next: Some(1200),
            ..DUE_AT_1100
        };
        assert_eq!(decide(Some(10), told, 1112), (false, 1200, None));
        assert_eq!(decide(Some(u64::MAX), told, 9000), (true, 1200, None));
    }

    #[test]
    fn times_from_a_clock_that_ran_ahead_hold_no_run_up() {
        let ahead = RunHistory {
            next: Some(32_000_100),
            newest: Some(32_000_000),
            is_running: false,
        };
        assert_eq!(decide(Some(10), ahead, 5000), (true, 5000, None));
    }

    #[test]
    fn a_volume_has_missed_nothing_before_it_was_attached() {
        let history = RunHistory {
            next: None,
            ..DUE_AT_1100
        };
        assert_eq!(decide(Some(10), history, 5050), (true, 5050, None));
    }
}
