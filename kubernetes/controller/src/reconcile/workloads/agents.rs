//! The DaemonSet of each set. It has no owner, since a deletion in the foreground would take the
//! agents away before they have given their hosts back.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Outcome, Reason};
use davit_resources::StorageNodeSet;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{Pod, ResourceQuota, ServiceAccount};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde_json::json;

use super::images::Images;
use super::manifests::{self, ACCOUNT, AGENT_APP, PRIORITY_CLASS, QUOTA};
use super::{CONTROLLER, MADE_FROM, api_beside, fingerprint, is_annotated, ours, runs_image};
use crate::names::{SET_LABEL, label_value};
use crate::reconcile::node_set;
use crate::runtime::cache::{Cache, Kind};
use crate::runtime::conditions;
use crate::runtime::error::{Error, UnlessAbsent};
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::state::Context;

const IMAGES_TRUSTED: &str = "ImagesTrusted";
const HAS_AGENTS: &str = "HasDaemonSet";
const RETRY: Duration = Duration::from_secs(10);

pub async fn run(context: Arc<Context>) {
    let daemon_sets = Cache::<DaemonSet>::watch(Api::all(context.client.clone()), ours()).await;
    let triggers = vec![
        trigger(&context, daemon_sets.changes(), |context, daemon_set| {
            Vec::from_iter(set_of(context, daemon_set))
        }),
        trigger(&context, context.nodes.changes(), |context, node| {
            Vec::from_iter(
                context
                    .set_of(node)
                    .filter(|set| !node_set::owns(set, node)),
            )
        }),
        trigger_all(&context.sets, context.control_planes.changes()),
        trigger(&context, context.clusters.changes(), |context, cluster| {
            context.sets_of(cluster)
        }),
    ];
    let provide = |set, context| provide(set, context, daemon_sets.clone());
    let set_changes = vec![trigger_all(&daemon_sets, context.sets.changes())];
    tokio::select! {
        () = runner::run_fn(&context, &context.sets, triggers, provide) => {}
        () = runner::run_fn(&context, &daemon_sets, set_changes, remove_orphan) => {}
        () = super::spread::run(&context) => {}
    }
}

fn set_of(context: &Context, daemon_set: &DaemonSet) -> Option<Arc<StorageNodeSet>> {
    let mut sets = context
        .sets
        .in_namespace(&daemon_set.namespace()?)
        .into_iter();
    sets.find(|set| manifests::daemon_set_name(set) == daemon_set.name_any())
}

async fn provide(
    set: Arc<StorageNodeSet>,
    context: Arc<Context>,
    daemon_sets: Cache<DaemonSet>,
) -> Result<Outcome, Error> {
    let Some(cluster) = context.clusters.beside(&*set, &set.spec.cluster_name) else {
        return Ok(Outcome::Done);
    };
    let images = Images::of(&context, &set);
    let (options, port) = (&context.options.workloads, cluster.spec.agent_port());
    let mut by_hand = context.nodes_in(&set);
    by_hand.retain(|node| !node_set::owns(&set, node));
    let mut wanted = manifests::daemon_set(options, (&set, &by_hand), images.agent(), port);
    let (name, made_from) = (manifests::daemon_set_name(&set), fingerprint(&wanted));
    let is_current = |cache: &Cache<DaemonSet>| {
        (cache.beside(&*set, &name)).is_some_and(|it| is_annotated(&*it, MADE_FROM, &made_from))
    };
    let provided = async {
        if !is_current(&daemon_sets) {
            provide_account(&context, &set).await?;
            provide_quota(&context, &set).await?;
            wanted["metadata"]["annotations"] = json!({MADE_FROM: made_from});
            let (params, patch) = (PatchParams::apply(CONTROLLER).force(), Patch::Apply(wanted));
            let api = api_beside::<DaemonSet>(&context, &*set);
            api.patch(&name, &params, &patch).await?;
            daemon_sets.until(is_current).await;
        }
        Ok(())
    };
    let refusal = match provided.await {
        Err(Error::Kubernetes(kube::Error::Api(status))) if status.code == 403 => {
            let hint = "is this namespace among the chart's storageNamespaces?";
            Some(Reason::Forbidden.because(format!("{}; {hint}", status.message)))
        }
        outcome => outcome.map(|()| None)?,
    };

    let mut status = set.status.clone().unwrap_or_default();
    for (kind, obstacle) in [(IMAGES_TRUSTED, &images.distrust()), (HAS_AGENTS, &refusal)] {
        conditions::set_unless(
            &mut status.conditions,
            set.meta().generation,
            kind,
            obstacle.as_ref(),
        );
    }
    context.sets.set_status(&set, &status).await?;
    Ok(refusal.map_or(Outcome::Done, |_| Outcome::Requeue(RETRY)))
}

