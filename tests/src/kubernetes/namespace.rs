//! A test's own Kubernetes namespace, with a StorageCluster, a StorageNodeSet and a StoragePool that
//! are each named `s`.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Api, GROUP, Owned, agent, cluster, controller};
use crate::{Initiator, Volume, merged, wait_for, wait_until};

pub const CLIENT_NQN: &str = "nqn.2026-12.internal.davit:test-client";

/// The hosts serve one namespace at a time. Dropping it erases its drives.
pub struct Namespace {
    pub api: Api,
    pub namespace: String,
}

/// Null if the object has none of that type.
pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    let mut all = object["status"]["conditions"]
        .as_array()
        .into_iter()
        .flatten();
    all.find(|it| it["type"] == kind).unwrap_or(&Value::Null)
}

fn is_in_last_phase(object: &Value) -> bool {
    let last = ["Completed", "Succeeded", "Done", "Failed", "Aborted"];
    last.iter().any(|it| object["status"]["phase"] == *it)
}

impl Namespace {
    pub fn empty() -> Self {
        cluster(&["start", "controller"]);
        let (api, spec) = (Api::connect(), json!({"metadata": {"generateName": "t"}}));
        let made = api.call("POST", "/api/v1/namespaces", Some(&spec)).unwrap();
        let namespace = made["metadata"]["name"].as_str().unwrap().to_owned();
        Self { api, namespace }
    }

    /// Active, with a node on each of these hosts.
    pub fn on(hosts: &[&str]) -> Self {
        Self::with(json!({}), json!({"workerNodes": hosts}))
    }

    /// Active, with these fields in its cluster and its set.
    pub fn with(cluster: Value, set: Value) -> Self {
        let ns = Self::empty();
        ns.add_cluster(cluster);
        ns.add_set(merged(set, json!({"maxParallelNodeAdds": 3})));
        ns.create("StoragePool", "s", json!({"clusterName": "s"}));
        ns.until("storageclusters/s", "/status/status", "active");
        ns
    }

    pub fn add_cluster(&self, more: Value) {
        let spec = json!({"stripe": {"parityChunks": 0}, "vcpuCount": 1, "maxSubsystemCount": 8});
        self.create("StorageCluster", "s", merged(spec, more));
    }

    pub fn add_set(&self, more: Value) {
        let files = json!([{"path": self.drive(), "size": "1Gi"}]);
        let spec = json!({"clusterName": "s", "hugepages": "off", "deviceFiles": files});
        self.create("StorageNodeSet", "s", merged(spec, more));
    }

    /// An active cluster beside `s`, with a set and a pool of its name. Gives its UUID.
    pub fn add_other_cluster(&self, name: &str, hosts: &[&str], more: Value) -> Value {
        let spec = json!({"stripe": {"parityChunks": 0}, "vcpuCount": 1,
            "maxSubsystemCount": 8, "terminationPolicy": "WipeOut"});
        self.create("StorageCluster", name, merged(spec, more));
        let set = json!({"clusterName": name, "hugepages": "off", "workerNodes": hosts,
            "maxParallelNodeAdds": 2, "deviceFiles": [{"path": self.drive(), "size": "1Gi"}]});
        self.create("StorageNodeSet", name, set);
        self.create("StoragePool", name, json!({"clusterName": name}));
        self.until(&format!("storagepools/{name}"), "/status/status", "active");
        let object = format!("storageclusters/{name}");
        self.until(&object, "/status/status", "active")["status"]["uuid"].take()
    }

    pub fn drive(&self) -> String {
        format!("/var/lib/davit-drives/{}.img", self.namespace)
    }

    /// `object` is a plural, and perhaps a slash and a name.
    pub fn path(&self, object: &str) -> String {
        let is_internal = ["volumes", "snapshots"].contains(&object.split('/').next().unwrap());
        let group = if is_internal {
            "/apis/davit.internal/v1"
        } else {
            GROUP
        };
        format!("{group}/namespaces/{}/{object}", self.namespace)
    }

    pub fn plural(kind: &str) -> String {
        let stem = kind.to_lowercase().replace("policy", "policie");
        format!("{}s", stem.trim_end_matches('s'))
    }

