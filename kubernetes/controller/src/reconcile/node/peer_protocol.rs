//! Restarting all of a cluster's nodes together, when an upgrade changes the protocol between legs.

use std::sync::Arc;

use davit_api::NodeStatus;
use davit_policy::node::peer_protocol::{self, NodeVersions};
use davit_policy::node::{CommandState, NodeCommand, serves};
use davit_policy::{Outcome, Reason};
use davit_resources::StorageNode;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use crate::agents::{agent_protocol, sidecar_protocol};
use crate::runtime::{Result, is_annotated, is_deleted};
use crate::state::Context;
use crate::state::pods::{is_prepared, runs_image};

/// On a pod that must be replaced: the image for which its worker has been prepared.
const READY_FOR: &str = "davit.internal/ready-for";

/// The version that the node must change to, if that differs from the one it runs.
pub fn change(context: &Context, node: &StorageNode) -> Option<u32> {
    observe(context, node).change()
}

/// Whether its pod is among those that go together, so that its mirrors have nobody to turn to.
pub fn goes_with_all(context: &Context, node: &StorageNode, pod: &Pod) -> bool {
    desired_image(context, node).is_some_and(|image| is_annotated(pod, READY_FOR, &image))
}

/// For a node whose worker is prepared. Either way, says what it waits for.
pub async fn replace_pods(
    context: &Context,
    node: &StorageNode,
    pod: &Pod,
    version: u32,
) -> Result<String> {
    if !goes_with_all(context, node, pod) {
        let image = desired_image(context, node);
        context.pods.annotate(pod, READY_FOR, image).await?;
    }
    let nodes = match due(context, node, version) {
        Ok(nodes) => nodes,
        Err(blocker) => return Ok(blocker),
    };
    let pods = Vec::from_iter(nodes.iter().filter_map(|it| old_pod(context, it)));
    let deletions: Vec<_> = pods.iter().map(|it| context.pods.delete(it)).collect();
    let deleted: Result = join_all(deletions).await.into_iter().collect();
    deleted.map(|()| restarting(version))
}

/// Without pods, each node takes the program beside its agent. Succeeds if this one needs no change.
pub async fn upgrade_programs(context: &Context, node: &StorageNode) -> Result<(), Outcome> {
    let Some(version) = change(context, node) else {
        return Ok(());
    };
    let upgrading = |message| Outcome::Waiting(Reason::Upgrading.because(message));
    let nodes = due(context, node, version).map_err(upgrading)?;
    let commands = Vec::from_iter(nodes.iter().map(|it| upgrade(context, it, version)));
    let mut replies = nodes.iter().zip(join_all(commands).await);
    let own = replies.find(|(it, _)| it.uid() == node.uid());
    let cause = match own.and_then(|(_, reply)| reply) {
        Some(CommandState::Failed(cause)) => cause,
        Some(CommandState::Done) if change(context, node).is_none() => return Ok(()),
        Some(CommandState::Done) => "it has its old program".to_owned(),
        _ => return Err(upgrading(restarting(version))),
    };
    Err(Outcome::Waiting(Reason::UpgradeFailed.because(format!(
        "it lacks version {version} of the protocol between legs; run `davit node upgrade`: {cause}"
    ))))
}

/// One that has failed is not tried again, since each attempt interrupts the node's I/O.
async fn upgrade(context: &Context, node: &StorageNode, version: u32) -> Option<CommandState> {
    let report = context.node_report(node)?;
    let (from, to) = (report.sidecar?.build, report.agent_version);
    let purpose = format!("protocol/{}/{from}/{to}/{version}", node.uid()?);
    (context.agents.command(node, NodeCommand::Upgrade, &purpose)).await
}

fn restarting(version: u32) -> String {
    format!("all nodes are restarting together for version {version} of the protocol between legs")
}

/// The nodes of its cluster that must restart now, or what they wait for.
fn due(
    context: &Context,
    node: &StorageNode,
    version: u32,
) -> Result<Vec<Arc<StorageNode>>, String> {
    let cluster = context.cluster_of(node);
    let mut nodes = cluster.map_or_else(Vec::new, |it| context.nodes_of(&it));
    nodes.retain(|it| it.uuid().is_some() && !is_deleted(&**it) || it.uid() == node.uid());
    let versions: Vec<_> = nodes.iter().map(|it| observe(context, it)).collect();
    if let Some(blocker) = peer_protocol::blocker(&versions, version) {
        return Err(blocker);
    }
    let changing = (nodes.into_iter().zip(versions)).filter(|(_, it)| it.change().is_some());
    Ok(changing.map(|(node, _)| node).collect())
}

fn observe(context: &Context, node: &StorageNode) -> NodeVersions {
    let (name, report) = (node.name_any(), context.node_report(node));
    let running = report.as_ref().and_then(sidecar_protocol);
    if context.options.external_agents {
        return NodeVersions {
            name,
            running,
            next: report.as_ref().map(agent_protocol),
            is_ready: node.active_ops().is_none() && report.is_some_and(|it| !it.frozen),
        };
    }
    let next = desired_image(context, node).and_then(|image| protocol_of_image(context, &image));
    let old = old_pod(context, node);
    let is_ready = report.is_some_and(|report| match &old {
        Some(pod) => running == next || goes_with_all(context, node, pod),
        // A new sidecar that cannot start stops the upgrade of those that still serve.
        None => report.status != NodeStatus::Failed || prepared_pod(context, node).is_none(),
    });
    NodeVersions {
        name,
        running: old.and(running),
        next,
        is_ready,
    }
}

fn desired_image(context: &Context, node: &StorageNode) -> Option<String> {
    Some(context.sidecar_image(&*context.set_of(node)?, node))
}

/// One with another image than it should have.
fn old_pod(context: &Context, node: &StorageNode) -> Option<Arc<Pod>> {
    let image = desired_image(context, node)?;
    (context.pod_of(node)).filter(|pod| !is_deleted(&**pod) && !runs_image(pod, &image))
}

fn prepared_pod(context: &Context, node: &StorageNode) -> Option<Arc<Pod>> {
    context.pod_of(node).filter(|pod| is_prepared(pod))
}

/// An image tells its version only by running, as an agent or as a sidecar. So one that is named
/// only for sidecars goes to one node in the usual way, and the rest then follow together.
fn protocol_of_image(context: &Context, image: &str) -> Option<u32> {
    context.nodes.all().iter().find_map(|node| {
        let (set, report) = (context.set_of(node)?, context.node_report(node)?);
        if context.agent_runs(&set, &node.spec.worker_node, image) {
            return Some(agent_protocol(&report));
        }
        prepared_pod(context, node).filter(|pod| serves(&report) && runs_image(pod, image))?;
        sidecar_protocol(&report)
    })
}
