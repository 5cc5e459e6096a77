//! The operation `migrate`: the node goes to another worker and keeps its UUID. It adopts its drives
//! if they are there, and otherwise its legs are rebuilt on new ones.

use davit_api::host_plan::{AnyDrive, DriveAction};
use davit_api::{NodeSpec, Plan};
use uuid::Uuid;

use super::contents::NodeContents;
use crate::Outcome;
use crate::node_set::Transfer;

pub struct ObservedTarget<'a> {
    pub source: &'a str,
    pub target: &'a str,
    /// An earlier migration of the node has not ended.
    pub has_transfer: bool,
    pub is_ready: bool,
    /// A StorageNodeSet that lists the target.
    pub set: Option<String>,
    pub other_nodes: Vec<OtherNode>,
}

pub struct OtherNode {
    pub name: String,
    /// It is migrating away from the source.
    pub is_from_source: bool,
    /// It is on the target, or is migrating there.
    pub is_for_target: bool,
}

impl ObservedTarget<'_> {
    pub fn check(&self) -> Result<(), Outcome> {
        let Self { source, target, .. } = self;
        // The nodes of one worker go one by one, and all to the same.
        let misfit = (self.other_nodes.iter()).find(|it| it.is_from_source != it.is_for_target);
        Err(Outcome::aborted(if target.is_empty() {
            "`targetWorkerNode` is missing".to_owned()
        } else if target == source {
            format!("the node is on {target} already")
        } else if self.has_transfer {
            "its last migration has not ended".to_owned()
        } else if !self.is_ready {
            format!("there is no Node {target:?} that is Ready")
        } else if let Some(other @ OtherNode { name, .. }) = misfit {
            match other.is_for_target {
                true => format!("{target} has the StorageNode {name}"),
                false => format!("{name} has left {source} for another worker; name that one"),
            }
        } else if let Some(set) = &self.set {
            format!("{target} is in the StorageNodeSet {set}")
        } else {
            return Ok(());
        }))
    }
}

/// Empty if the node's own list is to stand. One that takes every drive that passes its filters
/// gets no list, which would leave out the drives that it has.
pub fn allow_list(spec: &NodeSpec, more: &[String]) -> Vec<String> {
    let is_named = !spec.pcie_allow_list.is_empty() || !spec.device_names.is_empty();
    let has_filter = !spec.pcie_deny_list.is_empty()
        || spec.pcie_model.is_some()
        || spec.drive_size_range.is_some();
    if more.is_empty() || has_filter && !is_named {
        return Vec::new();
    }
    let mut all: Vec<_> = (spec.pcie_allow_list.iter().map(ToString::to_string)).collect();
    for address in more {
        if !all.contains(address) {
            all.push(address.clone());
        }
    }
    all
}

/// How many of the node's drives the target would adopt. It must also take all of `new_drives`.
pub fn adopted_drives(plan: &Plan, target: &str, new_drives: &[String]) -> Result<usize, Outcome> {
    let is_planned = |address: &&String| {
        let is_it = |it: &_| matches!(it, AnyDrive::Pcie(it) if address.parse() == Ok(it.address));
        plan.drives.iter().any(is_it)
    };
    if let Some(address) = new_drives.iter().find(|it| !is_planned(it)) {
        return Err(Outcome::aborted(format!(
            "`newSsdPcie`: {target} has no drive {address} that passes the set's filters"
        )));
    }
    let actions = plan.drives.iter().map(|drive| match drive {
        AnyDrive::Pcie(it) => it.action,
        AnyDrive::Path(it) => it.action,
    });
    Ok(actions.filter(|it| *it == DriveAction::Adopt).count())
}

/// Whether the target has all the `drives` that the node was last seen with, so that nothing is lost.
pub fn keeps_all_drives(
    Transfer { from, to, .. }: &Transfer,
    adopted: usize,
    drives: Option<usize>,
    serves: bool,
) -> Result<bool, Outcome> {
    if adopted > 0 && serves {
        return Err(Outcome::aborted(format!(
            "{to} has the node's drives while it runs on {from}; shut it down before they are moved"
        )));
    }
    Ok(adopted > 0 && Some(adopted) >= drives)
}

/// For a node that leaves drives behind: they must hold the last copy of nothing.
pub fn check_losses(
    contents: &NodeContents,
    target: &str,
    is_down: impl Fn(Uuid) -> bool,
) -> Result<(), Outcome> {
    match contents.only_here(is_down).join(", ") {
        lost if lost.is_empty() => contents.await_snapshots(|it| !it.has_spare),
        lost => Err(Outcome::aborted(format!(
            "not all of its drives are on {target}, and they have the last copy of {lost}"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn new_drives_join_a_list_but_never_narrow_a_choice_of_all() {
        let (old, new) = ("0000:01:00.0", "0000:02:00.0");
        let list = |spec| allow_list(&serde_json::from_value(spec).unwrap(), &[new.to_owned()]);
        assert_eq!(list(json!({"pcieAllowList": [old]})), [old, new]);
        assert_eq!(list(json!({"blockDevices": ["/dev/a"]})), [new]);
        assert_eq!(list(json!({"driveSizeRange": "1M-1P"})), [""; 0]);
    }
}
