//! What each worker has once, however many nodes it runs: its labels and its agent's settings.

mod labels;
mod settings;

use std::future::ready;
use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::StorageCluster;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use crate::agents::{Agent, Subject};
use crate::reconcile::node::transfer;
use crate::runtime::error::Error;
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::state::Context;

pub async fn run(context: Arc<Context>) {
    let worker = |context: &Context, name: &str| Vec::from_iter(context.workers.get("", name));
    let settings = context.agents.changes().filter(|change| {
        use Subject::{Link, Pool, Thresholds};
        ready(matches!(change.subject, Link | Pool | Thresholds))
    });
    // One host's count of volumes changes every host's share of a pool's limits.
    let pools = context.pools.clone();
    let shares = context.agents.changes().filter(move |change| {
        let is_shared = || pools.all().iter().any(|pool| pool.spec.qos.is_some());
        ready(matches!(change.subject, Subject::Pool | Subject::Link) && is_shared())
    });
    let triggers = vec![
        trigger(&context, context.nodes.changes(), move |context, node| {
            let left = transfer::of(node).map(|it| worker(context, &it.from));
            [
                worker(context, &node.spec.worker_node),
                left.unwrap_or_default(),
            ]
            .concat()
        }),
        trigger(&context, context.ops.changes(), move |context, ops| {
            let target = ops.spec.target_worker_node.as_deref();
            worker(context, target.unwrap_or_default().trim())
        }),
        trigger(&context, settings, move |context, change| {
            worker(context, &change.worker)
        }),
        trigger_all(&context.workers, shares),
        trigger_all(&context.workers, context.clusters.changes()),
        trigger_all(&context.workers, context.pools.changes()),
        trigger_all(&context.workers, context.vault_secrets.changes()),
    ];
    runner::run_fn(&context, &context.workers, triggers, reconcile).await;
}

async fn reconcile(worker: Arc<Node>, context: Arc<Context>) -> Result<Outcome, Error> {
    let name = worker.name_any();
    let agent = agent(&context, &name);
    let changes = labels::changes(worker.labels(), labels::wanted(&context, &name));
    if !changes.is_empty() {
        let patch = json!({"metadata": {"labels": changes}});
        context.workers.merge(&worker, patch).await?;
    }
    let cluster = context
        .first_node_on(&name)
        .and_then(|node| context.cluster_of(&node));
    match agent.filter(|agent| agent.report().connected).zip(cluster) {
        Some((agent, cluster)) => settings::deliver(&context, &agent, &cluster).await,
        None => Ok(Outcome::Done),
    }
}

// TEMPORARY
pub fn all_heard(context: &Context, cluster: &StorageCluster) -> bool {
    context.all_agents_tried(cluster)
}
pub fn agent(context: &Context, worker: &str) -> Option<Arc<Agent>> {
    context.agent(worker)
}
