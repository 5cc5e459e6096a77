//! Taking a node's pod away, and giving its worker back what the pod needed.

use davit_api::KubeletSettings;
use davit_client::routes;
use davit_policy::Outcome;
use davit_resources::StorageNode;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt};

use super::kubelet::{self, DesiredKubelet};
use super::openshift;
use crate::agents::Agent;
use crate::names;
use crate::runtime::{Error, Result, is_deleted};
use crate::state::Context;

/// Gives the worker back its pages and, after its last node, its kubelet's own settings.
pub async fn release(context: &Context, node: &StorageNode) -> Result {
    let workers = Api::<Node>::all(context.client.clone());
    let name = &node.spec.worker_node;
    let has_worker = workers.get_opt(name).await?.is_some();
    let agent = context.agents.connected(name).filter(|_| has_worker);
    if let Some(agent) = &agent {
        agent
            .send(routes::delete_pod(&names::agent_node(node)))
            .await?;
    }
    context.pods.delete_each(context.pod_of(node)).await?;
    if let Some(set) = context.set_of(node) {
        openshift::release(context, &set).await?;
    }
    if !has_worker {
        return Ok(());
    }
    if let Some(agent) = agent {
        match restore_kubelet(context, node, &agent).await? {
            Outcome::Waiting(cause) => return Err(Error::Waiting(cause.message)),
            Outcome::Failed(cause) => {
                (context.warn(node, "KubeletNotRestored", cause.message)).await
            }
            _ => return Ok(()),
        }
    }
    kubelet::end_turn(context, name).await
}

/// For a node that goes without its agent's help.
pub async fn forget(context: &Context, node: &StorageNode) -> Result {
    let worker = &node.spec.worker_node;
    context.pods.delete_each(context.pod_of(node)).await?;
    let is_last = context.nodes_on(worker).iter().all(|it| is_deleted(&**it));
    if is_last && kubelet::has_turn(context, worker) {
        kubelet::end_turn(context, worker).await?;
    }
    Ok(())
}

async fn restore_kubelet(context: &Context, node: &StorageNode, agent: &Agent) -> Result<Outcome> {
    let is_going = |other: &StorageNode| other.uid() == node.uid() || is_deleted(other);
    let is_last = context.options.workloads.uninstall
        || context
            .nodes_on(&agent.worker)
            .iter()
            .all(|it| is_going(it));
    let settings = match is_last {
        true => KubeletSettings::default(),
        false => agent.send(routes::get_kubelet()).await?,
    };
    let pod = agent.send(routes::get_pod(&names::agent_node(node)));
    let pages = pod.await?.host_pages;
    kubelet::apply(context, agent, &DesiredKubelet { settings, pages }).await
}
