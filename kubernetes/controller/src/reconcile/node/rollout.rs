//! Replacing the pods of a cluster's nodes, one at a time.

use std::sync::Arc;

use davit_client::routes;
use davit_policy::Reason;
use davit_policy::node::{StopKind, is_sound, waits_for_peers};
use davit_resources::StorageNode;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use tokio::sync::Mutex;

use super::Target;
use crate::names;
use crate::runtime::{Result, UnlessAbsent, is_deleted};
use crate::state::Context;
use crate::state::pods::is_prepared;

static TAKING_TURN: Mutex<()> = Mutex::const_new(());

/// Why the node's pod must stay for now, by the caches and reports.
pub fn blocker(context: &Context, node: &StorageNode) -> Option<String> {
    let is_unsound = |peer: &&Arc<StorageNode>| {
        let has_pod = context.pod_of(peer).is_some_and(|it| is_prepared(&it));
        matches!(
            peer.unconfigured_because(),
            Some(Reason::Changing | Reason::ChangeFailed)
        ) || !is_sound(context.node_report(peer).as_ref(), has_pod)
    };
    peers(context, node).iter().find(is_unsound).map(waits_for)
}

/// Deletes the pod if it is its turn, by what is true now. Either way, says what it waits for.
pub async fn replace_pod(target: &Target<'_>, pod: &Pod) -> Result<String> {
    let Target { context, node, .. } = *target;
    let _taking_turn = TAKING_TURN.lock().await;
    let pods = context.api_beside::<Pod>(node);
    for peer in peers(context, node) {
        // In this order, since a new pod shows that the old sidecar is gone.
        let its_pod = pods.get_opt(&names::pod_name(&peer)).await?;
        let Some(agent) = context.agents.connected(&peer.spec.worker_node) else {
            return Ok(waits_for(&peer));
        };
        let state = agent.send(routes::get_node(&names::agent_node(&peer)));
        let state = state.await.unless_absent()?;
        if !is_sound(state.as_ref(), its_pod.as_ref().is_some_and(is_prepared)) {
            return Ok(waits_for(&peer));
        }
    }
    if let Some(blocker) = target.request_stop(StopKind::Rolling) {
        return Ok(format!(
            "its pod will be replaced once its mirrors allow: {blocker}"
        ));
    }
    context.pods.delete(pod).await?;
    Ok("its pod is being replaced".to_owned())
}

/// The nodes that must be sound first.
fn peers(context: &Context, node: &StorageNode) -> Vec<Arc<StorageNode>> {
    let waits = waits_for_peers(context.node_report(node).as_ref());
    let mut peers = context.peers_of(node);
    peers.retain(|it| waits && !is_deleted(&**it));
    peers.sort_by_key(|peer| peer.name_any());
    peers
}

fn waits_for(peer: &Arc<StorageNode>) -> String {
    let peer = peer.name_any();
    format!("its pod will be replaced once {peer} is online, with no failed drive or change")
}
