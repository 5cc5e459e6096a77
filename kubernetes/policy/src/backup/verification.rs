//! Which of a volume's backups a policy verifies.

use std::cmp::Reverse;

use super::observed::ObservedBackup;
use super::retention::is_ahead;

/// The newest backup that has passed verification, and has had nothing found against it since.
pub fn last_verified<'a>(
    all: impl IntoIterator<Item = &'a ObservedBackup>,
    now: u64,
) -> Option<&'a ObservedBackup> {
    let has_passed = |it: &&ObservedBackup| it.is_usable() && it.verified == Some(Ok(()));
    (all.into_iter().filter(has_passed)).max_by_key(|it| it.recency(now))
}

/// The backup to verify now. In each interval that is the newest, and then one that has outlived an
/// interval, so that old backups get their turns.
pub fn due<'a>(all: &[&'a ObservedBackup], interval: u64, now: u64) -> Option<&'a ObservedBackup> {
    if (all.iter()).any(|it| it.is_verification_requested && it.is_usable()) {
        return None;
    }
    let is_past = |time: u64| now.saturating_sub(time) >= interval;
    let verified_at = |it: &ObservedBackup| it.verified_at.filter(|it| !is_ahead(*it, now));
    let is_stale = |it: &&ObservedBackup| verified_at(it).is_none_or(is_past);
    let intact = all.iter().copied().filter(|it| it.is_intact());
    let Some(last) = last_verified(all.iter().copied(), now).filter(|it| !is_stale(it)) else {
        return intact.max_by_key(|it| it.recency(now)).filter(is_stale);
    };
    let others = intact.filter(|it| !std::ptr::eq(*it, last));
    if others
        .clone()
        .any(|it| verified_at(it) >= verified_at(last))
    {
        return None;
    }
    let old = others.filter(|it| is_stale(it) && is_past(it.time));
    // Of those that were never read, the oldest is the next to be pruned.
    old.min_by_key(|it| (verified_at(it), Reverse(it.time)))
}

#[cfg(test)]
mod tests {
    use super::super::observed::tests::{State, State::*, backup};
    use super::*;

    fn due_at(now: u64, history: &[(u64, State)]) -> Option<u64> {
        let all: Vec<_> = history
            .iter()
            .map(|(time, it)| backup(*time, *it))
            .collect();
        due(&Vec::from_iter(&all), 100, now).map(|it| it.time)
    }

    #[test]
    fn the_newest_is_verified_once_in_each_interval_and_at_once_if_none_has_passed() {
        assert_eq!(due_at(20, &[(1, Intact), (2, Intact)]), Some(2));
        assert_eq!(due_at(109, &[(1, Verified(10)), (50, Intact)]), None);
        assert_eq!(due_at(110, &[(1, Verified(10)), (50, Intact)]), Some(50));
        assert_eq!(due_at(110, &[(1, Verified(10))]), Some(1));
        assert_eq!(due_at(20, &[(1, Intact), (2, Damaged)]), Some(1));
        assert_eq!(due_at(20, &[(1, Damaged), (2, Failed)]), None);
    }

    #[test]
    fn one_old_backup_follows_the_newest() {
        let history = |second| {
            [
                (1, Verified(5)),
                (2, second),
                (290, Intact),
                (300, Verified(301)),
            ]
        };
        assert_eq!(due_at(310, &history(Intact)), Some(2));
        assert_eq!(due_at(310, &history(Verified(150))), Some(1));
        assert_eq!(due_at(310, &history(Verified(305))), None);
    }
}
