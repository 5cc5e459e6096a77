//! StorageNode: its agent is given its spec, and its status mirrors the agent's report.

mod provision;
mod removal;
mod status;
pub mod stopping;
pub mod transfer;
mod wish;

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{NodeDrive, NodeState, StorageNode, StorageNodeSpec, StorageNodeStatus};
use futures_util::StreamExt;
use kube::ResourceExt;
use serde_json::json;

use crate::agents::{Agent, Subject};
use crate::names;
use crate::reconcile::{node_ops, node_set, workloads};
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::state::Context;
use provision::{Next, Provisioner};
pub use removal::{HOLDS_VOLUMES, irreplaceable, protection};
use status::{STABLE, Sight};
pub use wish::{failure_domain, spec};

/// True when its agent has the spec that the objects call for.
pub const CONFIGURED: &str = "Configured";
pub const QUEUED: Reason = Reason::Queued;
const ADDING: Reason = Reason::Adding;
pub const CHANGING: Reason = Reason::Changing;
pub const FAILED: Reason = Reason::ChangeFailed;
/// It has left its cluster, and its agent no longer has it.
pub const REMOVED: Reason = Reason::Removed;
pub const UPGRADING: Reason = Reason::Upgrading;
const HANDING_OVER: Reason = Reason::HandingOver;
/// Reasons for which nobody needs to be warned.
const ROUTINE: [Reason; 9] = [
    REMOVED,
    HANDING_OVER,
    QUEUED,
    ADDING,
    CHANGING,
    UPGRADING,
    Reason::RestartQueued,
    Reason::Waiting,
    Reason::Deleting,
];

const FINALIZER: &str = "storage.simplyblock.io/storagenode-finalizer";
/// The annotation that keeps a node removed when it is restored without status.
const WAS_REMOVED: &str = "davit.internal/removed";
const RETRY: Duration = Duration::from_secs(10);
const SOON: Duration = Duration::from_secs(2);
/// Lets a burst of new volumes be counted in one write.
const PAUSE: Duration = Duration::from_millis(250);

pub fn serves(state: NodeState) -> bool {
    matches!(state, NodeState::Online | NodeState::Suspended)
}

/// What its agent says of it, if that is connected and has it.
pub fn report(context: &Context, node: &StorageNode) -> Option<davit_api::Node> {
    let agent = context.agents.connected(&node.spec.worker_node)?;
    let report = agent.report();
    report.nodes.get(&names::agent_node(node)).cloned()
}

pub trait NodeExt {} // TEMPORARY

pub async fn run(context: Arc<Context>) {
    let reports = context.agents.changes().filter(|change| {
        use Subject::{Link, Node, Vault};
        ready(matches!(change.subject, Link | Node(_) | Vault))
    });
    let triggers = vec![
        trigger(&context, reports, |context, it| {
            context.nodes_on(&it.worker)
        }),
        trigger(&context, context.workers.changes(), |context, worker| {
            context.nodes_on(&worker.name_any())
        }),
        trigger(&context, context.nodes.changes(), |context, node| {
            context.nodes_on(&node.spec.worker_node)
        }),
        trigger(&context, context.ops.changes(), |context, ops| {
            Vec::from_iter(context.nodes.beside(&**ops, &ops.spec.storage_node_ref))
        }),
        trigger(&context, context.pods.changes(), workloads::nodes_of_pod),
        trigger_all(&context.nodes, context.control_planes.changes()),
        trigger_all(&context.nodes, context.sets.changes()),
        trigger_all(&context.nodes, context.clusters.changes()),
    ];
    let provisioner = Arc::new(Provisioner::default());
    let reconcile = move |node, context| reconcile(node, context, provisioner.clone());
    runner::run_fn(&context, &context.nodes, triggers, reconcile).await;
}

