//! Replicas of the chart's Deployments share a host only while the cluster has no other. The
//! scheduler never moves a pod, so one is deleted here once another host has joined.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use tokio::time::sleep;

use crate::names::CONTROLLER;
use crate::runtime::{Cache, is_deleted};
use crate::state::Context;
use crate::state::pods::{host, is_ready};

const PAUSE: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    let api = Api::namespaced(context.client.clone(), &context.options.namespace);
    let ours = Config::default().labels(&format!("app in ({CONTROLLER}, davit-csi-controller)"));
    let pods = Cache::<Pod>::watch(api, ours).await;
    let changes = stream::select(
        pods.changes().map(drop),
        context.workers.changes().map(drop),
    );
    let mut changes = changes.ready_chunks(1024);
    loop {
        let mut ready = context.workers.all();
        ready.retain(|it| context.is_worker_ready(&it.name_any()));
        match misplaced(&pods.all(), &ready, &context.options.identity) {
            Some(pod) => match pods.delete(pod).await {
                Ok(()) => tracing::info!("moving {} to a host of its own", pod.name_any()),
                Err(error) => tracing::warn!("cannot move {}: {error}", pod.name_any()),
            },
            None => drop(changes.next().await),
        }
        sleep(PAUSE).await;
    }
}

/// The chart's spread constraint keeps the successor of such a pod off its host.
fn misplaced<'a>(pods: &'a [Arc<Pod>], ready: &[Arc<Node>], leader: &str) -> Option<&'a Arc<Pod>> {
    let live = || pods.iter().filter(|it| !is_deleted(&***it));
    live().filter(|it| it.name_any() != leader).find(|pod| {
        let replicas = || live().filter(|it| it.owner_references() == pod.owner_references());
        let count_on = |name| replicas().filter(|it| host(it) == name).count();
        let is_free = |node: &Arc<Node>| {
            let name = node.metadata.name.as_deref();
            fits(pod, node) && replicas().all(|it| host(it) != name)
        };
        replicas().all(|it| is_ready(it)) && count_on(host(pod)) > 1 && ready.iter().any(is_free)
    })
}

fn fits(pod: &Pod, node: &Node) -> bool {
    let mut selector = pod.spec.iter().flat_map(|it| &it.node_selector).flatten();
    let mut taints = node.spec.iter().flat_map(|it| &it.taints).flatten();
    let is_tolerated = |key: &String| {
        let mut all = pod.spec.iter().flat_map(|it| &it.tolerations).flatten();
        all.any(|it| it.toleration_seconds.is_none() && it.key.as_ref().is_none_or(|it| it == key))
    };
    selector.all(|(key, value)| node.labels().get(key) == Some(value))
        && taints.all(|it| it.effect == "PreferNoSchedule" || is_tolerated(&it.key))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    #[test]
    fn a_standby_leaves_a_shared_host_only_for_one_that_takes_it() {
        let moved = |hosts: [&str; 2], labels: Value, taints: Value| {
            let pods = [("leader", hosts[0]), ("standby", hosts[1])].map(|(name, host)| {
                let spec =
                    json!({"containers": [], "nodeName": host, "nodeSelector": {"os": "linux"}});
                let status = json!({"conditions": [{"type": "Ready", "status": "True"}]});
                let pod = json!({"metadata": {"name": name}, "spec": spec, "status": status});
                Arc::new(from_value(pod).unwrap())
            });
            let node =
                json!({"metadata": {"name": "new", "labels": labels}, "spec": {"taints": taints}});
            misplaced(&pods, &[Arc::new(from_value(node).unwrap())], "leader")
                .map(|it| it.name_any())
        };
        let linux = json!({"os": "linux"});
        let taint = json!([{"key": "gpu", "effect": "NoSchedule"}]);
        assert_eq!(
            moved(["a", "a"], linux.clone(), json!([])).unwrap(),
            "standby"
        );
        assert_eq!(moved(["a", "b"], linux.clone(), json!([])), None);
        assert_eq!(moved(["new", "new"], linux.clone(), json!([])), None);
        assert_eq!(moved(["a", "a"], linux, taint), None);
        assert_eq!(moved(["a", "a"], json!({}), json!([])), None);
    }
}
