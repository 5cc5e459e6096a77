//! Giving a node the pod that it needs. Before the pod is made, the worker's agent reserves the
//! hugepages, and kubelet is restarted to count them.

use davit_api::{KubeletSettings, Name, NodeSpec, PodSpec};
use davit_client::routes;
use davit_policy::node::StopKind;
use davit_policy::{Outcome, Reason};
use davit_resources::{StorageNode, StorageNodeSet};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, Resource, ResourceExt};
use serde_json::{Value, json};

use super::{Target, peer_protocol, rollout};
use crate::actions::kubelet::{self, DesiredKubelet};
use crate::actions::openshift;
use crate::agents::{Agent, CallError};
use crate::names::{self, MADE_FROM, PREPARED_FOR, fingerprint};
use crate::pod_manifests::{self, PodResources};
use crate::runtime::{Error, Result, is_annotated, is_deleted};
use crate::state::Context;

/// What a node's pod is made from.
struct DesiredPod<'a> {
    context: &'a Context,
    set: &'a StorageNodeSet,
    node: &'a StorageNode,
    /// What its agent calls the node.
    name: Name,
    spec: &'a NodeSpec,
    agent: &'a Agent,
}

/// Succeeds once the node can be given `spec`. That costs no call while nothing has changed.
pub async fn prepare(target: &Target<'_>, spec: &NodeSpec) -> Result {
    let Target { context, node, .. } = *target;
    let (worker, name) = (&node.spec.worker_node, names::agent_node(node));
    let (Some(set), Some(agent)) = (&context.set_of(node), &context.agents.connected(worker))
    else {
        return wait(format!("the agent on {worker} does not answer"));
    };
    let desired = DesiredPod {
        context,
        set,
        node,
        name,
        spec,
        agent,
    };
    let result = match context.pod_of(node) {
        Some(pod) if is_deleted(&*pod) => {
            // Its mirrors must do without it until then, whoever has deleted the pod.
            if !peer_protocol::goes_with_all(context, node, &pod) {
                target.request_stop(StopKind::Planned);
            }
            wait("its old pod is ending")
        }
        Some(pod) if has_ended(&pod) => {
            context.pods.delete(&pod).await?;
            wait("its pod has ended, and is being replaced")
        }
        Some(pod) => desired.review(&pod, target).await,
        None => desired.create().await,
    };
    match result {
        Err(Error::Agent(CallError::Refused(problem))) => wait(problem),
        // Such as a policy against privileged pods, or a quota.
        Err(Error::Kubernetes(kube::Error::Api(status)))
            if matches!(status.code, 403 | 404 | 422) =>
        {
            wait(status.message)
        }
        result => result,
    }
}

/// A node whose objects are invalid or deleted serves on as it is, so it gets a pod that it has lost.
pub async fn keep(target: &Target<'_>) -> Result {
    let Target { context, node, .. } = *target;
    let is_lost = !context.options.external_agents
        && context.pod_of(node).is_none_or(|pod| has_ended(&pod))
        && !context.is_drained(node);
    let Some(present) = context.node_report(node).filter(|_| is_lost) else {
        return Ok(());
    };
    let prepared = prepare(target, &present.spec).await;
    prepared.or_else(|error| error.outcome().map(drop))
}

fn wait(message: impl ToString) -> Result {
    Err(Outcome::Waiting(Reason::WaitingForPod.because(message)).into())
}

