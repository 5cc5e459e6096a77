//! Which of its own backups a policy deletes.

use davit_api::backup::BackupStatus;

use super::observed::ObservedBackup;
use super::retention::Retention;
use super::verification::last_verified;

/// Objects can be ahead of their bucket or behind it, above all after etcd was restored. A backup
/// counts only if its bucket agrees.
pub fn bucket_agrees(backup: &ObservedBackup, listed: Option<BackupStatus>) -> bool {
    match backup.has_failed() {
        true => listed.is_none(),
        false => !backup.is_intact() || listed == Some(BackupStatus::Complete),
    }
}

/// Takes one volume's backups, and returns those to delete.
///
/// - A retained backup neither counts nor goes.
/// - A failed backup stays until there is a newer one.
/// - A damaged or missing backup displaces no other, and goes when it would have if it were intact.
/// - No finished backup goes unless a verified one stays.
pub fn surplus<'a>(
    retention: &Retention,
    all: &'a [ObservedBackup],
    now: u64,
) -> Vec<&'a ObservedBackup> {
    let deletable = all.iter().filter(|it| !it.is_retained);
    let newest = all.iter().map(|it| it.recency(now)).max();
    let failed = (deletable.clone()).filter(|it| it.has_failed() && Some(it.recency(now)) < newest);
    let Some(verified) = last_verified(all, now) else {
        return failed.collect();
    };
    let done = deletable.filter(|it| it.is_done()).map(|it| (it, it.time));
    let mut expired = retention.expired(done.clone().filter(|(it, _)| it.is_intact()), now);
    // A verification may take longer than a backup is kept, and none would ever end.
    expired.retain(|it| !std::ptr::eq(*it, verified) && !it.is_verification_requested);
    let mut damaged = retention.expired(done, now);
    damaged.retain(|it| !it.is_intact());
    expired.into_iter().chain(damaged).chain(failed).collect()
}

#[cfg(test)]
mod tests {
    use super::super::observed::tests::{State, State::*, backup};
    use super::*;

    fn pruned(retention: &Retention, history: &[State]) -> Vec<u64> {
        let all: Vec<_> = (0..).zip(history).map(|(at, it)| backup(at, *it)).collect();
        let gone = surplus(retention, &all, 1000);
        gone.into_iter().map(|it| it.time).collect()
    }

    fn at_most(max_versions: usize) -> Retention {
        Retention {
            max_versions,
            ..Retention::default()
        }
    }

    #[test]
    fn retention_counts_only_backups_that_restore_and_may_be_deleted() {
        let history = [
            Retained,
            Intact,
            Failed,
            Verified(9),
            Damaged,
            Retained,
            Failed,
        ];
        let (max_age, schedule) = ("1m".parse().ok(), "1m,1".parse().ok());
        for retention in [
            at_most(1),
            Retention {
                max_age,
                ..at_most(0)
            },
            Retention {
                schedule,
                ..at_most(0)
            },
        ] {
            assert_eq!(pruned(&retention, &history), [1, 2]);
        }
    }

    #[test]
    fn a_damaged_backup_displaces_no_intact_one_and_goes_in_its_turn() {
        let history = [Damaged, Intact, Verified(9), Damaged];
        assert_eq!(pruned(&at_most(2), &history), [0]);
    }

    #[test]
    fn the_last_verified_backup_stays_and_without_one_all_do() {
        let one = &at_most(1);
        assert_eq!(
            pruned(one, &[Verified(9), Verified(9), Intact, Intact]),
            [0, 2]
        );
        assert_eq!(pruned(one, &[Damaged, Intact, Failed, Intact]), [2]);
    }

    #[test]
    fn an_object_counts_only_if_its_bucket_agrees() {
        let agrees = |state, listed| bucket_agrees(&backup(0, state), listed);
        let complete = Some(BackupStatus::Complete);
        assert!(agrees(Verified(9), complete) && agrees(Failed, None));
        assert!(!agrees(Verified(9), None) && !agrees(Failed, complete));
    }
}
