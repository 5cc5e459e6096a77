//! What all reconcilers share, and how the objects lead to each other.

pub mod backups;
pub mod binding;
pub mod claims;
mod clusters;
mod index;
pub mod latencies;
pub mod layout;
mod legs;
pub mod nodes;
pub mod notes;
pub mod orphans;
pub mod pods;
pub mod pool_secret;
pub mod replication;
mod stops;
pub mod storage_class;
pub mod unknown_fields;
pub mod vault;
mod volumes;
mod workers;

use std::sync::{Arc, Mutex};

use davit_policy::backup::task::FailedTasks;
use davit_policy::shortened;
use davit_resources::{
    BackupImport, BackupPolicy, BackupRestore, ControlPlane, ReplicationOps, ReplicationPair,
    ReplicationPolicy, ReplicationSlot, Snapshot, StorageBackup, StorageCluster, StorageNode,
    StorageNodeOps, StorageNodeSet, StoragePool, Task, Volume, VolumeMigration,
};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{
    Namespace, Node, NodeStatus, PersistentVolume, PersistentVolumeClaim, Pod, Secret,
};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use kube::runtime::watcher::Config;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::RwLock;

use crate::agents::Agents;
use crate::names::{self, CONTROLLER, VAULT_SECRET};
use crate::options::Options;
use crate::runtime::clock::ApiClock;
use crate::runtime::leader::Leadership;
use crate::runtime::tls::Identity;
use crate::runtime::{Cache, Index, Kind, Result, refers};

pub struct Context {
    pub client: Client,
    pub options: Options,
    /// The UID of `kube-system`, which tells this Kubernetes cluster from all others.
    pub kubernetes_uid: String,
    pub identity: Arc<Identity>,
    pub agents: Agents,
    pub latencies: latencies::Latencies,
    /// Shared from observing a node, set or cluster until its status is stored. So whoever holds
    /// it alone knows that no status of an earlier moment is still on its way.
    pub status_writes: RwLock<()>,
    pub api_clock: ApiClock,
    backup_catalog: backups::catalog::Catalog,
    /// Held while a cluster's key is chosen, so that backups that start together get the same key.
    pub backup_key_choice: tokio::sync::Mutex<()>,
    pub failed_tasks: Mutex<FailedTasks>,
    pub control_planes: Cache<ControlPlane>,
    pub clusters: Cache<StorageCluster>,
    pub sets: Cache<StorageNodeSet>,
    pub nodes: Cache<StorageNode>,
    pub ops: Cache<StorageNodeOps>,
    pub pools: Cache<StoragePool>,
    pub tasks: Cache<Task>,
    pub volumes: Cache<Volume>,
    pub snapshots: Cache<Snapshot>,
    pub migrations: Cache<VolumeMigration>,
    pub persistent_volumes: Cache<PersistentVolume>,
    pub claims: Cache<PersistentVolumeClaim>,
    pub workers: Cache<Node>,
    pub vault_secrets: Cache<Secret>,
    /// Those of agents and sidecars.
    pub pods: Cache<Pod>,
    pub nodes_by_uuid: Index<StorageNode, uuid::Uuid>,
    nodes_by_worker: Index<StorageNode, String>,
    pub index: index::Indexes,
    // The caches from here on may still be filling. A failover must not wait for them.
    pub storage_classes: Cache<StorageClass>,
    pub backups: Cache<StorageBackup>,
    pub backup_policies: Cache<BackupPolicy>,
    pub restores: Cache<BackupRestore>,
    pub imports: Cache<BackupImport>,
    pub replication_pairs: Cache<ReplicationPair>,
    pub replication_policies: Cache<ReplicationPolicy>,
    pub replication_slots: Cache<ReplicationSlot>,
    pub replication_ops: Cache<ReplicationOps>,
    reporter: Reporter,
}

impl Context {
    pub async fn new(
        client: Client,
        options: Options,
        identity: Arc<Identity>,
        leadership: Leadership,
    ) -> Result<Self> {
        let namespaces = Api::<Namespace>::all(client.clone());
        let kubernetes_uid = namespaces.get("kube-system").await?.uid();
        let nodes = Cache::<StorageNode>::start_all(&client);
        let (volumes, snapshots) = (Cache::start_all(&client), Cache::start_all(&client));
        let persistent_volumes = Cache::start_all(&client);
        let context = Self {
            kubernetes_uid: kubernetes_uid.unwrap_or_default(),
            agents: Agents::new(identity.clone(), leadership),
            latencies: Default::default(),
            status_writes: RwLock::default(),
            identity,
            api_clock: ApiClock::default(),
            backup_catalog: Default::default(),
            backup_key_choice: Default::default(),
            failed_tasks: Mutex::default(),
            control_planes: Cache::start_all(&client),
            clusters: Cache::start_all(&client),
            sets: Cache::start_all(&client),
            nodes_by_uuid: nodes.index(|it| Vec::from_iter(it.id())),
            nodes_by_worker: nodes.index(|it| vec![it.spec.worker_node.clone()]),
            nodes,
            ops: Cache::start_all(&client),
            pools: Cache::start_all(&client),
            tasks: Cache::start_all(&client),
            index: index::Indexes::new(&volumes, &snapshots, &persistent_volumes),
            volumes,
            snapshots,
            migrations: Cache::start_all(&client),
            persistent_volumes,
            claims: Cache::start_all(&client),
            workers: Cache::start(Api::all(client.clone()), Config::default(), trim),
            vault_secrets: Cache::start_named(&client, VAULT_SECRET),
            pods: Cache::start(Api::all(client.clone()), managed_by_us(), |_| {}),
            storage_classes: Cache::start_all(&client),
            backups: Cache::start_all(&client),
            backup_policies: Cache::start_all(&client),
            restores: Cache::start_all(&client),
            imports: Cache::start_all(&client),
            replication_pairs: Cache::start_all(&client),
            replication_policies: Cache::start_all(&client),
            replication_slots: Cache::start_all(&client),
            replication_ops: Cache::start_all(&client),
            reporter: Reporter {
                controller: format!("davit.internal/{CONTROLLER}"),
                instance: Some(names::fit(&options.identity, 128)),
            },
            client,
            options,
        };
        context.control_planes.ready().await;
        context.clusters.ready().await;
        context.sets.ready().await;
        context.nodes.ready().await;
        context.ops.ready().await;
        context.pools.ready().await;
        context.tasks.ready().await;
        context.volumes.ready().await;
        context.snapshots.ready().await;
        context.migrations.ready().await;
        context.persistent_volumes.ready().await;
        context.claims.ready().await;
        context.workers.ready().await;
        context.vault_secrets.ready().await;
        context.pods.ready().await;
        Ok(context)
    }