impl DesiredPod<'_> {
    async fn create(&self) -> Result {
        let resources = self.resources().await?;
        self.prepare_worker(&resources).await?;
        let mut pod = self.manifest(&resources);
        let namespace = self.node.namespace().unwrap_or_default();
        // `kubectl drain` refuses a pod without an owner. Any other would take a node that must stay
        // with it, when it is deleted in the foreground.
        let namespaces = Api::<Namespace>::all(self.context.client.clone());
        let owner = namespaces.get(&namespace).await?.controller_owner_ref(&());
        pod["metadata"]["namespace"] = json!(namespace);
        pod["metadata"]["annotations"] = json!({MADE_FROM: self.made_from(&resources)});
        pod["metadata"]["ownerReferences"] = json!(Vec::from_iter(owner));
        let pod: Pod = serde_json::from_value(pod)?;
        self.context.pods.create(&pod).await?;
        wait(why_not_running(&pod))
    }

    async fn review(&self, pod: &Pod, target: &Target<'_>) -> Result {
        let made_from = self.made_from(&PodResources::default());
        let desired = fingerprint(&json!([self.spec, made_from]));
        let is_operated_on =
            (self.node.status.as_ref()).is_some_and(|it| it.active_ops_ref.is_some());
        // An edit that was taken back may have left the worker with its turn.
        let has_turn = kubelet::has_turn(self.context, &self.agent.worker);
        if is_annotated(pod, PREPARED_FOR, &desired) && !has_turn || is_operated_on {
            return Ok(());
        }
        let resources = self.resources().await?;
        if !is_annotated(pod, MADE_FROM, &self.made_from(&resources)) {
            return self.replace(pod, &resources, target).await;
        }
        let state = self.agent.send(routes::get_pod(&self.name)).await?;
        if !state.launcher_answers {
            return wait(why_not_running(pod));
        }
        // The same number of pages may be wanted on another NUMA node.
        self.prepare_worker(&resources).await?;
        (self.context.pods.annotate(pod, PREPARED_FOR, desired).await).map(drop)
    }

    /// All that can go wrong without stopping the sidecar comes first.
    async fn replace(&self, pod: &Pod, resources: &PodResources, target: &Target<'_>) -> Result {
        let (context, node, worker) = (self.context, self.node, &self.agent.worker);
        let image = context.images(self.set).for_agent().to_owned();
        if !context.agent_runs(self.set, worker, &image) {
            return wait(format!(
                "its pod will be replaced once the agent on {worker} runs {image}"
            ));
        }
        let version = peer_protocol::change(context, node).filter(|_| context.may_serve(node));
        if let (None, Some(blocker)) = (version, rollout::blocker(context, node)) {
            return wait(blocker);
        }
        self.prepare_worker(resources).await?;
        wait(match version {
            Some(version) => peer_protocol::replace_pods(context, node, pod, version).await?,
            None => rollout::replace_pod(target, pod).await?,
        })
    }

    /// A node whose new spec is refused goes on needing what it has.
    async fn resources(&self) -> Result<PodResources> {
        let plan = self.agent.send(routes::plan_node(&self.name, self.spec));
        let (cpus, memory, store_memory, hugepages) =
            match (plan.await, self.context.node_report(self.node)) {
                (Err(CallError::Refused(_)), Some(node)) => {
                    (node.cpus, node.memory, node.store_memory, node.hugepages)
                }
                (plan, _) => {
                    plan.map(|plan| (plan.cpus, plan.memory, plan.store_memory, plan.hugepages))?
                }
            };
        Ok(PodResources {
            cpus: cpus.len(),
            memory,
            store_memory,
            hugepages,
        })
    }

    async fn prepare_worker(&self, resources: &PodResources) -> Result {
        let hugepages = resources.hugepages.clone();
        let reserve = routes::put_pod(&self.name, &PodSpec { hugepages });
        let mut pages = self.agent.send(reserve).await?.host_pages;
        pages.retain(|pool| (resources.hugepages.iter()).any(|it| it.page_size == pool.page_size));
        let mut settings = self.kubelet_settings();
        if self.set.spec.open_shift_cluster == Some(true) {
            (openshift::configure(self.context, self.set, self.node).await?)
                .map_or(Ok(()), wait)?;
            settings = KubeletSettings::default();
        }
        let desired = DesiredKubelet { settings, pages };
        let outcome = kubelet::apply(self.context, self.agent, &desired).await?;
        outcome.cause().map_or(Ok(()), |it| wait(&it.message))
    }

    fn kubelet_settings(&self) -> KubeletSettings {
        let reserved = || kubelet::system_cpus(self.spec.reserved_system_cpu.clone());
        let configures = self.set.settings_for(self.node).configures_kubelet();
        KubeletSettings {
            reserved_system_cpu: configures.then(reserved),
        }
    }

    fn manifest(&self, resources: &PodResources) -> Value {
        let options = &self.context.options.workloads;
        let image = self.context.sidecar_image(self.set, self.node);
        pod_manifests::sidecar_pod(options, self.set, self.node, &image, resources)
    }

    /// kubelet's settings count, since they decide which cores the pod has.
    fn made_from(&self, resources: &PodResources) -> String {
        fingerprint(&json!([self.manifest(resources), self.kubelet_settings()]))
    }
}

/// Evicted, or refused by a kubelet that lacked its pages.
fn has_ended(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
    matches!(phase, Some("Failed" | "Succeeded"))
}

/// What the scheduler or kubelet say of a pod that does not run.
fn why_not_running(pod: &Pod) -> String {
    let status = pod.status.clone().unwrap_or_default();
    let conditions = status.conditions.into_iter().flatten();
    let unscheduled = conditions.filter(|it| it.type_ == "PodScheduled");
    let containers = status.container_statuses.into_iter().flatten();
    let waiting = containers.filter_map(|it| it.state?.waiting?.message);
    let mut causes = unscheduled.filter_map(|it| it.message).chain(waiting);
    match causes.next() {
        Some(cause) => format!("its pod {} does not run: {cause}", pod.name_any()),
        None => format!("its pod {} is starting", pod.name_any()),
    }
}
