//! Objects that are restored without their status, and an etcd that goes back in time.

use davit_tests::kubernetes::{Namespace, cluster, state};
use davit_tests::{MIB, noise, wait_until};
use serde_json::{Value, json};

use crate::{BackupNamespace, CLUSTER};

/// Removes the object with no controller at work, and gives what Velero would restore of it.
fn take_away(ns: &BackupNamespace, object: &str) -> Value {
    let saved = ns.get(object);
    let patch = json!({"metadata": {"finalizers": null, "ownerReferences": null}});
    ns.api.patch(&ns.path(object), patch);
    ns.remove(object);
    let kept =
        ["name", "labels", "annotations"].map(|it| (it.into(), saved["metadata"][it].clone()));
    json!({
        "apiVersion": saved["apiVersion"], "kind": saved["kind"], "spec": saved["spec"],
        "metadata": Value::Object(kept.into_iter().collect()),
    })
}

fn put_back(ns: &BackupNamespace, saved: &Value) {
    let path = ns.path(&Namespace::plural(saved["kind"].as_str().unwrap()));
    ns.api.call("POST", &path, Some(saved)).unwrap();
}

#[test]
#[ignore = "slow"]
fn objects_that_are_restored_without_their_status_do_not_work_again() {
    let mut ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.edit(CLUSTER, json!({"backup": {"snapshotBackups": false}}));
    ns.add_claim("v", json!({}));
    let old = noise(1, MIB);
    ns.write("v", 0, &old);
    ns.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "schedule": "1h,2"}),
    );
    ns.annotate("v", json!({"simplyblock.io/backup-policy": "p"}));
    let scheduled = ns.wait("storagebackups", |it| {
        it["items"][0]["status"]["phase"] == "Done"
    });
    let scheduled = scheduled["items"][0]["metadata"]["name"].as_str().unwrap();
    let scheduled = format!("storagebackups/{scheduled}");
    let first_run = ns.get(&scheduled)["status"].take();
    let made = ns.back_up("b", "v");
    let id = made["backupID"].as_str().unwrap();
    let restored = ns.ends_as(&ns.ask_for_restore("r", "b", json!({})), "Done");
    let import = json!({"sourceClusterName": "s", "sourceBackupID": id, "targetClusterName": "s"});
    ns.create("BackupImport", "i", import);
    ns.ends_as("backupimports/i", "Done");
    let never = ns.ask_for_backup("never", "later", json!({}));
    ns.until_reason(&never, "Ready", "BackupClaimNotFound");
    wait_until("the snapshots to go", || ns.list("snapshots").is_empty());
    ns.write("v", 0, &noise(2, MIB));
    let (objects, names) = (ns.s3.keys(), ns.names("storagebackups"));

    cluster(&["kill", "controller"]);
    let saved = [
        "storagebackups/b",
        "storagebackups/i-imported",
        &scheduled,
        &never,
        "backupimports/i",
        "backuprestores/r",
    ]
    .map(|it| take_away(&ns, it));
    let policy = take_away(&ns, "backuppolicies/p");
    let claim = ns.core("persistentvolumeclaims/r-restored");
    ns.api.call("DELETE", &claim, None).unwrap();
    cluster(&["start", "controller"]);
    ns.ends_as(&format!("storagebackups/{id}"), "Done");
    ns.add_claim("later", json!({}));
    let volumes = ns.names("volumes");
    ns.s3.kill();
    saved.iter().for_each(|it| put_back(&ns, it));
    ns.s3.resume();

    for (object, before) in [("storagebackups/b", &made), (&scheduled, &first_run)] {
        let found = ns.ends_as(object, "Done");
        for field in ["backupID", "createdAt", "lvolID", "store"] {
            assert_eq!(found[field], before[field], "{field}");
        }
    }
    put_back(&ns, &policy);
    ns.ends_as(&never, "Failed");
    ns.ends_as("backupimports/i", "Done");
    assert_eq!(
        ns.ends_as("backuprestores/r", "Done")["pvName"],
        restored["pvName"]
    );
    ns.wait("backuppolicies/p", |it| {
        it["status"]["attachedLvols"][0]["lastSoundBackup"].is_string()
    });
    ns.list_bucket();
    wait_until("the discovered objects to go", || {
        ns.names("storagebackups") == names
    });
    assert_eq!((ns.s3.keys(), ns.names("volumes")), (objects, volumes));
    ns.assert_restored(&ns.ask_for_restore("again", "b", json!({})), &old);
}

#[test]
#[ignore = "slow"]
fn after_etcd_is_restored_finished_work_is_found_and_no_last_backup_is_pruned() {
    let mut ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.edit(CLUSTER, json!({"backup": {"snapshotBackups": false}}));
    let (old, new) = (noise(1, MIB), noise(2, MIB));
    for claim in ["v", "w"] {
        ns.add_claim(claim, json!({}));
        ns.write(claim, 0, &old);
    }
    for name in ["older", "newer"] {
        ns.back_up(name, "w");
        ns.give_to_policy(name, "p");
    }
    ns.verify("newer");
    ns.annotate("w", json!({"simplyblock.io/backup-policy": "p"}));
    ns.s3.kill();
    let begun = ns.ask_for_backup("begun", "v", json!({}));
    ns.wait(&begun, |it| it["status"]["nodeID"].is_string());
    cluster(&["kill", "controller"]);
    let asked = ns.ask_for_backup("asked", "v", json!({}));
    let restore = ns.ask_for_restore("r", "older", json!({}));
    ns.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "maxVersions": 1}),
    );
    let file = state().join(format!("{}.etcd", ns.namespace));
    cluster(&["save", file.to_str().unwrap()]);

    ns.remove("backuppolicies/p");
    ns.s3.resume();
    cluster(&["start", "controller"]);
    let made = [&begun, &asked].map(|it| ns.ends_as(it, "Done"));
    let volume = ns.assert_restored(&restore, &old);
    ns.write(&volume, 0, &new);
    ns.write("v", 0, &new);
    let last = ns.back_up("last", "v");
    ns.remove("storagebackups/newer");
    wait_until("the snapshots to go", || ns.list("snapshots").is_empty());
    let objects = ns.s3.keys();

    cluster(&["kill", "controller"]);
    cluster(&["restore", file.to_str().unwrap()]);
    cluster(&["start", "controller"]);
    for (object, made) in [&begun, &asked].into_iter().zip(made) {
        let found = ns.ends_as(object, "Done");
        assert_eq!(
            [&found["backupID"], &found["createdAt"]],
            [&made["backupID"], &made["createdAt"]]
        );
    }
    assert_eq!(ns.assert_restored(&restore, &new), volume);
    ns.until_reason("storagebackups/newer", "Ready", "BackupMissing");
    ns.until(
        "backuppolicies/p",
        "/status/attachedLvols/0/lastSoundBackup",
        "older",
    );
    let found = ns.ends_as(
        &format!("storagebackups/{}", last["backupID"].as_str().unwrap()),
        "Done",
    );
    assert_eq!([&found["pvcName"], &found["originalName"]], ["v", "last"]);
    assert_eq!(ns.s3.keys(), objects);
    ns.assert_restored(&ns.ask_for_restore("begun", "begun", json!({})), &old);
}
