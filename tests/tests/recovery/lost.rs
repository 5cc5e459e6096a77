//! Kubernetes starts again with an empty etcd.

use davit_tests::kubernetes::{CLIENT_NQN, HOSTS, Namespace, agent, cluster};
use davit_tests::wait_until;
use serde_json::{Value, json};

use crate::*;

const CLAIMED: &str = "pvc-1";

/// Too long for an agent.
fn long_name() -> String {
    "long".repeat(20)
}

struct Before {
    cluster: Value,
    handles: Vec<(String, Value)>,
}

/// Each volume holds write 2, and each snapshot write 1.
fn populated() -> (Namespace, Before) {
    let ns = Namespace::mirrored(1, &HOSTS);
    for name in ["v", CLAIMED, &long_name(), "gone"] {
        ns.add_filled(name, "host1");
        write(&ns, name, 1);
        if ["v", "gone"].contains(&name) {
            take_snapshot(&ns, &format!("{name}-s"), name);
        }
        write(&ns, name, 2);
    }
    ns.delete("volumes/gone");
    ns.wait("volumes/gone", Value::is_null);
    let (pv, claim) = (
        ns.add_pv(CLAIMED),
        json!({"namespace": "app", "name": "data"}),
    );
    let patch = json!({"spec": {"claimRef": claim, "volumeMode": "Filesystem"}});
    ns.api.patch(&pv_path(&pv), patch);
    let uuid = ns.get("storageclusters/s")["status"]["uuid"].take();
    for host in HOSTS {
        wait_until("the notes and the labels", || {
            agent(host, "GET", "/v1/witness")
                .to_string()
                .contains("claimRef")
                && ns.real_node(host)["drives"][0]["cluster"] == uuid
        });
    }
    let objects = [
        "volumes/v",
        "volumes/pvc-1",
        "snapshots/v-s",
        "snapshots/gone-s",
    ];
    let handle = |it: &str| (it.to_owned(), ns.get(it)["status"]["handle"].take());
    let (cluster, handles) = (uuid, objects.map(handle).into());
    (ns, Before { cluster, handles })
}

fn pv_path(name: &str) -> String {
    format!("/api/v1/persistentvolumes/{name}")
}

/// As from version control: without status, UID or annotations.
fn reinstall_and_apply(ns: &Namespace, objects: &[&str]) {
    let saved: Vec<_> = objects.iter().map(|it| ns.get(it)).collect();
    cluster(&["reinstall"]);
    let namespace = json!({"metadata": {"name": ns.namespace}});
    (ns.api.call("POST", "/api/v1/namespaces", Some(&namespace))).unwrap();
    for object in saved {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap());
        ns.create(kind, name, object["spec"].clone());
    }
}

const MANIFESTS: [&str; 3] = ["storageclusters/s", "storagenodesets/s", "storagepools/s"];

#[test]
#[ignore = "slow"]
fn manifests_find_their_data_and_one_command_brings_back_the_rest_while_a_host_is_down() {
    let (ns, before) = populated();
    // Its manifest will be one from before this.
    ns.edit("volumes/v", json!({"size": "32Mi"}));
    ns.until("volumes/v", "/status/size", 32 << 20);
    ns.edit("volumes/v", json!({"size": "16Mi"}));
    cluster(&["kill", "host1"]);
    reinstall_and_apply(
        &ns,
        &[
            &MANIFESTS[..],
            &["volumes/v", "volumes/pvc-1", "snapshots/v-s"],
        ]
        .concat(),
    );
    ns.until("storagenodesets/s", "/status/onlineNodes", 2);
    ns.edit("storageclusters/s", json!({"action": "activate"}));
    assert_eq!(ready(&ns, "volumes/v")["handle"], before.handles[0].1);
    assert_eq!(
        ns.get("storageclusters/s")["status"]["uuid"],
        before.cluster
    );

    ready(&ns, "volumes/pvc-1");
    let partial = try_to_recover();
    let said = String::from_utf8(partial.stdout).unwrap();
    assert!(
        !partial.status.success() && said.contains("host1 cannot be asked"),
        "{said}"
    );
    for (object, handle) in &before.handles {
        assert_eq!(ready(&ns, object)["handle"], *handle, "{object}");
    }
    for name in ["v", CLAIMED, &long_name()] {
        assert_holds(&ns, name, 2);
    }
    let pv = ns.api.get(&pv_path(&format!("{}-{CLAIMED}", ns.namespace)));
    assert_eq!(pv["spec"]["claimRef"]["name"], "data");
    assert_eq!(pv["spec"]["csi"]["volumeHandle"], before.handles[1].1);

    cluster(&["start", "host1"]);
    ns.until("storageclusters/s", "/status/status", "active");
    assert_eq!(recover(), [""; 0]);
    assert_snapshot_holds(&ns, "v-s", 1);
    assert_snapshot_holds(&ns, "gone-s", 1);
    ns.assert_legs_equal("v");
}

