//! Taking nodes away, and what becomes of their data.

use davit_tests::kubernetes::{Namespace, agent, cluster};
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

const SET: &str = "storagenodesets/s";
const CLUSTER: &str = "storageclusters/s";

#[test]
fn a_set_is_added_deleted_and_adopted_with_its_data_while_the_controller_dies() {
    let ns = Namespace::empty();
    let add = || ns.add_set(json!({"workerNodes": ["host1"]}));
    let is_active = || ns.get(CLUSTER)["status"]["status"] == "active";
    ns.add_cluster(json!({}));
    ns.create("StoragePool", "s", json!({"clusterName": "s"}));
    ns.with_dying_controller(add, is_active);
    assert_eq!(ns.tasks("host1", "putNode").len(), 1);
    let uuid = ns.real_node("host1")["uuid"].take();
    ns.add_volume("v", json!({}));
    ns.connect("v").write(0, &noise(4, MIB)).unwrap();

    ns.with_dying_controller(|| ns.delete(SET), || ns.get(SET).is_null());
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));
    wait_until("the labels to go", || {
        !ns.api.get("/api/v1/nodes/host1")["metadata"]["labels"]
            .to_string()
            .contains("simplyblock")
    });
    ns.until(CLUSTER, "/status/status", "unready");

    add();
    ns.until(&ns.node("host1"), "/status/uuid", uuid);
    ns.until_reason("volumes/v", "Ready", "Ready");
    assert_same(&ns.connect("v").read(0, MIB).unwrap(), &noise(4, MIB));
}

#[test]
fn a_worker_leaves_only_without_volumes_and_a_cluster_only_without_sets() {
    let ns = Namespace::with(
        json!({"volumeMigrationSettings": {"enabled": false}}),
        json!({"workerNodes": ["host1", "host2"]}),
    );
    ns.add_volume("v", json!({"placement": {"preferredHost": "host2"}}));
    let node = ns.node("host2");
    ns.edit(SET, json!({"workerNodes": ["host1"]}));
    ns.until_reason(SET, "Ready", "HoldsVolumes");
    assert_eq!(ns.get(&node)["metadata"]["deletionTimestamp"], Value::Null);
    ns.delete(&node);
    ns.until_reason(&node, "Configured", "HoldsVolumes");
    ns.delete(CLUSTER);
    assert!(
        ns.until_reason(CLUSTER, "Ready", "Deleting")
            .contains("StorageNodeSet s")
    );
    assert_eq!(ns.real_node("host2")["status"], "online");

    ns.delete("volumes/v");
    ns.until(&node, "", Value::Null);
    assert_eq!(agent("host2", "GET", "/v1/nodes"), json!([]));
}

#[test]
fn the_termination_policy_refuses_or_erases() {
    let ns = Namespace::on(&["host1"]);
    let uuid = ns.real_node("host1")["uuid"].take();
    ns.add_volume("v", json!({}));
    ns.edit(CLUSTER, json!({"terminationPolicy": "DoNotTerminate"}));
    ns.until(CLUSTER, "/status/observedGeneration", 2);
    ns.delete(SET);
    ns.until_reason(SET, "Ready", "TerminationRefused");
    assert_eq!(ns.real_node("host1")["status"], "online");

    ns.edit(CLUSTER, json!({"terminationPolicy": "WipeOut"}));
    ns.until_reason(SET, "Ready", "HoldsVolumes");
    ns.delete("volumes/v");
    ns.until(SET, "", Value::Null);
    ns.add_set(json!({"workerNodes": ["host1"]}));
    let fresh = ns.until(&ns.node("host1"), "/status/status", "online");
    assert_ne!(fresh["status"]["uuid"], uuid);
    cluster(&["on", "host1", "test", "-e", &ns.drive()]);
}

#[test]
fn a_volume_that_is_named_like_a_benchmarks_moves_with_the_others() {
    let (ns, name) = (Namespace::on(&["host1", "host2"]), "sb-fio-baseline-db");
    ns.add_filled(name, "host2");
    let node = ns.node("host2");
    ns.edit(SET, json!({"workerNodes": ["host1"]}));
    ns.wait(&node, Value::is_null);
    assert_eq!(ns.status(name)["head"], "host1");
    ns.assert_intact(name);
}
