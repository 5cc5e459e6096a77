//! A namespace with a second StorageCluster `t`, a ReplicationPair `p` from `s` to `t`, and claims.

use std::ops::Deref;
use std::time::{Duration, Instant};

use davit_tests::kubernetes::{Multipath, Namespace, cluster};
use davit_tests::{MIB, assert_same, noise};
use serde_json::{Value, json};

pub const POLICY: &str = "storage.simplyblock.io/replication-policy";
pub const SOURCES: [&str; 2] = ["host1", "host2"];
pub const TARGETS: [&str; 2] = ["host3", "host4"];
/// The most that one request carries.
const PIECE: usize = 128 << 10;

pub struct PairedNamespace(Namespace);

impl Deref for PairedNamespace {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.0
    }
}

impl PairedNamespace {
    /// Each cluster has one host more than its parity.
    pub fn new(parity: u8) -> Self {
        let hosts = ..=usize::from(parity);
        let ns = Self(Namespace::mirrored(parity, &SOURCES[hosts]));
        let stripe = json!({"stripe": {"parityChunks": parity}});
        let target = ns.add_other_cluster("t", &TARGETS[hosts], stripe);
        let pair = json!({"sourceCluster": "s", "targetCluster": target});
        ns.create("ReplicationPair", "p", pair);
        ns.until("replicationpairs/p", "/status/ready", true);
        ns
    }

    pub fn add_policy(&self, name: &str, mode: &str) {
        let spec = json!({"pairRef": "p", "mode": mode, "interval": "1h"});
        self.create("ReplicationPolicy", name, spec);
    }

    pub fn claims(&self) -> String {
        format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims",
            self.namespace
        )
    }

    /// It has the name of its Volume.
    pub fn add_claim(&self, name: &str, class: &str, policy: Option<&str>) {
        let pv = self.add_pv(name);
        let claim = json!({
            "metadata": {"name": name, "annotations": policy.map(|it| json!({POLICY: it}))},
            "spec": {"volumeName": pv, "storageClassName": class, "accessModes": ["ReadWriteOnce"],
                "resources": {"requests": {"storage": "16Mi"}}},
        });
        let made = self.api.call("POST", &self.claims(), Some(&claim)).unwrap();
        let binding =
            json!({"name": name, "namespace": self.namespace, "uid": made["metadata"]["uid"]});
        self.api.patch(
            &format!("/api/v1/persistentvolumes/{pv}"),
            json!({"spec": {"claimRef": binding, "storageClassName": class}}),
        );
    }

    pub fn slot(&self, name: &str) -> Value {
        self.get(&format!("replicationslots/{name}"))["status"].take()
    }

    /// Gives the slot's status.
    #[track_caller]
    pub fn until_state(&self, slot: &str, state: &str) -> Value {
        self.until(&format!("replicationslots/{slot}"), "/status/state", state)["status"].take()
    }

    /// The name of the Volume that is the slot's `primary` or `standby`.
    #[track_caller]
    pub fn copy(&self, slot: &str, role: &str) -> String {
        let name = self.slot(slot)["shipping"][role]["name"].take();
        name.as_str().unwrap().to_owned()
    }

    /// Gives the object's path.
    pub fn start(&self, name: &str, [action, scope, of]: [&str; 3], mut more: Value) -> String {
        (more["action"], more["scope"], more["ref"]) = (json!(action), json!(scope), json!(of));
        self.create("ReplicationOps", name, more);
        format!("replicationops/{name}")
    }

    pub fn is_complete(&self, ops: &str) -> bool {
        self.get(ops)["status"]["completedAt"].is_string()
    }

    /// Gives its status.
    #[track_caller]
    pub fn completes_as(&self, ops: &str, phase: &str) -> Value {
        let status = self.wait(ops, |it| it["status"]["completedAt"].is_string())["status"].take();
        assert_eq!(status["phase"], phase, "{status:#}");
        status
    }

    /// Gives its status.
    #[track_caller]
    pub fn succeeds(&self, name: &str, what: [&str; 3]) -> Value {
        self.completes_as(&self.start(name, what, json!({})), "Succeeded")
    }

    /// Gives each of these MiB of the volume the data of its seed. Seed 0 trims.
    pub fn write(&self, volume: &str, chunks: impl IntoIterator<Item = (usize, u64)>) {
        let mut client = Multipath::new(self, volume);
        for (chunk, seed) in chunks {
            if seed == 0 {
                client.run(|it| it.trim(&[(chunk * MIB, MIB)]));
                continue;
            }
            for (index, piece) in noise(seed, MIB).chunks(PIECE).enumerate() {
                client.run(|it| it.write(chunk * MIB + index * PIECE, piece));
            }
        }
        client.run(|it| it.flush());
    }

    #[track_caller]
    pub fn assert_holds(&self, volume: &str, chunks: impl IntoIterator<Item = (usize, u64)>) {
        let mut client = Multipath::new(self, volume);
        for (chunk, seed) in chunks {
            let expected = if seed == 0 {
                vec![0; MIB]
            } else {
                noise(seed, MIB)
            };
            assert_same(&client.run(|it| it.read(chunk * MIB, MIB)), &expected);
        }
    }
}

impl Drop for PairedNamespace {
    fn drop(&mut self) {
        cluster(&["start", "controller"]);
        cluster(&["heal"]);
        self.api.call("DELETE", &self.claims(), None).unwrap();
        for plural in ["ops", "slots", "policies", "pairs"].map(|it| format!("replication{it}")) {
            self.delete(&plural);
            let deadline = Instant::now() + Duration::from_secs(60);
            while !self.list(&plural).is_empty() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        assert!(std::thread::panicking() || self.list("replicationpairs").is_empty());
    }
}
