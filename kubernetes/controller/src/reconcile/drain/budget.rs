//! The PodDisruptionBudget of each worker, and the label by which it finds the pods of its nodes.

use davit_policy::drain::DrainPhase;
use davit_resources::StorageCluster;
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::observe::Worker;
use crate::names::{self, BUDGET_LABEL};
use crate::runtime::{Cache, Result, is_deleted, is_owned_by};
use crate::state::Context;

const DRAIN_NODE: &str = "simplyblock.io/drain-node";

fn name(worker: &Worker) -> String {
    names::fit(&format!("simplyblock-drain-{}", worker.name), 253)
}

pub async fn apply(
    context: &Context,
    budgets: &Cache<Budget>,
    cluster: &StorageCluster,
    workers: &[Worker<'_>],
) -> Result {
    let is_guarded = |it: &&Worker| {
        let is_released = it.phase() == Some(DrainPhase::Draining) && !it.is_up();
        // A deletion in the foreground would take each new one away again.
        !is_released && !is_deleted(&*it.set)
    };
    let guarded: Vec<_> = workers.iter().filter(is_guarded).collect();
    for worker in &guarded {
        let label = names::label_value(&worker.name);
        let is_covered = |pod: &Pod| pod.labels().get(DRAIN_NODE) == Some(&label);
        let covered = context
            .pods
            .filter(|it| is_covered(it) && it.namespace() == cluster.namespace());
        // A count, since `maxUnavailable` needs pods whose owner has a scale.
        let all = i32::try_from(covered.len().max(worker.nodes.len())).unwrap_or(i32::MAX);
        let spec = json!({
            "minAvailable": all,
            "maxUnavailable": null,
            "selector": {"matchLabels": {DRAIN_NODE: label}},
        });
        let least = |it: &Budget| it.spec.as_ref()?.min_available.clone();
        match budgets.beside(cluster, &name(worker)) {
            Some(budget) if least(&budget) == Some(IntOrString::Int(all)) => {}
            Some(budget) => drop(budgets.merge(&budget, json!({"spec": spec})).await?),
            None => {
                let budget = serde_json::from_value(json!({
                    "metadata": {
                        "name": name(worker),
                        "namespace": cluster.namespace(),
                        "labels": {BUDGET_LABEL.0: BUDGET_LABEL.1},
                        "ownerReferences": Vec::from_iter(worker.set.owner_ref(&())),
                    },
                    "spec": spec,
                }))?;
                budgets.create(&budget).await?;
            }
        }
        for node in &worker.nodes {
            // Not part of its manifest, a change of which would restart the node.
            if let Some(pod) = context.pod_of(node).filter(|it| !is_covered(it)) {
                let patch = json!({"metadata": {"labels": {DRAIN_NODE: label}}});
                context.pods.merge(&pod, patch).await?;
            }
        }
    }
    for set in context.sets_of(cluster) {
        for budget in budgets.filter(|it| is_owned_by(it, &*set)) {
            if !guarded.iter().any(|it| name(it) == budget.name_any()) {
                budgets.delete(&budget).await?;
            }
        }
    }
    Ok(())
}
