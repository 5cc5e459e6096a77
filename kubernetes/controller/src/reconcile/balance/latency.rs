//! The latency benchmark. A node's first result is its baseline, and is stored; the latest is not.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_api::Latency;
use davit_client::Method;
use davit_policy::Outcome;
use davit_resources::{LatencyMetrics, NodeState, StorageCluster, StorageNode};
use kube::ResourceExt;
use uuid::Uuid;

use super::settings;
use crate::names;
use crate::reconcile::volumes::spread;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger_all};
use crate::runtime::sync::lock;
use crate::state::Context;

const NO_AGENT: Duration = Duration::from_secs(1);

/// By the UUID of the node.
#[derive(Default)]
pub struct Latencies(Mutex<HashMap<String, Reading>>);

#[derive(Clone)]
struct Reading {
    at: Instant,
    outcome: Result<Latency, String>,
}

impl Latencies {
    fn of(&self, node: &StorageNode) -> Option<Reading> {
        lock(&self.0).get(node.uuid()?).cloned()
    }

    /// In percent above the baseline, or why that is not known. `None` before the first attempt.
    pub(super) fn deviation(&self, node: &StorageNode) -> Option<Result<f64, String>> {
        let stored = node.status.as_ref()?.latency_metrics.as_ref();
        let baseline = stored.and_then(|it| it.baseline_p50_ns).unwrap_or_default();
        Some(
            self.of(node)?
                .outcome
                .map(|it| deviation(it.p50_ns, baseline)),
        )
    }
}

fn deviation(current: u64, baseline: i64) -> f64 {
    match baseline {
        ..=0 => 0.0,
        _ => ((current as f64 / baseline as f64 - 1.0) * 100.0).max(0.0),
    }
}

/// The node for a new volume's head, if latency gives a reason to prefer one.
pub fn hint(context: &Context, cluster: &StorageCluster) -> Option<Uuid> {
    settings::benchmark_interval(&cluster.spec).ok()??;
    let sites = spread::sites(context, cluster);
    let measured = context.nodes_of(cluster).into_iter().filter_map(|node| {
        let uuid = node.id()?;
        let site = sites
            .iter()
            .find(|it| it.node == uuid && it.is_open && node.is_healthy())?;
        Some((
            context.latencies.deviation(&node)?.ok()?,
            site.fullness,
            uuid,
        ))
    });
    coolest(
        measured.collect(),
        settings::least_difference(&cluster.spec),
    )
}

/// Among nodes that are much alike, noise would send every volume to the same one.
fn coolest(mut nodes: Vec<(f64, u128, Uuid)>, least_difference: f64) -> Option<Uuid> {
    nodes.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.1.cmp(&b.1)));
    let (coolest, hottest) = (nodes.first()?, nodes.last()?);
    (hottest.0 - coolest.0 >= least_difference).then_some(coolest.2)
}

pub async fn run(context: &Arc<Context>) {
    let triggers = vec![trigger_all(&context.nodes, context.clusters.changes())];
    runner::run_fn(context, &context.nodes, triggers, reconcile).await;
}

async fn reconcile(node: Arc<StorageNode>, context: Arc<Context>) -> Result<Outcome, Error> {
    let Some(uuid) = node.uuid() else {
        return Ok(Outcome::Done);
    };
    let cluster = context.cluster_of(&node);
    let interval = cluster.and_then(|it| settings::benchmark_interval(&it.spec).ok()?);
    let takes_volumes = node.state() == Some(NodeState::Online) && !is_deleted(&*node);
    let Some(interval) = interval.filter(|_| takes_volumes) else {
        lock(&context.latencies.0).remove(uuid);
        return Ok(Outcome::Done);
    };
    let reading = match context
        .latencies
        .of(&node)
        .filter(|it| it.at.elapsed() < interval)
    {
        Some(fresh) => fresh,
        None => {
            let agent = context.agents.connected(&node.spec.worker_node);
            let Some(agent) = agent.filter(|_| node.active_ops().is_none()) else {
                return Ok(Outcome::Requeue(NO_AGENT));
            };
            let path = format!("/v1/nodes/{}/benchmark", names::agent_node(&node));
            let outcome = agent.call(Method::POST, &path, None).await;
            let (at, outcome) = (Instant::now(), outcome.map_err(|it| it.to_string()));
            let reading = Reading { at, outcome };
            lock(&context.latencies.0).insert(uuid.to_owned(), reading.clone());
            reading
        }
    };
    // It has changed meanwhile, if only in its count of volumes.
    if let Some(node) = context.nodes.beside(&*node, &node.name_any())
        && let (Some(mut status), Ok(first)) = (node.status.clone(), reading.outcome)
    {
        status
            .latency_metrics
            .get_or_insert_with(|| LatencyMetrics {
                node_uuid: uuid.to_owned(),
                baseline_p50_ns: first.p50_ns.try_into().ok(),
                baseline_p99_ns: first.p99_ns.try_into().ok(),
                baseline_measured_at: Some(conditions::now()),
            });
        context.nodes.set_status(&node, &status).await?;
    }
    let left = interval.saturating_sub(reading.at.elapsed());
    Ok(Outcome::Requeue(left.min(Duration::from_hours(1))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deviation_is_never_negative_and_needs_a_baseline() {
        assert_eq!(
            [deviation(150, 100), deviation(50, 100), deviation(50, 0)],
            [50.0, 0.0, 0.0]
        );
    }

    #[test]
    fn a_hint_names_the_emptiest_of_the_coolest_unless_all_are_alike() {
        let id = Uuid::from_u128;
        let nodes = |hottest| vec![(hottest, 0, id(0)), (0.0, 9, id(1)), (0.0, 5, id(2))];
        assert_eq!(coolest(nodes(20.0), 20.0), Some(id(2)));
        assert_eq!(coolest(nodes(19.0), 20.0), None);
    }
}
