//! Kubernetes starts again with an empty etcd.

use davit_tests::kubernetes::{CLIENT_NQN, HOSTS, Site, agent, cluster};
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
fn populated() -> (Site, Before) {
    let site = Site::mirrored(1, &HOSTS);
    for name in ["v", CLAIMED, &long_name(), "gone"] {
        site.add_filled(name, "host1");
        write(&site, name, 1);
        if ["v", "gone"].contains(&name) {
            take_snapshot(&site, &format!("{name}-s"), name);
        }
        write(&site, name, 2);
    }
    site.delete("volumes/gone");
    site.wait("volumes/gone", Value::is_null);
    let (pv, claim) = (
        site.add_pv(CLAIMED),
        json!({"namespace": "app", "name": "data"}),
    );
    let patch = json!({"spec": {"claimRef": claim, "volumeMode": "Filesystem"}});
    (site.api.call("PATCH", &pv_path(&pv), Some(&patch))).unwrap();
    let uuid = site.get("storageclusters/s")["status"]["uuid"].take();
    for host in HOSTS {
        wait_until("the notes and the labels", || {
            agent(host, "GET", "/v1/witness")
                .to_string()
                .contains("claimRef")
                && site.real_node(host)["drives"][0]["cluster"] == uuid
        });
    }
    let objects = [
        "volumes/v",
        "volumes/pvc-1",
        "snapshots/v-s",
        "snapshots/gone-s",
    ];
    let handle = |it: &str| (it.to_owned(), site.get(it)["status"]["handle"].take());
    let (cluster, handles) = (uuid, objects.map(handle).into());
    (site, Before { cluster, handles })
}

fn pv_path(name: &str) -> String {
    format!("/api/v1/persistentvolumes/{name}")
}

/// As from version control: without status, UID or annotations.
fn reinstall_and_apply(site: &Site, objects: &[&str]) {
    let saved: Vec<_> = objects.iter().map(|it| site.get(it)).collect();
    cluster(&["reinstall"]);
    let namespace = json!({"metadata": {"name": site.namespace}});
    (site
        .api
        .call("POST", "/api/v1/namespaces", Some(&namespace)))
    .unwrap();
    for object in saved {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap());
        site.create(kind, name, object["spec"].clone());
    }
}

const MANIFESTS: [&str; 3] = ["storageclusters/s", "storagenodesets/s", "storagepools/s"];

#[test]
fn manifests_find_their_data_and_one_command_brings_back_the_rest_while_a_host_is_down() {
    let (site, before) = populated();
    // Its manifest will be one from before this.
    site.edit("volumes/v", json!({"size": "32Mi"}));
    site.until("volumes/v", "/status/size", 32 << 20);
    site.edit("volumes/v", json!({"size": "16Mi"}));
    cluster(&["kill", "host1"]);
    reinstall_and_apply(
        &site,
        &[
            &MANIFESTS[..],
            &["volumes/v", "volumes/pvc-1", "snapshots/v-s"],
        ]
        .concat(),
    );
    site.until("storagenodesets/s", "/status/onlineNodes", 2);
    site.edit("storageclusters/s", json!({"action": "activate"}));
    assert_eq!(ready(&site, "volumes/v")["handle"], before.handles[0].1);
    assert_eq!(
        site.get("storageclusters/s")["status"]["uuid"],
        before.cluster
    );

    ready(&site, "volumes/pvc-1");
    let partial = try_to_recover();
    let said = String::from_utf8(partial.stdout).unwrap();
    assert!(
        !partial.status.success() && said.contains("host1 cannot be asked"),
        "{said}"
    );
    for (object, handle) in &before.handles {
        assert_eq!(ready(&site, object)["handle"], *handle, "{object}");
    }
    for name in ["v", CLAIMED, &long_name()] {
        assert_holds(&site, name, 2);
    }
    let pv = site
        .api
        .get(&pv_path(&format!("{}-{CLAIMED}", site.namespace)));
    assert_eq!(pv["spec"]["claimRef"]["name"], "data");
    assert_eq!(pv["spec"]["csi"]["volumeHandle"], before.handles[1].1);

    cluster(&["start", "host1"]);
    site.until("storageclusters/s", "/status/status", "active");
    assert_eq!(recover(), [""; 0]);
    assert_snapshot_holds(&site, "v-s", 1);
    assert_snapshot_holds(&site, "gone-s", 1);
    site.assert_legs_equal("v");
}

