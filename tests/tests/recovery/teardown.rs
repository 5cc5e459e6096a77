//! Deleting a namespace, an owner or the release. The part `replication` deletes the CRDs.

use davit_tests::kubernetes::{Namespace, agent, cluster, controller};
use davit_tests::wait_until;
use serde_json::{Value, json};

const CLAIMED: &str = "davit.internal/claimed";

fn set_metadata(ns: &Namespace, object: &str, metadata: Value) {
    let patch = json!({"metadata": metadata});
    ns.api.patch(&ns.path(object), patch);
}

fn add_snapshot(ns: &Namespace, name: &str, volume: &str) -> Value {
    ns.create("Snapshot", name, json!({"volume": volume}));
    ns.until(&format!("snapshots/{name}"), "/status/state", "Online")
}

#[test]
#[ignore = "slow"]
fn a_namespace_goes_without_its_data_even_under_wipe_out_and_with_an_agent_down() {
    let hosts = ["host1", "host2"];
    let ns = Namespace::with(
        json!({"terminationPolicy": "WipeOut"}),
        json!({"workerNodes": hosts}),
    );
    ns.add_filled("by-hand", "host1");
    ns.add_filled("claimed", "host2");
    let finalizers = json!({"finalizers": ["davit.internal/data", CLAIMED]});
    set_metadata(&ns, "volumes/claimed", finalizers);
    let snapshot = add_snapshot(&ns, "s", "by-hand");
    let manifests = ["storageclusters/s", "storagenodesets/s", "storagepools/s"];
    let manifests = manifests.map(|it| ns.get(it));
    let volumes = ["volumes/by-hand", "volumes/claimed"].map(|it| ns.get(it));

    cluster(&["kill", "host2"]);
    let path = format!("/api/v1/namespaces/{}", ns.namespace);
    ns.api.call("DELETE", &path, None).unwrap();
    ns.wait("storageclusters/s", Value::is_null);
    wait_until("the namespace to go", || ns.api.get(&path).is_null());
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));

    cluster(&["start", "host2"]);
    let namespace = json!({"metadata": {"name": ns.namespace}});
    (ns.api.call("POST", "/api/v1/namespaces", Some(&namespace))).unwrap();
    manifests.iter().for_each(|it| ns.create_from_backup(it));
    ns.until("storagenodesets/s", "/status/onlineNodes", 2);
    for saved in volumes {
        let name = saved["metadata"]["name"].as_str().unwrap();
        let object = format!("volumes/{name}");
        ns.create_from_backup(&saved);
        ns.until(&object, "/status/uuid", saved["status"]["uuid"].clone());
        ns.assert_intact(name);
        set_metadata(&ns, &object, json!({"finalizers": ["davit.internal/data"]}));
    }
    ns.create_from_backup(&snapshot);
    let uuid = snapshot["status"]["uuid"].clone();
    ns.until("snapshots/s", "/status/uuid", uuid);
}

#[test]
#[ignore = "slow"]
fn an_owner_takes_the_data_along_only_where_that_is_asked_for() {
    let ns = Namespace::on(&["host1"]);
    ns.add_filled("kept", "host1");
    ns.add_volume("erased", json!({}));
    let (volume, snapshot) = (ns.get("volumes/kept"), add_snapshot(&ns, "s", "kept"));
    let maps = format!("/api/v1/namespaces/{}/configmaps", ns.namespace);
    let owner = json!({"metadata": {"name": "app"}});
    let uid = ns.api.call("POST", &maps, Some(&owner)).unwrap()["metadata"]["uid"].take();
    let owners = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "app", "uid": uid}]);
    let consent = json!({"annotations": {"davit.internal/erase-with-owner": "true"}});
    set_metadata(&ns, "volumes/erased", consent);
    let owned = ["volumes/kept", "volumes/erased", "snapshots/s"];
    for object in owned {
        set_metadata(&ns, object, json!({"ownerReferences": owners}));
    }
    ns.api.call("DELETE", &maps, None).unwrap();
    for object in owned {
        ns.wait(object, Value::is_null);
    }
    let left = agent("host1", "GET", "/v1/volumes");
    let left = Vec::from_iter(left.as_array().unwrap().iter().map(|it| &it["uuid"]));
    assert_eq!(left, [&volume["status"]["uuid"]]);
    ns.until_event("DataKept");

    for (object, saved) in [("volumes/kept", volume), ("snapshots/s", snapshot)] {
        ns.create_from_backup(&saved);
        ns.until(object, "/status/uuid", saved["status"]["uuid"].clone());
    }
    ns.assert_intact("kept");
}

#[test]
#[ignore = "slow"]
fn the_controllers_namespace_stays_until_uninstalling_has_removed_the_finalizers() {
    let ns = Namespace::empty();
    let path = "/api/v1/namespaces/davit?dryRun=All";
    let refusal = ns.api.call("DELETE", path, None).unwrap_err();
    assert!(refusal.to_string().contains("uninstall"), "{refusal}");

    ns.add_cluster(json!({}));
    ns.create("StoragePool", "s", json!({"clusterName": "s"}));
    ns.create("Volume", "v", json!({"pool": "s", "size": "16Mi"}));
    let objects = ["storageclusters/s", "storagepools/s", "volumes/v"];
    let count = |object| (ns.get(object)["metadata"]["finalizers"].as_array()).map_or(0, Vec::len);
    wait_until("the finalizers", || objects.map(count) == [1; 3]);
    let finalizers = json!({"finalizers": ["davit.internal/data", CLAIMED]});
    set_metadata(&ns, "volumes/v", finalizers);

    cluster(&["kill", "controller"]);
    let uninstalled = controller("job", 9444).arg("--uninstall").status();
    let left = objects.map(count);
    cluster(&["start", "controller"]);
    assert!(uninstalled.unwrap().success());
    assert_eq!(left, [0; 3]);
    wait_until("the finalizers", || objects.map(count) == [1, 1, 2]);
    let finalizers = json!({"finalizers": ["davit.internal/data"]});
    set_metadata(&ns, "volumes/v", finalizers);
}
