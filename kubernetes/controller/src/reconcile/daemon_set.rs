//! The DaemonSet of each set's agents. It has no owner, since a deletion in the foreground would take
//! the agents away before they have given their hosts back.

use std::sync::Arc;

use davit_policy::{Outcome, Reason};
use davit_resources::StorageNodeSet;
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::core::v1::{ResourceQuota, ServiceAccount};
use kube::api::{Patch, PatchParams, PostParams};
use kube::{Api, ResourceExt};
use serde::Serialize;
use serde_json::{Value, json};

use crate::names::{self, CONTROLLER, MADE_FROM};
use crate::pod_manifests::{self, ACCOUNT, PRIORITY_CLASS, QUOTA};
use crate::runtime::{
    self, Cache, Draft, Error, Kind, Reconciler, Result, Trigger, is_annotated, trigger,
    trigger_all,
};
use crate::state::nodes::owns;
use crate::state::{Context, managed_by_us};

const IMAGES_TRUSTED: &str = "ImagesTrusted";
const HAS_DAEMON_SET: &str = "HasDaemonSet";

#[derive(Clone)]
struct DaemonSets {
    context: Arc<Context>,
    daemon_sets: Cache<DaemonSet>,
}

pub async fn run(context: Arc<Context>) {
    let daemon_sets = Cache::watch(Api::all(context.client.clone()), managed_by_us()).await;
    let reconciler = DaemonSets {
        context: context.clone(),
        daemon_sets: daemon_sets.clone(),
    };
    tokio::select! {
        () = runtime::run(&daemon_sets, reconciler.clone()) => {}
        () = runtime::run(&context.sets, reconciler) => {}
    }
}

impl Reconciler<StorageNodeSet> for DaemonSets {
    fn triggers(&self) -> Vec<Trigger<StorageNodeSet>> {
        let context = &self.context;
        vec![
            trigger(context, self.daemon_sets.changes(), |context, it| {
                set_of(context, it)
            }),
            trigger(context, context.nodes.changes(), |context, node| {
                context.set_of(node).filter(|set| !owns(set, node))
            }),
            trigger_all(&context.sets, context.control_planes.changes()),
            trigger(context, context.clusters.changes(), |context, it| {
                context.sets_of(it)
            }),
        ]
    }

    async fn reconcile(&self, set: Arc<StorageNodeSet>) -> Result<Outcome> {
        let context = &*self.context;
        let Some(cluster) = context.clusters.beside(&*set, &set.spec.cluster_name) else {
            return Ok(Outcome::Done);
        };
        let (images, options) = (context.images(&set), &context.options.workloads);
        let (mut by_hand, port) = (context.nodes_in(&set), cluster.spec.agent_port());
        by_hand.retain(|node| !owns(&set, node));
        let desired = pod_manifests::daemon_set(options, &set, &by_hand, images.for_agent(), port);
        let outcome = match self.apply(&set, desired).await {
            Err(Error::Kubernetes(kube::Error::Api(status))) if status.code == 403 => {
                let hint = "is this namespace among the chart's storageNamespaces?";
                Outcome::Blocked(Reason::Forbidden.because(format!("{}; {hint}", status.message)))
            }
            result => result.map(|()| Outcome::Done)?,
        };

        let configs = set.spec.layout.node_configs.values();
        let untrusted = images.untrusted(configs.map(|it| &it.settings.spdk_image));
        let mut draft = Draft::new(&context.sets, (*set).clone());
        draft.set_condition(IMAGES_TRUSTED, untrusted.as_ref());
        draft.set_condition(HAS_DAEMON_SET, outcome.cause());
        draft.save().await?;
        Ok(outcome)
    }
}

impl DaemonSets {
    async fn apply(&self, set: &StorageNodeSet, mut desired: Value) -> Result {
        let (name, made_from) = (names::daemon_set_name(set), names::fingerprint(&desired));
        let is_current = |cache: &Cache<DaemonSet>| {
            (cache.beside(set, &name)).is_some_and(|it| is_annotated(&*it, MADE_FROM, &made_from))
        };
        if !is_current(&self.daemon_sets) {
            create_prerequisites(&self.context, set).await?;
            desired["metadata"]["annotations"] = json!({MADE_FROM: made_from});
            let params = PatchParams::apply(CONTROLLER).force();
            let patch = Patch::Apply(desired);
            let api = self.context.api_beside::<DaemonSet>(set);
            api.patch(&name, &params, &patch).await?;
            self.daemon_sets.until(is_current).await;
        }
        Ok(())
    }
}

/// Deletes the DaemonSets whose set is gone.
impl Reconciler<DaemonSet> for DaemonSets {
    fn triggers(&self) -> Vec<Trigger<DaemonSet>> {
        vec![trigger_all(&self.daemon_sets, self.context.sets.changes())]
    }

    async fn reconcile(&self, daemon_set: Arc<DaemonSet>) -> Result<Outcome> {
        if set_of(&self.context, &daemon_set).is_none() {
            self.daemon_sets.delete(&daemon_set).await?;
        }
        Ok(Outcome::Done)
    }
}

fn set_of(context: &Context, daemon_set: &DaemonSet) -> Option<Arc<StorageNodeSet>> {
    let sets = context.sets.in_namespace(&daemon_set.namespace()?);
    (sets.into_iter()).find(|set| names::daemon_set_name(set) == daemon_set.name_any())
}

/// What the pods need in order to be admitted to the set's namespace.
async fn create_prerequisites(context: &Context, set: &StorageNodeSet) -> Result {
    // It has no rights. It is there to be named by policies that admit privileged pods.
    let account = json!({"metadata": {"name": ACCOUNT}, "automountServiceAccountToken": false});
    create_once::<ServiceAccount>(context.api_beside(set), account).await?;
    // GKE admits critical pods only where a quota names their class. It limits nothing.
    let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": [PRIORITY_CLASS]});
    let spec = json!({"scopeSelector": {"matchExpressions": [scope]}});
    let quota = json!({"metadata": {"name": QUOTA}, "spec": spec});
    create_once::<ResourceQuota>(context.api_beside(set), quota).await
}

async fn create_once<K: Kind + Serialize>(api: Api<K>, manifest: Value) -> Result {
    let object = serde_json::from_value(manifest)?;
    match api.create(&PostParams::default(), &object).await {
        Err(kube::Error::Api(status)) if status.is_already_exists() => Ok(()),
        outcome => Ok(outcome.map(drop)?),
    }
}
