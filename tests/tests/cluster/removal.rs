//! Taking nodes away, and what becomes of their data.

use davit_tests::kubernetes::{Site, agent, cluster};
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

const SET: &str = "storagenodesets/s";
const CLUSTER: &str = "storageclusters/s";

#[test]
fn a_set_is_added_deleted_and_adopted_with_its_data_while_the_controller_dies() {
    let site = Site::empty();
    let add = || site.add_set(json!({"workerNodes": ["host1"]}));
    let is_active = || site.get(CLUSTER)["status"]["status"] == "active";
    site.add_cluster(json!({}));
    site.create("StoragePool", "s", json!({"clusterName": "s"}));
    site.with_dying_controller(add, is_active);
    assert_eq!(site.tasks("host1", "putNode").len(), 1);
    let uuid = site.real_node("host1")["uuid"].take();
    site.add_volume("v", json!({}));
    site.connect("v").write(0, &noise(4, MIB)).unwrap();

    site.with_dying_controller(|| site.delete(SET), || site.get(SET).is_null());
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));
    wait_until("the labels to go", || {
        !site.api.get("/api/v1/nodes/host1")["metadata"]["labels"]
            .to_string()
            .contains("simplyblock")
    });
    site.until(CLUSTER, "/status/status", "unready");

    add();
    site.until(&site.node("host1"), "/status/uuid", uuid);
    site.until_reason("volumes/v", "Ready", "Ready");
    assert_same(&site.connect("v").read(0, MIB).unwrap(), &noise(4, MIB));
}

#[test]
fn a_worker_leaves_only_without_volumes_and_a_cluster_only_without_sets() {
    let site = Site::with(
        json!({"volumeMigrationSettings": {"enabled": false}}),
        json!({"workerNodes": ["host1", "host2"]}),
    );
    site.add_volume("v", json!({"placement": {"preferredHost": "host2"}}));
    let node = site.node("host2");
    site.edit(SET, json!({"workerNodes": ["host1"]}));
    site.until_reason(SET, "Ready", "HoldsVolumes");
    assert_eq!(
        site.get(&node)["metadata"]["deletionTimestamp"],
        Value::Null
    );
    site.delete(&node);
    site.until_reason(&node, "Configured", "HoldsVolumes");
    site.delete(CLUSTER);
    assert!(
        site.until_reason(CLUSTER, "Ready", "Deleting")
            .contains("StorageNodeSet s")
    );
    assert_eq!(site.real_node("host2")["status"], "online");

    site.delete("volumes/v");
    site.until(&node, "", Value::Null);
    assert_eq!(agent("host2", "GET", "/v1/nodes"), json!([]));
}

#[test]
fn the_termination_policy_refuses_or_erases() {
    let site = Site::on(&["host1"]);
    let uuid = site.real_node("host1")["uuid"].take();
    site.add_volume("v", json!({}));
    site.edit(CLUSTER, json!({"terminationPolicy": "DoNotTerminate"}));
    site.until(CLUSTER, "/status/observedGeneration", 2);
    site.delete(SET);
    site.until_reason(SET, "Ready", "TerminationRefused");
    assert_eq!(site.real_node("host1")["status"], "online");

    site.edit(CLUSTER, json!({"terminationPolicy": "WipeOut"}));
    site.until_reason(SET, "Ready", "HoldsVolumes");
    site.delete("volumes/v");
    site.until(SET, "", Value::Null);
    site.add_set(json!({"workerNodes": ["host1"]}));
    let fresh = site.until(&site.node("host1"), "/status/status", "online");
    assert_ne!(fresh["status"]["uuid"], uuid);
    cluster(&["on", "host1", "test", "-e", &site.drive()]);
}

#[test]
fn a_volume_that_is_named_like_a_benchmarks_moves_with_the_others() {
    let (site, name) = (Site::on(&["host1", "host2"]), "sb-fio-baseline-db");
    site.add_filled(name, "host2");
    let node = site.node("host2");
    site.edit(SET, json!({"workerNodes": ["host1"]}));
    site.wait(&node, Value::is_null);
    assert_eq!(site.status(name)["head"], "host1");
    site.assert_intact(name);
}
