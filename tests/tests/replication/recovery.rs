//! Slots that are deleted, restored from a backup, or taken back in time.

use std::process::Command;

use davit_tests::kubernetes::{Namespace, cluster, controller, state};
use davit_tests::{run, wait_until};
use serde_json::{Value, json};

use crate::paired::{POLICY, PairedNamespace, SOURCES};
use crate::switches::{SLOT, assert_fenced, replicating};

const SLOT_OBJECT: &str = "replicationslots/r-v";
const CRDS: &str = "../deploy/crds";

fn base(slot: &Value) -> Option<i64> {
    slot["status"]["shipping"]["base"]["number"].as_i64()
}

/// The Volume `copy` is primary, and has seed 3 where the source has seed 2.
#[track_caller]
fn assert_newer_copy_wins(ns: &PairedNamespace, copy: &str) {
    ns.until_state(SLOT, "failed_over");
    assert_eq!(ns.copy(SLOT, "primary"), copy);
    assert_fenced(ns, "v");
    ns.assert_holds(copy, [(0, 1), (1, 3)]);
    ns.succeeds("back", ["failback", "volume", SLOT]);
    ns.assert_holds("v", [(0, 1), (1, 3)]);
}

#[test]
#[ignore = "slow"]
fn a_deleted_slot_leaves_the_last_copy_and_the_next_slot_fails_over_to_it() {
    let ns = replicating(0, "failover", json!({}), &[1, 2]);
    let (old, copy) = (ns.get(SLOT_OBJECT), ns.copy(SLOT, "standby"));
    cluster(&["kill", "host1"]);
    ns.delete(SLOT_OBJECT);
    let is_new = |it: &Value| it.is_object() && it["metadata"]["uid"] != old["metadata"]["uid"];
    ns.wait(SLOT_OBJECT, is_new);
    let standby = ns.get(&format!("volumes/{copy}"));
    assert!(standby.is_object() && standby["metadata"]["deletionTimestamp"].is_null());
    ns.until_event("StandbyKept");
    ns.until_state(SLOT, "replicating");
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.assert_holds(&copy, [(0, 1), (1, 2)]);

    // The old source may have writes that the target never got.
    cluster(&["start", "host1"]);
    assert_fenced(&ns, "v");
    let opt_out = json!({"metadata": {"annotations": {POLICY: null}}});
    ns.api.patch(&format!("{}/v", ns.claims()), opt_out);
    ns.wait(SLOT_OBJECT, Value::is_null);
    let source = ns.get("volumes/v");
    assert!(source.is_object() && source["metadata"]["deletionTimestamp"].is_null());
}

#[test]
#[ignore = "slow"]
fn a_claim_whose_data_is_to_go_takes_the_standby_along_while_the_source_is_down() {
    let ns = replicating(0, "failover", json!({}), &[1]);
    let copy = format!("volumes/{}", ns.copy(SLOT, "standby"));
    ns.api.patch(
        &format!("/api/v1/persistentvolumes/{}-v", ns.namespace),
        json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}),
    );
    cluster(&["kill", "host1"]);
    ns.api.call("DELETE", &ns.claims(), None).unwrap();
    ns.wait(&copy, Value::is_null);
}

#[test]
#[ignore = "slow"]
fn a_slot_and_an_operation_that_are_restored_without_status_keep_the_direction() {
    let ns = replicating(0, "failover", json!({}), &[1, 2]);
    let copy = ns.copy(SLOT, "standby");
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.write(&copy, [(1, 3)]);
    let restore = |object| {
        cluster(&["kill", "controller"]);
        ns.create_from_backup(&ns.lose(object));
        cluster(&["start", "controller"]);
    };
    restore(SLOT_OBJECT);
    assert_newer_copy_wins(&ns, &copy);
    let owner = "/metadata/ownerReferences/0/kind";
    ns.until(SLOT_OBJECT, owner, "PersistentVolumeClaim");

    restore("replicationops/over");
    ns.completes_as("replicationops/over", "Succeeded");
    assert_eq!(ns.slot(SLOT)["direction"], "source");
}

#[test]
#[ignore = "slow"]
fn an_etcd_from_before_a_failover_does_not_overwrite_the_newer_copy() {
    let ns = replicating(1, "failover", json!({}), &[1, 2]);
    let (copy, file) = (ns.copy(SLOT, "standby"), state().join("before-failover"));
    ns.edit("replicationpolicies/r", json!({"interval": "2s"}));
    cluster(&["save", file.to_str().unwrap()]);
    let saved = base(&ns.get(SLOT_OBJECT));
    ns.wait(SLOT_OBJECT, |it| base(it) > saved.map(|it| it + 1));
    for host in SOURCES {
        cluster(&["kill", host]);
    }
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.write(&copy, [(1, 3)]);

    cluster(&["kill", "controller"]);
    cluster(&["restore", file.to_str().unwrap()]);
    assert_eq!(ns.slot(SLOT)["direction"], "source");
    cluster(&["heal"]);
    cluster(&["start", "controller"]);
    assert_newer_copy_wins(&ns, &copy);

    // The rounds after the save have left snapshots without objects. The slot deletes these once
    // they are recovered, and their data must go too, or the nodes could not be removed.
    let recovered = controller("recover", 9444).arg("--recover").status();
    assert!(recovered.unwrap().success());
    ns.wait("snapshots", |list| {
        let all = list["items"].as_array().unwrap();
        all.iter().all(|it| it["status"].is_object())
    });
}