#[test]
fn a_claim_that_comes_before_its_volume_is_recovered_gets_no_empty_one() {
    let (site, _) = populated();
    reinstall_and_apply(&site, &MANIFESTS);
    site.until("storageclusters/s", "/status/status", "active");
    // As the CSI driver would ask.
    let ask = |name: &str, claim: &str| {
        let volume = json!({
            "apiVersion": "davit.internal/v1", "kind": "Volume", "spec": {"pool": "s", "size": "16Mi"},
            "metadata": {"name": name, "annotations": {"davit.internal/for-claim": claim}},
        });
        (site.api.call("POST", &site.path("volumes"), Some(&volume))).unwrap();
        format!("volumes/{name}")
    };
    ready(&site, &ask("pvc-2", "app/other"));
    let is_refused = |name| site.until_reason(&ask(name, "app/data"), "Ready", "ClaimHasData");
    is_refused("pvc-early");
    // The Volume may be back before its PersistentVolume.
    site.add_volume(CLAIMED, json!({}));
    is_refused("pvc-between");
    recover();
    is_refused("pvc-late");

    // Kubernetes releases a volume whose claim is gone.
    let pv = pv_path(&format!("{}-{CLAIMED}", site.namespace));
    let patch = json!({"spec": {"claimRef": {"uid": "00000000-0000-4000-8000-000000000001"}}});
    site.api.call("PATCH", &pv, Some(&patch)).unwrap();
    wait_until("the release", || {
        site.api.get(&pv)["status"]["phase"] == "Released"
    });
    ready(&site, &ask("pvc-5", "app/data"));
    assert_holds(&site, CLAIMED, 2);

    // It does not come back to be erased, or to be bound.
    for host in HOSTS {
        wait_until("the note", || {
            agent(host, "GET", "/v1/witness")
                .to_string()
                .contains("00000000-0000-0000")
        });
    }
    site.api.call("DELETE", &pv, None).unwrap();
    wait_until("the deletion", || site.api.get(&pv).is_null());
    recover();
    let again = site.api.get(&pv)["spec"].take();
    assert!(again["claimRef"]["uid"].is_string());
    assert_eq!(again["persistentVolumeReclaimPolicy"], "Retain");
}

#[test]
fn the_drives_alone_are_enough() {
    let (site, before) = populated();
    let id = |object: &str| {
        site.get(object)["status"]["uuid"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let long = format!("volumes/{}", long_name());
    let [long, of_v, of_gone] =
        [&long, "snapshots/v-s", "snapshots/gone-s"].map(|it| format!("recovered-{}", id(it)));
    cluster(&["kill", "controller"]);
    for host in HOSTS {
        let node = format!("/v1/nodes/{}", site.node_name(host));
        agent(host, "DELETE", &node);
        cluster(&["on", host, "rm", "-r", "/var/lib/davit/witness"]);
    }
    reinstall_and_apply(&site, &MANIFESTS);
    let cluster = site.until("storageclusters/s", "/status/status", "active");
    assert_eq!(cluster["status"]["uuid"], before.cluster);
    let class = format!(
        "/apis/storage.k8s.io/v1/storageclasses/simplyblock-{}-s-s",
        site.namespace
    );
    wait_until("the class", || {
        site.api.get(&class)["parameters"]["cluster_id"] == before.cluster
    });

    assert_eq!(recover().len(), 6);
    for (object, handle) in &before.handles[..2] {
        assert_eq!(ready(&site, object)["handle"], *handle, "{object}");
    }
    let pv = site.api.get(&pv_path(CLAIMED));
    assert_eq!(pv["spec"]["csi"]["volumeHandle"], before.handles[1].1);
    assert_eq!(pv["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    assert_eq!(site.status(CLAIMED)["allowedHosts"], json!(null));
    // As the CSI driver would give it up, and publish it.
    let patch = json!({"metadata": {"finalizers": []}, "spec": {"allowedHosts": [CLIENT_NQN]}});
    (site
        .api
        .call("PATCH", &site.path("volumes/pvc-1"), Some(&patch)))
    .unwrap();
    for name in ["v", CLAIMED, &long] {
        assert_holds(&site, name, 2);
    }
    assert_snapshot_holds(&site, &of_v, 1);
    assert_snapshot_holds(&site, &of_gone, 1);
}
