//! A node's status, and the Events that its changes raise.

use std::net::IpAddr;
use std::time::Duration;

use davit_api::{Drive, DriveStatus, Node, Size, wire_name};
use davit_policy::node::NodeState;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    CONFIGURED, HasConditions, NodeDrive, NodePorts, NodeResources, StorageNode, StorageNodeStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;

use super::provision::{self, Change};
use crate::agents::Agent;
use crate::runtime::{Draft, Error, READY, Result, SUPPORTED, conditions};
use crate::state::{Context, nodes};

/// Its message counts crashes, so one shows even if the node is back before anyone has looked.
const STABLE: &str = "Stable";
/// The reasons of [`CONFIGURED`] of which nobody needs to be warned.
const ROUTINE: [Reason; 9] = [
    Reason::Adding,
    Reason::Changing,
    Reason::Deleting,
    Reason::HandingOver,
    Reason::Queued,
    Reason::Removed,
    Reason::RestartQueued,
    Reason::Upgrading,
    Reason::Waiting,
];
/// Lets a burst of new volumes be counted in one write.
const DEBOUNCE: Duration = Duration::from_millis(250);

pub fn describe(
    context: &Context,
    draft: &mut Draft<StorageNode>,
    agent: Result<&Agent, &Cause>,
    change: &Result<Change>,
) {
    follow_report(draft, agent);
    let (node, status) = (&draft.object, &mut draft.status);
    status.observed_generation = node.metadata.generation;
    status.hostname = Some(node.spec.worker_node.clone());
    status.failure_domain = (context.set_of(node)).and_then(|set| set.failure_domain(node));
    status.active_ops_ref = context.active_operation(node).map(|ops| ops.name_any());
    if let Some(transfer) = &mut status.transfer {
        transfer.arrived |=
            transfer.to == node.spec.worker_node && status.status.is_some_and(NodeState::serves);
    }
    if let Ok(change) = change {
        if node.state() == Some(NodeState::Timeout) || status.posted_at.is_none() {
            status.posted_at = Some(conditions::now());
        }
        if status.uuid.is_none() {
            status.status = Some(NodeState::InCreation);
        } else if change.restart.is_some() {
            (status.status, status.health) = (Some(NodeState::InRestart), Some(false));
            status.uptime = None;
        }
    }
    let unsupported = (node.spec.overrides.as_ref()).and_then(|it| it.settings.unsupported());
    draft.set_condition(SUPPORTED, unsupported.as_ref());
    match change {
        Ok(_) => draft.set_condition(CONFIGURED, Some(&provision::in_progress(&draft.object))),
        Err(Error::Stopped(outcome)) if !matches!(outcome, Outcome::Requeue(_)) => {
            draft.set_condition(CONFIGURED, outcome.cause())
        }
        Err(_) => {}
    }
}

fn follow_report(draft: &mut Draft<StorageNode>, agent: Result<&Agent, &Cause>) {
    let (health, report) = nodes::assess(&draft.object, agent);
    if health.state == NodeState::Removed {
        let status = &mut draft.status;
        (status.resources, status.ports, status.drives) = (None, None, Vec::new());
    } else if let (Some(report), Ok(agent)) = (report, agent) {
        let crash = |cause| format!("crash {}: {cause}", report.crashes);
        let crash =
            (report.last_crash.as_ref()).map(|it| Reason::SidecarCrashed.because(crash(it)));
        draft.set_condition(STABLE, crash.as_ref());
        if new_crash(draft.object.status.as_ref(), &draft.status).is_some() {
            draft.status.uptime = None;
        }
        describe_resources(&mut draft.status, &report, agent.address.ip());
    }
    let status = &mut draft.status;
    // A length of time would need a write every second.
    if health.state.serves() {
        (status.uptime).get_or_insert(format!("since {}", conditions::now().0));
    } else if health.state != NodeState::Unreachable {
        status.uptime = None;
    }
    (status.uuid, status.status) = (health.uuid, Some(health.state));
    status.health = Some(health.cause.is_none());
    draft.set_condition(READY, health.cause.as_ref());
}

fn new_crash<'a>(
    old: Option<&StorageNodeStatus>,
    new: &'a StorageNodeStatus,
) -> Option<&'a Condition> {
    let before = old.and_then(|it| it.condition(STABLE));
    let crash = new.condition(STABLE).filter(|it| it.status == "False");
    crash.filter(|it| before.is_none_or(|before| before.message != it.message))
}

fn describe_resources(status: &mut StorageNodeStatus, node: &Node, agent: IpAddr) {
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

pub async fn raise_events(
    context: &Context,
    draft: &Draft<'_, StorageNode>,
    old: &StorageNodeStatus,
) {
    use NodeState::{Down, Online, Suspended, Timeout, Unreachable};
    let (node, new) = (&draft.object, &draft.status);
    if !(node.unconfigured_because()).is_some_and(|it| ROUTINE.contains(&it)) {
        (context.warn_of(node, &[CONFIGURED], &old.conditions, &new.conditions)).await;
    }
    if let Some(crash) = new_crash(Some(old), new) {
        context.warn(node, &crash.reason, &crash.message).await;
    }
    let is_new = |drive: &&NodeDrive| old.drives.iter().all(|it| it.id != drive.id);
    let taken = new.drives.iter().filter(is_new);
    let taken = Vec::from_iter(taken.map(|it| format!("{} ({})", it.name, it.size)));
    if !taken.is_empty() {
        let text = format!("{} uses {}", node.spec.worker_node, taken.join(", "));
        context.note(node, "DrivesTaken", text).await;
    }
    match (
        conditions::changed(&old.conditions, &new.conditions, READY),
        new.status,
    ) {
        (Some(ready), _) if ready.status == "True" => {
            context.note(node, "NodeOnline", "the node is online").await;
        }
        (Some(ready), Some(Online | Suspended | Unreachable | Down | Timeout)) => {
            context.warn(node, &ready.reason, &ready.message).await;
        }
        _ => {}
    }
    let volumes = |status: &StorageNodeStatus| status.resources.as_ref()?.volumes;
    if volumes(old).is_some_and(|old| Some(old) != volumes(new)) {
        tokio::time::sleep(DEBOUNCE).await;
    }
}
