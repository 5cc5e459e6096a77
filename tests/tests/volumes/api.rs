//! The cluster's API server, and the objects that the tests make on it.

use std::process::Command;
use std::sync::LazyLock;

use davit_tests::{Initiator, MIB, Volume, assert_same, noise, run, wait_for, wait_until};
use kube::Client;
use kube::api::{Patch, PatchParams, PostParams};
use kube::core::Request;
use serde_json::{Value, json};
use tokio::runtime::Runtime;

pub const CLIENT: &str = "nqn.2026-12.internal.davit:test-client";
const HOSTS: [&str; 3] = ["host1", "host2", "host3"];

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
static API: LazyLock<Client> = LazyLock::new(|| {
    // Never a cluster that the user's own configuration names.
    let ours = davit_tests::kubernetes::state().join("kubeconfig");
    assert_eq!(std::env::var_os("KUBECONFIG"), Some(ours.into()));
    RUNTIME.block_on(Client::try_default()).unwrap()
});

/// One in the namespace `davit`.
#[derive(Clone)]
pub struct Object {
    kind: String,
    pub name: String,
}

impl Object {
    pub fn named(kind: &str, name: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            name: name.to_owned(),
        }
    }

    #[track_caller]
    pub fn create(kind: &str, name: &str, spec: Value) -> Self {
        let object = Self::named(kind, name);
        object.try_create(spec, false).unwrap();
        object
    }

    pub fn try_create(&self, spec: Value, dry_run: bool) -> Result<Value, String> {
        let mut body = json!({"apiVersion": self.version(), "kind": self.kind, "metadata": {"name": self.name}});
        if !spec.is_null() {
            body["spec"] = spec;
        }
        let params = PostParams {
            dry_run,
            ..PostParams::default()
        };
        send(self.request().create(&params, body.to_string().into()))
    }

    pub fn try_replace(&self, whole: &Value) -> Result<Value, String> {
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        send(
            self.request()
                .replace(&self.name, &params, whole.to_string().into()),
        )
    }

    pub fn try_merge(&self, patch: Value) -> Result<Value, String> {
        send(
            self.request()
                .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)),
        )
    }

    #[track_caller]
    pub fn change(&self, spec: Value) -> &Self {
        self.try_merge(json!({"spec": spec})).unwrap();
        self
    }

    pub fn get(&self) -> Option<Value> {
        let found = send(self.request().get(&self.name, &Default::default()));
        found
            .inspect_err(|it| assert!(it.contains("not found"), "{it}"))
            .ok()
    }

    pub fn status(&self) -> Value {
        self.get().unwrap()["status"].take()
    }

    /// Waits until the present spec has got this reason in its `Ready` condition.
    #[track_caller]
    pub fn becomes(&self, reason: &str) -> Value {
        let mut last = Value::Null;
        wait_for(&format!("{} to be {reason}", self.name), || {
            let now = self.get().unwrap();
            let (status, generation) = (&now["status"], &now["metadata"]["generation"]);
            let ready = status["conditions"]
                .as_array()?
                .iter()
                .find(|it| it["type"] == "Ready")?;
            if last != *ready {
                println!("{}: {ready}", self.name);
                last = ready.clone();
            }
            (status["observedGeneration"] == *generation && ready["reason"] == reason)
                .then(|| status.clone())
        })
    }

    #[track_caller]
    pub fn ready(&self) -> Value {
        self.becomes("Ready")
    }

    pub fn start_deleting(&self) {
        send(self.request().delete(&self.name, &Default::default())).unwrap();
    }

    #[track_caller]
    pub fn delete(&self) {
        self.start_deleting();
        self.await_end();
    }

    #[track_caller]
    pub fn await_end(&self) {
        wait_until(&format!("{} to go", self.name), || self.get().is_none());
    }

    fn version(&self) -> &str {
        match self.kind.as_str() {
            "Volume" | "Snapshot" => "davit.internal/v1",
            _ => "storage.simplyblock.io/v1alpha1",
        }
    }

    fn request(&self) -> Request {
        let plural = (self.kind.to_lowercase() + "s")
            .replace("ys", "ies")
            .replace("opss", "ops");
        Request::new(format!(
            "/apis/{}/namespaces/davit/{plural}",
            self.version()
        ))
    }
}

fn send(
    request: Result<tonic::codegen::http::Request<Vec<u8>>, kube::core::request::Error>,
) -> Result<Value, String> {
    let api = API.clone();
    RUNTIME
        .block_on(api.request(request.unwrap()))
        .map_err(|error| match error {
            kube::Error::Api(status) => status.message,
            other => panic!("{other}"),
        })
}

pub fn shell(line: &str) -> String {
    LazyLock::force(&API);
    run(Command::new("bash").args(["-euo", "pipefail", "-c", line]))
        .trim()
        .to_owned()
}

pub fn pool(name: &str, mut spec: Value) -> Object {
    spec["clusterName"] = json!("local");
    let pool = Object::create("StoragePool", name, spec);
    pool.ready();
    pool
}

/// By default of 8 MiB, in the pool `default`, for [`CLIENT`].
pub fn volume(name: &str, changes: Value) -> Object {
    let mut spec = json!({"pool": "default", "size": "8Mi", "allowedHosts": [CLIENT]});
    spec.as_object_mut()
        .unwrap()
        .extend(changes.as_object().unwrap().clone());
    Object::create("Volume", name, spec)
}

pub fn nqn_of(worker: &str) -> String {
    let uid = shell(&format!(
        "kubectl get node {worker} -o jsonpath={{.metadata.uid}}"
    ));
    format!("nqn.2014-08.io.simplyblock:uuid:{uid}")
}

pub fn on_host(host: &Value, command: &str) -> Value {
    let said = shell(&format!("cluster on {host} davit --json {command}"));
    serde_json::from_str(&said).unwrap_or_default()
}

/// The names of all volumes and snapshots on the hosts that start so.
pub fn on_drives(prefix: &str) -> Vec<String> {
    let lists =
        HOSTS.map(|host| ["volume list", "snapshot list"].map(|it| on_host(&json!(host), it)));
    let all = lists
        .iter()
        .flatten()
        .flat_map(|list| list.as_array().unwrap());
    let mut names: Vec<_> = all
        .map(|it| it["name"].as_str().unwrap().to_owned())
        .collect();
    names.retain(|name| name.starts_with(prefix));
    names.sort();
    names
}

pub fn connect(volume: &Object, host: &str) -> Result<Initiator, u16> {
    Initiator::connect_as(&Volume(volume.status()), host)
}

pub fn fill(volume: &Object, seed: u64) {
    volume.ready();
    connect(volume, CLIENT)
        .unwrap()
        .write_durably(0, &noise(seed, MIB))
        .unwrap();
}

#[track_caller]
pub fn assert_holds(volume: &Object, seed: u64) {
    volume.ready();
    assert_same(
        &connect(volume, CLIENT).unwrap().read(0, MIB).unwrap(),
        &noise(seed, MIB),
    );
}

/// The controller is away for as long as this lives.
pub struct NoController;

impl NoController {
    pub fn now() -> Self {
        shell("cluster kill controller");
        Self
    }
}

impl Drop for NoController {
    fn drop(&mut self) {
        shell("cluster start controller");
    }
}
