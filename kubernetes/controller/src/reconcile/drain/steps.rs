//! The work of each phase of a drain. A worker's nodes stop and start one after another.

use std::collections::BTreeMap;

use davit_api::NodeStatus;
use davit_resources::{DrainPhase, NodeState, StorageCluster, StorageNode};
use kube::ResourceExt;

use super::Worker;
use super::phases::{ACCEPT_OUTAGE, Admission, Seen};
use crate::agents::{CommandState, NodeCommand};
use crate::reconcile::node::stopping;
use crate::reconcile::volumes::spread;
use crate::reconcile::workloads;
use crate::state::Context;

pub async fn take(
    context: &Context,
    cluster: &StorageCluster,
    worker: &Worker,
    all: &[Worker],
) -> Seen {
    let steps = Steps { context, worker };
    match worker.phase() {
        Some(DrainPhase::Detected) => steps.admit(cluster, all),
        Some(DrainPhase::ShutdownCalled) => steps.shut_down().await,
        Some(DrainPhase::Draining) if is_up(context, worker) => Seen::Up(None, String::new()),
        Some(DrainPhase::Draining) => steps.absence().unwrap_or(Seen::Done),
        Some(DrainPhase::RestartCalled) => steps.restart().await,
        Some(DrainPhase::Complete | DrainPhase::Failed) | None => Seen::Done,
    }
}

/// Its agent says that one of its nodes serves.
pub fn is_up(context: &Context, worker: &Worker) -> bool {
    context.agents.connected(&worker.name).is_some()
        && (worker.nodes.iter()).any(|node| stopping::may_serve(context, node))
}

struct Steps<'a> {
    context: &'a Context,
    worker: &'a Worker,
}

fn busy(node: &StorageNode, text: &str) -> Seen {
    let text = format!("{}: {text}", node.name_any());
    Seen::Busy(node.uuid().map(str::to_owned), text)
}

fn up(node: &StorageNode, text: &str) -> Seen {
    let text = format!("{}: {text}", node.name_any());
    Seen::Up(node.uuid().map(str::to_owned), text)
}

impl Steps<'_> {
    /// Neither its kubelet nor its agent is heard of.
    fn is_dead(&self) -> bool {
        let (context, name) = (self.context, &self.worker.name);
        context.agents.connected(name).is_none() && !context.is_worker_ready(name)
    }

    fn absence(&self) -> Option<Seen> {
        let (context, name) = (self.context, &self.worker.name);
        let is_back = context.agents.connected(name).is_some() && context.is_worker_ready(name);
        let text = "waiting for the worker to be Ready, and for its agent";
        (!is_back).then(|| Seen::Busy(None, text.to_owned()))
    }

    async fn order(&self, node: &StorageNode, order: NodeCommand) -> Option<CommandState> {
        let since = self.worker.drain.as_ref()?.started_at.0;
        let purpose = format!("drain/{}/{since}", node.uid()?);
        self.context.agents.command(node, order, &purpose).await
    }

    fn admit(&self, cluster: &StorageCluster, all: &[Worker]) -> Seen {
        let (context, worker) = (self.context, self.worker);
        if let Some(ops) = worker.nodes.iter().find_map(|it| it.active_ops()) {
            return Seen::Busy(None, format!("waiting for the StorageNodeOps {ops}"));
        }
        let others = all.iter().filter(|it| it.name != worker.name);
        let mut busy: Vec<_> = (others.filter(|it| it.takes_slot()).map(|it| &*it.name)).collect();
        busy.sort_unstable();
        let nodes = worker.nodes.iter().filter_map(|it| it.id());
        let mut volumes = nodes.flat_map(|id| spread::volumes_on(context, id));
        let accepts =
            |all: &BTreeMap<String, String>| all.get(ACCEPT_OUTAGE).is_some_and(|it| it == "true");
        let (object, status) = (context.workers.get("", &worker.name), &cluster.status);
        let slots = (status.as_ref()).and_then(|it| it.max_concurrent_worker_restarts);
        let admission = Admission {
            slots: slots.unwrap_or(0),
            busy,
            has_lone_legs: volumes.any(|it| it.status.iter().all(|it| it.legs.len() == 1)),
            accepts_outage: accepts(cluster.annotations())
                || object.is_some_and(|it| accepts(it.annotations())),
            is_down: self.is_dead()
                || (worker.nodes.iter()).all(|it| it.state() == Some(NodeState::Offline)),
        };
        (admission.obstacle()).map_or(Seen::Done, |text| Seen::Busy(None, text))
    }

    async fn shut_down(&self) -> Seen {
        let context = self.context;
        if self.is_dead() {
            return Seen::Done;
        }
        for (stopped, node) in self.worker.nodes.iter().enumerate() {
            if context.agents.connected(&self.worker.name).is_none() {
                return up(node, "waiting for its agent");
            }
            let report = context.node_report(node);
            if report.is_none_or(|it| it.status == NodeStatus::Offline && it.pid.is_none()) {
                continue;
            }
            if let Some(cause) = stopping::obstacle(context, node) {
                return up(node, &cause);
            }
            return match self
                .order(node, NodeCommand::Shutdown { force: false })
                .await
            {
                // A drain that has failed starts nothing again.
                Some(CommandState::Failed(cause)) if stopped > 0 => up(node, &cause),
                Some(CommandState::Failed(cause)) => Seen::Failed(cause),
                _ => busy(node, "it is shutting down"),
            };
        }
        Seen::Done
    }

    async fn restart(&self) -> Seen {
        let context = self.context;
        if let Some(absence) = self.absence() {
            return absence;
        }
        let nodes = &self.worker.nodes;
        if let Some(node) = nodes.iter().find(|it| !stopping::may_serve(context, it)) {
            if context.node_report(node).is_none() || !workloads::has_pod(context, node) {
                return busy(node, "waiting for its pod and its drives");
            }
            return match self.order(node, NodeCommand::Restart { force: true }).await {
                Some(CommandState::Failed(cause)) => Seen::Failed(cause),
                _ => busy(node, "it is starting"),
            };
        }
        let lag = |node: &StorageNode| {
            let lagging = stopping::lagging(context, node.id()?);
            match lagging.first() {
                _ if !node.is_healthy() => Some(up(node, "it is not healthy yet")),
                Some(volume) => Some(up(node, &format!("its leg of {volume} is catching up"))),
                None => None,
            }
        };
        nodes.iter().find_map(|it| lag(it)).unwrap_or(Seen::Done)
    }
}
