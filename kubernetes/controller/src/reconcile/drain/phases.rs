//! The work of each phase of a drain. A worker's nodes stop and start one after another.

use davit_policy::drain::Progress::{self, Busy, Up};
use davit_policy::drain::{ACCEPT_OUTAGE, Admission, DrainPhase};
use davit_policy::node::{CommandState, NodeCommand, NodeState, StopKind, is_shut_down};
use davit_resources::{StorageCluster, StorageNode};
use kube::ResourceExt;

use super::observe::Worker;
use crate::runtime::is_annotated;
use crate::state::pods;

pub async fn work(cluster: &StorageCluster, worker: &Worker<'_>, all: &[Worker<'_>]) -> Progress {
    let context = worker.context;
    let is_back = worker.has_agent() && context.is_worker_ready(&worker.name);
    match worker.phase() {
        Some(DrainPhase::Detected) => admit(cluster, worker, all),
        Some(DrainPhase::ShutdownCalled) => shut_down(worker).await,
        Some(DrainPhase::Draining) if worker.is_up() => Up(None, String::new()),
        Some(DrainPhase::Draining | DrainPhase::RestartCalled) if !is_back => {
            let text = "waiting for the worker to be Ready, and for its agent";
            Busy(None, text.to_owned())
        }
        Some(DrainPhase::RestartCalled) => restart(worker).await,
        _ => Progress::Done,
    }
}

fn admit(cluster: &StorageCluster, worker: &Worker, all: &[Worker]) -> Progress {
    let context = worker.context;
    if let Some(ops) = worker.nodes.iter().find_map(|it| it.active_ops()) {
        return Busy(None, format!("waiting for the StorageNodeOps {ops}"));
    }
    let others = all.iter().filter(|it| it.name != worker.name);
    let mut busy: Vec<_> = (others.filter(|it| it.takes_slot()).map(|it| &*it.name)).collect();
    busy.sort_unstable();
    let nodes = worker.nodes.iter().filter_map(|it| it.id());
    let mut volumes = nodes.flat_map(|id| context.volumes_on(id));
    let (object, status) = (context.workers.get("", &worker.name), &cluster.status);
    let slots = (status.as_ref()).and_then(|it| it.max_concurrent_worker_restarts);
    let admission = Admission {
        slots: slots.unwrap_or(0),
        busy,
        has_unmirrored_volumes: volumes.any(|it| it.legs().len() == 1),
        accepts_outage: is_annotated(cluster, ACCEPT_OUTAGE, "true")
            || object.is_some_and(|it| is_annotated(&*it, ACCEPT_OUTAGE, "true")),
        is_down: worker.is_dead()
            || (worker.nodes.iter()).all(|it| it.state() == Some(NodeState::Offline)),
    };
    (admission.blocker()).map_or(Progress::Done, |text| Busy(None, text))
}

/// The node that the progress names is stored as `activeNodeUUID`, which asks for its stop.
async fn shut_down(worker: &Worker<'_>) -> Progress {
    let context = worker.context;
    if worker.is_dead() {
        return Progress::Done;
    }
    for (stopped, node) in worker.nodes.iter().enumerate() {
        if !worker.has_agent() {
            return at(node, Up, "waiting for its agent");
        }
        if context.node_report(node).is_none_or(|it| is_shut_down(&it)) {
            continue;
        }
        if let Some(blocker) = context.stop_blocker(node, StopKind::Planned) {
            return at(node, Up, &blocker);
        }
        return match send(worker, node, NodeCommand::Shutdown { force: false }).await {
            // A drain that has failed starts nothing again.
            Some(CommandState::Failed(cause)) if stopped > 0 => at(node, Up, &cause),
            Some(CommandState::Failed(cause)) => Progress::Failed(cause),
            _ => at(node, Busy, "it is shutting down"),
        };
    }
    Progress::Done
}

async fn restart(worker: &Worker<'_>) -> Progress {
    let context = worker.context;
    if let Some(node) = worker.nodes.iter().find(|it| !context.may_serve(it)) {
        let has_pod = context.options.external_agents
            || (context.pod_of(node))
                .is_some_and(|it| pods::is_ready(&it) && pods::is_prepared(&it));
        if context.node_report(node).is_none() || !has_pod {
            return at(node, Busy, "waiting for its pod and its drives");
        }
        return match send(worker, node, NodeCommand::Restart { force: true }).await {
            Some(CommandState::Failed(cause)) => Progress::Failed(cause),
            _ => at(node, Busy, "it is starting"),
        };
    }
    for node in &worker.nodes {
        let lagging = (context.index.volumes_by_lagging_leg).get(&node.id().unwrap_or_default());
        if !node.is_healthy() {
            return at(node, Up, "it is not healthy yet");
        } else if let Some(volume) = lagging.iter().map(|it| it.name_any()).min() {
            return at(node, Up, &format!("its leg of {volume} is catching up"));
        }
    }
    Progress::Done
}

async fn send(
    worker: &Worker<'_>,
    node: &StorageNode,
    command: NodeCommand,
) -> Option<CommandState> {
    let since = worker.drain.as_ref()?.started_at.0;
    let purpose = format!("drain/{}/{since}", node.uid()?);
    worker.context.agents.command(node, command, &purpose).await
}

/// Progress that names its node.
fn at(
    node: &StorageNode,
    progress: fn(Option<String>, String) -> Progress,
    text: &str,
) -> Progress {
    let text = format!("{}: {text}", node.name_any());
    progress(node.uuid().map(str::to_owned), text)
}
