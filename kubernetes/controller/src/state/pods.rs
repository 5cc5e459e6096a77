//! The pods of agents and sidecars, and their images.

use std::sync::Arc;

use davit_policy::node::Images;
use davit_resources::{StorageNode, StorageNodeSet};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

use super::Context;
use crate::names::{self, AGENT_APP, PREPARED_FOR, SET_LABEL};
use crate::runtime::is_deleted;

impl Context {
    /// That of its sidecar.
    pub fn pod_of(&self, node: &StorageNode) -> Option<Arc<Pod>> {
        self.pods.beside(node, &names::pod_name(node))
    }

    pub fn agent_pods(&self, set: &StorageNodeSet, worker: &str) -> Vec<Arc<Pod>> {
        let name = names::label_value(&set.name_any());
        self.pods.filter(|pod| {
            let has_label = |key, value: &str| pod.labels().get(key).is_some_and(|it| it == value);
            pod.metadata.namespace == set.metadata.namespace
                && has_label("app", AGENT_APP)
                && has_label(SET_LABEL, &name)
                && host(pod) == Some(worker)
        })
    }

    /// Whether the worker's agent is ready, and has this image.
    pub fn agent_runs(&self, set: &StorageNodeSet, worker: &str, image: &str) -> bool {
        (self.agent_pods(set, worker).iter()).any(|it| is_ready(it) && runs_image(it, image))
    }

    pub fn images<'a>(&'a self, set: &'a StorageNodeSet) -> Images<'a> {
        let (planes, options) = (&self.control_planes, &self.options);
        let plane = (planes.beside(set, "simplyblock"))
            .or_else(|| planes.get(&options.namespace, "simplyblock"));
        Images {
            default: &options.workloads.image,
            trusted_repositories: &options.workloads.trusted_repositories,
            control_plane: plane.and_then(|it| it.spec.image.clone()),
            agent: &set.spec.cluster_image,
            sidecar: &set.spec.settings.spdk_image,
        }
    }

    pub fn sidecar_image(&self, set: &StorageNodeSet, node: &StorageNode) -> String {
        let own = node.spec.overrides.as_ref();
        let own = own.map_or(&None, |it| &it.settings.spdk_image);
        self.images(set).for_sidecar(own).to_owned()
    }
}

pub fn host(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn is_ready(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|it| &it.conditions).flatten();
    !is_deleted(pod) && conditions.any(|it| it.type_ == "Ready" && it.status == "True")
}

/// Its launcher has answered, so the node's report is about this pod.
pub fn is_prepared(pod: &Pod) -> bool {
    !is_deleted(pod) && pod.annotations().contains_key(PREPARED_FOR)
}

pub fn runs_image(pod: &Pod, image: &str) -> bool {
    let mut containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.all(|it| it.image.as_deref() == Some(image))
}
