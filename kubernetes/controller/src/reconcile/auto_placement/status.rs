//! What a cluster's status says of automatic placement.

use davit_policy::balance::Layout;
use davit_policy::balance::auto_placement::Deviations;
use davit_policy::{Cause, Reason};
use davit_resources::{NodeMetrics, RebalancingMetrics, StorageCluster};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::migrations;
use crate::runtime::{Result, conditions};
use crate::state::Context;

const BALANCED: &str = "Balanced";

pub struct Evaluation {
    /// Why the cluster is not balanced.
    pub cause: Option<Cause>,
    /// `None` if nothing was measured.
    pub metrics: Option<RebalancingMetrics>,
}

impl From<Cause> for Evaluation {
    fn from(cause: Cause) -> Self {
        Self {
            cause: Some(cause),
            metrics: None,
        }
    }
}

pub fn metrics(cluster: &StorageCluster) -> Option<&RebalancingMetrics> {
    cluster.status.as_ref()?.rebalancing_metrics.as_ref()
}

pub fn summarize(layout: &Layout, deviations: &Deviations, now: &Time) -> RebalancingMetrics {
    let rounded = |percent: f64| (percent * 10.0).round() / 10.0;
    let mut ranked = Vec::from_iter(deviations);
    ranked.sort_by(|a, b| a.1.total_cmp(b.1));
    let (coolest, hottest) = (ranked.first(), ranked.last());
    let highest = rounded(hottest.map_or(0.0, |it| *it.1));
    let mean = deviations.values().sum::<f64>() / ranked.len().max(1) as f64;
    let each = deviations.iter().map(|(node, deviation)| NodeMetrics {
        node_uuid: node.to_string(),
        latency_deviation_pct: rounded(*deviation),
        volume_count: layout.heads(*node).count().try_into().unwrap_or(i64::MAX),
        last_updated: now.clone(),
    });
    RebalancingMetrics {
        avg_deviation_pct: rounded(mean).abs(),
        max_deviation_pct: highest,
        hottest_node_uuid: hottest.map(|it| it.0.to_string()).unwrap_or_default(),
        coolest_node_uuid: coolest.map(|it| it.0.to_string()).unwrap_or_default(),
        imbalance_percent: highest,
        last_evaluated_at: Some(now.clone()),
        last_migration_at: None,
        node_metrics: each.collect(),
    }
}

/// Without an evaluation, automatic placement is off, and what it has reported is removed.
pub async fn store(
    context: &Context,
    cluster: &StorageCluster,
    evaluation: Option<Evaluation>,
) -> Result {
    // Measuring takes seconds, in which others write the status too.
    let Some(current) = context.clusters.beside(cluster, &cluster.name_any()) else {
        return Ok(());
    };
    let old = current.status.clone().unwrap_or_default();
    let mut new = old.clone();
    if let Some(evaluation) = evaluation {
        let (generation, cause) = (cluster.metadata.generation, evaluation.cause.as_ref());
        conditions::set_unless(&mut new.conditions, generation, BALANCED, cause);
        if let Some(mut found) = evaluation.metrics {
            found.last_migration_at = metrics(&current).and_then(|it| it.last_migration_at.clone());
            new.rebalancing_metrics = Some(found);
        }
    } else {
        new.conditions.retain(|it| it.type_ != BALANCED);
        (new.rebalancing_metrics).take_if(|_| migrations::of(context, cluster).is_empty());
    }
    context.clusters.set_status(&current, &new).await?;
    match conditions::changed(&old.conditions, &new.conditions, BALANCED) {
        Some(it) if it.reason == Reason::Deferred => {
            (context.note(cluster, "VolumeRebalancingDeferred", &it.message)).await;
        }
        Some(it) if it.reason == Reason::NoMetrics => {
            (context.warn(cluster, "VolumeRebalancingFailed", &it.message)).await;
        }
        _ => {}
    }
    Ok(())
}