async fn reconcile(
    node: Arc<StorageNode>,
    context: Arc<Context>,
    provisioner: Arc<Provisioner>,
) -> Result<Outcome, Error> {
    let Some(agent) = agent(&context, &node).transpose() else {
        return Ok(Outcome::Done);
    };
    let agent = agent.as_deref();
    if node.annotations().contains_key(WAS_REMOVED) && !node.is_removed() {
        let mut status = node.status.clone().unwrap_or_default();
        status.status = Some(NodeState::Removed);
        context.nodes.set_status(&node, &status).await?;
        return Ok(Outcome::Done);
    }
    if node.has_left() && !is_deleted(&*node) && !node.annotations().contains_key(WAS_REMOVED) {
        let patch = json!({"metadata": {"annotations": {WAS_REMOVED: "true"}}});
        context.nodes.merge(&node, patch).await?;
        return Ok(Outcome::Done);
    }
    if is_deleted(&*node) || node.is_removed() {
        return retire(&context, &node, agent).await;
    }
    if let Some(transfer) = transfer::departure(&node) {
        if let Some(obstacle) = transfer::depart(&context, &node, transfer, agent).await? {
            publish(&context, &node, agent, &obstacle).await?;
        }
        return Ok(Outcome::Requeue(SOON));
    }
    let node = context.nodes.add_finalizer(&node, FINALIZER).await?;
    let next = match agent {
        Ok(agent) => provisioner.next(&context, &node, agent).await,
        Err(_) if node.uuid().is_some() => Ok(Next::Hold),
        Err(obstacle) => Ok(obstacle.clone().into()),
    };
    let underway = match node.uuid() {
        None => ADDING.because("its agent is adding it"),
        Some(_) => CHANGING.because("its agent is changing it"),
    };
    let verdict = match &next {
        Ok(Next::Rest) => Some(None),
        Ok(Next::Wait(obstacle, _)) => Some(Some(obstacle)),
        Ok(Next::Put(_)) => Some(Some(&underway)),
        Ok(Next::Hold) | Err(_) => None,
    };
    let writing = context.status_writes.read().await;
    let mut status = describe(&context, &node, agent, verdict);
    if let Ok(Next::Put(change)) = &next {
        if node.state() == Some(NodeState::Timeout) || status.posted_at.is_none() {
            status.posted_at = Some(conditions::now());
        }
        if status.uuid.is_none() {
            status.status = Some(NodeState::InCreation);
        } else if change.restart.is_some() {
            (status.status, status.health) = (Some(NodeState::InRestart), Some(false));
            status.uptime = None;
        }
    }
    let node = store(&context, &node, &status).await?;
    drop(writing);
    Ok(match (next?, agent) {
        (Next::Put(change), Ok(agent)) => {
            let restarts = change.restart.is_some();
            let put = provisioner.put(&node, agent, *change);
            match restarts {
                true => stopping::during(&context, &node, put).await?,
                false => put.await?,
            }
            Outcome::Requeue(Duration::ZERO)
        }
        (Next::Wait(_, Some(pause)), _) => Outcome::Requeue(pause),
        // Only time tells that an add has taken too long.
        _ if node.was_posted() && node.uuid().is_none() => Outcome::Requeue(RETRY),
        _ => Outcome::Done,
    })
}

/// A node that is removed keeps its object, so that its set does not add it again.
async fn retire(
    context: &Context,
    node: &StorageNode,
    agent: Result<&Agent, &Cause>,
) -> Result<Outcome, Error> {
    let obstacle = match node.unconfigured_because() {
        Some(REMOVED) => None,
        _ => removal::remove(context, node, agent).await?,
    };
    let (verdict, action) = match obstacle {
        None if is_deleted(node) => {
            context.nodes.remove_finalizer(node, FINALIZER).await?;
            return Ok(Outcome::Done);
        }
        None => (
            REMOVED.because("the node has left its cluster"),
            Outcome::Done,
        ),
        Some(obstacle) => {
            workloads::keep_pod(context, node).await?;
            if obstacle.reason == HOLDS_VOLUMES && !node.is_removed() {
                node_ops::request_removal(context, node).await?;
            }
            let pause = if obstacle.reason == HANDING_OVER {
                SOON
            } else {
                RETRY
            };
            (obstacle, Outcome::Requeue(pause))
        }
    };
    publish(context, node, agent, &verdict).await?;
    Ok(action)
}

async fn publish(
    context: &Context,
    node: &StorageNode,
    agent: Result<&Agent, &Cause>,
    unconfigured: &Cause,
) -> Result<(), Error> {
    let _writing = context.status_writes.read().await;
    let status = describe(context, node, agent, Some(Some(unconfigured)));
    store(context, node, &status).await.map(drop)
}

/// Whether its stored state and health are what its agent reports now.
pub fn is_current(context: &Context, node: &StorageNode) -> bool {
    agent(context, node).transpose().is_some_and(|agent| {
        let now = describe(context, node, agent.as_deref(), None);
        now.status == node.state() && (now.health == Some(true)) == node.is_healthy()
    })
}

