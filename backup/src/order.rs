//! The order in which a volume's backups were made, whatever the hosts' clocks said.

use std::collections::{BTreeMap, HashMap};

use davit_api::backup::Backup;
use uuid::Uuid;

/// A backup with its `sequence`, which is 0 if it has none.
pub type Numbered = (u64, Backup);

/// Puts the oldest first. Only between volumes, and between backups that nothing else orders, do
/// clocks decide.
pub fn sort(mut backups: Vec<Numbered>) -> Vec<Numbered> {
    let ranks: Vec<_> = {
        let by_id: HashMap<_, _> = backups.iter().map(|(_, it)| (it.id, it)).collect();
        let rank = |(sequence, it): &Numbered| match sequence {
            0 => (0, lineage(it, &by_id), it.created, it.finished_ms),
            _ => (*sequence, (0, 0), it.created, it.finished_ms),
        };
        backups.iter().map(rank).collect()
    };
    let mut turns: Vec<_> = (backups.iter())
        .map(|(_, it)| (it.created, it.finished_ms, it.volume_uuid))
        .collect();
    turns.sort_unstable();
    let mut volumes = BTreeMap::<Uuid, BTreeMap<_, Numbered>>::new();
    for (index, (rank, backup)) in ranks.into_iter().zip(backups.drain(..)).enumerate() {
        let of_volume = volumes.entry(backup.1.volume_uuid).or_default();
        of_volume.insert((rank, index), backup);
    }
    let next = |(_, _, volume)| Some(volumes.get_mut(&volume)?.pop_first()?.1);
    turns.into_iter().filter_map(next).collect()
}

/// Format 1 has no sequence, but a backup is later than its ancestors: this gives the latest time
/// among it and them, and how many steps back that is.
fn lineage(backup: &Backup, by_id: &HashMap<Uuid, &Backup>) -> (u64, usize) {
    let line = std::iter::successors(Some(backup), |it| by_id.get(&it.parent?).copied());
    // An id can be used again after a deletion, so the line may be a circle.
    let line = line.take(by_id.len()).enumerate();
    (line.map(|(steps, it)| (it.created, steps)).max()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use davit_api::backup::BackupStatus;

    use super::*;
    use crate::BackupMetadata;

    /// Each has its volume, sequence, time and parent. Its id is its place in the list.
    fn sorted(backups: &[(u128, u64, u64, Option<u128>)]) -> Vec<u128> {
        let backup = |(id, (volume, sequence, created, parent)): (u128, &(_, _, _, Option<_>))| {
            let metadata = BackupMetadata {
                volume: Uuid::from_u128(*volume),
                created: *created,
                ..BackupMetadata::default()
            };
            let mut backup = metadata.describe(Uuid::from_u128(id), BackupStatus::Complete);
            backup.parent = parent.map(Uuid::from_u128);
            (*sequence, backup)
        };
        let mut backups: Vec<_> = (0..).zip(backups).map(backup).collect();
        backups.reverse();
        sort(backups).iter().map(|it| it.1.id.as_u128()).collect()
    }

    #[test]
    fn within_a_volume_the_sequence_beats_the_clock() {
        let backups = [(1, 1, 9000, None), (2, 1, 15, None), (1, 2, 10, None)];
        assert_eq!(sorted(&backups), [0, 1, 2]);
    }

    #[test]
    fn in_format_1_a_child_follows_its_parent() {
        let ahead = [
            (1, 0, 10, None),
            (1, 0, 9000, Some(0)),
            (1, 0, 30, Some(1)),
            (1, 0, 40, Some(1)),
            (1, 1, 5, Some(3)),
        ];
        assert_eq!(sorted(&ahead), [0, 1, 2, 3, 4]);
        assert_eq!(sorted(&[(1, 0, 2, Some(1)), (1, 0, 1, Some(0))]).len(), 2);
    }
}
