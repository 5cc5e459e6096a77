//! The CSI driver and new volumes, where volumes are mirrors.

use std::process::Command;

use davit_api::membership::MAX_SNAPSHOTS;
use davit_csi::wire::controller_client::ControllerClient;
use davit_csi::wire::volume_capability::AccessType;
use davit_csi::wire::*;
use davit_tests::kubernetes::{
    HOSTS, Namespace, Owned, agent, cluster, in_sync, put_on_agent, state,
};
use davit_tests::{MIB, assert_same, wait_for, wait_until};
use serde_json::json;
use tokio::runtime::Runtime;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status};

struct Driver {
    client: ControllerClient<Channel>,
    runtime: Runtime,
    _process: Owned,
}

impl Driver {
    fn start() -> Self {
        let socket = format!("unix://{}/mirrors-csi.sock", state().display());
        let mut command = Command::new(state().join("programs/davit-csi"));
        let process = command.args(["controller", "--socket", &socket]).spawn();
        let (runtime, endpoint) = (
            Runtime::new().unwrap(),
            Endpoint::from_shared(socket).unwrap(),
        );
        let _process = Owned(process.unwrap());
        let channel = wait_for("the driver", || runtime.block_on(endpoint.connect()).ok());
        Self {
            client: ControllerClient::new(channel),
            runtime,
            _process,
        }
    }

