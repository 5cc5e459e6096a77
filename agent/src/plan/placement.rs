//! Which drive a new volume goes to.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use davit_api::{Code, Drive, DriveStatus, Level, Name, Node, NodeStatus, ThresholdsSpec};
use uuid::Uuid;

use super::quota::fill_level;

#[derive(Debug, thiserror::Error)]
pub enum PlacementError {
    #[error("there is no node to hold a volume; add one first")]
    NoNode,
    #[error("a suspended node gets no new volumes; resume it first")]
    Suspended,
    #[error("no node that could hold the volume is online; restart one first")]
    NoNodeOnline,
    #[error("no drive is online; bring one back or add one")]
    NoDriveOnline,
    #[error(
        "every node that could hold the volume has its `maxSubsystemCount` of them; raise that or delete a volume"
    )]
    TooManyVolumes,
    #[error("drive {0} is being evacuated; try again afterwards")]
    Evacuating(Uuid),
    #[error(
        "drive {0} is past the critical threshold; free space, add a drive or raise `capacity`"
    )]
    PastThreshold(Uuid),
}

impl PlacementError {
    pub fn code(&self) -> Code {
        match self {
            Self::NoNode | Self::NoDriveOnline | Self::TooManyVolumes => Code::NoCapacity,
            Self::Suspended => Code::NodeSuspended,
            Self::NoNodeOnline => Code::NodeOffline,
            Self::Evacuating(_) => Code::Busy,
            Self::PastThreshold(_) => Code::ThresholdReached,
        }
    }
}

/// What keeps new volumes off a drive that is online.
pub struct DriveFilter {
    pub thresholds: ThresholdsSpec,
    pub evacuating: BTreeSet<Uuid>,
}

impl DriveFilter {
    fn rejects(&self, drive: &Drive) -> Option<PlacementError> {
        let id = drive.id;
        if self.evacuating.contains(&id) {
            Some(PlacementError::Evacuating(id))
        } else if fill_level(self.thresholds, drive) == Level::Critical {
            Some(PlacementError::PastThreshold(id))
        } else {
            None
        }
    }
}

/// The online drive with the most free space, and among equals the least provisioned.
pub fn place<'a>(
    nodes: &'a [Node],
    filter: &DriveFilter,
) -> Result<(&'a Name, Uuid), PlacementError> {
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
        let is_rejected = filter.rejects(drive).is_some();
        (is_rejected, Reverse(drive.free), drive.provisioned)
    };
    let (node, drive) = drives
        .min_by_key(|(_, drive)| rank(drive))
        .ok_or_else(|| why_no_drive(nodes))?;
    filter
        .rejects(drive)
        .map_or(Ok((&node.name, drive.id)), Err)
}

fn online_drives(node: &Node) -> impl Iterator<Item = &Drive> {
    node.drives
        .iter()
        .filter(|drive| drive.status == DriveStatus::Online && drive.capacity != Some(0))
}

fn why_no_drive(nodes: &[Node]) -> PlacementError {
    let none_online = nodes.iter().all(|node| node.status != NodeStatus::Online);
    if nodes.is_empty() {
        PlacementError::NoNode
    } else if none_online && nodes.iter().any(|node| node.suspended) {
        PlacementError::Suspended
    } else if none_online {
        PlacementError::NoNodeOnline
    } else if nodes.iter().flat_map(online_drives).next().is_none() {
        PlacementError::NoDriveOnline
    } else {
        PlacementError::TooManyVolumes
    }
}