    pub fn set_of(&self, node: &StorageNode) -> Option<Arc<StorageNodeSet>> {
        self.sets.beside(node, &node.spec.storage_node_set_ref)
    }

    pub fn cluster_of(&self, node: &StorageNode) -> Option<Arc<StorageCluster>> {
        (self.clusters).beside(node, &self.set_of(node)?.spec.cluster_name)
    }

    pub fn cluster_of_volume(&self, volume: &Volume) -> Option<Arc<StorageCluster>> {
        let pool = self.pools.beside(volume, &volume.spec.pool)?;
        self.clusters.beside(volume, &pool.spec.cluster_name)
    }

    pub fn sets_of(&self, cluster: &StorageCluster) -> Vec<Arc<StorageNodeSet>> {
        by_name((self.sets).filter(|set| refers(set, &set.spec.cluster_name, cluster)))
    }

    pub fn pools_of(&self, cluster: &StorageCluster) -> Vec<Arc<StoragePool>> {
        by_name((self.pools).filter(|pool| refers(pool, &pool.spec.cluster_name, cluster)))
    }

    pub fn nodes_in(&self, set: &StorageNodeSet) -> Vec<Arc<StorageNode>> {
        let member = |node: &StorageNode| refers(node, &node.spec.storage_node_set_ref, set);
        let mut nodes = by_name(self.nodes.filter(member));
        nodes.sort_by_cached_key(|it| (it.spec.worker_node.clone(), it.spec.socket_index));
        nodes
    }

    /// Always in the same order, and without those that were removed.
    pub fn nodes_of(&self, cluster: &StorageCluster) -> Vec<Arc<StorageNode>> {
        let sets = self.sets_of(cluster);
        let nodes = sets.iter().flat_map(|set| self.nodes_in(set));
        nodes.filter(|node| !node.is_removed()).collect()
    }

    pub fn nodes_on(&self, worker: &str) -> Vec<Arc<StorageNode>> {
        self.nodes_by_worker.get(&worker.to_owned())
    }

    /// The API of a kind in the namespace of `other`.
    pub fn api_beside<K: Kind<Scope = NamespaceResourceScope>>(
        &self,
        other: &impl Resource,
    ) -> Api<K> {
        Api::namespaced(self.client.clone(), &other.namespace().unwrap_or_default())
    }

    pub async fn note(&self, object: &impl Kind, reason: impl AsRef<str>, text: impl AsRef<str>) {
        (self.publish(object, EventType::Normal, reason.as_ref(), text.as_ref())).await;
    }

    pub async fn warn(&self, object: &impl Kind, reason: impl AsRef<str>, text: impl AsRef<str>) {
        (self.publish(object, EventType::Warning, reason.as_ref(), text.as_ref())).await;
    }

    /// Warns of each of these conditions that has become false, or is so for a new reason.
    pub async fn warn_of(
        &self,
        object: &impl Kind,
        kinds: &[&str],
        old: &[Condition],
        new: &[Condition],
    ) {
        for kind in kinds {
            let news = crate::runtime::conditions::changed(old, new, kind);
            if let Some(bad) = news.filter(|it| it.status == "False") {
                self.warn(object, &bad.reason, &bad.message).await;
            }
        }
    }

    /// An Event that is lost is no reason to repeat the work.
    async fn publish(&self, object: &impl Kind, type_: EventType, reason: &str, text: &str) {
        let (namespace, name) = (object.namespace(), object.name_any());
        tracing::info!(namespace, name, reason, "{text}");
        let event = Event {
            type_,
            reason: reason.to_owned(),
            note: Some(shortened(text)),
            action: "Reconcile".to_owned(),
            secondary: None,
        };
        // One that remembers would fold this into an earlier Event, and keep the earlier text.
        let recorder = Recorder::new(self.client.clone(), self.reporter.clone());
        if let Err(error) = recorder.publish(&event, &object.object_ref(&())).await {
            tracing::warn!("cannot record an Event: {error}");
        }
    }
}

fn by_name<K: Resource>(mut objects: Vec<Arc<K>>) -> Vec<Arc<K>> {
    objects.sort_by(|a, b| a.meta().name.cmp(&b.meta().name));
    objects
}

/// Watches only the workloads that the controller has made.
pub fn managed_by_us() -> Config {
    Config::default().labels(&format!("{}={CONTROLLER}", names::MANAGED_BY))
}

/// Its list of images is most of a Node.
fn trim(worker: &mut Node) {
    if let Some(NodeStatus { images, .. }) = &mut worker.status {
        *images = None;
    }
}
