//! One object of each kind, and all that the controller's pure functions make of them.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::net::Ipv4Addr;
use std::sync::Arc;

use davit_policy::Cause;
use davit_resources::{
    BackupPolicy, BackupRestore, NodeAction, ReplicationOps, ReplicationPolicy, StorageBackup,
    StorageCluster, StorageNode, StorageNodeOps, StorageNodeSet, StoragePool, Task,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::names;
use crate::reconcile::backups::{claim, policy, record, store};
use crate::reconcile::node_ops::{blockers, migrate, progress};
use crate::reconcile::node_set::layout;
use crate::reconcile::volumes::wish;
use crate::reconcile::workloads::{self, images::Images, manifests, openshift, sidecar};
use crate::reconcile::{balance, cluster, hosts, node, node_set, pool, replication, task};
use crate::runtime::conditions;

pub const WORKER: &str = "w1";

/// By kind.
pub struct Specs(Value);

fn text(decision: impl Debug) -> String {
    format!("{decision:?}")
}

impl Specs {
    /// With every feature on that other fields depend on.
    pub fn usual() -> Self {
        let files = json!([{"path": "/a"}]);
        Self(json!({
            "BackupPolicy": {"clusterName": "c"},
            "BackupRestore": {"clusterName": "c", "backupRef": {"name": "b"}, "pvcTemplate": {"spec": {}}},
            "ControlPlane": {},
            "ReplicationOps": {"action": "failover", "scope": "policy", "ref": "p"},
            "ReplicationPolicy": {"pairRef": "p"},
            "StorageBackup": {"clusterName": "c", "pvcRef": {"name": "a"}},
            "StorageCluster": {
                "vcpuCount": 1, "maxSubsystemCount": 1, "stripe": {"parityChunks": 2},
                "backup": {"credentialsSecretRef": {"name": "s"}},
                "volumeAutoPlacement": {"enabled": true, "latencyBenchmarkEnabled": true, "prometheusURL": "u"},
            },
            "StorageNode": {"storageNodeSetRef": "s", "workerNode": "w0", "overrides": {"deviceFiles": files}},
            "StorageNodeOps": {"storageNodeRef": "n", "action": "restart"},
            "StorageNodeSet": {
                "clusterName": "c", "workerNodes": [WORKER, "w2"], "deviceFiles": files,
                "enableCpuTopology": true, "ubuntuHost": true, "nodeConfigs": {WORKER: {"deviceFiles": files}},
            },
            "StoragePool": {"clusterName": "c"},
            "Task": {"clusterName": "c"},
        }))
    }

    pub fn of(&mut self, kind: &str) -> &mut Value {
        &mut self.0[kind]
    }

    fn object<K: kube::Resource<DynamicType = ()> + DeserializeOwned>(&self) -> K {
        let metadata = json!({"name": "x", "namespace": "n", "uid": "u"});
        from_value(json!({"metadata": metadata, "spec": self.0[&*K::kind(&())]})).unwrap()
    }

    /// What makes the condition `Supported` of that kind's object false.
    pub fn unsupported(&self, kind: &str) -> Option<Cause> {
        match kind {
            "ReplicationOps" => {
                replication::ops::unsupported(&self.object::<ReplicationOps>().spec)
            }
            "StorageCluster" => {
                cluster::settings::unsupported(&self.object::<StorageCluster>().spec)
            }
            "StorageNode" => node::unsupported(&self.object::<StorageNode>().spec),
            "StorageNodeSet" => node_set::unsupported(&self.object::<StorageNodeSet>().spec),
            "StoragePool" => pool::unsupported(&self.object::<StoragePool>().spec),
            "Task" => task::unsupported(&self.object::<Task>().spec),
            _ => None,
        }
    }

    /// A refusal is none, since its message would differ with any value.
    pub fn decisions(&self) -> Vec<String> {
        let all = [
            self.of_cluster(),
            self.of_nodes(),
            self.of_operation(),
            self.of_pool(),
            self.of_backups(),
            self.of_replication(),
        ];
        all.concat()
    }

    fn of_cluster(&self) -> Vec<String> {
        let cluster: StorageCluster = self.object();
        let spec = &cluster.spec;
        vec![
            text(wish::legs(spec)),
            text(wish::rebuild_after(Some(spec))),
            text(cluster::thresholds(spec)),
            text(cluster::settings::concurrent_restarts(spec)),
            text(balance::settings::realigning(spec).unwrap()),
            text(balance::settings::placing(spec).unwrap()),
            text(balance::settings::benchmark_interval(spec).unwrap()),
        ]
    }

    fn of_nodes(&self) -> Vec<String> {
        let (cluster, set): (StorageCluster, StorageNodeSet) = (self.object(), self.object());
        let options = workloads::Options {
            image: "davit:0".to_owned(),
            trusted_repositories: Vec::new(),
            pull_secrets: Vec::new(),
            uninstall: false,
        };
        let images = Images::new(&options, &set, Some(&self.object()));
        let made = layout::wanted(&set).into_iter();
        let queued = |spec| {
            let mut node = layout::new_node(&set, spec, &[]);
            let all = &mut node.status.insert(Default::default()).conditions;
            conditions::set(all, None, node::CONFIGURED, false, node::QUEUED, "");
            Arc::new(node)
        };
        let made: Vec<_> = made.map(queued).collect();
        let by_hand = [Arc::new(self.object())];
        let of_node = |node: &Arc<StorageNode>| {
            let (name, image) = (names::agent_node(node), images.sidecar(node));
            text((
                node::spec(&cluster.spec, &set, node, Ipv4Addr::LOCALHOST.into()).unwrap(),
                node::failure_domain(&set, node),
                node_set::expands(&set, node.spec.overrides.as_ref()),
                sidecar::configures_kubelet(&set, node),
                manifests::sidecar_pod(&options, &set, (node, &name), image, &Default::default()),
            ))
        };
        let (port, most) = (
            hosts::agent_port(Some(&cluster)),
            set.spec.max_parallel_node_adds,
        );
        let mut all = vec![
            text(manifests::daemon_set(
                &options,
                (&set, &by_hand),
                images.agent(),
                port,
            )),
            text(openshift::manifests(&set, &Default::default())),
            text(layout::admit(BTreeMap::new(), &made, most, &conditions::now()).keys()),
        ];
        all.extend(made.iter().chain(&by_hand).map(of_node));
        all
    }

    fn of_operation(&self) -> Vec<String> {
        let spec = self.object::<StorageNodeOps>().spec;
        let mut replacement = spec.clone();
        replacement.action = NodeAction::ReplaceDrive;
        vec![
            text(progress::order(&spec)),
            text(progress::order(&replacement)),
            text(blockers::SystemVolumes::of(&spec).unwrap().has("11")),
            text(migrate::allow_list(&Default::default(), &spec.new_ssd_pcie)),
        ]
    }

    fn of_pool(&self) -> Vec<String> {
        let pool: StoragePool = self.object();
        let volume = from_value(json!({"pool": "x", "size": 12})).unwrap();
        vec![
            text(pool::class::wanted(&pool, "c")),
            text(pool::limits(&pool.spec)),
            text(wish::size(&volume, &pool.spec, 0).is_ok()),
        ]
    }

    fn of_replication(&self) -> Vec<String> {
        let spec = self.object::<ReplicationPolicy>().spec;
        vec![text(replication::policy::interval(&spec.interval).unwrap())]
    }

    fn of_backups(&self) -> Vec<String> {
        let (mut cluster, restore): (StorageCluster, BackupRestore) =
            (self.object(), self.object());
        cluster.status = from_value(json!({"uuid": "u"})).unwrap();
        let keys = json!({"data": {"access_key_id": "YQ==", "secret_access_key": "Yg=="}});
        let (settings, url) = (
            store::settings(&cluster).unwrap(),
            store::url(&cluster).unwrap(),
        );
        vec![
            text(json!(
                store::assemble(settings, url, &from_value(keys).unwrap()).unwrap()
            )),
            text(record::deletion_policy(&self.object::<StorageBackup>())),
            text(policy::retention(&self.object::<BackupPolicy>().spec).unwrap()),
            text(policy::verify_interval(&self.object::<BackupPolicy>().spec).unwrap()),
            text(claim::draft(&restore, &Default::default(), None)),
        ]
    }
}
