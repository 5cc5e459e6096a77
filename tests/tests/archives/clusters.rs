//! Backups that another cluster has made, or whose objects were lost.

use davit_tests::kubernetes::{Site, cluster};
use davit_tests::{MIB, S3, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::{Archive, CLUSTER};

const OTHER: &str = "storageclusters/t";

fn add_other_cluster(site: &Archive) {
    let spec = json!({
        "stripe": {"parityChunks": 0}, "vcpuCount": 1, "maxSubsystemCount": 8,
        "terminationPolicy": "WipeOut", "backup": site.settings(json!({})),
    });
    site.create("StorageCluster", "t", spec);
    let files = json!([{"path": site.drive(), "size": "1Gi"}]);
    let set = json!({"clusterName": "t", "hugepages": "off", "deviceFiles": files, "workerNodes": ["host2"]});
    site.create("StorageNodeSet", "t", set);
    site.create("StoragePool", "t", json!({"clusterName": "t"}));
    site.until(OTHER, "/status/status", "active");
}

#[test]
fn a_policy_follows_its_claim_through_a_failover() {
    let site = Archive::of(Site::on(&["host1"]));
    add_other_cluster(&site);
    site.add_claim("v", json!({}));
    site.write("v", 0, &noise(1, MIB));
    site.create(
        "ReplicationPair",
        "p",
        json!({"sourceCluster": "s", "targetCluster": "t"}),
    );
    site.create(
        "ReplicationPolicy",
        "r",
        json!({"pairRef": "p", "mode": "failover", "interval": "1h"}),
    );
    site.annotate(
        "v",
        json!({"storage.simplyblock.io/replication-policy": "r"}),
    );
    site.until("replicationslots/r-v", "/status/state", "replicating");
    site.back_up("at-home", "v");
    site.hand_over("at-home", "p");

    cluster(&["kill", "host1"]);
    site.create(
        "ReplicationOps",
        "o",
        json!({"action": "failover", "scope": "policy", "ref": "r"}),
    );
    site.until("replicationops/o", "/status/phase", "Succeeded");
    let primary = site.get("replicationslots/r-v")["status"]["shipping"]["primary"]["name"].take();
    let data = noise(2, MIB);
    site.write(primary.as_str().unwrap(), 0, &data);
    site.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "schedule": "1m,5"}),
    );
    site.annotate("v", json!({"simplyblock.io/backup-policy": "p"}));
    let backup = wait_for("a backup in the other cluster", || {
        let mut all = site.list("storagebackups").into_iter();
        all.find(|it| it["spec"]["clusterName"] == "t")
    });
    let name = backup["metadata"]["name"].as_str().unwrap();
    site.ends_as(&format!("storagebackups/{name}"), "Done");
    let in_other = json!({"clusterName": "t", "targetPool": "t"});
    site.assert_restored(&site.ask_for_restore("r", name, in_other), &data);

    cluster(&["start", "host1"]);
    site.remove("backuppolicies/p");
    site.annotate(
        "v",
        json!({"storage.simplyblock.io/replication-policy": null}),
    );
    site.remove("replicationpolicies/r");
    site.remove("replicationpairs/p");
}

