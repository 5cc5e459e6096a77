//! StorageNodeOps. The node's `activeOpsRef` is the lock that lets one run at a time.
//!
//! Most actions are one [`command`]. [`remove`] and [`migrate`] have several steps.

mod command;
mod migrate;
mod observe;
mod remove;
mod status;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::Outcome;
use davit_policy::node::CommandState;
use davit_policy::node_ops::{NodeAction, OpsSubPhase};
use davit_resources::{OpsPhase, StorageNode, StorageNodeOps, StorageNodeOpsStatus};
use kube::ResourceExt;

use crate::actions::removal;
use crate::agents::Subject;
use crate::runtime::{
    Draft, Error, Reconciler, Result, Trigger, conditions, is_deleted, one_time, refers, trigger,
};
use crate::state::Context;
use observe::Operation;
use status::UNCHANGED;

/// For caches and reports that are about to catch up.
const SHORTLY: Outcome = Outcome::Requeue(Duration::from_millis(100));

pub struct NodeOperations(pub Arc<Context>);

impl Reconciler<StorageNodeOps> for NodeOperations {
    /// Deadlines and the agents' volumes are no triggers.
    const RETRY: Duration = Self::POLL;

    fn triggers(&self) -> Vec<Trigger<StorageNodeOps>> {
        let context = &self.0;
        let tasks =
            (context.agents).changes_to(|it| matches!(it, Subject::Task | Subject::Connection));
        let running =
            |context: &Context| (context.ops).filter(|it| it.phase() == Some(OpsPhase::Running));
        vec![
            trigger(context, context.volumes.changes(), move |it, _| running(it)),
            trigger(context, context.migrations.changes(), move |it, _| {
                running(it)
            }),
            trigger(context, context.nodes.changes(), |it, node| queue(it, node)),
            trigger(context, tasks, |context, change| {
                let mut all = context.ops.filter(|it| it.target_worker() == change.worker);
                let nodes = context.nodes_on(&change.worker);
                all.extend(nodes.iter().filter_map(|it| context.active_operation(it)));
                all
            }),
        ]
    }

    async fn reconcile(&self, ops: Arc<StorageNodeOps>) -> Result<Outcome> {
        let (context, end) = (&*self.0, ops.phase().filter(|_| ops.has_ended()));
        let ops = one_time::mark(&context.ops, &ops, ops.status.is_some(), end).await?;
        if end.is_some() {
            return Ok(Outcome::Done);
        }
        let mut draft = Draft::new(&context.ops, ops);
        let (ops, status) = (&draft.object, &mut draft.status);
        status.observed_generation = ops.metadata.generation;
        if let Some(outcome) = refusal(ops, status) {
            status::record(status, &outcome);
            return status::store(context, draft, None).await.map(|()| outcome);
        }

        // One that has lost its lock midway is looking at a successor of the same name.
        let namespace = ops.namespace().unwrap_or_default();
        let name = &ops.spec.storage_node_ref;
        let node = (context.nodes.get(&namespace, name))
            .filter(|it| status.sub_phase.is_none() || it.active_ops() == Some(&ops.name_any()));
        let cluster = node.as_ref().and_then(|it| context.cluster_of(it));
        if cluster.is_some_and(|it| !context.all_agents_tried(&it)) {
            return Ok(SHORTLY);
        }
        let outcome = match &node {
            Some(node) => run(&Operation { context, ops, node }, status).await?,
            None if status.sub_phase == Some(OpsSubPhase::Removing) => {
                status::succeed(status, "the node is gone")
            }
            None => Outcome::aborted(format!("this namespace has no StorageNode {name:?}")),
        };
        status::record(status, &outcome);

        let affected = || {
            let node = context.nodes.get(&namespace, name);
            let cluster = node.as_ref().and_then(|it| context.cluster_of(it));
            (cluster, Vec::from_iter(node))
        };
        if outcome.has_ended() && !context.statuses_are_current(affected).await {
            return Ok(SHORTLY);
        }
        if status.phase.is_some() {
            status::store(context, draft, node.as_deref()).await?;
        }
        Ok(outcome)
    }
}

/// How an operation ends that must not be run.
fn refusal(ops: &StorageNodeOps, status: &mut StorageNodeOpsStatus) -> Option<Outcome> {
    if let Some(earlier) = one_time::earlier_run(ops) {
        return Some(match earlier.outcome {
            Some(OpsPhase::Succeeded) => status::succeed(status, earlier.message()),
            _ => Outcome::aborted(earlier.message()),
        });
    }
    let has_started = status.phase == Some(OpsPhase::Running)
        && status.sub_phase != Some(OpsSubPhase::Validating);
    if has_started || removal::is_requested(ops) {
        return None;
    }
    let seconds = ops.spec.starting_deadline_seconds;
    let wait = status.message.as_deref();
    one_time::overdue(ops, seconds, wait, &conditions::now()).map(Outcome::aborted)
}

async fn run(op: &Operation<'_>, status: &mut StorageNodeOpsStatus) -> Result<Outcome> {
    if let Some(wait) = lock(op).await? {
        if status.phase == Some(OpsPhase::Running) {
            return Ok(status::unless_too_long(status, Outcome::waiting(wait)));
        }
        (status.phase, status.message) = (Some(OpsPhase::Pending), Some(wait));
        return Ok(UNCHANGED);
    }
    if let Some(outcome) = command::run(op, status).await {
        return Ok(status::unless_too_long(status, outcome));
    }
    let removes = op.ops.spec.action == NodeAction::Remove;
    let result = match removes {
        _ if is_deleted(op.ops) => Ok(UNCHANGED),
        true => remove::step(op, status).await,
        false => migrate::step(op, status).await,
    };
    let outcome = status::unless_overdue(status, result.or_else(Error::outcome)?);
    // A failure is stored only once the node is as it was found.
    let undoing = match outcome {
        Outcome::Failed(_) if removes => remove::undo(op, status).await?,
        Outcome::Failed(_) => migrate::undo(op, status).await,
        _ => None,
    };
    status::set_progressing(status, &outcome);
    Ok(match undoing {
        Some(CommandState::Running) => UNCHANGED,
        _ => outcome,
    })
}

/// Takes the lock when it is this operation's turn. Says what it waits for until it has it.
async fn lock(&Operation { context, ops, node }: &Operation<'_>) -> Result<Option<String>> {
    let name = ops.name_any();
    let first =
        (context.active_operation(node)).or_else(|| queue(context, node).into_iter().next());
    if let Some(other) = first.map(|it| it.name_any()).filter(|it| *it != name) {
        return Ok(Some(format!("waiting for the StorageNodeOps {other}")));
    }
    if node.active_ops() != Some(&name) {
        let Some(mut status) = node.status.clone().filter(|it| it.uuid.is_some()) else {
            return Ok(Some("waiting for the node to be added".to_owned()));
        };
        status.active_ops_ref = Some(name);
        context.nodes.set_status(node, &status).await?;
    }
    Ok(None)
}

/// The node's operations that have not ended, the oldest first.
fn queue(context: &Context, node: &StorageNode) -> Vec<Arc<StorageNodeOps>> {
    let mut all = (context.ops)
        .filter(|ops| refers(ops, &ops.spec.storage_node_ref, node) && !ops.has_ended());
    all.sort_by_key(|ops| (ops.creation_timestamp(), ops.name_any()));
    all
}
