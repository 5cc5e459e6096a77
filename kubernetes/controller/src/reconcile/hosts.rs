//! What each worker has once, however many nodes it runs: its labels and its agent's settings.

mod labels;
mod settings;

use std::future::ready;
use std::net::SocketAddr;
use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::{StorageCluster, StorageNode};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

use crate::agents::{Agent, Subject};
use crate::reconcile::node::{NodeExt, transfer};
use crate::reconcile::node_ops;
use crate::runtime::error::Error;
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::state::Context;

const DEFAULT_PORT: u16 = 50001;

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
    let cluster = first_node(&context, &name).and_then(|node| context.cluster_of(&node));
    match agent.filter(|agent| agent.report().connected).zip(cluster) {
        Some((agent, cluster)) => settings::deliver(&context, &agent, &cluster).await,
        None => Ok(Outcome::Done),
    }
}

/// A worker has one agent, and so serves one set: that of this node. A node that is migrating
/// counts for its target too.
pub fn first_node(context: &Context, worker: &str) -> Option<Arc<StorageNode>> {
    let nodes = context.nodes_on(worker).into_iter();
    let nodes = nodes.filter(|node| context.set_of(node).is_some() || node.was_posted());
    let first = nodes.min_by_key(|it| (!it.was_posted(), it.creation_timestamp(), it.uid()));
    first.or_else(|| {
        let is_coming =
            |node: &Arc<_>| node_ops::destination(context, node).is_some_and(|it| it == worker);
        context.nodes.all().into_iter().find(is_coming)
    })
}

pub fn is_ready(context: &Context, worker: &str) -> bool {
    context.workers.get("", worker).is_some_and(|worker| {
        let mut all = worker.status.iter().flat_map(|it| &it.conditions).flatten();
        all.any(|it| it.type_ == "Ready" && it.status == "True")
    })
}

/// False just after a start, while an agent's silence means nothing yet.
pub fn all_heard(context: &Context, cluster: &StorageCluster) -> bool {
    context.nodes_of(cluster).iter().all(|node| {
        let worker = &node.spec.worker_node;
        let agent = (context.agents.get(worker)).or_else(|| agent(context, worker));
        agent.is_none_or(|it| !it.report().is_pending())
    })
}

/// Follows the worker's agent for as long as a StorageNode needs it.
pub fn agent(context: &Context, worker: &str) -> Option<Arc<Agent>> {
    let address = address(context, worker);
    if address.is_none() {
        context.agents.forget(worker);
    }
    Some(context.agents.follow(worker, address?))
}

fn address(context: &Context, worker: &str) -> Option<SocketAddr> {
    let cluster = context.cluster_of(&*first_node(context, worker)?);
    let worker = context.workers.get("", worker)?;
    let addresses = worker.status.as_ref()?.addresses.iter().flatten();
    let ip =
        (addresses.filter(|it| it.type_ == "InternalIP")).find_map(|it| it.address.parse().ok())?;
    Some(SocketAddr::new(ip, agent_port(cluster.as_deref())))
}

pub fn agent_port(cluster: Option<&StorageCluster>) -> u16 {
    let port = cluster.and_then(|cluster| cluster.spec.snode_api_port?.try_into().ok());
    port.filter(|port| *port != 0).unwrap_or(DEFAULT_PORT)
}