#[test]
#[ignore = "slow"]
fn a_claim_that_comes_before_its_volume_is_recovered_gets_no_empty_one() {
    let (ns, _) = populated();
    reinstall_and_apply(&ns, &MANIFESTS);
    ns.until("storageclusters/s", "/status/status", "active");
    // As the CSI driver would ask.
    let ask = |name: &str, claim: &str| {
        let volume = json!({
            "apiVersion": "davit.internal/v1", "kind": "Volume", "spec": {"pool": "s", "size": "16Mi"},
            "metadata": {"name": name, "annotations": {"davit.internal/for-claim": claim}},
        });
        (ns.api.call("POST", &ns.path("volumes"), Some(&volume))).unwrap();
        format!("volumes/{name}")
    };
    ready(&ns, &ask("pvc-2", "app/other"));
    let is_refused = |name| ns.until_reason(&ask(name, "app/data"), "Ready", "ClaimHasData");
    is_refused("pvc-early");
    // The Volume may be back before its PersistentVolume.
    ns.add_volume(CLAIMED, json!({}));
    is_refused("pvc-between");
    recover();
    is_refused("pvc-late");

    // Kubernetes releases a volume whose claim is gone.
    let pv = pv_path(&format!("{}-{CLAIMED}", ns.namespace));
    let patch = json!({"spec": {"claimRef": {"uid": "00000000-0000-4000-8000-000000000001"}}});
    ns.api.patch(&pv, patch);
    wait_until("the release", || {
        ns.api.get(&pv)["status"]["phase"] == "Released"
    });
    ready(&ns, &ask("pvc-5", "app/data"));
    assert_holds(&ns, CLAIMED, 2);

    // It does not come back to be erased, or to be bound.
    for host in HOSTS {
        wait_until("the note", || {
            agent(host, "GET", "/v1/witness")
                .to_string()
                .contains("00000000-0000-0000")
        });
    }
    ns.api.call("DELETE", &pv, None).unwrap();
    wait_until("the deletion", || ns.api.get(&pv).is_null());
    recover();
    let again = ns.api.get(&pv)["spec"].take();
    assert!(again["claimRef"]["uid"].is_string());
    assert_eq!(again["persistentVolumeReclaimPolicy"], "Retain");
}

#[test]
fn the_drives_alone_are_enough() {
    let (ns, before) = populated();
    let id = |object: &str| {
        ns.get(object)["status"]["uuid"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let long = format!("volumes/{}", long_name());
    let [long, of_v, of_gone] =
        [&long, "snapshots/v-s", "snapshots/gone-s"].map(|it| format!("recovered-{}", id(it)));
    cluster(&["kill", "controller"]);
    for host in HOSTS {
        let node = format!("/v1/nodes/{}", ns.node_name(host));
        agent(host, "DELETE", &node);
        cluster(&["on", host, "rm", "-r", "/var/lib/davit/witness"]);
    }
    reinstall_and_apply(&ns, &MANIFESTS);
    let cluster = ns.until("storageclusters/s", "/status/status", "active");
    assert_eq!(cluster["status"]["uuid"], before.cluster);
    let class = format!(
        "/apis/storage.k8s.io/v1/storageclasses/simplyblock-{}-s-s",
        ns.namespace
    );
    wait_until("the class", || {
        ns.api.get(&class)["parameters"]["cluster_id"] == before.cluster
    });

    assert_eq!(recover().len(), 6);
    for (object, handle) in &before.handles[..2] {
        assert_eq!(ready(&ns, object)["handle"], *handle, "{object}");
    }
    let pv = ns.api.get(&pv_path(CLAIMED));
    assert_eq!(pv["spec"]["csi"]["volumeHandle"], before.handles[1].1);
    assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(ns.status(CLAIMED)["allowedHosts"], json!(null));
    // As the CSI driver would give it up, and publish it.
    let patch = json!({"metadata": {"finalizers": []}, "spec": {"allowedHosts": [CLIENT_NQN]}});
    ns.api.patch(&ns.path("volumes/pvc-1"), patch);
    for name in ["v", CLAIMED, &long] {
        assert_holds(&ns, name, 2);
    }
    assert_snapshot_holds(&ns, &of_v, 1);
    assert_snapshot_holds(&ns, &of_gone, 1);
}
