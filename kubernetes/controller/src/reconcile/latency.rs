//! Benchmarks each StorageNode at intervals. Its first result is stored as its baseline.

use std::sync::Arc;
use std::time::{Duration, Instant};

use davit_client::routes;
use davit_policy::Outcome;
use davit_resources::{LatencyMetrics, NodeState, StorageNode};
use kube::ResourceExt;

use crate::names;
use crate::runtime::{Reconciler, Result, Trigger, conditions, is_deleted, lock, trigger_all};
use crate::state::Context;
use crate::state::latencies::Reading;

pub struct Benchmarks(pub Arc<Context>);

impl Reconciler<StorageNode> for Benchmarks {
    fn triggers(&self) -> Vec<Trigger<StorageNode>> {
        vec![trigger_all(&self.0.nodes, self.0.clusters.changes())]
    }

    async fn reconcile(&self, node: Arc<StorageNode>) -> Result<Outcome> {
        let context = &*self.0;
        let Some(uuid) = node.id() else {
            return Ok(Outcome::Done);
        };
        let cluster = context.cluster_of(&node);
        let interval = cluster.and_then(|it| it.spec.balance().benchmark_interval().ok()?);
        let takes_volumes = node.state() == Some(NodeState::Online) && !is_deleted(&*node);
        let Some(interval) = interval.filter(|_| takes_volumes) else {
            lock(&context.latencies).remove(&uuid);
            return Ok(Outcome::Done);
        };
        let latest = lock(&context.latencies).get(&uuid).cloned();
        let reading = match latest.filter(|it| it.at.elapsed() < interval) {
            Some(fresh) => fresh,
            None => measure(context, &node).await?,
        };
        lock(&context.latencies).insert(uuid, reading.clone());
        // The node has changed meanwhile, if only in its count of volumes.
        if let Some(node) = context.nodes.beside(&*node, &node.name_any())
            && let (Some(mut status), Ok(first)) = (node.status.clone(), reading.result)
        {
            status.latency_metrics.get_or_insert(LatencyMetrics {
                node_uuid: uuid.to_string(),
                baseline_p50_ns: first.p50_ns.try_into().ok(),
                baseline_p99_ns: first.p99_ns.try_into().ok(),
                baseline_measured_at: Some(conditions::now()),
            });
            context.nodes.set_status(&node, &status).await?;
        }
        let left = interval.saturating_sub(reading.at.elapsed());
        Ok(Outcome::Requeue(left.min(Duration::from_hours(1))))
    }
}

async fn measure(context: &Context, node: &StorageNode) -> Result<Reading, Outcome> {
    let agent = context.agents.connected(&node.spec.worker_node);
    let agent = agent.filter(|_| node.active_ops().is_none());
    let agent = agent.ok_or(Outcome::waiting("the node is busy or cannot be reached"))?;
    let result = agent
        .send(routes::benchmark_node(&names::agent_node(node)))
        .await;
    Ok(Reading {
        at: Instant::now(),
        result: result.map_err(|it| it.to_string()),
    })
}