    pub fn try_create(&self, kind: &str, name: &str, spec: Value) -> Result<Value, Value> {
        let path = self.path(&Self::plural(kind));
        let version = path
            .split('/')
            .skip(2)
            .take(2)
            .collect::<Vec<_>>()
            .join("/");
        let object =
            json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec});
        self.api.call(
            "POST",
            &format!("{path}?fieldValidation=Strict"),
            Some(&object),
        )
    }

    #[track_caller]
    pub fn create(&self, kind: &str, name: &str, spec: Value) -> Value {
        self.try_create(kind, name, spec).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, object: &str, spec: Value) -> Value {
        let patch = json!({"spec": spec});
        self.api.patch(&self.path(object), patch)
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.api.call("DELETE", &self.path(object), None).unwrap();
    }

    /// Makes a saved object anew as Velero does by default: without its status, UID or owners.
    #[track_caller]
    pub fn create_from_backup(&self, saved: &Value) {
        let kept = ["name", "labels", "annotations", "finalizers"];
        let metadata = kept.map(|key| (key.to_owned(), saved["metadata"][key].clone()));
        let object = json!({"apiVersion": saved["apiVersion"], "kind": saved["kind"],
            "metadata": serde_json::Map::from_iter(metadata), "spec": saved["spec"]});
        let path = self.path(&Self::plural(saved["kind"].as_str().unwrap()));
        self.api.call("POST", &path, Some(&object)).unwrap();
    }

    /// Takes an object away without a clean-up, and gives it as it was. No controller may be running.
    #[track_caller]
    pub fn lose(&self, object: &str) -> Value {
        let (saved, patch) = (self.get(object), json!({"metadata": {"finalizers": null}}));
        self.api.patch(&self.path(object), patch);
        self.delete(object);
        saved
    }

    pub fn get(&self, object: &str) -> Value {
        self.api.get(&self.path(object))
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        serde_json::from_value(self.get(plural)["items"].take()).unwrap()
    }

    /// Gives the object once it passes, and shows it if it never does.
    #[track_caller]
    pub fn wait(&self, object: &str, mut passes: impl FnMut(&Value) -> bool) -> Value {
        let deadline = Instant::now() + Duration::from_secs(120);
        loop {
            let found = self.get(object);
            if passes(&found) {
                return found;
            }
            assert!(
                Instant::now() < deadline,
                "gave up on {object}: {:#}",
                found["status"]
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    #[track_caller]
    pub fn until(&self, object: &str, pointer: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        self.wait(object, |it| {
            it.pointer(pointer).unwrap_or(&Value::Null) == &value
        })
    }

    /// Whether an operation, a migration, a backup or a restore has reached a last phase.
    pub fn has_ended(&self, object: &str) -> bool {
        is_in_last_phase(&self.get(object))
    }

    /// Waits for a last phase, which must be this one. Gives the status.
    #[track_caller]
    pub fn ends_as(&self, object: &str, phase: &str) -> Value {
        let status = self.wait(object, is_in_last_phase)["status"].take();
        assert_eq!(status["phase"], phase, "{status:#}");
        status
    }

    /// Gives the condition's message.
    #[track_caller]
    pub fn until_reason(&self, object: &str, kind: &str, reason: &str) -> String {
        let found = self.wait(object, |it| condition(it, kind)["reason"] == reason);
        condition(&found, kind)["message"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    #[track_caller]
    pub fn until_event(&self, reason: &str) {
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=reason={reason}",
            self.namespace
        );
        wait_until(reason, || self.api.get(&path)["items"][0].is_object());
    }

    /// The name of the host's StorageNode.
    #[track_caller]
    pub fn node_name(&self, host: &str) -> String {
        let found = wait_for("a StorageNode", || {
            (self.list("storagenodes").into_iter()).find(|it| it["spec"]["workerNode"] == host)
        });
        found["metadata"]["name"].as_str().unwrap().to_owned()
    }

    #[track_caller]
    pub fn node(&self, host: &str) -> String {
        format!("storagenodes/{}", self.node_name(host))
    }

    /// What the host's agent says of its node.
    pub fn real_node(&self, host: &str) -> Value {
        agent(host, "GET", &format!("/v1/nodes/{}", self.node_name(host)))
    }

    /// The tasks of one kind that the host's agent has run on its node.
    pub fn tasks(&self, host: &str, operation: &str) -> Vec<Value> {
        let name = self.node_name(host);
        let mut all: Vec<Value> = serde_json::from_value(agent(host, "GET", "/v1/tasks")).unwrap();
        all.retain(|task| task["target"] == *name && task["operation"] == operation);
        all
    }

    #[track_caller]
    pub fn add_volume(&self, name: &str, more: Value) -> Value {
        let spec = json!({"pool": "s", "size": "16Mi", "allowedHosts": [CLIENT_NQN]});
        self.create("Volume", name, merged(spec, more));
        self.until_reason(&format!("volumes/{name}"), "Ready", "Ready");
        self.get(&format!("volumes/{name}"))["status"].take()
    }

    pub fn connect(&self, volume: &str) -> Initiator {
        let status = self.get(&format!("volumes/{volume}"))["status"].take();
        Initiator::connect_as(&Volume(status), CLIENT_NQN).unwrap()
    }

    /// Runs `begin` with no controller, and then one controller after another, each of which dies
    /// after its first write or command, until `is_done`. That is asked after every death.
    pub fn with_dying_controller(&self, begin: impl FnOnce(), mut is_done: impl FnMut() -> bool) {
        cluster(&["kill", "controller"]);
        begin();
        let mut dying = controller("main", 9443);
        dying.env("DAVIT_DIE_AFTER", "anything");
        for deaths in 0.. {
            assert!(deaths < 400, "the controller makes no progress");
            let mut life = Owned(dying.spawn().unwrap());
            let end = wait_for("the controller's next step", || life.0.try_wait().unwrap());
            assert_eq!(
                end.code(),
                None,
                "the controller exited instead of being killed"
            );
            if is_done() {
                break;
            }
        }
        cluster(&["start", "controller"]);
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        cluster(&["heal"]);
        let wipe = json!({"spec": {"terminationPolicy": "WipeOut"}});
        let _may_be_gone = self
            .api
            .call("PATCH", &self.path("storageclusters/s"), Some(&wipe));
        for plural in [
            "storagenodeops",
            "volumemigrations",
            "snapshots",
            // A node stays for as long as it has any.
            "volumes",
            "storagenodesets",
            "storagenodes",
            "storagepools",
            "storageclusters",
        ] {
            self.delete(plural);
            let is_gone = || self.list(plural).is_empty();
            // A second panic would end the tests that follow.
            let deadline = Instant::now() + Duration::from_secs(60);
            while plural != "storagenodesets" && !is_gone() && Instant::now() < deadline {
                std::thread::sleep(Duration::from_millis(50));
            }
        }
        assert!(std::thread::panicking() || self.list("storageclusters").is_empty());
    }
}
