//! Giving a node the pod that it needs, and taking it away.

use std::sync::Arc;

use davit_api::{self as api, CpuSet, KubeletSettings, NodeSpec, Plan, PodSpec};
use davit_client::Method;
use davit_resources::{StorageNode, StorageNodeSet};
use k8s_openapi::api::core::v1::{Namespace, Node, Pod};
use kube::api::PostParams;
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::images::Images;
use super::kubelet::{self, Progress, Wish};
use super::manifests::{self, Share, pod_name};
use super::rollout::{self, PREPARED_FOR};
use super::{
    MADE_FROM, agents, api_beside, fingerprint, is_annotated, is_on, openshift, peer_protocol,
};
use crate::agents::{Agent, CallError};
use crate::names;
use crate::reconcile::drain;
use crate::reconcile::node::stopping;
use crate::runtime::cache::Cache;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::state::Context;

/// What is waited for, in words for the user.
type Wait = Option<String>;

struct Preparation<'a> {
    context: &'a Context,
    set: &'a StorageNodeSet,
    node: &'a StorageNode,
    spec: &'a NodeSpec,
    agent: &'a Agent,
}

/// `None` once the node can be given `spec`. That costs no call while nothing has changed.
pub async fn prepare_node(
    context: &Context,
    node: &StorageNode,
    spec: &NodeSpec,
) -> Result<Wait, Error> {
    let worker = &node.spec.worker_node;
    let set = context.set_of(node);
    let (Some(set), Some(agent)) = (set, context.agents.connected(worker)) else {
        return Ok(Some(format!("the agent on {worker} does not answer")));
    };
    let preparation = Preparation {
        context,
        set: &set,
        node,
        spec,
        agent: &agent,
    };
    let outcome = match context.pods.beside(node, &pod_name(node)) {
        Some(pod) if is_deleted(&*pod) => {
            // Its mirrors are to do without it until then, whoever has deleted the pod.
            if !peer_protocol::goes_with_all(context, node, &pod) {
                stopping::obstacle(context, node);
            }
            Ok(Some("its old pod is ending".to_owned()))
        }
        Some(pod) if has_ended(&pod) => {
            rollout::delete(context, &pod).await?;
            Ok(Some("its pod has ended, and is being replaced".to_owned()))
        }
        Some(pod) => preparation.review(&pod).await,
        None => preparation.create().await,
    };
    match outcome {
        Err(Error::Agent(CallError::Refused(problem))) => Ok(Some(problem.to_string())),
        // Such as a policy against privileged pods, or a quota.
        Err(Error::Kubernetes(kube::Error::Api(status)))
            if matches!(status.code, 403 | 404 | 422) =>
        {
            Ok(Some(status.message))
        }
        outcome => outcome,
    }
}

/// A node whose objects are flawed or deleted serves on as it is, so it gets a pod that it has lost.
pub async fn keep_pod(context: &Context, node: &StorageNode) -> Result<(), Error> {
    let pod = context.pods.beside(node, &pod_name(node));
    let is_lost = !context.options.external_agents && pod.is_none_or(|pod| has_ended(&pod));
    let is_lost = is_lost && !drain::has_released(context, node);
    if let Some(present) = context.node_report(node).filter(|_| is_lost) {
        prepare_node(context, node, &present.spec).await?;
    }
    Ok(())
}

pub fn pod_of(context: &Context, node: &StorageNode) -> Option<Arc<Pod>> {
    context.pods.beside(node, &pod_name(node))
}

/// Whether its sidecar could be started now.
pub fn has_pod(context: &Context, node: &StorageNode) -> bool {
    let runs =
        |pod: Arc<Pod>| agents::is_ready(&pod) && pod.annotations().contains_key(PREPARED_FOR);
    context.options.external_agents || pod_of(context, node).is_some_and(runs)
}

