//! Which drive a new volume goes to.

use std::cmp::Reverse;

use davit_api::{Code, Drive, DriveStatus, Name, Node, NodeStatus, Problem};
use uuid::Uuid;

/// The online drive with the most free space, and among equals the least provisioned.
pub fn place(nodes: &[Node]) -> Result<(&Name, Uuid), Problem> {
    let has_room = |node: &&Node| {
        node.drives.iter().map(|drive| drive.volumes).sum::<usize>()
            < node.spec.max_subsystem_count as usize
    };
    let drives = nodes
        .iter()
        .filter(has_room)
        .flat_map(|node| online_drives(node).map(move |drive| (node, drive)));
    let best = drives.min_by_key(|(_, drive)| (Reverse(drive.free), drive.provisioned));
    best.map(|(node, drive)| (&node.name, drive.id))
        .ok_or_else(|| obstacle(nodes))
}

fn online_drives(node: &Node) -> impl Iterator<Item = &Drive> {
    node.drives
        .iter()
        .filter(|drive| drive.status == DriveStatus::Online && drive.capacity != Some(0))
}

fn obstacle(nodes: &[Node]) -> Problem {
    if nodes.is_empty() {
        Code::NoCapacity.because("there is no node to hold a volume; add one first")
    } else if nodes.iter().all(|node| node.status != NodeStatus::Online) {
        Code::NodeOffline.because("no node that could hold the volume is online; restart one first")
    } else if nodes.iter().flat_map(online_drives).next().is_none() {
        Code::NoCapacity.because("no drive is online; bring one back or add one")
    } else {
        Code::NoCapacity.because("every node that could hold the volume has its `maxSubsystemCount` of them; raise that or delete a volume")
    }
}
