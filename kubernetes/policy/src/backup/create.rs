//! Choices in making a backup.

use uuid::Uuid;

use crate::volume::{Leg, LegState, MirrorStatus};
use crate::{Outcome, Reason};

/// The Snapshot that was created for a backup.
#[derive(Clone, Copy, Default)]
pub struct ObservedSnapshot<'a> {
    /// Set once it is taken.
    pub uuid: Option<Uuid>,
    pub not_ready: Option<(Reason, &'a str)>,
    pub is_deleted: bool,
    pub is_of_another_volume: bool,
    pub all_agents_lack_it: bool,
    pub volume_is_gone: bool,
    /// The volume has become a standby, so its data may be stale or half sent.
    pub volume_is_demoted: bool,
}

impl ObservedSnapshot<'_> {
    pub fn require_taken(self) -> Result<Uuid, Outcome> {
        Err(match (self.uuid, self.not_ready) {
            _ if self.is_deleted => snapshot_deleted(),
            _ if self.is_of_another_volume => volume_deleted(),
            (Some(_), Some((Reason::Lost, _))) if self.all_agents_lack_it => snapshot_deleted(),
            (Some(uuid), _) => return Ok(uuid),
            _ if self.volume_is_demoted => failed("its claim was switched to another cluster"),
            (None, Some((Reason::SourceNotFound, why))) if self.volume_is_gone => failed(why),
            (None, Some((Reason::SourceNotReady, _)) | None) => taking_snapshot(),
            (None, Some((_, why))) => Reason::BackupSnapshotFailed.because(why).into(),
        })
    }
}

pub fn taking_snapshot() -> Outcome {
    Outcome::waiting("its snapshot is being taken")
}

pub fn snapshot_deleted() -> Outcome {
    failed("its snapshot was deleted")
}

pub fn volume_deleted() -> Outcome {
    failed("its volume was deleted")
}

fn failed(why: &str) -> Outcome {
    Outcome::failed(Reason::BackupSnapshotFailed, why)
}

/// Sorts a snapshot's copies by how good they are to read. The node that has `begun` comes first, then
/// the legs that are in sync, and of those the head.
pub fn sort_by_preference(copies: &mut [Leg], begun: Option<Uuid>, volume: &MirrorStatus) {
    copies.sort_by_key(|copy| {
        let is_in_sync = |it: &Leg| it.node == copy.node && it.state == LegState::InSync;
        (
            begun != Some(copy.node),
            !volume.legs.iter().any(is_in_sync),
            volume.head.as_ref() != Some(&copy.host),
        )
    });
}

/// What may still need the snapshot of a backup that has ended.
#[derive(Clone, Copy)]
pub struct SnapshotUse {
    pub is_backup_done: bool,
    pub is_named_by_user: bool,
    /// The cluster's `snapshotBackups`.
    pub is_enabled: bool,
    pub volume_remains: bool,
    pub has_newer_backup: bool,
}

impl SnapshotUse {
    /// The next backup of a volume reads only what differs from the snapshot of the newest.
    pub fn keeps_snapshot(self) -> bool {
        let is_next_base = self.is_enabled && self.volume_remains && !self.has_newer_backup;
        self.is_backup_done && (self.is_named_by_user || is_next_base)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_done_backup_keeps_a_snapshot_that_was_named_or_is_the_next_base() {
        let keeps = |change: fn(&mut SnapshotUse)| {
            let mut base = SnapshotUse {
                is_backup_done: true,
                is_named_by_user: false,
                is_enabled: true,
                volume_remains: true,
                has_newer_backup: false,
            };
            change(&mut base);
            base.keeps_snapshot()
        };
        assert!(keeps(|_| {}));
        assert!(!keeps(|it| it.is_enabled = false));
        assert!(!keeps(|it| it.volume_remains = false));
        assert!(!keeps(|it| it.has_newer_backup = true));
        assert!(keeps(
            |it| (it.is_named_by_user, it.is_enabled) = (true, false)
        ));
        assert!(!keeps(
            |it| (it.is_named_by_user, it.is_backup_done) = (true, false)
        ));
    }

    #[test]
    fn a_taken_snapshot_outlives_its_volume_and_is_lost_only_if_no_agent_has_it() {
        let mut snapshot = ObservedSnapshot {
            uuid: Some(Uuid::nil()),
            not_ready: Some((Reason::Lost, "")),
            volume_is_gone: true,
            ..ObservedSnapshot::default()
        };
        assert_eq!(snapshot.require_taken(), Ok(Uuid::nil()));
        snapshot.all_agents_lack_it = true;
        assert_eq!(snapshot.require_taken(), Err(snapshot_deleted()));
    }
}