/// `None` until the first attempt to reach it has ended.
fn agent(context: &Context, node: &StorageNode) -> Result<Option<Arc<Agent>>, Cause> {
    let (worker, set) = (&node.spec.worker_node, &node.spec.storage_node_set_ref);
    let agent = context.agent(worker);
    if context.set_of(node).is_none() && !node.was_posted() {
        let message = format!("this namespace has no StorageNodeSet {set:?}");
        return Err(Reason::InvalidSetReference.because(message));
    }
    if let Some(owner) = context
        .first_node_on(worker)
        .and_then(|it| context.set_of(&it))
        && !refers(node, set, &*owner)
    {
        let message = format!(
            "{worker} belongs to the StorageNodeSet {}",
            owner.name_any()
        );
        return Err(Reason::WorkerTaken.because(message));
    }
    let agent = agent.ok_or_else(|| {
        let message = format!("there is no Node {worker:?} with an InternalIP");
        Reason::WorkerNodeNotFound.because(message)
    })?;
    let report = agent.report();
    match &report.trouble {
        Some(cause) => Err(Reason::AgentUnreachable.because(cause)),
        None => Ok(report.connected.then(|| agent.clone())),
    }
}

/// Without a verdict, what is stored of `Configured` stands.
fn describe(
    context: &Context,
    node: &StorageNode,
    agent: Result<&Agent, &Cause>,
    verdict: Option<Option<&Cause>>,
) -> StorageNodeStatus {
    let sight = match agent {
        Err(obstacle) => Sight::Hidden(obstacle.clone()),
        Ok(agent) => match agent.report().nodes.get(&names::agent_node(node)) {
            Some(seen) => Sight::Seen(seen.clone().into(), agent.address.ip()),
            None => Sight::Absent,
        },
    };
    let (mut status, generation) = (
        node.status.clone().unwrap_or_default(),
        node.metadata.generation,
    );
    status.observed_generation = generation;
    status.hostname = Some(node.spec.worker_node.clone());
    status.failure_domain = (context.set_of(node)).and_then(|set| failure_domain(&set, node));
    status.active_ops_ref = context.active_operation(node).map(|ops| ops.name_any());
    status::mirror(&mut status, &sight, &conditions::now());
    if let Some(transfer) = &mut status.transfer {
        transfer.arrived |=
            transfer.to == node.spec.worker_node && status.status.is_some_and(serves);
    }
    let unused = unsupported(&node.spec);
    conditions::set_unless(
        &mut status.conditions,
        generation,
        SUPPORTED,
        unused.as_ref(),
    );
    if let Some(obstacle) = verdict {
        conditions::set_unless(&mut status.conditions, generation, CONFIGURED, obstacle);
    }
    status
}

pub fn unsupported(spec: &StorageNodeSpec) -> Option<Cause> {
    node_set::proxy_image(&spec.overrides.as_ref()?.spdk_proxy_image)
}

async fn store(
    context: &Context,
    node: &StorageNode,
    new: &StorageNodeStatus,
) -> Result<StorageNode, Error> {
    let stored = context.nodes.set_status(node, new).await?;
    let old = node.status.clone().unwrap_or_default();
    let news = |kind| conditions::changed(&old.conditions, &new.conditions, kind);
    if let Some(news) = news(CONFIGURED).filter(|it| it.status == "False")
        && !ROUTINE.iter().any(|it| news.reason == *it)
    {
        context.warn(node, &news.reason, &news.message).await;
    }
    if status::is_new_crash(conditions::find(&old.conditions, STABLE), new)
        && let Some(crash) = conditions::find(&new.conditions, STABLE)
    {
        context.warn(node, &crash.reason, &crash.message).await;
    }
    let is_new = |drive: &&NodeDrive| old.drives.iter().all(|it| it.id != drive.id);
    let taken = new.drives.iter().filter(is_new);
    let taken: Vec<_> = taken
        .map(|it| format!("{} ({})", it.name, it.size))
        .collect();
    if !taken.is_empty() {
        let text = format!("{} uses {}", node.spec.worker_node, taken.join(", "));
        (context.note(node, "DrivesTaken", conditions::shortened(&text))).await;
    }
    match (news(READY), new.status) {
        (Some(news), _) if news.status == "True" => {
            context.note(node, "NodeOnline", "the node is online").await;
        }
        (Some(news), Some(state))
            if serves(state)
                || matches!(
                    state,
                    NodeState::Unreachable | NodeState::Down | NodeState::Timeout
                ) =>
        {
            context.warn(node, &news.reason, &news.message).await;
        }
        _ => {}
    }
    let count = |status: &StorageNodeStatus| status.resources.as_ref()?.volumes;
    if count(&old).is_some_and(|old| Some(old) != count(new)) {
        tokio::time::sleep(PAUSE).await;
    }
    Ok(stored)
}
