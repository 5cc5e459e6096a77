//! Backups that another cluster has made, or whose objects were lost.

use davit_tests::kubernetes::{Namespace, cluster};
use davit_tests::{MIB, S3, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{BackupNamespace, CLUSTER};

const OTHER: &str = "storageclusters/t";

#[test]
#[ignore = "slow"]
fn a_policy_follows_its_claim_through_a_failover() {
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_other_cluster("t", &["host2"], json!({"backup": ns.settings(json!({}))}));
    ns.add_claim("v", json!({}));
    ns.write("v", 0, &noise(1, MIB));
    ns.create(
        "ReplicationPair",
        "p",
        json!({"sourceCluster": "s", "targetCluster": "t"}),
    );
    ns.create(
        "ReplicationPolicy",
        "r",
        json!({"pairRef": "p", "mode": "failover", "interval": "1h"}),
    );
    ns.annotate(
        "v",
        json!({"storage.simplyblock.io/replication-policy": "r"}),
    );
    ns.until("replicationslots/r-v", "/status/state", "replicating");
    ns.back_up("at-home", "v");
    ns.give_to_policy("at-home", "p");

    cluster(&["kill", "host1"]);
    ns.create(
        "ReplicationOps",
        "o",
        json!({"action": "failover", "scope": "policy", "ref": "r"}),
    );
    ns.until("replicationops/o", "/status/phase", "Succeeded");
    let primary = ns.get("replicationslots/r-v")["status"]["shipping"]["primary"]["name"].take();
    let data = noise(2, MIB);
    ns.write(primary.as_str().unwrap(), 0, &data);
    ns.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "schedule": "1m,5"}),
    );
    ns.annotate("v", json!({"simplyblock.io/backup-policy": "p"}));
    let backup = wait_for("a backup in the other cluster", || {
        let mut all = ns.list("storagebackups").into_iter();
        all.find(|it| it["spec"]["clusterName"] == "t")
    });
    let name = backup["metadata"]["name"].as_str().unwrap();
    ns.ends_as(&format!("storagebackups/{name}"), "Done");
    let in_other = json!({"clusterName": "t", "targetPool": "t"});
    ns.assert_restored(&ns.ask_for_restore("r", name, in_other), &data);

    cluster(&["start", "host1"]);
    ns.remove("backuppolicies/p");
    ns.annotate(
        "v",
        json!({"storage.simplyblock.io/replication-policy": null}),
    );
    ns.remove("replicationpolicies/r");
    ns.remove("replicationpairs/p");
}

