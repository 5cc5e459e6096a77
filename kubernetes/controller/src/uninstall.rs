//! The chart's last step. Workers get their drives, pages and settings back. The data, its keys and
//! the resources stay, so a new installation finds all as it was.

use std::time::Duration;

use davit_resources::StorageNode;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::{Pod, ResourceQuota, ServiceAccount};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::actions::{pods, teardown};
use crate::names::{BUDGET_LABEL, CONTROLLER, CSI_DRIVER, daemon_set_name};
use crate::pod_manifests::{ACCOUNT, QUOTA};
use crate::runtime::{Cache, Error, Result, UnlessAbsent};
use crate::state::Context;

const WAIT_LIMIT: Duration = Duration::from_secs(180);

pub async fn run(context: &Context, told_to_end: impl Future) -> Result {
    refuse_while_attached(context).await?;
    let namespace = &context.options.namespace;
    let controllers = Api::<Deployment>::namespaced(context.client.clone(), namespace);
    let scale = controllers.get_scale(CONTROLLER).await?;
    // An earlier attempt may have been killed at 0.
    let replicas = scale.spec.and_then(|it| it.replicas).unwrap_or(1).max(1);
    let scale_to = async |replicas: i32| {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        (controllers.patch_scale(CONTROLLER, &PatchParams::default(), &patch)).await
    };
    scale_to(0).await?;
    let outcome = tokio::select! {
        outcome = free_workers(context) => outcome,
        _ = told_to_end => Err(Error::Interrupted),
    };
    if outcome.is_err() {
        // The controller then brings back the nodes that have gone so far.
        scale_to(replicas).await?;
    }
    outcome
}

async fn refuse_while_attached(context: &Context) -> Result {
    let attachments = Api::<VolumeAttachment>::all(context.client.clone());
    let attachments = attachments.list(&ListParams::default()).await?;
    let mut specs = attachments.into_iter().map(|it| it.spec);
    match specs.find(|it| it.attacher == CSI_DRIVER) {
        Some(spec) => Err(Error::Waiting(format!(
            "volume {} is in use on {}; stop all pods that use Davit's volumes first",
            spec.source.persistent_volume_name.unwrap_or_default(),
            spec.node_name
        ))),
        None => Ok(()),
    }
}

async fn free_workers(context: &Context) -> Result {
    let controllers = Api::<Pod>::namespaced(context.client.clone(), &context.options.namespace);
    let running = ListParams::default().labels(&format!("app={CONTROLLER}"));
    let running = running.fields("status.phase=Running");
    retry(async || match controllers.list(&running).await?.items[..] {
        [] => Ok(()),
        _ => Err(Error::Waiting("the controller does not stop".to_owned())),
    })
    .await?;

    // No node goes unless all can.
    let nodes = context.nodes.all();
    for node in &nodes {
        retry(async || reach_agent(context, node)).await?;
    }
    for node in &nodes {
        let (worker, name) = (&node.spec.worker_node, node.name_any());
        tracing::info!(worker, "releasing {name}");
        retry(async || {
            reach_agent(context, node)?;
            pods::release(context, node).await
        })
        .await?;
    }
    let params = DeleteParams::background();
    for set in context.sets.all() {
        let daemon_sets = context.api_beside::<DaemonSet>(&*set);
        (daemon_sets.delete(&daemon_set_name(&set), &params).await).unless_absent()?;
        let accounts = context.api_beside::<ServiceAccount>(&*set);
        accounts.delete(ACCOUNT, &params).await.unless_absent()?;
        let quotas = context.api_beside::<ResourceQuota>(&*set);
        quotas.delete(QUOTA, &params).await.unless_absent()?;
    }
    let ours = Config::default().labels(&format!("{}={}", BUDGET_LABEL.0, BUDGET_LABEL.1));
    let budgets = Cache::<PodDisruptionBudget>::watch(Api::all(context.client.clone()), ours).await;
    budgets.delete_each(budgets.all()).await?;
    retry(async || teardown::remove_all_finalizers(&context.client).await).await
}

fn reach_agent(context: &Context, node: &StorageNode) -> Result {
    let worker = &node.spec.worker_node;
    match context.agent(worker) {
        Some(agent) if !agent.report().connected => Err(Error::Waiting(format!(
            "the agent on {worker} does not answer; bring it back, or delete that Node"
        ))),
        _ => Ok(()),
    }
}

async fn retry(step: impl AsyncFn() -> Result) -> Result {
    let deadline = Instant::now() + WAIT_LIMIT;
    loop {
        match step().await {
            Err(error)
                if (matches!(error, Error::Waiting(_)) || error.is_race())
                    && Instant::now() < deadline =>
            {
                sleep(Duration::from_millis(500)).await;
            }
            outcome => return outcome,
        }
    }
}
