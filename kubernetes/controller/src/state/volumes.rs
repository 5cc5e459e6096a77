//! Finding volumes and snapshots, and the nodes that they can lie on.

use std::sync::Arc;

use davit_policy::placement::{Candidate, Load, Site};
use davit_resources::{Snapshot, StorageCluster, StoragePool, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use super::Context;
use super::index::key;
use crate::names;
use crate::runtime::{Cache, Index, Kind, is_deleted};

impl Context {
    /// Those with a leg on this node.
    pub fn volumes_on(&self, node: Uuid) -> Vec<Arc<Volume>> {
        self.index.volumes_by_node.get(&node)
    }

    /// Those with a copy on this node.
    pub fn snapshots_on(&self, node: Uuid) -> Vec<Arc<Snapshot>> {
        self.index.snapshots_by_node.get(&node)
    }

    pub fn volumes_in(&self, pool: &StoragePool) -> Vec<Arc<Volume>> {
        self.index.volumes_by_pool.get(&key(pool, &pool.name_any()))
    }

    /// The cluster's volumes that have been made.
    pub fn volumes_of(&self, cluster: &StorageCluster) -> Vec<Arc<Volume>> {
        let pools = self.pools_of(cluster).into_iter();
        let all = pools.flat_map(|it| self.volumes_in(&it));
        all.filter(|it| it.uuid().is_some()).collect()
    }

    /// Those that name it, even if they were taken of an earlier volume of that name.
    pub fn snapshots_of(&self, volume: &Volume) -> Vec<Arc<Snapshot>> {
        let key = key(volume, &volume.name_any());
        self.index.snapshots_by_volume.get(&key)
    }

    /// A volume and its counterpart share their UUID.
    pub fn volumes_with_uuid(&self, uuid: Uuid) -> Vec<Arc<Volume>> {
        let mut all = self.index.volumes_by_uuid.get(&uuid);
        all.retain(|it| it.uuid().is_some());
        all
    }

    /// `name` is one that an agent uses.
    pub fn volumes_named(&self, name: &str) -> Vec<Arc<Volume>> {
        named(&self.volumes, &self.index.volumes_by_shortened_name, name)
    }

    pub fn snapshots_named(&self, name: &str) -> Vec<Arc<Snapshot>> {
        let shortened = &self.index.snapshots_by_shortened_name;
        named(&self.snapshots, shortened, name)
    }

    /// The volume's copy in another cluster. That must name this one in turn, or anyone could ask
    /// for any volume's key.
    pub fn counterpart(&self, volume: &Volume) -> Option<Arc<Volume>> {
        let (namespace, name) = volume.spec.counterpart.as_ref()?.split_once('/')?;
        let other = self.volumes.get(namespace, name)?;
        let own = format!("{}/{}", volume.namespace()?, volume.name_any());
        (other.spec.counterpart == Some(own)).then_some(other)
    }

    pub fn sites(&self, cluster: &StorageCluster) -> Vec<Site> {
        let critical = cluster.spec.thresholds().critical_threshold.capacity;
        let has_domains = cluster.spec.enable_failure_domains == Some(true);
        let each = self.nodes_of(cluster).into_iter().filter_map(|object| {
            let (node, host) = (object.id()?, &object.spec.worker_node);
            let candidate = self.agents.connected(host).and_then(|agent| {
                let report = agent.report();
                let found = report.nodes.get(&names::agent_node(&object))?;
                Some(Candidate::new(host, found, Load::default(), critical))
            });
            let is_staying = !is_deleted(&*object) && !self.is_stopping(node);
            Some(Site {
                node,
                host: host.clone(),
                domain: (object.status.as_ref()?.failure_domain).filter(|_| has_domains),
                is_open: is_staying && candidate.as_ref().is_some_and(|it| it.excluded.is_none()),
                fullness: candidate.map_or(u128::MAX, |it| it.fullness(0)),
            })
        });
        each.collect()
    }
}

/// A name that is not shortened ends in its namespace, which has no dot.
fn named<K: Kind>(cache: &Cache<K>, shortened: &Index<K, String>, name: &str) -> Vec<Arc<K>> {
    if names::is_shortened(name) {
        return shortened.get(&name.to_owned());
    }
    let parts = name.rsplit_once('.');
    Vec::from_iter(parts.and_then(|(name, namespace)| cache.get(namespace, name)))
}
