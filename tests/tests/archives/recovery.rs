//! Objects that are restored without their status, and an etcd that goes back in time.

use davit_tests::kubernetes::{Site, cluster, state};
use davit_tests::{MIB, noise, wait_until};
use serde_json::{Value, json};

use crate::{Archive, CLUSTER};

/// Removes the object with no controller at work, and gives what Velero would restore of it.
fn take_away(site: &Archive, object: &str) -> Value {
    let saved = site.get(object);
    let patch = json!({"metadata": {"finalizers": null, "ownerReferences": null}});
    (site.api.call("PATCH", &site.path(object), Some(&patch))).unwrap();
    site.remove(object);
    let kept =
        ["name", "labels", "annotations"].map(|it| (it.into(), saved["metadata"][it].clone()));
    json!({
        "apiVersion": saved["apiVersion"], "kind": saved["kind"], "spec": saved["spec"],
        "metadata": Value::Object(kept.into_iter().collect()),
    })
}

fn put_back(site: &Archive, saved: &Value) {
    let path = site.path(&Site::plural(saved["kind"].as_str().unwrap()));
    site.api.call("POST", &path, Some(saved)).unwrap();
}

#[test]
fn objects_that_are_restored_without_their_status_do_not_work_again() {
    let mut site = Archive::of(Site::on(&["host1"]));
    site.edit(CLUSTER, json!({"backup": {"snapshotBackups": false}}));
    site.add_claim("v", json!({}));
    let old = noise(1, MIB);
    site.write("v", 0, &old);
    site.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "schedule": "1h,2"}),
    );
    site.annotate("v", json!({"simplyblock.io/backup-policy": "p"}));
    let scheduled = site.wait("storagebackups", |it| {
        it["items"][0]["status"]["phase"] == "Done"
    });
    let scheduled = scheduled["items"][0]["metadata"]["name"].as_str().unwrap();
    let scheduled = format!("storagebackups/{scheduled}");
    let first_run = site.get(&scheduled)["status"].take();
    let made = site.back_up("b", "v");
    let id = made["backupID"].as_str().unwrap();
    let restored = site.ends_as(&site.ask_for_restore("r", "b", json!({})), "Done");
    let import = json!({"sourceClusterName": "s", "sourceBackupID": id, "targetClusterName": "s"});
    site.create("BackupImport", "i", import);
    site.ends_as("backupimports/i", "Done");
    let never = site.ask_for_backup("never", "later", json!({}));
    site.until_reason(&never, "Ready", "BackupClaimNotFound");
    wait_until("the snapshots to go", || site.list("snapshots").is_empty());
    site.write("v", 0, &noise(2, MIB));
    let (objects, names) = (site.s3.keys(), site.names("storagebackups"));

    cluster(&["kill", "controller"]);
    let saved = [
        "storagebackups/b",
        "storagebackups/i-imported",
        &scheduled,
        &never,
        "backupimports/i",
        "backuprestores/r",
    ]
    .map(|it| take_away(&site, it));
    let policy = take_away(&site, "backuppolicies/p");
    let claim = site.core("persistentvolumeclaims/r-restored");
    site.api.call("DELETE", &claim, None).unwrap();
    cluster(&["start", "controller"]);
    site.ends_as(&format!("storagebackups/{id}"), "Done");
    site.add_claim("later", json!({}));
    let volumes = site.names("volumes");
    site.s3.kill();
    saved.iter().for_each(|it| put_back(&site, it));
    site.s3.resume();

    for (object, before) in [("storagebackups/b", &made), (&scheduled, &first_run)] {
        let found = site.ends_as(object, "Done");
        for field in ["backupID", "createdAt", "lvolID", "store"] {
            assert_eq!(found[field], before[field], "{field}");
        }
    }
    put_back(&site, &policy);
    site.ends_as(&never, "Failed");
    site.ends_as("backupimports/i", "Done");
    assert_eq!(
        site.ends_as("backuprestores/r", "Done")["pvName"],
        restored["pvName"]
    );
    site.wait("backuppolicies/p", |it| {
        it["status"]["attachedLvols"][0]["lastSoundBackup"].is_string()
    });
    site.list_bucket();
    wait_until("the discovered objects to go", || {
        site.names("storagebackups") == names
    });
    assert_eq!((site.s3.keys(), site.names("volumes")), (objects, volumes));
    site.assert_restored(&site.ask_for_restore("again", "b", json!({})), &old);
}

#[test]
fn after_etcd_is_restored_finished_work_is_found_and_no_last_backup_is_pruned() {
    let mut site = Archive::of(Site::on(&["host1"]));
    site.edit(CLUSTER, json!({"backup": {"snapshotBackups": false}}));
    let (old, new) = (noise(1, MIB), noise(2, MIB));
    for claim in ["v", "w"] {
        site.add_claim(claim, json!({}));
        site.write(claim, 0, &old);
    }
    for name in ["older", "newer"] {
        site.back_up(name, "w");
        site.hand_over(name, "p");
    }
    site.verify("newer");
    site.annotate("w", json!({"simplyblock.io/backup-policy": "p"}));
    site.s3.kill();
    let begun = site.ask_for_backup("begun", "v", json!({}));
    site.wait(&begun, |it| it["status"]["nodeID"].is_string());
    cluster(&["kill", "controller"]);
    let asked = site.ask_for_backup("asked", "v", json!({}));
    let restore = site.ask_for_restore("r", "older", json!({}));
    site.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "maxVersions": 1}),
    );
    let file = state().join(format!("{}.etcd", site.namespace));
    cluster(&["save", file.to_str().unwrap()]);

    site.remove("backuppolicies/p");
    site.s3.resume();
    cluster(&["start", "controller"]);
    let made = [&begun, &asked].map(|it| site.ends_as(it, "Done"));
    let volume = site.assert_restored(&restore, &old);
    site.write(&volume, 0, &new);
    site.write("v", 0, &new);
    let last = site.back_up("last", "v");
    site.remove("storagebackups/newer");
    wait_until("the snapshots to go", || site.list("snapshots").is_empty());
    let objects = site.s3.keys();

    cluster(&["kill", "controller"]);
    cluster(&["restore", file.to_str().unwrap()]);
    cluster(&["start", "controller"]);
    for (object, made) in [&begun, &asked].into_iter().zip(made) {
        let found = site.ends_as(object, "Done");
        assert_eq!(
            [&found["backupID"], &found["createdAt"]],
            [&made["backupID"], &made["createdAt"]]
        );
    }
    assert_eq!(site.assert_restored(&restore, &new), volume);
    site.until_reason("storagebackups/newer", "Ready", "BackupMissing");
    site.until(
        "backuppolicies/p",
        "/status/attachedLvols/0/lastSoundBackup",
        "older",
    );
    let found = site.ends_as(
        &format!("storagebackups/{}", last["backupID"].as_str().unwrap()),
        "Done",
    );
    assert_eq!([&found["pvcName"], &found["originalName"]], ["v", "last"]);
    assert_eq!(site.s3.keys(), objects);
    site.assert_restored(&site.ask_for_restore("begun", "begun", json!({})), &old);
}
