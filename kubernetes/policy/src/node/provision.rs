//! When a node may be given a new spec, or a new pod.
//!
//! Nothing is stored: a node restarts only while every other node of its cluster is sound, so one
//! that does not come back holds up the rest until it is repaired.

use davit_api::host_plan::{AnyDrive, DriveAction};
use davit_api::{DriveStatus, Node, NodeStatus};

use super::health::serves;
use super::state::NodeState;
use crate::{Cause, Reason};

/// For a node that its agent has lost, along with the record of which drive each name stood for.
pub fn check_adoption(drives: &[AnyDrive]) -> Result<(), Cause> {
    let facts = drives.iter().map(|drive| match drive {
        AnyDrive::Pcie(it) if it.named_as.is_empty() => (it.action, None),
        AnyDrive::Pcie(it) => (it.action, Some(it.address.to_string())),
        AnyDrive::Path(it) => (it.action, Some(it.path.display().to_string())),
    });
    let (adopted, new): (Vec<_>, Vec<_>) = facts.partition(|it| it.0 == DriveAction::Adopt);
    let message = match new.into_iter().find_map(|(_, name)| name) {
        _ if adopted.is_empty() => "none of its drives is there; bring them back, or delete this StorageNode to start an empty one".to_owned(),
        Some(foreign) => format!("{foreign} is not one of its drives, and would be formatted; bring the right one back, or leave it out of the set until the node is online"),
        None => return Ok(()),
    };
    Err(Reason::DrivesGone.because(message))
}

/// Whether another node lets this one restart for an edit. Nodes restart one at a time, and none
/// after a change has failed.
pub fn allows_restart(other: Option<NodeState>, its_change_failed: bool) -> bool {
    other.is_some_and(|it| it.serves() || it == NodeState::Offline) && !its_change_failed
}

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

#[cfg(test)]
mod tests {
    use davit_api::host_plan::PlannedPath;

    use super::*;

    #[test]
    fn a_node_that_is_adopted_again_formats_no_drive_by_its_name() {
        let drive = |path: &str, action| {
            AnyDrive::Path(PlannedPath {
                path: path.into(),
                action,
                ..PlannedPath::default()
            })
        };
        let ours = drive("/dev/a", DriveAction::Adopt);
        assert_eq!(check_adoption(std::slice::from_ref(&ours)), Ok(()));
        for action in [DriveAction::Format, DriveAction::Create, DriveAction::Erase] {
            let refusal = check_adoption(&[ours.clone(), drive("/dev/b", action)]);
            assert!(
                refusal
                    .unwrap_err()
                    .message
                    .starts_with("/dev/b is not one of its drives")
            );
        }
    }
}