/// It has no rights. It is there to be named by policies that admit privileged pods.
async fn provide_account(context: &Context, set: &StorageNodeSet) -> Result<(), Error> {
    let account: ServiceAccount = serde_json::from_value(json!({
        "metadata": {"name": ACCOUNT},
        "automountServiceAccountToken": false,
    }))?;
    create_once(api_beside(context, set), &account).await
}

/// GKE admits critical pods only where a quota names their class. It limits nothing.
async fn provide_quota(context: &Context, set: &StorageNodeSet) -> Result<(), Error> {
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [PRIORITY_CLASS]});
    let quota: ResourceQuota = serde_json::from_value(json!({
        "metadata": {"name": QUOTA},
        "spec": {"scopeSelector": {"matchExpressions": [scope]}},
    }))?;
    create_once(api_beside(context, set), &quota).await
}

async fn create_once<K: Kind + Serialize>(api: Api<K>, object: &K) -> Result<(), Error> {
    match api.create(&PostParams::default(), object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}

async fn remove_orphan(
    daemon_set: Arc<DaemonSet>,
    context: Arc<Context>,
) -> Result<Outcome, Error> {
    if set_of(&context, &daemon_set).is_none() {
        let (api, name) = (
            api_beside::<DaemonSet>(&context, &*daemon_set),
            daemon_set.name_any(),
        );
        (api.delete(&name, &DeleteParams::background()).await).unless_absent()?;
    }
    Ok(Outcome::Done)
}

pub fn pods_on(context: &Context, set: &StorageNodeSet, worker: &str) -> Vec<Arc<Pod>> {
    context.pods.filter(|pod| {
        let has_label = |key, value: &str| pod.labels().get(key).is_some_and(|it| it == value);
        pod.meta().namespace == set.meta().namespace
            && has_label("app", AGENT_APP)
            && has_label(SET_LABEL, &label_value(&set.name_any()))
            && (pod.spec.as_ref()).is_some_and(|spec| spec.node_name.as_deref() == Some(worker))
    })
}

/// Whether the worker's agent is ready, and has this image.
pub fn runs_on(context: &Context, set: &StorageNodeSet, worker: &str, image: &str) -> bool {
    let pods = pods_on(context, set, worker);
    pods.iter().any(|it| is_ready(it) && runs_image(it, image))
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
    !is_deleted(pod) && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Replaces the worker's agent if its pod is from before `since`. True once a newer one is ready.
pub async fn refresh_agent(
    context: &Context,
    set: &StorageNodeSet,
    worker: &str,
    since: Timestamp,
) -> Result<bool, Error> {
    let is_old = |pod: &Arc<Pod>| pod.creation_timestamp().is_none_or(|made| made.0 < since);
    let (old, new): (Vec<_>, Vec<_>) = pods_on(context, set, worker).into_iter().partition(is_old);
    for pod in old.iter().filter(|pod| !is_deleted(&***pod)) {
        let (api, name) = (api_beside::<Pod>(context, set), pod.name_any());
        (api.delete(&name, &DeleteParams::default()).await).unless_absent()?;
    }
    Ok(old.is_empty() && new.iter().any(|pod| is_ready(pod)))
}
