//! When a node's agent may be given a new spec.

use davit_api::host_plan::{AnyDrive, DriveAction};

use super::state::NodeState;

/// For a node that its agent has lost, along with the record of which drive each name stood for.
pub fn adoption_refusal(drives: &[AnyDrive]) -> Option<String> {
    let facts = drives.iter().map(|drive| match drive {
        AnyDrive::Pcie(it) if it.named_as.is_empty() => (it.action, None),
        AnyDrive::Pcie(it) => (it.action, Some(it.address.to_string())),
        AnyDrive::Path(it) => (it.action, Some(it.path.display().to_string())),
    });
    let (adopted, new): (Vec<_>, Vec<_>) = facts.partition(|it| it.0 == DriveAction::Adopt);
    if adopted.is_empty() {
        return Some("none of its drives is there; bring them back, or delete this StorageNode to start an empty one".to_owned());
    }
    let foreign = new.into_iter().find_map(|(_, name)| name)?;
    Some(format!(
        "{foreign} is not one of its drives, and would be formatted; bring the right one back, or leave it out of the set until the node is online"
    ))
}

/// Whether another node lets this one restart for an edit. Nodes restart one at a time, and none
/// after a change has failed.
pub fn allows_restart(other: Option<NodeState>, its_change_failed: bool) -> bool {
    other.is_some_and(|it| it.serves() || it == NodeState::Offline) && !its_change_failed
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
        assert_eq!(adoption_refusal(std::slice::from_ref(&ours)), None);
        for action in [DriveAction::Format, DriveAction::Create, DriveAction::Erase] {
            let refusal = adoption_refusal(&[ours.clone(), drive("/dev/b", action)]);
            assert!(
                refusal
                    .unwrap()
                    .starts_with("/dev/b is not one of its drives")
            );
        }
    }
}