impl Preparation<'_> {
    async fn create(&self) -> Result<Wait, Error> {
        let share = self.share().await?;
        let wait = self.prepare_worker(&share).await?;
        if wait.is_some() {
            return Ok(wait);
        }
        let mut pod = self.manifest(&share);
        pod["metadata"]["annotations"] = json!({MADE_FROM: self.made_from(&share)});
        // `kubectl drain` refuses a pod without an owner. Any other would take a node that must stay
        // with it, when it is deleted in the foreground.
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let owner = namespaces
            .get(&self.node.namespace().unwrap_or_default())
            .await?;
        pod["metadata"]["ownerReferences"] = json!(Vec::from_iter(owner.controller_owner_ref(&())));
        let pod: Pod = serde_json::from_value(pod)?;
        let pods = api_beside::<Pod>(self.context, self.node);
        pods.create(&PostParams::default(), &pod).await?;
        let shows = |cache: &Cache<Pod>| cache.beside(self.node, &pod.name_any()).is_some();
        self.context.pods.until(shows).await;
        Ok(Some(trouble(&pod)))
    }

    async fn review(&self, pod: &Pod) -> Result<Wait, Error> {
        let wish = fingerprint(&json!([self.spec, self.made_from(&Share::default())]));
        let status = self.node.status.as_ref();
        let is_operated_on = status.is_some_and(|it| it.active_ops_ref.is_some());
        // An edit that was taken back may have left the worker with its turn.
        let has_turn = kubelet::has_turn(self.context, &self.agent.worker);
        if is_annotated(pod, PREPARED_FOR, &wish) && !has_turn || is_operated_on {
            return Ok(None);
        }
        let share = self.share().await?;
        if !is_annotated(pod, MADE_FROM, &self.made_from(&share)) {
            return self.replace(pod, &share).await.map(Some);
        }
        let path = pod_path(self.node);
        let state: api::Pod = self.agent.call(Method::GET, &path, None).await?;
        if !state.launcher_answers {
            return Ok(Some(trouble(pod)));
        }
        // The same number of pages may be wanted on another NUMA node.
        if let Some(wait) = self.prepare_worker(&share).await? {
            return Ok(Some(wait));
        }
        let patch = json!({"metadata": {"annotations": {PREPARED_FOR: wish}}});
        self.context.pods.merge(pod, patch).await?;
        Ok(None)
    }

    /// All that can go wrong without stopping the sidecar comes first.
    async fn replace(&self, pod: &Pod, share: &Share) -> Result<String, Error> {
        let (context, worker) = (self.context, &self.agent.worker);
        let image = Images::of(context, self.set).agent().to_owned();
        if !agents::runs_on(context, self.set, worker, &image) {
            return Ok(format!(
                "its pod will be replaced once the agent on {worker} runs {image}"
            ));
        }
        let change = peer_protocol::change(context, self.node);
        let change = change.filter(|_| stopping::may_serve(context, self.node));
        if let (None, Some(obstacle)) = (change, rollout::obstacle(context, self.node)) {
            return Ok(obstacle);
        }
        match (self.prepare_worker(share).await?, change) {
            (Some(wait), _) => Ok(wait),
            (None, Some(to)) => peer_protocol::replace_pods(context, self.node, pod, to).await,
            (None, None) => rollout::retire(context, self.node, pod).await,
        }
    }

    /// A node whose new spec is refused goes on needing what it has.
    async fn share(&self) -> Result<Share, Error> {
        let path = format!("/v1/plan?node={}", names::agent_node(self.node));
        let spec = json!(self.spec);
        let plan = self.agent.call::<Plan>(Method::POST, &path, Some(&spec));
        let (cpus, memory, hugepages) = match (plan.await, self.context.node_report(self.node)) {
            (Err(CallError::Refused(_)), Some(node)) => (node.cpus, node.memory, node.hugepages),
            (plan, _) => plan.map(|plan| (plan.cpus, plan.memory, plan.hugepages))?,
        };
        Ok(Share {
            cpus: cpus.len(),
            memory,
            hugepages,
        })
    }

    async fn reserve(&self, share: &Share) -> Result<api::Pod, CallError> {
        let hugepages = share.hugepages.clone();
        let (path, spec) = (pod_path(self.node), json!(PodSpec { hugepages }));
        self.agent.call(Method::PUT, &path, Some(&spec)).await
    }

    async fn prepare_worker(&self, share: &Share) -> Result<Wait, Error> {
        let mut pages = self.reserve(share).await?.host_pages;
        pages.retain(|pool| (share.hugepages.iter()).any(|it| it.page_size == pool.page_size));
        let mut settings = self.kubelet_settings();
        if self.set.spec.open_shift_cluster == Some(true) {
            let wait = openshift::configure(self.context, self.set, self.node).await?;
            if wait.is_some() {
                return Ok(wait);
            }
            settings = KubeletSettings::default();
        }
        let wish = Wish { settings, pages };
        Ok(
            match kubelet::bring_to(self.context, self.agent, &wish).await? {
                Progress::Done => None,
                Progress::Waiting(text) | Progress::Failed(text) => Some(text),
            },
        )
    }

    fn kubelet_settings(&self) -> KubeletSettings {
        let reserved = || system_cpus(self.spec.reserved_system_cpu.clone());
        KubeletSettings {
            reserved_system_cpu: configures_kubelet(self.set, self.node).then(reserved),
        }
    }

    fn manifest(&self, share: &Share) -> Value {
        let (options, images) = (
            &self.context.options.workloads,
            Images::of(self.context, self.set),
        );
        let (name, image) = (names::agent_node(self.node), images.sidecar(self.node));
        manifests::sidecar_pod(options, self.set, (self.node, &name), image, share)
    }

    /// kubelet's settings count, since they decide which cores the pod has.
    fn made_from(&self, share: &Share) -> String {
        fingerprint(&json!([self.manifest(share), self.kubelet_settings()]))
    }
}

