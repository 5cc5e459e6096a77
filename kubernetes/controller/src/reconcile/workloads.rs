//! The pods: a DaemonSet of [`agents`] for each set, and one for each node's [`sidecar`].
//!
//! Before a sidecar's pod is made, its worker's agent reserves the hugepages and [`kubelet`] is
//! restarted to count them. A pod that no longer fits is replaced when [`rollout`] gives it its turn,
//! or with all others if that changes the [`peer_protocol`].

mod agents;
pub mod images;
mod kubelet;
pub mod manifests;
pub mod openshift;
mod peer_protocol;
mod rollout;
pub mod sidecar;
mod spread;
mod uninstall;

use std::sync::Arc;

use davit_resources::{NodeOverrides, StorageNode};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher;
use kube::{Api, Resource, ResourceExt};
use ring::digest::{SHA256, digest};
use serde_json::Value;

use crate::names::CONTROLLER;
use crate::state::Context;
pub use agents::{refresh_agent, run};
pub use peer_protocol::upgrade_programs;
pub use sidecar::{forget_node, has_pod, keep_pod, pod_of, prepare_node, release_node};
pub use uninstall::uninstall;

pub use crate::options::WorkloadOptions as Options;

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// The [`fingerprint`] of what an object was made from. The API server's defaults do not change it.
const MADE_FROM: &str = "davit.internal/made-from";

pub fn nodes_of_pod(context: &Context, pod: &Arc<Pod>) -> Vec<Arc<StorageNode>> {
    let mut nodes = (context.nodes).in_namespace(&pod.namespace().unwrap_or_default());
    nodes.retain(|node| manifests::pod_name(node) == pod.name_any());
    nodes
}

fn ours() -> watcher::Config {
    watcher::Config::default().labels(&format!("{MANAGED_BY}={CONTROLLER}"))
}

fn api_beside<K>(context: &Context, other: &impl Resource) -> Api<K>
where
    K: Resource<DynamicType = (), Scope = k8s_openapi::NamespaceResourceScope>,
{
    let namespace = other.meta().namespace.as_deref().unwrap_or_default();
    Api::namespaced(context.client.clone(), namespace)
}

/// A switch of the set, as it stands for whoever has these overrides.
fn is_on(
    for_all: Option<bool>,
    overrides: Option<&NodeOverrides>,
    for_one: fn(&NodeOverrides) -> Option<bool>,
) -> bool {
    overrides.and_then(for_one).or(for_all).unwrap_or_default()
}

fn fingerprint(value: &Value) -> String {
    let hash = digest(&SHA256, value.to_string().as_bytes());
    hex::encode(&hash.as_ref()[..8])
}

fn runs_image(pod: &Pod, image: &str) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.all(|it| it.image.as_deref() == Some(image))
}

fn is_annotated(object: &impl Resource, key: &str, value: &str) -> bool {
    object.annotations().get(key).is_some_and(|it| it == value)
}
