//! Upgrades that change the protocol between legs.
//!
//! Nodes of two versions cannot share a mirror, so a node that went alone could neither resync nor
//! take a head back. Instead all of a cluster's nodes get ready, and then restart together without
//! handing anything over. Their clients wait.

use std::sync::Arc;

use davit_api::{self as api, NodeStatus};
use davit_policy::{Cause, Reason};
use davit_resources::StorageNode;
use futures_util::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;

use super::images::Images;
use super::manifests::pod_name;
use super::rollout::PREPARED_FOR;
use super::{agents, is_annotated, rollout, runs_image};
use crate::agents::{CommandState, NodeCommand, agent_protocol, sidecar_protocol};
use crate::reconcile::node::{UPGRADING, report};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::state::Context;

/// On a pod that is to be replaced: the image for which its worker has been prepared.
const READY_FOR: &str = "davit.internal/ready-for";

#[derive(Clone, Debug)]
struct Member {
    name: String,
    /// `None` if it is not known, or the node is already on its way to `next`.
    running: Option<u32>,
    /// The version that it will have after a restart, if that is known.
    next: Option<u32>,
    is_ready: bool,
}

impl Member {
    fn change(&self) -> Option<u32> {
        self.next
            .filter(|next| self.running.is_some_and(|it| it != *next))
    }
}

/// Why the nodes cannot go to this version yet.
fn obstacle(members: &[Member], version: u32) -> Option<String> {
    let because = |member: &Member| match member.next {
        Some(next) if next != version => Some(format!("{} is to run version {next}", member.name)),
        Some(_) if member.is_ready => None,
        _ => Some(format!("{} is not ready for that", member.name)),
    };
    let cause = members.iter().find_map(because)?;
    Some(format!(
        "all nodes will restart together for version {version} of the protocol between legs; {cause}"
    ))
}

fn restarting(version: u32) -> String {
    format!("all nodes are restarting together for version {version} of the protocol between legs")
}

/// The version that the node is to change to, if that differs from the one it runs.
pub fn change(context: &Context, node: &StorageNode) -> Option<u32> {
    member(context, node).change()
}

/// Whether its pod is among those that go together, so that its mirrors have nobody to turn to.
pub fn goes_with_all(context: &Context, node: &StorageNode, pod: &Pod) -> bool {
    wanted_image(context, node).is_some_and(|image| is_annotated(pod, READY_FOR, &image))
}

/// For a node whose worker is prepared. Either way, says what it waits for.
pub async fn replace_pods(
    context: &Context,
    node: &StorageNode,
    pod: &Pod,
    version: u32,
) -> Result<String, Error> {
    if !goes_with_all(context, node, pod) {
        let patch = json!({"metadata": {"annotations": {READY_FOR: wanted_image(context, node)}}});
        context.pods.merge(pod, patch).await?;
    }
    let nodes = match due(context, node, version) {
        Ok(nodes) => nodes,
        Err(obstacle) => return Ok(obstacle),
    };
    let pods = nodes.iter().filter_map(|it| old_pod(context, it));
    let pods: Vec<_> = pods.collect();
    let deletions: Vec<_> = pods.iter().map(|it| rollout::delete(context, it)).collect();
    let outcomes: Result<(), Error> = join_all(deletions).await.into_iter().collect();
    outcomes.map(|()| restarting(version))
}

/// Without pods, each node takes the program beside its agent. `None` if this one needs no change.
pub async fn upgrade_programs(context: &Context, node: &StorageNode) -> Option<Cause> {
    let version = change(context, node)?;
    let nodes = match due(context, node, version) {
        Ok(nodes) => nodes,
        Err(obstacle) => return Some(UPGRADING.because(obstacle)),
    };
    let orders: Vec<_> = nodes
        .iter()
        .map(|it| upgrade(context, it, version))
        .collect();
    let mut outcomes = nodes.iter().zip(join_all(orders).await);
    let own = outcomes.find(|(it, _)| it.uid() == node.uid());
    let cause = match own.and_then(|(_, outcome)| outcome) {
        Some(CommandState::Failed(cause)) => cause,
        Some(CommandState::Done) => {
            change(context, node).map(|_| "it has its old program".to_owned())?
        }
        _ => return Some(UPGRADING.because(restarting(version))),
    };
    let message = format!(
        "it lacks version {version} of the protocol between legs; run `davit node upgrade`: {cause}"
    );
    Some(Reason::UpgradeFailed.because(message))
}

/// One that has failed is not tried again, since each attempt interrupts the node's I/O.
async fn upgrade(context: &Context, node: &StorageNode, version: u32) -> Option<CommandState> {
    let seen = report(context, node)?;
    let (from, to) = (seen.sidecar?.build, seen.agent_version);
    let purpose = format!("protocol/{}/{from}/{to}/{version}", node.uid()?);
    context
        .agents
        .command(node, NodeCommand::Upgrade, &purpose)
        .await
}

