//! A node's way to another worker. Once a `migrate` operation has stored `status.transfer`, the
//! node goes there with or without that operation, and its set follows.

use davit_api::TerminationPolicy;
use davit_policy::{Cause, Reason};
use davit_resources::{StorageNode, Transfer};
use serde_json::json;

use super::removal;
use crate::agents::{Agent, CallError};
use crate::names;
use crate::reconcile::workloads;
use crate::runtime::error::Error;
use crate::state::Context;

pub fn of(node: &StorageNode) -> Option<&Transfer> {
    node.status.as_ref()?.transfer.as_ref()
}

/// It is still on its old worker.
pub fn departure(node: &StorageNode) -> Option<&Transfer> {
    of(node).filter(|it| it.to != node.spec.worker_node)
}

/// Its new agent is yet to have it.
pub fn is_arriving(node: &StorageNode) -> bool {
    of(node).is_some_and(|it| it.to == node.spec.worker_node && !it.arrived)
}

/// The node as it will be on its new worker.
pub fn moved(node: &StorageNode, transfer: &Transfer) -> StorageNode {
    let mut node = node.clone();
    node.spec.worker_node.clone_from(&transfer.to);
    if !transfer.pcie_allow_list.is_empty() {
        let overrides = node.spec.overrides.get_or_insert_default();
        (overrides.pcie_allow_list).clone_from(&transfer.pcie_allow_list);
    }
    node.status.get_or_insert_default().transfer = Some(transfer.clone());
    node
}

/// Takes the node off its old worker and names the new one, or says what that waits for.
pub async fn depart(
    context: &Context,
    node: &StorageNode,
    transfer: &Transfer,
    agent: Result<&Agent, &Cause>,
) -> Result<Option<Cause>, Error> {
    match agent {
        Ok(agent) => {
            // Legs that are rebuilt must not come back from these drives, should the node return.
            let policy = match transfer.adopts {
                true => TerminationPolicy::Retain,
                false => TerminationPolicy::WipeOut,
            };
            match removal::delete(agent, node, policy).await {
                Err(Error::Agent(CallError::Refused(problem))) => {
                    return Ok(Some(Reason::RemovalFailed.because(problem)));
                }
                outcome => outcome?,
            }
            if !context.options.external_agents {
                workloads::release_node(context, node).await?;
            }
        }
        Err(obstacle) if context.is_worker_ready(&transfer.from) => {
            return Ok(Some(obstacle.clone()));
        }
        Err(_) => workloads::forget_node(context, node).await?,
    }
    let mut patch = json!({"spec": moved(node, transfer).spec});
    patch["metadata"] = json!({"labels": {names::WORKER_LABEL: names::label_value(&transfer.to)}});
    context.nodes.merge(node, patch).await?;
    Ok(None)
}
