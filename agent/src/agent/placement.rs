//! Which drive a new volume goes to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use davit_api::{Code, Drive, DriveStatus, Level, Name, Node, NodeStatus, Problem, ThresholdsSpec};
use uuid::Uuid;

use super::policy::fill_level;

/// What keeps new volumes off a drive that is online.
pub struct Bars {
    pub thresholds: ThresholdsSpec,
    pub evacuating: BTreeSet<Uuid>,
}

impl Bars {
    fn against(&self, drive: &Drive) -> Option<Problem> {
        let id = drive.id;
        if self.evacuating.contains(&id) {
            Some(Code::Busy.because(format!(
                "drive {id} is being evacuated; try again afterwards"
            )))
        } else if fill_level(self.thresholds, drive) == Level::Critical {
            Some(Code::ThresholdReached.because(format!(
                "drive {id} is past the critical threshold; free space, add a drive or raise `capacity`"
            )))
        } else {
            None
        }
    }
}

/// The online drive with the most free space, and among equals the least provisioned.
pub fn place<'a>(nodes: &'a [Node], bars: &Bars) -> Result<(&'a Name, Uuid), Problem> {
    let has_room = |node: &&Node| {
        node.drives.iter().map(|drive| drive.volumes).sum::<usize>()
            < node.spec.max_subsystem_count as usize
    };
    let drives = nodes
        .iter()
        .filter(|node| !node.suspended)
        .filter(has_room)
        .flat_map(|node| online_drives(node).map(move |drive| (node, drive)));
    let rank = |drive: &Drive| {
        (
            bars.against(drive).is_some(),
            Reverse(drive.free),
            drive.provisioned,
        )
    };
    let (node, drive) = drives
        .min_by_key(|(_, drive)| rank(drive))
        .ok_or_else(|| obstacle(nodes))?;
    bars.against(drive).map_or(Ok((&node.name, drive.id)), Err)
}

fn online_drives(node: &Node) -> impl Iterator<Item = &Drive> {
    node.drives
        .iter()
        .filter(|drive| drive.status == DriveStatus::Online && drive.capacity != Some(0))
}

fn obstacle(nodes: &[Node]) -> Problem {
    if nodes.is_empty() {
        Code::NoCapacity.because("there is no node to hold a volume; add one first")
    } else if nodes.iter().any(|node| node.suspended)
        && nodes.iter().all(|node| node.status != NodeStatus::Online)
    {
        Code::NodeSuspended.because("a suspended node gets no new volumes; resume it first")
    } else if nodes.iter().all(|node| node.status != NodeStatus::Online) {
        Code::NodeOffline.because("no node that could hold the volume is online; restart one first")
    } else if nodes.iter().flat_map(online_drives).next().is_none() {
        Code::NoCapacity.because("no drive is online; bring one back or add one")
    } else {
        Code::NoCapacity.because("every node that could hold the volume has its `maxSubsystemCount` of them; raise that or delete a volume")
    }
}
