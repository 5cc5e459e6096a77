//! Snapshots.
//!
//! While its volume exists, a snapshot's copies come and go with the volume's legs. Afterwards it
//! is an orphan, and `copies` keeps it as redundant as the stripe asks for.

mod copies;
mod repair;

use davit_api as api;
use uuid::Uuid;

use crate::volume::KeptSnapshot;
pub use copies::{Copies, CopyState, ObservedNode, SnapshotCopy};
pub use repair::{ArrivingCopy, Repair, UNREADABLE, base, may_start_copy};

/// The snapshots that a volume's second leg must get, oldest first. With one leg they come and go
/// without the membership, so what the status has `listed` may differ from what the agent has `held`.
pub fn for_second_leg(
    listed: &[KeptSnapshot],
    mut held: Vec<api::Snapshot>,
    volume: Uuid,
) -> Vec<KeptSnapshot> {
    held.retain(|it| it.volume_uuid == volume);
    held.sort_by_key(|it| it.created);
    let older = (listed.iter()).filter(|kept| held.iter().any(|it| it.uuid == kept.uuid));
    let is_new =
        |it: &&api::Snapshot| it.epoch.is_none() && listed.iter().all(|kept| kept.uuid != it.uuid);
    let newer = held.iter().filter(is_new).map(|it| KeptSnapshot {
        uuid: it.uuid,
        epoch: 0,
        size: it.size,
    });
    older.copied().chain(newer).collect()
}
