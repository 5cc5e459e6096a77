//! Taking a node off its host: because it is deleted or removed, or because it migrates.

use std::time::Duration;

use davit_api::TerminationPolicy;
use davit_client::routes;
use davit_policy::node::{NodeState, STEP_LIMIT, StopKind, policy_on_agent};
use davit_policy::node_set::Transfer;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::StorageNode;
use kube::ResourceExt;
use serde_json::json;

use super::{Target, pod};
use crate::actions::teardown::{self, Scope};
use crate::actions::{pods, removal};
use crate::agents::{Agent, CallError};
use crate::names;
use crate::runtime::{Error, Result, UnlessAbsent, is_deleted};
use crate::state::Context;

/// The annotation that keeps a node removed when it is restored without status.
const WAS_REMOVED: &str = "davit.internal/removed";
/// The agents' pods, and our rights in their namespace, go with the namespace.
const NAMESPACE_LIMIT: Duration = Duration::from_secs(20);

/// Keeps [`WAS_REMOVED`] and the status in step. Says whether it has written anything.
pub async fn remember(context: &Context, node: &StorageNode) -> Result<bool> {
    let is_annotated = node.annotations().contains_key(WAS_REMOVED);
    if is_annotated && !node.is_removed() {
        let mut status = node.status.clone().unwrap_or_default();
        status.status = Some(NodeState::Removed);
        context.nodes.set_status(node, &status).await?;
    } else if !is_annotated && node.has_left() && !is_deleted(node) {
        context.nodes.annotate(node, WAS_REMOVED, "true").await?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

/// Stops with what it waits for, unless the node is gone from its host.
pub async fn remove(target: &Target<'_>) -> Result {
    let Target { context, node, .. } = *target;
    if node.unconfigured_because() == Some(Reason::Removed) {
        return Ok(());
    }
    let result = match teardown_scope(context, node).await? {
        Some(scope) => tear_down(target, scope).await,
        None => remove_in_order(target).await,
    };
    if let Err(Error::Stopped(outcome)) = &result {
        pod::keep(target).await?;
        if outcome.cause().map(|it| it.reason) == Some(Reason::HoldsVolumes) && !node.is_removed() {
            removal::request(context, node).await?;
        }
    }
    result
}

async fn remove_in_order(target: &Target<'_>) -> Result {
    let Target { context, node, .. } = *target;
    if let Some(operation) = node.active_ops().filter(|_| !node.is_removed()) {
        let message = format!("waiting for the StorageNodeOps {operation}");
        return Err(Reason::Deleting.because(message).into());
    }
    let observed = context.observe_deletion(node);
    if let Some(cause) = observed.blocker() {
        return Err(cause.into());
    }
    let has_worker = context.workers.get("", &node.spec.worker_node).is_some();
    let agent = match target.agent {
        Ok(agent) => agent,
        Err(cause) if node.was_posted() && has_worker => return Err(cause.clone().into()),
        Err(_) => return pods::forget(context, node).await,
    };
    if let Some(blocker) = target.request_stop(StopKind::Deletion) {
        return Err(Outcome::Waiting(Reason::HandingOver.because(blocker)).into());
    }
    let deleted = delete_on_agent(agent, node, observed.policy).await;
    deleted.map_err(|error| refusal_as(error, Outcome::Blocked))?;
    release(context, node).await
}

async fn teardown_scope(context: &Context, node: &StorageNode) -> Result<Option<Scope>> {
    match (teardown::scope(context, node).await?, context.set_of(node)) {
        (None, Some(set)) if is_deleted(node) => teardown::scope(context, &*set).await,
        (scope, _) => Ok(scope),
    }
}

/// Frees the host if that is allowed and can still be done. The data stays under every policy.
async fn tear_down(target: &Target<'_>, scope: Scope) -> Result {
    let Target { context, node, .. } = *target;
    if context.cluster_of(node).is_none() || context.observe_deletion(node).protection().is_some() {
        return Ok(());
    }
    let freed = async {
        let Ok(agent) = target.agent else {
            return pods::forget(context, node).await;
        };
        delete_on_agent(agent, node, TerminationPolicy::Retain).await?;
        release(context, node).await
    };
    let limit = match scope {
        Scope::Namespace => NAMESPACE_LIMIT,
        Scope::Crd => STEP_LIMIT,
    };
    match freed.await {
        Err(error) if teardown::time_since_deletion(node) >= limit => {
            context.warn(node, "HostNotFreed", error.to_string()).await;
            Ok(())
        }
        result => result,
    }
}

/// Takes the node off its old worker, and names the new one. Once a `migrate` operation has stored
/// `status.transfer`, this happens with or without that operation.
pub async fn leave_worker(target: &Target<'_>, transfer: &Transfer) -> Result {
    let Target { context, node, .. } = *target;
    match target.agent {
        Ok(agent) => {
            // Legs that are rebuilt must not come back from these drives, should the node return.
            let policy = match transfer.adopts {
                true => TerminationPolicy::Retain,
                false => TerminationPolicy::WipeOut,
            };
            let deleted = delete_on_agent(agent, node, policy).await;
            deleted.map_err(|error| refusal_as(error, Outcome::Waiting))?;
            release(context, node).await?;
        }
        Err(cause) if context.is_worker_ready(&transfer.from) => {
            return Err(Outcome::Waiting(cause.clone()).into());
        }
        Err(_) => pods::forget(context, node).await?,
    }
    let labels = json!({names::WORKER_LABEL: names::label_value(&transfer.to)});
    let patch = json!({"spec": node.moved(transfer).spec, "metadata": {"labels": labels}});
    context.nodes.merge(node, patch).await.map(drop)
}

async fn delete_on_agent(agent: &Agent, node: &StorageNode, desired: TerminationPolicy) -> Result {
    let name = names::agent_node(node);
    let Some(mut found) = agent.send(routes::get_node(&name)).await.unless_absent()? else {
        return Ok(());
    };
    let policy = policy_on_agent(desired, node.uuid() == Some(&found.uuid.to_string()));
    if found.spec.termination_policy != policy {
        found.spec.termination_policy = policy;
        (agent.send(routes::put_node(&name, &found.spec).ignore_response())).await?;
    }
    // Only legs that their volumes have given up are left, and a client may still hold their paths.
    (agent.delete_forcing(routes::delete_node(&name)).await).unless_absent()?;
    Ok(())
}

/// An agent's refusal is shown to the user. Any other error is only tried again.
fn refusal_as(error: Error, outcome: fn(Cause) -> Outcome) -> Error {
    match error {
        Error::Agent(CallError::Refused(problem)) => {
            outcome(Reason::RemovalFailed.because(problem)).into()
        }
        error => error,
    }
}

async fn release(context: &Context, node: &StorageNode) -> Result {
    match context.options.external_agents {
        true => Ok(()),
        false => pods::release(context, node).await,
    }
}
