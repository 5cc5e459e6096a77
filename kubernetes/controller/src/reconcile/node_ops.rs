//! StorageNodeOps. The node's `activeOpsRef` is the lock that lets one run at a time.

pub mod blockers;
mod evacuation;
mod holdings;
pub mod migrate;
pub mod progress;
mod remove;
mod request;
mod stages;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{VolumeStatus, wire_name};
use davit_policy::Outcome;
use davit_resources::{
    NodeAction, NodeState, OpsPhase, OpsSubPhase, StorageCluster, StorageNode, StorageNodeOps,
    StorageNodeOpsStatus, VolumeState,
};
use futures_util::StreamExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use uuid::Uuid;

use crate::agents::{CommandState, NodeCommand, STEP_LIMIT, Subject};
use crate::names;
use crate::reconcile::node::stopping;
use crate::reconcile::volumes::relocation;
use crate::reconcile::{cluster, node_set};
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::one_time;
use crate::runtime::runner::{self, trigger};
use crate::state::Context;
use holdings::Holdings;
use progress::{Seen, has_ended};
pub use request::{forget_removal, removal_name, request_removal};
use stages::{PROGRESSING, Verdict, WAITING};

/// For the deadline, for volumes that return, and to keep a node's mirrors doing without it.
const POLL: Duration = Duration::from_secs(1);

