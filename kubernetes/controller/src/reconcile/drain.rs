//! Workers that are cordoned. A budget keeps each worker's nodes from being evicted until they have
//! been stopped in good order, and they start again once the worker is uncordoned.

mod budget;
mod phases;
mod steps;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_api::wire_name;
use davit_policy::Outcome;
use davit_resources::{
    ClusterState, DrainPhase, StorageCluster, StorageNode, StorageNodeSet, WorkerDrain,
};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;

use crate::reconcile::node::serves;
use crate::runtime::cache::Cache;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::runner::{self, trigger_all};
use crate::state::Context;
pub use budget::remove_all as remove_budgets;

const POLL: Duration = Duration::from_millis(500);

/// One with nodes that have been added.
struct Worker {
    name: String,
    set: Arc<StorageNodeSet>,
    nodes: Vec<Arc<StorageNode>>,
    drain: Option<WorkerDrain>,
}

impl Worker {
    fn phase(&self) -> Option<DrainPhase> {
        Some(self.drain.as_ref()?.phase)
    }

    /// Nodes that are down for any reason count against the same tolerance.
    fn takes_slot(&self) -> bool {
        use DrainPhase::{Draining, RestartCalled, ShutdownCalled};
        matches!(
            self.phase(),
            Some(ShutdownCalled | Draining | RestartCalled)
        ) || !self.nodes.iter().all(|it| it.state().is_some_and(serves))
    }
}

pub async fn run(context: Arc<Context>) {
    let (clusters, budgets) = (&context.clusters, budget::watch(&context).await);
    let triggers = vec![
        trigger_all(clusters, context.workers.changes()),
        trigger_all(clusters, context.sets.changes()),
        trigger_all(clusters, context.nodes.changes()),
        trigger_all(clusters, context.pods.changes()),
        trigger_all(clusters, budgets.changes()),
    ];
    let reconcile = |cluster, context| reconcile(cluster, context, budgets.clone());
    runner::run_fn(&context, clusters, triggers, reconcile).await;
}

/// Its pod may be evicted, so it gets no new one.
pub fn has_released(context: &Context, node: &StorageNode) -> bool {
    let drain = (context.set_of(node)).and_then(|set| stored(&set, &node.spec.worker_node));
    drain.is_some_and(|it| it.phase == DrainPhase::Draining)
}

fn stored(set: &StorageNodeSet, worker: &str) -> Option<WorkerDrain> {
    let mut all = set.status.iter().flat_map(|it| &it.drain_coordination);
    all.find(|it| it.hostname == worker).cloned()
}

/// Those that were cordoned first come first.
fn workers(context: &Context, cluster: &StorageCluster) -> Vec<Worker> {
    let mut all = BTreeMap::new();
    for node in context.nodes_of(cluster) {
        if let Some(set) = context.set_of(&node).filter(|_| node.uuid().is_some()) {
            let name = &node.spec.worker_node;
            let worker = all.entry(name.clone()).or_insert_with(|| Worker {
                name: name.clone(),
                drain: stored(&set, name),
                nodes: Vec::new(),
                set,
            });
            worker.nodes.push(node);
        }
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|it| it.drain.as_ref().map(|it| it.started_at.0));
    all
}

/// One pass has all sets of a cluster, since they share its slots.
async fn reconcile(
    cluster: Arc<StorageCluster>,
    context: Arc<Context>,
    budgets: Cache<PodDisruptionBudget>,
) -> Result<Outcome, Error> {
    let state = cluster.status.as_ref().and_then(|it| it.status);
    let mut workers = match state {
        None | Some(ClusterState::Unready) => Vec::new(),
        Some(_) => workers(&context, &cluster),
    };
    if !context.all_agents_tried(&cluster) {
        return Ok(Outcome::Requeue(POLL));
    }
    // By what is stored, so that no budget goes for a step that could be forgotten. One that cannot
    // be written holds no drain up.
    let guarded = budget::provide(&context, &budgets, &cluster, &workers).await;
    for at in 0..workers.len() {
        let worker = &workers[at];
        let node = context.workers.get("", &worker.name);
        let is_cordoned = match node {
            Some(node) => (node.spec.as_ref()).is_some_and(|it| it.unschedulable == Some(true)),
            // Some upgrades delete the Node, and its kubelet makes it again.
            None => worker.drain.is_some(),
        };
        let seen = steps::take(&context, &cluster, worker, &workers).await;
        let (old, now) = (worker.drain.clone(), conditions::now());
        workers[at].drain = phases::advance(old, &worker.name, is_cordoned, seen, &now);
    }
    for set in context.sets_of(&cluster) {
        store(&context, &set, &workers).await?;
    }
    guarded?;
    Ok(match workers.iter().any(|it| it.drain.is_some()) {
        true => Outcome::Requeue(POLL),
        false => Outcome::Done,
    })
}

async fn store(context: &Context, set: &StorageNodeSet, workers: &[Worker]) -> Result<(), Error> {
    let own = (workers.iter()).filter(|it| it.set.metadata.uid == set.metadata.uid);
    let mut status = set.status.clone().unwrap_or_default();
    let new: Vec<_> = own.filter_map(|it| it.drain.clone()).collect();
    if new == status.drain_coordination {
        return Ok(());
    }
    status.drain_coordination = new;
    context.sets.set_status(set, &status).await?;
    for drain in &status.drain_coordination {
        if stored(set, &drain.hostname).is_none_or(|old| old.phase != drain.phase) {
            let text = format!("{}: {}", drain.hostname, wire_name(drain.phase));
            match drain.message.as_ref() {
                Some(cause) if drain.phase == DrainPhase::Failed => {
                    (context.warn(set, "DrainFailed", format!("{text}: {cause}"))).await;
                }
                _ => context.note(set, "DrainProgressed", text).await,
            }
        }
    }
    Ok(())
}