/// The nodes of its cluster that are to restart now, or what they wait for.
fn due(
    context: &Context,
    node: &StorageNode,
    version: u32,
) -> Result<Vec<Arc<StorageNode>>, String> {
    let cluster = context.cluster_of(node);
    let mut nodes = cluster.map_or_else(Vec::new, |it| context.nodes_of(&it));
    nodes.retain(|it| it.uuid().is_some() && !is_deleted(&**it) || it.uid() == node.uid());
    let members: Vec<_> = nodes.iter().map(|it| member(context, it)).collect();
    if let Some(obstacle) = obstacle(&members, version) {
        return Err(obstacle);
    }
    let changing = (nodes.into_iter().zip(members)).filter(|(_, it)| it.change().is_some());
    Ok(changing.map(|(node, _)| node).collect())
}

fn member(context: &Context, node: &StorageNode) -> Member {
    let (name, seen) = (node.name_any(), report(context, node));
    let running = seen.as_ref().and_then(sidecar_protocol);
    if context.options.external_agents {
        return Member {
            name,
            running,
            next: seen.as_ref().map(agent_protocol),
            is_ready: node.active_ops().is_none() && seen.is_some_and(|it| !it.frozen),
        };
    }
    let next = wanted_image(context, node).and_then(|image| protocol_of_image(context, &image));
    let (running, is_ready) = match old_pod(context, node) {
        Some(pod) => (
            running,
            seen.is_some() && (running == next || goes_with_all(context, node, &pod)),
        ),
        // A new sidecar that cannot start stops the upgrade of those that still serve.
        None => {
            let has_failed = |it: &api::Node| {
                it.status == NodeStatus::Failed && settled_pod(context, node).is_some()
            };
            (None, seen.is_some_and(|it| !has_failed(&it)))
        }
    };
    Member {
        name,
        running,
        next,
        is_ready,
    }
}

fn wanted_image(context: &Context, node: &StorageNode) -> Option<String> {
    let set = context.set_of(node)?;
    Some(Images::of(context, &set).sidecar(node).to_owned())
}

/// One with another image than it should have.
fn old_pod(context: &Context, node: &StorageNode) -> Option<Arc<Pod>> {
    let image = wanted_image(context, node)?;
    let pod = context.pods.beside(node, &pod_name(node));
    pod.filter(|pod| !is_deleted(&**pod) && !runs_image(pod, &image))
}

/// One whose launcher has answered, so that the node's report is about it.
fn settled_pod(context: &Context, node: &StorageNode) -> Option<Arc<Pod>> {
    let pod = context.pods.beside(node, &pod_name(node));
    pod.filter(|pod| !is_deleted(&**pod) && pod.annotations().contains_key(PREPARED_FOR))
}

/// An image tells its version only by running, as an agent or as a sidecar. So one that is named
/// only for sidecars goes to one node in the usual way, and the rest then follow together.
fn protocol_of_image(context: &Context, image: &str) -> Option<u32> {
    context.nodes.all().iter().find_map(|node| {
        let (set, seen) = (context.set_of(node)?, report(context, node)?);
        if agents::runs_on(context, &set, &node.spec.worker_node, image) {
            return Some(agent_protocol(&seen));
        }
        let serves = matches!(seen.status, NodeStatus::Online | NodeStatus::Suspended);
        settled_pod(context, node).filter(|pod| serves && runs_image(pod, image))?;
        sidecar_protocol(&seen)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(running: Option<u32>, next: Option<u32>, is_ready: bool) -> Member {
        Member {
            name: "other".to_owned(),
            running,
            next,
            is_ready,
        }
    }

    #[test]
    fn only_a_known_difference_is_a_change_in_either_direction() {
        let change = |running, next| member(running, next, true).change();
        assert_eq!(change(Some(1), Some(2)), Some(2));
        assert_eq!(change(Some(3), Some(2)), Some(2));
        assert_eq!(change(Some(2), Some(2)), None);
        assert_eq!([change(None, Some(2)), change(Some(1), None)], [None; 2]);
    }

    #[test]
    fn none_goes_until_each_is_ready_for_the_same_version_or_has_gone_ahead() {
        let cause = |other| {
            let text = obstacle(&[member(Some(1), Some(2), true), other], 2)?;
            Some(text.split_once("; other ")?.1.to_owned())
        };
        for running in [Some(1), Some(2), None] {
            assert_eq!(cause(member(running, Some(2), true)), None);
        }
        let unready = Some("is not ready for that".to_owned());
        assert_eq!(cause(member(Some(1), Some(2), false)), unready);
        assert_eq!(cause(member(Some(1), None, true)), unready);
        assert_eq!(
            cause(member(Some(1), Some(1), true)).unwrap(),
            "is to run version 1"
        );
    }
}