#[test]
fn a_backup_is_imported_with_its_source_down_and_discovered_once_that_is_gone() {
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_other_cluster("t", &["host2"], json!({"backup": ns.settings(json!({}))}));
    ns.add_claim("v", json!({"encryption": true}));
    let data = noise(7, 3 * MIB);
    ns.write("v", 0, &data);
    let made = ns.back_up("b", "v");
    let (id, objects) = (made["backupID"].as_str().unwrap(), ns.s3.keys());
    let foreign = ns.ask_for_backup("foreign", "v", json!({"clusterName": "t"}));
    ns.until_reason(&foreign, "Ready", "BackupClaimInvalid");
    ns.remove(&foreign);

    cluster(&["kill", "host1"]);
    let import = |name: &str, id: &str| {
        let spec =
            json!({"sourceClusterName": "s", "sourceBackupID": id, "targetClusterName": "t"});
        ns.create("BackupImport", name, spec);
        format!("backupimports/{name}")
    };
    ns.ends_as(&import("no-id", "b"), "Failed");
    let unknown = import("unknown", "00000000-0000-4000-8000-000000000000");
    ns.until_reason(&unknown, "Ready", "ImportExportFailed");
    ns.remove(&unknown);
    ns.with_dying_controller(|| drop(import("i", id)), || ns.has_ended("backupimports/i"));
    assert_eq!(
        ns.ends_as("backupimports/i", "Done")["storageBackupRef"],
        "i-imported"
    );
    let imported = ns.get("storagebackups/i-imported")["spec"].take();
    assert_eq!(imported["sourceClusterUUID"], made["clusterUUID"]);
    let restore = ns.ask_for_restore("r", "i-imported", json!({"clusterName": "t"}));
    ns.until_reason(&restore, "Ready", "RestorePoolNotFound");
    ns.edit(&restore, json!({"targetPool": "t"}));
    let volume = ns.assert_restored(&restore, &data);
    assert_eq!(ns.head(&volume), "host2");
    ns.delete("backupimports/i");
    ns.wait("storagebackups/i-imported", Value::is_null);
    cluster(&["start", "host1"]);

    // Deleting everything at once, as by `kubectl delete -f`, keeps the data.
    ns.edit(CLUSTER, json!({"terminationPolicy": "WipeOut"}));
    ns.delete(CLUSTER);
    ns.until_reason(CLUSTER, "Ready", "Deleting");
    for object in [
        "storagebackups/b",
        "volumes/v",
        "storagenodesets/s",
        "storagepools/s",
    ] {
        ns.remove(object);
    }
    ns.wait(CLUSTER, Value::is_null);
    ns.until_event("BackupDataKept");
    assert_eq!(ns.s3.keys(), objects);

    let look = |compress| {
        ns.edit(
            OTHER,
            json!({"backup": {"bucket": S3::BUCKET, "withCompression": compress}}),
        )
    };
    let found = format!("storagebackups/{id}");
    look(true);
    let status = ns.ends_as(&found, "Done");
    assert_eq!(
        ns.get(&found)["metadata"]["labels"]["storage.simplyblock.io/imported"],
        "true"
    );
    assert_eq!(status["sourceClusterUUID"], made["clusterUUID"]);
    for field in [
        "lvolID",
        "poolName",
        "pvName",
        "size",
        "createdAt",
        "volumeMode",
    ] {
        assert!(
            status[field] == made[field] && !made[field].is_null(),
            "{field}"
        );
    }
    let in_other = json!({"clusterName": "t", "targetPool": "t"});
    ns.assert_restored(&ns.ask_for_restore("later", id, in_other), &data);
    ns.remove(&found);
    assert_eq!(ns.s3.keys(), objects);
    ns.ends_as(&found, "Done");

    let twin = json!({"clusterName": "t", "backupID": id, "deletionPolicy": "Delete"});
    for name in ["twin", "triplet"] {
        ns.create("StorageBackup", name, twin.clone());
        ns.ends_as(&format!("storagebackups/{name}"), "Done");
    }
    ns.remove("storagebackups/twin");
    assert_eq!(ns.s3.keys(), objects, "another object retains it");
    ns.edit(&found, json!({"deletionPolicy": "Delete"}));
    ns.remove(&found);
    assert_eq!(ns.s3.keys(), [""; 0]);
    look(false);
    ns.until_reason("storagebackups/triplet", "Ready", "BackupMissing");
}

#[test]
#[ignore = "slow"]
fn a_backup_outlasts_its_crd_and_is_found_past_an_object_of_a_deleted_cluster() {
    const KINDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_claim("v", json!({}));
    let data = noise(8, MIB);
    ns.write("v", 0, &data);
    let made = ns.back_up("b", "v");
    let (id, objects) = (made["backupID"].as_str().unwrap(), ns.s3.keys());

    let path = format!("{KINDS}/storagebackups.storage.simplyblock.io");
    let kind = ns.api.get(&path);
    let kind = json!({"metadata": {"name": kind["metadata"]["name"]}, "spec": kind["spec"]});
    ns.api.call("DELETE", &path, None).unwrap();
    wait_until("the CRD to go", || ns.api.call("GET", &path, None).is_err());
    cluster(&["kill", "controller"]);
    ns.api.call("POST", KINDS, Some(&kind)).unwrap();
    assert_eq!(ns.s3.keys(), objects);

    let orphan = json!({"apiVersion": "storage.simplyblock.io/v1alpha1", "kind": "StorageBackup",
        "metadata": {"name": "orphan"}, "spec": {"clusterName": "deleted", "backupID": id}});
    wait_for("the CRD to be served", || {
        (ns.api
            .call("POST", &ns.path("storagebackups"), Some(&orphan)))
        .ok()
    });
    // That cluster had discovered it too.
    let mut same_name = orphan.clone();
    same_name["metadata"] =
        json!({"name": id, "labels": {"storage.simplyblock.io/imported": "true"}});
    (ns.api
        .call("POST", &ns.path("storagebackups"), Some(&same_name)))
    .unwrap();
    cluster(&["start", "controller"]);
    ns.ends_as(&format!("storagebackups/{id}"), "Done");
    ns.assert_restored(&ns.ask_for_restore("r", id, json!({})), &data);
}
