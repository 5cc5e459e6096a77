//! The snapshots that a volume's second leg must get.

use davit_api as api;
use uuid::Uuid;

use crate::volume::KeptSnapshot;

/// Oldest first. A volume with one leg takes and deletes snapshots without its membership, so what
/// its status has `listed` may differ from what its agent has `held`.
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