pub async fn run(context: Arc<Context>) {
    let tasks = (context.agents.changes())
        .filter(|change| ready(matches!(change.subject, Subject::Task | Subject::Link)));
    let running =
        |context: &Context| (context.ops).filter(|it| phase(it) == Some(OpsPhase::Running));
    let triggers = vec![
        trigger(&context, context.volumes.changes(), move |it, _| {
            running(it)
        }),
        trigger(&context, context.migrations.changes(), move |it, _| {
            running(it)
        }),
        trigger(&context, context.nodes.changes(), |context, node| {
            queue(context, node)
        }),
        trigger(&context, tasks, |context, change| {
            let nodes = context.nodes_on(&change.worker);
            let mut all: Vec<_> = nodes.iter().filter_map(|it| holder(context, it)).collect();
            let is_target =
                |it: &StorageNodeOps| it.spec.target_worker_node.as_ref() == Some(&change.worker);
            all.extend(context.ops.filter(is_target));
            all
        }),
    ];
    runner::run_fn(&context, &context.ops, triggers, reconcile).await;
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

async fn reconcile(ops: Arc<StorageNodeOps>, context: Arc<Context>) -> Result<Outcome, Error> {
    let outcome = phase(&ops).filter(|it| has_ended(Some(*it)));
    let ops = Arc::new(one_time::mark(&context.ops, &ops, ops.status.is_some(), outcome).await?);
    if outcome.is_some() {
        return Ok(Outcome::Done);
    }
    let (mut status, now) = (ops.status.clone().unwrap_or_default(), conditions::now());
    status.observed_generation = ops.metadata.generation;
    if let Some(verdict) = refusal(&ops, &now) {
        verdict.record(&mut status, &now);
        store(&context, &ops, status, None).await?;
        return Ok(Outcome::Done);
    }
    // One that has lost its lock midway is looking at a successor of the same name.
    let node = context.nodes.beside(&*ops, &ops.spec.storage_node_ref);
    let node =
        node.filter(|it| status.sub_phase.is_none() || it.active_ops() == Some(&ops.name_any()));
    let cluster = node.as_ref().and_then(|it| context.cluster_of(it));
    if (cluster.as_ref()).is_some_and(|it| !context.all_agents_tried(it)) {
        return Ok(Outcome::Requeue(POLL / 10));
    }
    let waiting = match &node {
        Some(node) => lock(&context, &ops, node).await?,
        None => None,
    };
    match (&node, waiting, progress::order(&ops.spec)) {
        (None, ..) if status.sub_phase == Some(OpsSubPhase::Removing) => {
            Verdict::Succeed("the node is gone".to_owned()).record(&mut status, &now);
        }
        (None, ..) => progress::advance(&ops.spec, &mut status, Seen::NoNode, &now),
        (_, Some(cause), _) => {
            progress::advance(&ops.spec, &mut status, Seen::Waiting(cause), &now)
        }
        (Some(node), None, Some(order)) => {
            let seen = send(&context, &ops, node, order).await;
            progress::advance(&ops.spec, &mut status, seen, &now);
        }
        (Some(node), None, None) => {
            let verdict = match cluster.as_deref().zip(node.id()) {
                Some((cluster, id)) => {
                    let (context, ops, status) = (&*context, &*ops, &mut status);
                    Pass {
                        context,
                        ops,
                        status,
                        cluster,
                        node,
                        id,
                    }
                    .step()
                    .await?
                }
                None => Verdict::Fail("the node's set or cluster is gone".to_owned()),
            };
            verdict.record(&mut status, &now);
        }
    }
    if has_ended(status.phase) && !may_end(&context, &ops).await {
        return Ok(Outcome::Requeue(POLL / 10));
    }
    if status.phase.is_some() {
        store(&context, &ops, status, node.as_deref()).await?;
    }
    Ok(Outcome::Requeue(POLL))
}

/// How one ends that is not to be run.
fn refusal(ops: &StorageNodeOps, now: &Time) -> Option<Verdict> {
    if let Some(earlier) = one_time::earlier_run(ops) {
        return Some(match earlier.outcome {
            Some(OpsPhase::Succeeded) => Verdict::Succeed(earlier.message()),
            _ => Verdict::Fail(earlier.message()),
        });
    }
    let status = ops.status.clone().unwrap_or_default();
    let has_started = status.phase == Some(OpsPhase::Running)
        && status.sub_phase != Some(OpsSubPhase::Validating);
    if has_started || request::is_requested(ops) {
        return None;
    }
    let seconds = ops.spec.starting_deadline_seconds;
    one_time::overdue(ops, seconds, status.message.as_deref(), now).map(Verdict::Fail)
}

/// Whoever sees an operation end reads the status of its node, set or cluster next.
async fn may_end(context: &Context, ops: &StorageNodeOps) -> bool {
    let _no_writes = context.status_writes.write().await;
    let node = context.nodes.beside(ops, &ops.spec.storage_node_ref);
    node.is_none_or(|node| {
        node_set::is_current_on(context, &node)
            && (context.cluster_of(&node)).is_none_or(|it| cluster::is_current(context, &it))
    })
}

async fn store(
    context: &Context,
    ops: &StorageNodeOps,
    mut status: StorageNodeOpsStatus,
    node: Option<&StorageNode>,
) -> Result<(), Error> {
    let (reason, message) = (
        wire_name(status.phase),
        status.message.clone().unwrap_or_default(),
    );
    let succeeded = status.phase == Some(OpsPhase::Succeeded);
    let (all, generation) = (&mut status.conditions, ops.metadata.generation);
    conditions::set(all, generation, READY, succeeded, &reason, &message);
    conditions::set_unless(all, generation, SUPPORTED, None);
    context.ops.set_status(ops, &status).await?;

    let old = ops.status.clone().unwrap_or_default();
    let text = format!(
        "{} {}: {message}",
        wire_name(ops.spec.action),
        ops.name_any()
    );
    let wait = conditions::changed(&old.conditions, &status.conditions, PROGRESSING);
    let warning = match status.phase {
        Some(OpsPhase::Failed) => Some("OpsFailed"),
        _ => (wait.map(|it| it.reason.as_str()))
            .filter(|it| ![PROGRESSING, WAITING.as_ref()].contains(it)),
    };
    if let Some(reason) = warning {
        context.warn(ops, reason, &text).await;
        if let Some(node) = node {
            context.warn(node, reason, &text).await;
        }
    }
    if let Some(reason) = stages::milestone(ops.spec.action, &old, &status) {
        context.note(ops, reason, &text).await;
        if let Some(node) = node {
            context.note(node, reason, &text).await;
        }
    }
    if succeeded {
        context.note(ops, "OpsSucceeded", &text).await;
    }
    Ok(())
}

/// Takes the lock when it is this operation's turn. Says what it waits for until it has it.
async fn lock(
    context: &Context,
    ops: &StorageNodeOps,
    node: &StorageNode,
) -> Result<Option<String>, Error> {
    let name = ops.name_any();
    let first = holder(context, node).or_else(|| queue(context, node).into_iter().next());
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

/// Sends the order once `Running` is stored, and the node's mirrors can do without it.
async fn send(
    context: &Context,
    ops: &StorageNodeOps,
    node: &StorageNode,
    order: NodeCommand,
) -> Seen {
    // A status from a restored etcd may be hours old, and the agent has forgotten the order by then.
    let started = ops.status.as_ref().and_then(|it| it.started_at.as_ref());
    let is_late = started.is_some_and(|it| conditions::age(it, &conditions::now()) >= STEP_LIMIT);
    let is_running = phase(ops) == Some(OpsPhase::Running) && !is_deleted(ops) && !is_late;
    let was_sent = (ops.status.as_ref()).is_some_and(|it| it.triggered == Some(true));
    let is_gentle = matches!(
        order,
        NodeCommand::Shutdown { force: false } | NodeCommand::Restart { force: false }
    );
    let obstacle = || {
        is_gentle
            .then(|| stopping::obstacle(context, node))
            .flatten()
    };
    if !was_sent && let Some(cause) = obstacle() {
        return Seen::Held(cause);
    }
    let purpose = ops.uid().unwrap_or_default();
    let outcome = match is_running && !node.is_removed() {
        true => context.agents.command(node, order, &purpose).await,
        false => None,
    };
    if outcome == Some(CommandState::Running) {
        // A hook may keep it up for long.
        obstacle();
    }
    Seen::Locked {
        state: node.state().unwrap_or(NodeState::Unknown),
        outcome,
        absent_volumes: absent_volumes(context, node),
    }
}

/// One look at an operation with several steps, which has its node's lock.
struct Pass<'a> {
    context: &'a Context,
    ops: &'a StorageNodeOps,
    /// As it will be stored.
    status: &'a mut StorageNodeOpsStatus,
    cluster: &'a StorageCluster,
    node: &'a StorageNode,
    id: Uuid,
}

impl Pass<'_> {
    /// A failure is stored only once the node is as it was found.
    async fn step(mut self) -> Result<Verdict, Error> {
        let removes = self.ops.spec.action == NodeAction::Remove;
        let verdict = match removes {
            _ if is_deleted(self.ops) => Verdict::Hold,
            true => self.remove().await?,
            false if self.node.is_removed() => Verdict::Fail("the node is removed".to_owned()),
            false => self.migrate().await?,
        };
        let verdict = verdict.unless_overdue(self.status, &conditions::now());
        let undoing = match verdict {
            Verdict::Fail(_) if removes => self.undo_removal().await?,
            Verdict::Fail(_) => self.undo_migration().await,
            _ => None,
        };
        Ok(match undoing {
            Some(CommandState::Running) => Verdict::Hold,
            _ => verdict,
        })
    }

    async fn order(&self, order: NodeCommand) -> Option<CommandState> {
        let purpose = self.ops.uid().unwrap_or_default();
        self.context
            .agents
            .command(self.node, order, &purpose)
            .await
    }

    fn holdings(&self) -> Holdings {
        Holdings::of(self.context, self.cluster, self.node, self.id)
    }
}

fn absent_volumes(context: &Context, node: &StorageNode) -> Vec<String> {
    let Some(agent) = context.agents.get(&node.spec.worker_node) else {
        return Vec::new();
    };
    let behind = context.volumes.filter(|it| {
        let state = it.status.as_ref().and_then(|it| it.state);
        relocation::head(it) == node.id() && state == Some(VolumeState::Offline)
    });
    let (report, name) = (agent.report(), names::agent_node(node));
    let absent = (report.volumes.values())
        .filter(|volume| volume.node == name && volume.status != VolumeStatus::Online);
    let absent: Vec<_> = absent
        .map(|it| format!("{} ({})", it.name, wire_name(it.status)))
        .collect();
    match absent.is_empty() {
        // Their objects have to say so too.
        true => behind.iter().map(|it| it.name_any()).collect(),
        false => absent,
    }
}
