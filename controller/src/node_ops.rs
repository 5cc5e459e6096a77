//! StorageNodeOps. The node's `activeOpsRef` is the lock that lets one run at a time.

mod progress;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{VolumeStatus, word};
use davit_resources::{NodeState, OpsPhase, StorageNode, StorageNodeOps};
use futures_util::StreamExt;
use kube::ResourceExt;

use crate::agents::Subject;
use crate::conditions::{self, READY, SUPPORTED};
use crate::context::{Context, is_deleted, refers};
use crate::error::Error;
use crate::names;
use crate::node::NodeExt;
use crate::runner::{self, Action, trigger};
use progress::{Seen, has_ended};

/// For the deadline, and for volumes that return.
const POLL: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    let tasks = (context.agents.changes())
        .filter(|change| ready(matches!(change.subject, Subject::Task | Subject::Link)));
    let triggers = vec![
        trigger(&context, context.nodes.changes(), |context, node| {
            queue(context, node)
        }),
        trigger(&context, tasks, |context, change| {
            let nodes = context.nodes_on(&change.worker);
            nodes.iter().filter_map(|it| holder(context, it)).collect()
        }),
    ];
    runner::run(&context, &context.ops, triggers, reconcile).await;
}

fn phase(ops: &StorageNodeOps) -> Option<OpsPhase> {
    ops.status.as_ref()?.phase
}

/// The node's operations that have not ended, the oldest first.
fn queue(context: &Context, node: &StorageNode) -> Vec<Arc<StorageNodeOps>> {
    let mut all = (context.ops)
        .filter(|ops| refers(ops, &ops.spec.storage_node_ref, node) && !has_ended(phase(ops)));
    all.sort_by_key(|ops| (ops.creation_timestamp(), ops.name_any()));
    all
}

/// A lock lapses when its operation ends or is deleted.
pub fn holder(context: &Context, node: &StorageNode) -> Option<Arc<StorageNodeOps>> {
    let ops = context.ops.beside(node, node.active_ops()?)?;
    (refers(&*ops, &ops.spec.storage_node_ref, node) && !has_ended(phase(&ops))).then_some(ops)
}

async fn reconcile(ops: Arc<StorageNodeOps>, context: Arc<Context>) -> Result<Action, Error> {
    if has_ended(phase(&ops)) {
        return Ok(Action::await_change());
    }
    let node = context.nodes.beside(&*ops, &ops.spec.storage_node_ref);
    let seen = match &node {
        Some(node) if progress::order(&ops.spec).is_some() => drive(&context, &ops, node).await?,
        _ => Seen::NoNode,
    };
    let (mut status, generation) = (
        ops.status.clone().unwrap_or_default(),
        ops.metadata.generation,
    );
    progress::advance(&ops.spec, &mut status, seen, &conditions::now());
    status.observed_generation = generation;
    let (reason, message) = (
        word(status.phase),
        status.message.clone().unwrap_or_default(),
    );
    let succeeded = status.phase == Some(OpsPhase::Succeeded);
    conditions::set(
        &mut status.conditions,
        generation,
        READY,
        succeeded,
        &reason,
        &message,
    );
    let unserved = conditions::unsupported(&[(progress::order(&ops.spec).is_none(), &message)]);
    conditions::judge(
        &mut status.conditions,
        generation,
        SUPPORTED,
        unserved.as_ref(),
    );
    context.ops.set_status(&ops, &status).await?;
    if !has_ended(status.phase) {
        return Ok(Action::requeue(POLL));
    }
    let text = format!("{} {}: {message}", word(ops.spec.action), ops.name_any());
    if succeeded {
        context.note(&*ops, "OpsSucceeded", &text).await;
    } else {
        context.warn(&*ops, "OpsFailed", &text).await;
        if let Some(node) = node {
            context.warn(&*node, "OpsFailed", &text).await;
        }
    }
    Ok(Action::await_change())
}

/// Takes the lock when it is this operation's turn, and sends the order once `Running` is stored.
async fn drive(context: &Context, ops: &StorageNodeOps, node: &StorageNode) -> Result<Seen, Error> {
    let name = ops.name_any();
    let first = holder(context, node).or_else(|| queue(context, node).into_iter().next());
    if let Some(other) = first.map(|it| it.name_any()).filter(|it| *it != name) {
        return Ok(Seen::Waiting(format!(
            "waiting for the StorageNodeOps {other}"
        )));
    }
    if node.active_ops() != Some(&name) {
        let Some(mut status) = node.status.clone().filter(|it| it.uuid.is_some()) else {
            return Ok(Seen::Waiting("waiting for the node to be added".to_owned()));
        };
        status.active_ops_ref = Some(name);
        context.nodes.set_status(node, &status).await?;
    }
    let is_running = phase(ops) == Some(OpsPhase::Running) && !is_deleted(ops);
    let outcome = match progress::order(&ops.spec).filter(|_| is_running) {
        Some(order) => {
            (context
                .agents
                .order(node, order, &ops.uid().unwrap_or_default()))
            .await
        }
        None => None,
    };
    Ok(Seen::Locked {
        state: node.state().unwrap_or(NodeState::Unknown),
        outcome,
        absent_volumes: absent_volumes(context, node),
    })
}

fn absent_volumes(context: &Context, node: &StorageNode) -> Vec<String> {
    let Some(agent) = context.agents.get(&node.spec.worker_node) else {
        return Vec::new();
    };
    let (report, name) = (agent.report(), names::agent_node(node));
    let absent = (report.volumes.values())
        .filter(|volume| volume.node == name && volume.status != VolumeStatus::Online);
    absent
        .map(|it| format!("{} ({})", it.name, word(it.status)))
        .collect()
}
