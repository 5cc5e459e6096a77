//! Taking a node off its host.

use std::time::Duration;

use davit_api::{Node, TerminationPolicy};
use davit_client::Method;
use davit_policy::{Cause, Reason};
use davit_resources::StorageNode;
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;

use super::{HANDING_OVER, stopping};
use crate::actions::teardown::{self, Scope};
use crate::agents::{Agent, CallError, STEP_LIMIT};
use crate::names;
use crate::reconcile::{node_ops, workloads};
use crate::runtime::error::{Error, UnlessAbsent};
use crate::runtime::object::is_deleted;
use crate::state::Context;

pub const HOLDS_VOLUMES: Reason = Reason::HoldsVolumes;
/// The agents' pods, and our rights in their namespace, go with it.
const NAMESPACE_LIMIT: Duration = Duration::from_secs(20);

fn policy(context: &Context, node: &StorageNode) -> TerminationPolicy {
    let given = context
        .cluster_of(node)
        .and_then(|it| it.spec.termination_policy);
    given.unwrap_or(TerminationPolicy::Retain)
}

pub fn protection(context: &Context, node: &StorageNode) -> Option<Cause> {
    let message = "the cluster's `terminationPolicy` is DoNotTerminate";
    (node.uuid().is_some() && policy(context, node) == TerminationPolicy::DoNotTerminate)
        .then(|| Reason::TerminationRefused.because(message))
}

/// Why the node must stay. Its volumes keep it, unless its whole set is going and they stay on
/// the drives.
pub fn irreplaceable(context: &Context, node: &StorageNode) -> Option<Cause> {
    let worker = &node.spec.worker_node;
    if let Some(obstacle) = protection(context, node) {
        return Some(obstacle);
    }
    let set_is_going = context.set_of(node).is_none_or(|set| is_deleted(&*set));
    if set_is_going && policy(context, node) != TerminationPolicy::WipeOut {
        return None;
    }
    let name = names::agent_node(node);
    let holds_data = match context.agents.connected(worker) {
        Some(agent) => {
            let report = agent.report();
            report.volumes.values().any(|it| it.node == name)
                || report.snapshots.values().any(|it| it.node == name)
        }
        None => {
            let resources = node.status.as_ref().and_then(|it| it.resources.as_ref());
            context.workers.get("", worker).is_some()
                && resources.is_some_and(|it| it.volumes > Some(0))
        }
    };
    holds_data.then(|| {
        let until = match set_is_going {
            true => "its volumes and snapshots are deleted".to_owned(),
            false => format!(
                "the StorageNodeOps {} has emptied it",
                node_ops::removal_name(node)
            ),
        };
        let message = format!("{} on {worker} stays until {until}", node.name_any());
        HOLDS_VOLUMES.because(message)
    })
}

/// Says what it waits for, if the node is not gone.
pub async fn remove(
    context: &Context,
    node: &StorageNode,
    agent: Result<&Agent, &Cause>,
) -> Result<Option<Cause>, Error> {
    if let Some(cause) = teardown_of(context, node).await? {
        return tear_down(context, node, agent, cause).await.map(|()| None);
    }
    if let Some(operation) = node.active_ops().filter(|_| !node.is_removed()) {
        let message = format!("waiting for the StorageNodeOps {operation}");
        return Ok(Some(Reason::Deleting.because(message)));
    }
    if let Some(obstacle) = irreplaceable(context, node) {
        return Ok(Some(obstacle));
    }
    let has_worker = context.workers.get("", &node.spec.worker_node).is_some();
    let agent = match agent {
        Ok(agent) => agent,
        Err(obstacle) if node.was_posted() && has_worker => return Ok(Some(obstacle.clone())),
        Err(_) => return workloads::forget_node(context, node).await.map(|()| None),
    };
    if let Some(cause) = stopping::before_deletion(context, node) {
        return Ok(Some(HANDING_OVER.because(cause)));
    }
    match delete(agent, node, policy(context, node)).await {
        Err(Error::Agent(CallError::Refused(problem))) => {
            return Ok(Some(Reason::RemovalFailed.because(problem)));
        }
        outcome => outcome?,
    }
    if !context.options.external_agents {
        workloads::release_node(context, node).await?;
    }
    Ok(None)
}

async fn teardown_of(context: &Context, node: &StorageNode) -> Result<Option<Scope>, Error> {
    match (teardown::scope(context, node).await?, context.set_of(node)) {
        (None, Some(set)) if is_deleted(node) => teardown::scope(context, &*set).await,
        (cause, _) => Ok(cause),
    }
}

/// Frees the host if that is allowed and can still be done. The data stays under every policy.
async fn tear_down(
    context: &Context,
    node: &StorageNode,
    agent: Result<&Agent, &Cause>,
    cause: Scope,
) -> Result<(), Error> {
    if context.cluster_of(node).is_none() || protection(context, node).is_some() {
        return Ok(());
    }
    let freed = async {
        let Ok(agent) = agent else {
            return workloads::forget_node(context, node).await;
        };
        delete(agent, node, TerminationPolicy::Retain).await?;
        match context.options.external_agents {
            true => Ok(()),
            false => workloads::release_node(context, node).await,
        }
    };
    let limit = match cause {
        Scope::Namespace => NAMESPACE_LIMIT,
        Scope::Crd => STEP_LIMIT,
    };
    match freed.await {
        Err(error) if teardown::time_since_deletion(node) >= limit => {
            context.warn(node, "HostNotFreed", error.to_string()).await;
            Ok(())
        }
        outcome => outcome,
    }
}

pub async fn delete(
    agent: &Agent,
    node: &StorageNode,
    wished: TerminationPolicy,
) -> Result<(), Error> {
    let path = format!("/v1/nodes/{}", names::agent_node(node));
    let found = agent.call::<Node>(Method::GET, &path, None).await;
    let Some(Node { mut spec, uuid, .. }) = found.unless_absent()? else {
        return Ok(());
    };
    // Only the drives that this object stood for are ever erased.
    let erases = wished == TerminationPolicy::WipeOut && node.uuid() == Some(&uuid.to_string());
    let policy = if erases {
        wished
    } else {
        TerminationPolicy::Retain
    };
    if spec.termination_policy != policy {
        spec.termination_policy = policy;
        let IgnoredAny = agent.call(Method::PUT, &path, Some(&json!(spec))).await?;
    }
    // Only legs that their volumes have given up are left, and a client may still hold their paths.
    (agent.delete_in_spite_of_clients(&path).await).unless_absent()?;
    Ok(())
}
