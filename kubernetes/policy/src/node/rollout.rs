//! Whose pod may be replaced. Nothing is stored: a node goes only while every other node of its
//! cluster is sound, so one that does not come back holds up the rest until it is repaired.

use davit_api::{DriveStatus, Node, NodeStatus};

use super::health::serves;

/// A node that has no I/O to lose waits for no other.
pub fn waits_for_peers(node: Option<&Node>) -> bool {
    node.is_some_and(|it| !matches!(it.status, NodeStatus::Offline | NodeStatus::Failed))
}

/// One that was shut down on purpose is sound too, if its pod is prepared.
pub fn is_sound(peer: Option<&Node>, has_prepared_pod: bool) -> bool {
    let has_drives = |it: &Node| it.drives.iter().all(|it| it.status != DriveStatus::Failed);
    has_prepared_pod
        && peer.is_some_and(|it| serves(it) && has_drives(it) || it.status == NodeStatus::Offline)
}