pub fn configures_kubelet(set: &StorageNodeSet, node: &StorageNode) -> bool {
    let (all, own) = (&set.spec, node.spec.overrides.as_ref());
    is_on(all.enable_cpu_topology, own, |it| it.enable_cpu_topology)
        && !is_on(all.skip_kubelet_configuration, own, |it| {
            it.skip_kubelet_configuration
        })
}

pub fn system_cpus(named: Option<CpuSet>) -> CpuSet {
    let named = named.filter(|cpus| !cpus.is_empty());
    named.unwrap_or_else(|| CpuSet::from_iter([0, 1]))
}

fn pod_path(node: &StorageNode) -> String {
    format!("/v1/pods/{}", names::agent_node(node))
}

/// Evicted, or refused by a kubelet that lacked its pages.
fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}

/// What the scheduler or kubelet say of a pod that does not run.
fn trouble(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let conditions = status.conditions.into_iter().flatten();
    let unscheduled = conditions.filter(|it| it.type_ == "PodScheduled");
    let containers = status.container_statuses.into_iter().flatten();
    let waiting = containers.filter_map(|it| it.state?.waiting?.message);
    match unscheduled
        .filter_map(|it| it.message)
        .chain(waiting)
        .next()
    {
        Some(cause) => format!("its pod {} does not run: {cause}", pod.name_any()),
        None => format!("its pod {} is starting", pod.name_any()),
    }
}

/// Gives the worker back its pages and, after its last node, its kubelet's own settings.
pub async fn release_node(context: &Context, node: &StorageNode) -> Result<(), Error> {
    let name = &node.spec.worker_node;
    let worker = Api::<Node>::all(context.client.clone())
        .get_opt(name)
        .await?;
    let agent = worker.as_ref().and(context.agents.connected(name));
    if let Some(agent) = &agent {
        let path = pod_path(node);
        agent.call::<()>(Method::DELETE, &path, None).await?;
    }
    if let Some(pod) = context.pods.beside(node, &pod_name(node)) {
        rollout::delete(context, &pod).await?;
    }
    if let Some(set) = context.set_of(node) {
        openshift::release(context, &set).await?;
    }
    let Some(worker) = worker else { return Ok(()) };
    if let Some(agent) = agent {
        match restore_kubelet(context, node, &agent).await? {
            Progress::Done => return Ok(()),
            Progress::Waiting(text) => return Err(Error::Waiting(text)),
            Progress::Failed(text) => context.warn(node, "KubeletNotRestored", text).await,
        }
    }
    kubelet::end_turn(context, &worker.name_any()).await
}

/// For a node that goes without its agent's help.
pub async fn forget_node(context: &Context, node: &StorageNode) -> Result<(), Error> {
    let worker = &node.spec.worker_node;
    if let Some(pod) = context.pods.beside(node, &pod_name(node)) {
        rollout::delete(context, &pod).await?;
    }
    let is_last = context.nodes_on(worker).iter().all(|it| is_deleted(&**it));
    if is_last && kubelet::has_turn(context, worker) {
        kubelet::end_turn(context, worker).await?;
    }
    Ok(())
}

async fn restore_kubelet(
    context: &Context,
    node: &StorageNode,
    agent: &Agent,
) -> Result<Progress, Error> {
    let is_staying = |other: &StorageNode| {
        other.spec.worker_node == agent.worker && other.uid() != node.uid() && !is_deleted(other)
    };
    let is_last =
        context.options.workloads.uninstall || context.nodes.filter(is_staying).is_empty();
    let settings = match is_last {
        true => KubeletSettings::default(),
        false => agent.call(Method::GET, "/v1/kubelet", None).await?,
    };
    let state: api::Pod = agent.call(Method::GET, &pod_path(node), None).await?;
    let pages = state.host_pages;
    kubelet::bring_to(context, agent, &Wish { settings, pages }).await
}