#[test]
#[ignore = "slow"]
fn a_failover_after_an_etcd_restore_serves_the_rounds_that_the_record_lacks() {
    let ns = replicating(0, "failover", json!({}), &[1, 2]);
    let (copy, file) = (ns.copy(SLOT, "standby"), state().join("before-rounds"));
    cluster(&["save", file.to_str().unwrap()]);
    ns.write("v", [(1, 3)]);
    let saved = base(&ns.get(SLOT_OBJECT));
    ns.edit("replicationpolicies/r", json!({"interval": "1s"}));
    ns.wait(SLOT_OBJECT, |it| base(it) > saved.map(|it| it + 1));
    cluster(&["kill", "host1"]);
    cluster(&["kill", "controller"]);
    cluster(&["restore", file.to_str().unwrap()]);
    cluster(&["start", "controller"]);

    let over = ns.start("over", ["failover", "volume", SLOT], json!({}));
    ns.wait(&over, |it| {
        it["status"]["message"].to_string().contains("--recover")
    });
    let _fails_for_the_dead_host = controller("recover", 9444).arg("--recover").status();
    ns.completes_as(&over, "Succeeded");
    ns.assert_holds(&copy, [(0, 1), (1, 3)]);

    // The source has snapshots without objects too.
    cluster(&["start", "host1"]);
    assert_fenced(&ns, "v");
    let recovered = controller("recover", 9444).arg("--recover").status();
    assert!(recovered.unwrap().success());
}

#[test]
#[ignore = "slow"]
fn a_standby_that_does_not_answer_stays_and_one_whose_claim_was_reclaimed_goes() {
    let ns = replicating(0, "failover", json!({}), &[1]);
    let copy = format!("volumes/{}", ns.copy(SLOT, "standby"));
    let claim = format!("{}/v", ns.claims());
    cluster(&["kill", "host3"]);
    ns.api
        .patch(&claim, json!({"metadata": {"annotations": {POLICY: null}}}));
    ns.wait(SLOT_OBJECT, Value::is_null);
    let kept = ns.get(&copy)["metadata"].take();
    assert!(kept["uid"].is_string() && kept["deletionTimestamp"].is_null());
    assert!(kept["labels"]["davit.internal/replication-slot"].is_null());

    cluster(&["start", "host3"]);
    let pv = format!("/api/v1/persistentvolumes/{}-v", ns.namespace);
    ns.api.patch(
        &pv,
        json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}}),
    );
    ns.api
        .patch(&claim, json!({"metadata": {"annotations": {POLICY: "r"}}}));
    ns.until_state(SLOT, "replicating");
    cluster(&["kill", "controller"]);
    for path in [&claim, &pv] {
        ns.api.call("DELETE", path, None).unwrap();
        ns.wait(SLOT_OBJECT, |_| ns.api.get(path).is_null());
    }
    let primary = ns.lose("volumes/v");
    cluster(&["start", "controller"]);
    ns.wait(&copy, Value::is_null);
    ns.wait(SLOT_OBJECT, Value::is_null);
    // So that its data is erased with the rest.
    ns.create_from_backup(&primary);
    ns.until("volumes/v", "/status/state", "Online");
}

/// Puts them back when it is dropped.
struct DeletedCrds;

impl Drop for DeletedCrds {
    fn drop(&mut self) {
        run(Command::new("kubectl").args(["apply", "--server-side", "--filename", CRDS]));
        run(Command::new("kubectl").args(["wait", "--for=condition=Established", "crd", "--all"]));
    }
}

#[test]
#[ignore = "slow"]
fn the_crds_go_without_any_data_also_while_the_controller_is_down() {
    let ns = replicating(0, "failover", json!({}), &[1, 2]);
    let copy = ns.copy(SLOT, "standby");
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.write(&copy, [(1, 3)]);
    let protected = json!({"terminationPolicy": "DoNotTerminate"});
    ns.edit("storageclusters/s", protected);
    let save = |plurals: &[&str]| Vec::from_iter(plurals.iter().flat_map(|it| ns.list(it)));
    let storage = save(&["storageclusters", "storagenodesets", "storagepools"]);
    let data = save(&["volumes", "snapshots"]);
    let replication = save(&["replicationpairs", "replicationpolicies"]);

    cluster(&["kill", "controller"]);
    let deleted = DeletedCrds;
    run(Command::new("kubectl").args(["delete", "--wait=false", "--filename", CRDS]));
    let all = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let unused = format!("{all}/tasks.storage.simplyblock.io");
    wait_until("a CRD to go", || ns.api.get(&unused).is_null());
    cluster(&["start", "controller"]);
    wait_until("the CRDs to go", || ns.api.get(all)["items"][0].is_null());
    drop(deleted);

    storage.iter().for_each(|it| ns.create_from_backup(it));
    for set in ["storagenodesets/s", "storagenodesets/t"] {
        ns.until(set, "/status/onlineNodes", 1);
    }
    for saved in data {
        ns.create_from_backup(&saved);
        let plural = Namespace::plural(saved["kind"].as_str().unwrap());
        let object = format!("{plural}/{}", saved["metadata"]["name"].as_str().unwrap());
        ns.until(&object, "/status/uuid", saved["status"]["uuid"].clone());
    }
    replication.iter().for_each(|it| ns.create_from_backup(it));
    assert_newer_copy_wins(&ns, &copy);
}
