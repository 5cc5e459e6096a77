//! Whose pod may be replaced. Nothing is stored: a node goes only while every other node of its
//! cluster is well, so one that does not come back holds up the rest, until its own pod is mended.

use std::sync::Arc;

use davit_api::{self as api, DriveStatus, NodeStatus};
use davit_client::Method;
use davit_resources::StorageNode;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::api::{DeleteParams, Preconditions};
use tokio::sync::Mutex;

use super::api_beside;
use super::manifests::pod_name;
use crate::names;
use crate::reconcile::cluster::rolling;
use crate::reconcile::node::{CHANGING, FAILED, report};
use crate::runtime::error::{Error, UnlessAbsent};
use crate::runtime::object::is_deleted;
use crate::state::Context;

/// On a pod whose launcher has answered: the fingerprint of all that was last found to fit it.
pub const PREPARED_FOR: &str = "davit.internal/prepared-for";

static TAKING_TURN: Mutex<()> = Mutex::const_new(());

/// Why the node's pod must stay for now, by what was last heard.
pub fn obstacle(context: &Context, node: &StorageNode) -> Option<String> {
    let unwell = |peer: &&Arc<StorageNode>| {
        let pod = context.pods.beside(&***peer, &pod_name(peer));
        matches!(peer.unconfigured_because(), Some(CHANGING | FAILED))
            || !is_well(pod.as_deref(), report(context, peer).as_ref())
    };
    peers(context, node).iter().find(unwell).map(waits_for)
}

/// Deletes the pod if it is its turn, by what is true now. Either way, says what it waits for.
pub async fn retire(context: &Context, node: &StorageNode, pod: &Pod) -> Result<String, Error> {
    let _taking_turn = TAKING_TURN.lock().await;
    let pods = api_beside::<Pod>(context, node);
    for peer in peers(context, node) {
        // In this order, since a new pod shows that the old sidecar is gone.
        let its_pod = pods.get_opt(&pod_name(&peer)).await?;
        let Some(agent) = context.agents.connected(&peer.spec.worker_node) else {
            return Ok(waits_for(&peer));
        };
        let path = format!("/v1/nodes/{}", names::agent_node(&peer));
        let state = agent.call(Method::GET, &path, None).await.unless_absent()?;
        if !is_well(its_pod.as_ref(), state.as_ref()) {
            return Ok(waits_for(&peer));
        }
    }
    if let Some(obstacle) = rolling::obstacle(context, node) {
        return Ok(format!(
            "its pod will be replaced once its mirrors allow: {obstacle}"
        ));
    }
    delete(context, pod).await?;
    Ok("its pod is being replaced".to_owned())
}

/// That very pod, and no successor of the same name.
pub async fn delete(context: &Context, pod: &Pod) -> Result<(), Error> {
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: pod.uid(),
        resource_version: None,
    });
    let (pods, name) = (api_beside::<Pod>(context, pod), pod.name_any());
    pods.delete(&name, &params).await.unless_absent().map(drop)
}

/// The nodes that must be well first. There are none for a node that has no I/O to lose.
fn peers(context: &Context, node: &StorageNode) -> Vec<Arc<StorageNode>> {
    let is_down = |it: api::Node| matches!(it.status, NodeStatus::Offline | NodeStatus::Failed);
    let cluster = context.cluster_of(node);
    let Some(cluster) = cluster.filter(|_| !report(context, node).is_none_or(is_down)) else {
        return Vec::new();
    };
    let mut peers = context.nodes_of(&cluster);
    peers.retain(|peer| {
        let was_added = peer.status.as_ref().is_some_and(|it| it.uuid.is_some());
        was_added && peer.uid() != node.uid() && !is_deleted(&**peer)
    });
    peers.sort_by_key(|peer| peer.name_any());
    peers
}

/// One that was shut down on purpose counts as well, if its pod is.
fn is_well(pod: Option<&Pod>, node: Option<&api::Node>) -> bool {
    let is_settled = |pod: &Pod| !is_deleted(pod) && pod.annotations().contains_key(PREPARED_FOR);
    let is_as_wished = |node: &api::Node| match node.status {
        NodeStatus::Online | NodeStatus::Suspended => {
            (node.drives.iter()).all(|drive| drive.status != DriveStatus::Failed)
        }
        status => status == NodeStatus::Offline,
    };
    pod.is_some_and(is_settled) && node.is_some_and(is_as_wished)
}

fn waits_for(peer: &Arc<StorageNode>) -> String {
    let peer = peer.name_any();
    format!("its pod will be replaced once {peer} is online, with no failed drive or change")
}
