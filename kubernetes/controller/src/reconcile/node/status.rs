//! How an agent's report of a node reads as status.

use std::net::IpAddr;

use davit_api::{Drive, DriveStatus, Node, NodeStatus, Size, wire_name};
use davit_policy::{Cause, Reason};
use davit_resources::{NodeDrive, NodePorts, NodeResources, NodeState, StorageNodeStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};

use super::serves;
use crate::agents::STEP_LIMIT;
use crate::runtime::conditions::{self, READY};

/// Its message counts crashes, so one shows even if the node is back before anyone has looked.
pub const STABLE: &str = "Stable";

pub enum Sight {
    /// Its agent cannot be asked.
    Hidden(Cause),
    Absent,
    Seen(Box<Node>, IpAddr),
}

pub fn mirror(status: &mut StorageNodeStatus, sight: &Sight, now: &Time) {
    let generation = status.observed_generation;
    if status.status == Some(NodeState::Removed) {
        (status.health, status.uptime) = (Some(false), None);
        (status.resources, status.ports, status.drives) = (None, None, Vec::new());
        let obstacle = super::REMOVED.because("it was removed from its cluster");
        return conditions::set_unless(&mut status.conditions, generation, READY, Some(&obstacle));
    }
    // In any other state, an add may yet be undone.
    if let Sight::Seen(node, _) = sight
        && matches!(
            node.status,
            NodeStatus::Online | NodeStatus::Suspended | NodeStatus::Offline
        )
    {
        status.uuid.get_or_insert_with(|| node.uuid.to_string());
    }
    let (state, trouble) = state(status, sight, now);
    if let Sight::Seen(node, address) = sight {
        let crash = node.last_crash.as_ref().map(|cause| {
            Reason::SidecarCrashed.because(format!("crash {}: {cause}", node.crashes))
        });
        let before = conditions::find(&status.conditions, STABLE).cloned();
        conditions::set_unless(&mut status.conditions, generation, STABLE, crash.as_ref());
        if crash.is_some() && is_new_crash(before.as_ref(), status) {
            status.uptime = None;
        }
        measure(status, node, *address);
    }
    // A length of time would need a write every second.
    match state {
        _ if serves(state) => drop(status.uptime.get_or_insert(format!("since {}", now.0))),
        NodeState::Unreachable => {}
        _ => status.uptime = None,
    }
    (status.status, status.health) = (Some(state), Some(trouble.is_none()));
    conditions::set_unless(&mut status.conditions, generation, READY, trouble.as_ref());
}

pub fn is_new_crash(before: Option<&Condition>, status: &StorageNodeStatus) -> bool {
    conditions::find(&status.conditions, STABLE).is_some_and(|now| {
        now.status == "False" && before.is_none_or(|it| it.message != now.message)
    })
}

fn state(status: &StorageNodeStatus, sight: &Sight, now: &Time) -> (NodeState, Option<Cause>) {
    let because = |state, reason: Reason, message: &str| (state, Some(reason.because(message)));
    let is_late = (status.posted_at.as_ref()).is_some_and(|at| now.0 >= at.0 + STEP_LIMIT);
    let node = match (sight, &status.uuid) {
        (_, None) if is_late => {
            return because(NodeState::Timeout, Reason::Timeout, "it is not added yet");
        }
        (_, None) => {
            return because(
                NodeState::InCreation,
                Reason::InCreation,
                "it is not added yet",
            );
        }
        (Sight::Hidden(obstacle), _) => return (NodeState::Unreachable, Some(obstacle.clone())),
        (Sight::Absent, _) => {
            return because(
                NodeState::Down,
                Reason::Absent,
                "its agent does not have it",
            );
        }
        (Sight::Seen(node, _), Some(uuid)) if node.uuid.to_string() != *uuid => {
            let message = format!("its agent has the node {} in its place", node.uuid);
            return because(NodeState::Down, Reason::Replaced, &message);
        }
        (Sight::Seen(node, _), _) => node,
    };
    let ailing = node
        .drives
        .iter()
        .filter(|it| it.status != DriveStatus::Online);
    let ailing =
        ailing.map(|drive| format!("the drive {} is {}", drive.name(), wire_name(drive.status)));
    let ailing: Vec<_> = ailing.collect();
    let drives = (!ailing.is_empty()).then(|| Reason::DriveNotOnline.because(ailing.join("; ")));
    let cause = node.reason.as_deref().unwrap_or_default();
    match node.status {
        NodeStatus::Online => (NodeState::Online, drives),
        NodeStatus::Suspended => (NodeState::Suspended, drives),
        NodeStatus::Starting => because(NodeState::InRestart, Reason::Starting, "it is starting"),
        NodeStatus::Unresponsive => because(NodeState::Unreachable, Reason::Unresponsive, cause),
        NodeStatus::Failed => because(NodeState::Down, Reason::Failed, cause),
        NodeStatus::Offline if node.pid.is_none() => {
            because(NodeState::Offline, Reason::ShutDown, "it was shut down")
        }
        NodeStatus::Offline | NodeStatus::Removing => because(
            NodeState::InShutdown,
            Reason::ShuttingDown,
            "it is shutting down",
        ),
    }
}

fn measure(status: &mut StorageNodeStatus, node: &Node, agent: IpAddr) {
    let online = node
        .drives
        .iter()
        .filter(|it| it.status == DriveStatus::Online);
    let volumes: usize = node.drives.iter().map(|drive| drive.volumes).sum();
    status.resources = Some(NodeResources {
        cpu: node.cpus.len().try_into().ok(),
        memory: Some(Size(node.memory).to_string()),
        volumes: volumes.try_into().ok(),
        devices: Some(format!("{}/{}", online.count(), node.drives.len())),
    });
    let describe = |drive: &Drive| NodeDrive {
        id: drive.id.to_string(),
        name: drive.name(),
        address: drive.address.map(|it| it.to_string()),
        size: Size(drive.size).to_string(),
        status: wire_name(drive.status),
    };
    status.drives = node.drives.iter().map(describe).collect();
    status.ports = Some(NodePorts {
        management: Some(node.mgmt_address.unwrap_or(agent).to_string()),
        nvmeof: Some(node.nvmf_port.into()),
        lvol: Some(node.nvmf_port.into()),
        rpc: node.rpc_port.map(Into::into),
    });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_add_that_never_ends_times_out() {
        let mut now = conditions::now();
        let mut status = StorageNodeStatus {
            posted_at: Some(now.clone()),
            ..StorageNodeStatus::default()
        };
        mirror(&mut status, &Sight::Absent, &now);
        assert_eq!(status.status, Some(NodeState::InCreation));
        now.0 += STEP_LIMIT;
        mirror(&mut status, &Sight::Absent, &now);
        assert_eq!(status.status, Some(NodeState::Timeout));
    }
}
