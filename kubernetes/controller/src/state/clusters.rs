//! What the caches and the agents' reports say of a cluster.

use std::sync::Arc;

use davit_policy::cluster::action::ClusterAction;
use davit_policy::cluster::redundancy::Redundancy;
use davit_policy::cluster::settings::Usage;
use davit_policy::cluster::{Member, ObservedCluster};
use davit_policy::node::NodeState;
use davit_policy::{Cause, Reason};
use davit_resources::{StorageCluster, StorageNode, StorageNodeSet};
use kube::{Resource, ResourceExt};

use super::Context;
use crate::names;

impl Context {
    /// The cluster that an object names, once that cluster has its UUID.
    pub fn find_cluster(
        &self,
        from: &impl Resource,
        name: &str,
    ) -> Result<Arc<StorageCluster>, Cause> {
        match self.clusters.beside(from, name) {
            Some(cluster) if cluster.uuid().is_some() => Ok(cluster),
            Some(_) => Err(Reason::Waiting.because("its cluster is being made")),
            None => Err(Reason::InvalidClusterReference
                .because(format!("this namespace has no StorageCluster {name:?}"))),
        }
    }

    pub fn observe_cluster(&self, cluster: &StorageCluster) -> ObservedCluster {
        let mut observed = ObservedCluster {
            width: cluster.spec.stripe().width(),
            unservable: cluster.spec.unservable(),
            ..ObservedCluster::default()
        };
        for set in self.sets_of(cluster) {
            let (nodes, layout) = (self.nodes_in(&set), &set.spec.layout);
            let vacant = set.vacancies(&nodes).into_iter().map(|it| it.worker);
            let mut awaited: Vec<_> = vacant.map(|it| (it, layout.overrides(it))).collect();
            for node in nodes.iter().filter(|it| !it.is_removed()) {
                match member(cluster, node) {
                    Some(member) => observed.members.push(member),
                    None => awaited.push((&node.spec.worker_node, node.spec.overrides.as_ref())),
                }
            }
            observed.has_healthy_set |=
                awaited.is_empty() && !nodes.is_empty() && nodes.iter().all(|it| it.is_healthy());
            for (worker, overrides) in awaited {
                observed.expanding |= set.expands(overrides);
                observed.awaited.insert(worker.to_owned());
            }
        }
        let serving = observed.members.iter().filter(|it| it.state.serves());
        let serving = serving.filter_map(|it| it.uuid.parse().ok()).collect();
        let volumes = self.volumes_of(cluster);
        let mirrors: Vec<_> = volumes.iter().filter_map(|it| it.named_mirror()).collect();
        observed.redundancy = Redundancy::of(&mirrors, &serving, observed.width);
        observed
    }

    pub fn usage(&self, cluster: &StorageCluster) -> Usage {
        let mut usage = Usage::default();
        for node in self.nodes_of(cluster) {
            let Some(agent) = self.agents.get(&node.spec.worker_node) else {
                continue;
            };
            let report = agent.report();
            let reported = report.nodes.get(&names::agent_node(&node));
            for drive in reported.iter().flat_map(|node| &node.drives) {
                if let (Some(capacity), Some(_)) = (drive.capacity, drive.free) {
                    usage.capacity += capacity;
                    usage.provisioned += drive.provisioned;
                }
            }
        }
        usage
    }

    /// Whether the stored status of the cluster, of these nodes and of their sets shows what is true
    /// now. Whoever sees an action or an operation end reads those next.
    pub async fn statuses_are_current(
        &self,
        find: impl FnOnce() -> (Option<Arc<StorageCluster>>, Vec<Arc<StorageNode>>),
    ) -> bool {
        let _no_writes = self.status_writes.write().await;
        let (cluster, nodes) = find();
        nodes.iter().all(|it| self.node_is_current(it))
            && cluster.is_none_or(|it| self.cluster_is_current(&it))
    }

    fn cluster_is_current(&self, cluster: &StorageCluster) -> bool {
        cluster.status.as_ref().is_some_and(|stored| {
            let forced = stored.progress.running() == Some(ClusterAction::Activate);
            stored.status == Some(self.observe_cluster(cluster).state(stored.status, forced).0)
        })
    }

    fn node_is_current(&self, node: &StorageNode) -> bool {
        let Some(agent) = self.agent_for_node(node).transpose() else {
            return false;
        };
        let (health, _) = super::nodes::assess(node, agent.as_deref());
        let now = (
            node.uuid(),
            Some(health.state),
            Some(health.cause.is_none()),
        );
        let is_listed = |set: Arc<StorageNodeSet>| {
            let mut listed = set.status.iter().flat_map(|it| &it.nodes);
            listed.any(|it| (it.uuid.as_deref(), it.status, it.health) == now)
        };
        (node.status.as_ref()).is_some_and(|it| (node.uuid(), it.status, it.health) == now)
            && self.set_of(node).is_none_or(is_listed)
    }
}

/// `None` until the node has been added.
fn member(cluster: &StorageCluster, node: &StorageNode) -> Option<Member> {
    let has_domains = cluster.spec.enable_failure_domains == Some(true);
    Some(Member {
        name: node.name_any(),
        uuid: node.uuid()?.to_owned(),
        worker: node.spec.worker_node.clone(),
        domain: node.status.as_ref()?.failure_domain.filter(|_| has_domains),
        state: node.state().unwrap_or(NodeState::Unknown),
        healthy: node.is_healthy(),
        locked: node.active_ops().is_some(),
        stop_blocker: None,
    })
}