#[test]
fn a_backup_is_imported_with_its_source_down_and_discovered_once_that_is_gone() {
    let site = Archive::of(Site::on(&["host1"]));
    add_other_cluster(&site);
    site.add_claim("v", json!({"encryption": true}));
    let data = noise(7, 3 * MIB);
    site.write("v", 0, &data);
    let made = site.back_up("b", "v");
    let (id, objects) = (made["backupID"].as_str().unwrap(), site.s3.keys());
    let foreign = site.ask_for_backup("foreign", "v", json!({"clusterName": "t"}));
    site.until_reason(&foreign, "Ready", "BackupClaimInvalid");
    site.remove(&foreign);

    cluster(&["kill", "host1"]);
    let import = |name: &str, id: &str| {
        let spec =
            json!({"sourceClusterName": "s", "sourceBackupID": id, "targetClusterName": "t"});
        site.create("BackupImport", name, spec);
        format!("backupimports/{name}")
    };
    site.ends_as(&import("no-id", "b"), "Failed");
    let unknown = import("unknown", "00000000-0000-4000-8000-000000000000");
    site.until_reason(&unknown, "Ready", "ImportExportFailed");
    site.remove(&unknown);
    site.with_dying_controller(
        || drop(import("i", id)),
        || site.has_ended("backupimports/i"),
    );
    assert_eq!(
        site.ends_as("backupimports/i", "Done")["storageBackupRef"],
        "i-imported"
    );
    let imported = site.get("storagebackups/i-imported")["spec"].take();
    assert_eq!(imported["sourceClusterUUID"], made["clusterUUID"]);
    let restore = site.ask_for_restore("r", "i-imported", json!({"clusterName": "t"}));
    site.until_reason(&restore, "Ready", "RestorePoolNotFound");
    site.edit(&restore, json!({"targetPool": "t"}));
    let volume = site.assert_restored(&restore, &data);
    assert_eq!(site.head(&volume), "host2");
    site.delete("backupimports/i");
    site.wait("storagebackups/i-imported", Value::is_null);
    cluster(&["start", "host1"]);

    // Deleting everything at once, as by `kubectl delete -f`, keeps the data.
    site.edit(CLUSTER, json!({"terminationPolicy": "WipeOut"}));
    site.delete(CLUSTER);
    site.until_reason(CLUSTER, "Ready", "Deleting");
    for object in [
        "storagebackups/b",
        "volumes/v",
        "storagenodesets/s",
        "storagepools/s",
    ] {
        site.remove(object);
    }
    site.wait(CLUSTER, Value::is_null);
    site.until_event("BackupDataKept");
    assert_eq!(site.s3.keys(), objects);

    let look = |compress| {
        site.edit(
            OTHER,
            json!({"backup": {"bucket": S3::BUCKET, "withCompression": compress}}),
        )
    };
    let found = format!("storagebackups/{id}");
    look(true);
    let status = site.ends_as(&found, "Done");
    assert_eq!(
        site.get(&found)["metadata"]["labels"]["storage.simplyblock.io/imported"],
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
    site.assert_restored(&site.ask_for_restore("later", id, in_other), &data);
    site.remove(&found);
    assert_eq!(site.s3.keys(), objects);
    site.ends_as(&found, "Done");

    let twin = json!({"clusterName": "t", "backupID": id, "deletionPolicy": "Delete"});
    for name in ["twin", "triplet"] {
        site.create("StorageBackup", name, twin.clone());
        site.ends_as(&format!("storagebackups/{name}"), "Done");
    }
    site.remove("storagebackups/twin");
    assert_eq!(site.s3.keys(), objects, "another object retains it");
    site.edit(&found, json!({"deletionPolicy": "Delete"}));
    site.remove(&found);
    assert_eq!(site.s3.keys(), [""; 0]);
    look(false);
    site.until_reason("storagebackups/triplet", "Ready", "BackupMissing");
}

#[test]
fn a_backup_outlasts_its_crd_and_is_found_past_an_object_of_a_deleted_cluster() {
    const KINDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
    let site = Archive::of(Site::on(&["host1"]));
    site.add_claim("v", json!({}));
    let data = noise(8, MIB);
    site.write("v", 0, &data);
    let made = site.back_up("b", "v");
    let (id, objects) = (made["backupID"].as_str().unwrap(), site.s3.keys());

    let path = format!("{KINDS}/storagebackups.storage.simplyblock.io");
    let kind = site.api.get(&path);
    let kind = json!({"metadata": {"name": kind["metadata"]["name"]}, "spec": kind["spec"]});
    site.api.call("DELETE", &path, None).unwrap();
    wait_until("the CRD to go", || {
        site.api.call("GET", &path, None).is_err()
    });
    cluster(&["kill", "controller"]);
    site.api.call("POST", KINDS, Some(&kind)).unwrap();
    assert_eq!(site.s3.keys(), objects);

    let orphan = json!({"apiVersion": "storage.simplyblock.io/v1alpha1", "kind": "StorageBackup",
        "metadata": {"name": "orphan"}, "spec": {"clusterName": "deleted", "backupID": id}});
    wait_for("the CRD to be served", || {
        (site
            .api
            .call("POST", &site.path("storagebackups"), Some(&orphan)))
        .ok()
    });
    // That cluster had discovered it too.
    let mut namesake = orphan.clone();
    namesake["metadata"] =
        json!({"name": id, "labels": {"storage.simplyblock.io/imported": "true"}});
    (site
        .api
        .call("POST", &site.path("storagebackups"), Some(&namesake)))
    .unwrap();
    cluster(&["start", "controller"]);
    site.ends_as(&format!("storagebackups/{id}"), "Done");
    site.assert_restored(&site.ask_for_restore("r", id, json!({})), &data);
}
