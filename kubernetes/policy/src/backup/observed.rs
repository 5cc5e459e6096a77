//! What a StorageBackup says of its backup.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::retention::is_ahead;
use crate::{Cause, Reason};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum BackupPhase {
    InProgress,
    Done,
    Failed,
    Deleting,
    #[serde(other)]
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    Delete,
    Retain,
}

#[derive(Clone, Debug, Default)]
pub struct ObservedBackup {
    pub name: String,
    pub cluster: String,
    pub phase: Option<BackupPhase>,
    /// See [`backup_time`].
    pub time: u64,
    pub is_deleted: bool,
    /// The object was restored from a copy, as by Velero.
    pub is_restored: bool,
    pub is_retained: bool,
    /// The condition `Ready`.
    pub ready: Option<Result<(), Cause>>,
    /// The condition `Verified`.
    pub verified: Option<Result<(), Cause>>,
    pub verified_at: Option<u64>,
    pub is_verification_requested: bool,
}

impl ObservedBackup {
    pub fn is_done(&self) -> bool {
        self.phase == Some(BackupPhase::Done)
    }

    pub fn has_failed(&self) -> bool {
        self.phase == Some(BackupPhase::Failed)
    }

    pub fn is_usable(&self) -> bool {
        self.is_done() && !self.is_deleted && self.ready == Some(Ok(()))
    }

    pub fn is_damaged(&self) -> bool {
        !self.is_deleted && shows_damage(&self.ready)
    }

    /// A listing does not show all the damage that a verification can find.
    pub fn verification_found_damage(&self) -> bool {
        shows_damage(&self.verified)
    }

    /// Whether nothing is known against the backup.
    pub(super) fn is_intact(&self) -> bool {
        self.is_usable() && !self.verification_found_damage()
    }

    /// Orders a volume's backups. One from the future was made before the clocks were corrected.
    pub fn recency(&self, now: u64) -> (bool, u64) {
        (!is_ahead(self.time, now), self.time)
    }

    /// Why a finished backup cannot be relied on.
    pub(super) fn defect(&self) -> Option<Cause> {
        let (reason, cause) = match (&self.ready, &self.verified) {
            _ if !self.is_done() => return None,
            (Some(Err(cause)), _) if self.is_damaged() => (Reason::BackupDamaged, cause),
            (Some(Err(cause)), _) => (Reason::BackupMissing, cause),
            (Some(Ok(())), Some(Err(cause))) => (Reason::BackupVerifyFailed, cause),
            _ => return None,
        };
        let why = format!("the StorageBackup {}: {}", self.name, cause.message);
        Some(reason.because(why))
    }
}

fn shows_damage(condition: &Option<Result<(), Cause>>) -> bool {
    matches!(condition, Some(Err(cause)) if cause.reason == Reason::BackupDamaged)
}

/// When a backup's snapshot was `taken`. A worker's clock gave that time, so it counts only if it lies
/// between the times when the object was `created` and became `ready`.
pub fn backup_time(taken: Option<u64>, created: u64, ready: u64, predates_object: bool) -> u64 {
    let fits =
        |taken: &u64| (predates_object || !is_ahead(created, *taken)) && !is_ahead(*taken, ready);
    taken.filter(fits).unwrap_or(created.min(ready))
}

#[cfg(test)]
pub mod tests {
    use super::*;

    #[derive(Clone, Copy, PartialEq)]
    pub enum State {
        Intact,
        /// With the time of its verification.
        Verified(u64),
        Damaged,
        Failed,
        Retained,
    }

    pub fn backup(time: u64, state: State) -> ObservedBackup {
        let mut backup = ObservedBackup {
            time,
            phase: Some(BackupPhase::Done),
            ready: Some(Ok(())),
            ..ObservedBackup::default()
        };
        match state {
            State::Intact => {}
            State::Verified(at) => (backup.verified, backup.verified_at) = (Some(Ok(())), Some(at)),
            State::Damaged => backup.ready = Some(Err(Reason::BackupDamaged.because(""))),
            State::Failed => (backup.phase, backup.ready) = (Some(BackupPhase::Failed), None),
            State::Retained => backup.is_retained = true,
        }
        backup
    }

    #[test]
    fn a_workers_clock_that_is_wrong_does_not_date_a_backup() {
        const YEAR: u64 = 365 * 86_400;
        let (made, done) = (2 * YEAR, 2 * YEAR + 900);
        for (taken, time) in [
            (made + 600, made + 600),
            (done + 300, done + 300),
            (done + 301, made),
            (made - 300, made - 300),
            (made - 301, made),
            (3 * YEAR, made),
            (YEAR, made),
        ] {
            assert_eq!(backup_time(Some(taken), made, done, false), time, "{taken}");
        }
        assert_eq!(backup_time(Some(3 * YEAR), 3 * YEAR, done, false), done);
        assert_eq!(backup_time(Some(YEAR), made, done, true), YEAR);
        assert_eq!(backup_time(Some(3 * YEAR), made, done, true), made);
    }
}
