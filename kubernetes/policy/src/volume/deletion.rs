//! What may be deleted along with a leg.

use davit_api as api;

use super::{Leg, MirrorStatus};

/// Whether one of the volume's snapshots goes when the leg that has it is deleted. A leftover's
/// snapshots are on the other legs too. A deleted volume's outlive it.
pub fn takes_snapshot_along(
    status: &MirrorStatus,
    is_leftover: bool,
    snapshot: &api::Snapshot,
    has_note: bool,
) -> bool {
    if status.snapshots.iter().any(|it| it.uuid == snapshot.uuid) {
        return is_leftover;
    }
    // One that has a note was taken after the status, which is then from a backup.
    (snapshot.epoch).is_some_and(|epoch| epoch < status.epoch() || !has_note)
}

/// Whether what lies on the host of an unfinished leg may be a real leg. A status that was restored
/// may not know that the host has had one since. `is_witnessed` says that the volume's note names
/// the host.
pub fn may_be_real(
    status: &MirrorStatus,
    leg: &Leg,
    found: &api::Volume,
    is_witnessed: bool,
) -> bool {
    let mut listed = status.legs_and_arriving().chain(&status.leftovers);
    found.used > 0 || is_witnessed || listed.any(|it| it.host == leg.host)
}