    fn call<T>(
        &self,
        answer: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, Code> {
        let answer = self.runtime.block_on(answer);
        answer.map(Response::into_inner).map_err(|it| it.code())
    }

    /// For the claim of that name. An empty `min_legs` is none.
    fn create(&self, ns: &Namespace, name: &str, min_legs: &str) -> Result<String, Code> {
        let cluster = ns.get("storageclusters/s")["status"]["uuid"].take();
        let mut class = json!({
            "cluster_id": cluster, "pool_name": "s",
            "csi.storage.k8s.io/pvc/name": name, "csi.storage.k8s.io/pvc/namespace": ns.namespace,
        });
        if !min_legs.is_empty() {
            class["min_legs"] = json!(min_legs);
        }
        let mode = access::Mode::SingleNodeWriter.into();
        let request = CreateVolumeRequest {
            name: name.to_owned(),
            volume_capabilities: vec![VolumeCapability {
                access_type: Some(AccessType::Block(Empty {})),
                access_mode: Some(Access { mode }),
            }],
            parameters: serde_json::from_value(class).unwrap(),
            ..Default::default()
        };
        let made = self.call(self.client.clone().create_volume(request))?;
        Ok(made.volume.unwrap().volume_id)
    }

    fn delete(&self, volume_id: String) {
        (self.call(
            self.client
                .clone()
                .delete_volume(VolumeRequest { volume_id }),
        ))
        .unwrap();
    }
}

fn namespace() -> Namespace {
    let thresholds = json!({"provisionedCapacity": 1000});
    Namespace::with(
        json!({"stripe": {"parityChunks": 1}, "criticalThreshold": thresholds}),
        json!({"workerNodes": HOSTS[..2]}),
    )
}

#[test]
fn a_new_volume_waits_for_its_legs_unless_fewer_are_allowed() {
    let (ns, driver) = (namespace(), Driver::start());
    ns.add_filled("v", "host1");
    let core = format!("/api/v1/namespaces/{}", ns.namespace);
    let claim = json!({"metadata": {"name": "data"}, "spec": {
        "storageClassName": "none", "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}},
    }});
    let claims = format!("{core}/persistentvolumeclaims");
    let claim = ns.api.call("POST", &claims, Some(&claim)).unwrap();
    let add = |name: &str, field: &str, value| {
        let mut spec = ns.get("volumes/v")["spec"].take();
        spec[field] = value;
        ns.create("Volume", name, spec);
    };

    // The controller places this one before it has noticed.
    cluster(&["kill", "host2"]);
    add("early", "size", json!("16Mi"));
    wait_until("the leg to be out", || {
        in_sync(&ns.status("v")) == ["host1"]
    });
    assert_eq!(driver.create(&ns, "data", ""), Err(Code::Unavailable));
    add("copy", "from", json!({"volume": "v"}));
    add("both", "minLegs", json!(2));
    for name in ["early", "data", "copy", "both"] {
        ns.until_reason(&format!("volumes/{name}"), "Ready", "TooFewLegs");
        assert_eq!(ns.status(name)["allowedHosts"], json!(null));
    }
    assert!(ns.connect_to_head("copy").is_none());
    assert_eq!(driver.create(&ns, "data", ""), Err(Code::Unavailable));
    let uid = claim["metadata"]["uid"].as_str().unwrap();
    let events = format!("{core}/events?fieldSelector=involvedObject.uid={uid},reason=TooFewLegs");
    let message = ns.api.get(&events)["items"][0]["message"].to_string();
    assert!(message.contains("1 of the 2 legs"), "{message}");

    let single = driver.create(&ns, "single", "1").unwrap();
    assert_eq!(in_sync(&ns.status("single")), ["host1"]);
    ns.edit("storagepools/s", json!({"minLegs": 1}));
    ns.until_reason("volumes/early", "Ready", "Ready");
    ns.until_reason("volumes/both", "Ready", "TooFewLegs");
    ns.edit("volumes/both", json!({"minLegs": 3}));

    cluster(&["start", "host2"]);
    ns.until_reason("volumes/both", "Ready", "Ready");
    assert_eq!(in_sync(&ns.status("both")), HOSTS[..2]);
    let read = |name| wait_for("a read", || ns.connect_to_head(name)?.read(0, MIB).ok());
    assert_same(&read("copy"), &read("v"));
    driver.delete(driver.create(&ns, "data", "").unwrap());
    driver.delete(single);
    (ns.api.call("DELETE", &claims, None)).unwrap();
}

#[test]
fn a_copy_gets_its_other_leg_before_its_first_client_and_a_leg_gets_the_secrets_that_it_missed() {
    let ns = namespace();
    ns.add_filled("v", "host1");
    let attach = |id| json!({"secretId": uuid::Uuid::from_u128(id), "attachments": {"host3": "nqn.2026-01.com.example:w"}});
    let secrets_on = |host| ns.leg("v", host)["dhchapId"].take();
    ns.edit("volumes/v", attach(1));
    let old = wait_for("secrets", || {
        Some(secrets_on("host2")).filter(|it| it.is_string())
    });

    cluster(&["kill", "host2"]);
    ns.edit("volumes/v", attach(2));
    wait_until("the leg to be out", || {
        in_sync(&ns.status("v")) == ["host1"]
    });
    ns.create("Snapshot", "s", json!({"volume": "v"}));
    ns.until_reason("snapshots/s", "Ready", "Ready");
    let spec = json!({"pool": "s", "size": "16Mi", "from": {"snapshot": "s"}});
    ns.create("Volume", "copy", spec);
    ns.until_reason("volumes/copy", "Ready", "TooFewLegs");

    cluster(&["start", "host2"]);
    ns.until_reason("volumes/copy", "Ready", "Ready");
    assert_eq!(in_sync(&ns.status("copy")), HOSTS[..2]);
    let new = ns.status("v")["secretFingerprint"].take();
    assert_ne!(new, old);
    wait_until("the new secrets", || {
        HOSTS[..2].iter().all(|host| secrets_on(host) == new)
    });
    ns.edit("volumes/v", json!({"attachments": null}));
}

#[test]
#[ignore = "slow"]
fn a_snapshot_past_the_limit_is_refused_for_good() {
    let (ns, driver) = (namespace(), Driver::start());
    // One leg takes them much faster than a mirror, whose record is stored anew for each.
    cluster(&["kill", "host2"]);
    let mut volume = ns.add_volume("v", json!({"minLegs": 1}));
    let (handle, uuid) = (volume["handle"].take(), volume["uuid"].take());
    let snapshots = format!("/v1/volumes/{}/snapshots", uuid.as_str().unwrap());
    for number in 1..MAX_SNAPSHOTS {
        put_on_agent("host1", &format!("{snapshots}/s{number}"), &json!({}));
    }
    cluster(&["start", "host2"]);
    wait_until("a second leg", || ns.status("v")["legs"][1].is_object());
    for count in (0..MAX_SNAPSHOTS).step_by(256) {
        wait_until("more copies", || {
            agent("host2", "GET", &snapshots)[count].is_object()
        });
    }
    ns.until_on("v", &HOSTS[..2]);
    ns.create("Snapshot", "last", json!({"volume": "v"}));
    ns.until_reason("snapshots/last", "Ready", "Ready");
    assert!(ns.status("v")["snapshots"][MAX_SNAPSHOTS - 1].is_object());

    let request = CreateSnapshotRequest {
        source_volume_id: handle.as_str().unwrap().to_owned(),
        name: "past".to_owned(),
    };
    let answer = driver.call(driver.client.clone().create_snapshot(request));
    assert_eq!(answer.err(), Some(Code::FailedPrecondition));
    assert_eq!(ns.get("snapshots/past"), json!(null));

    // Those without an object would keep the nodes from being deleted.
    ns.delete("snapshots");
    ns.delete("volumes");
    wait_until("the volume to go", || ns.list("volumes").is_empty());
    for host in &HOSTS[..2] {
        for left in agent(host, "GET", "/v1/snapshots").as_array().unwrap() {
            let uuid = left["uuid"].as_str().unwrap();
            agent(host, "DELETE", &format!("{snapshots}/{uuid}"));
        }
    }
}
