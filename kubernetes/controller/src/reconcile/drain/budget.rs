//! The PodDisruptionBudget of each worker, and the label by which it finds the pods of its nodes.

use davit_resources::{DrainPhase, StorageCluster, StorageNodeSet};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::policy::v1::PodDisruptionBudget as Budget;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use kube::runtime::watcher::Config;
use kube::{Api, Resource, ResourceExt};
use serde_json::json;

use super::{Worker, steps};
use crate::names;
use crate::reconcile::workloads;
use crate::runtime::cache::Cache;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::state::Context;

const MANAGED_BY: &str = "simplyblock.io/managed-by";
const MANAGER: &str = "drain-coordinator";
const DRAIN_NODE: &str = "simplyblock.io/drain-node";

pub async fn watch(context: &Context) -> Cache<Budget> {
    let ours = Config::default().labels(&format!("{MANAGED_BY}={MANAGER}"));
    Cache::watch(Api::all(context.client.clone()), ours).await
}

pub async fn remove_all(context: &Context) -> Result<(), Error> {
    let budgets = watch(context).await;
    for budget in budgets.all() {
        budgets.delete(&budget).await?;
    }
    Ok(())
}

fn name(worker: &Worker) -> String {
    names::fit(&format!("simplyblock-drain-{}", worker.name), 253)
}

fn belongs_to(budget: &Budget, set: &StorageNodeSet) -> bool {
    let mut owners = budget.owner_references().iter();
    owners.any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref())
}

pub async fn provide(
    context: &Context,
    budgets: &Cache<Budget>,
    cluster: &StorageCluster,
    workers: &[Worker],
) -> Result<(), Error> {
    let is_guarded = |it: &&Worker| {
        let is_released = it.phase() == Some(DrainPhase::Draining) && !steps::is_up(context, it);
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
                        "labels": {MANAGED_BY: MANAGER},
                        "ownerReferences": Vec::from_iter(worker.set.owner_ref(&())),
                    },
                    "spec": spec,
                }))?;
                budgets.create(&budget).await?;
            }
        }
        for node in &worker.nodes {
            // Not part of its manifest, a change of which would restart the node.
            if let Some(pod) = workloads::pod_of(context, node).filter(|it| !is_covered(it)) {
                let patch = json!({"metadata": {"labels": {DRAIN_NODE: label}}});
                context.pods.merge(&pod, patch).await?;
            }
        }
    }
    for set in context.sets_of(cluster) {
        for budget in budgets.filter(|it| belongs_to(it, &set)) {
            if !guarded.iter().any(|it| name(it) == budget.name_any()) {
                budgets.delete(&budget).await?;
            }
        }
    }
    Ok(())
}
