//! Backups and restores within one cluster.

use davit_tests::kubernetes::{HOSTS, Namespace, agent, cluster, in_sync};
use davit_tests::{MIB, noise, wait_until};
use serde_json::{Value, json};

use crate::{BackupNamespace, CLUSTER, SIZE};

#[test]
#[ignore = "slow"]
fn an_encrypted_mirror_comes_back_as_a_claim_while_the_controller_dies_after_every_step() {
    let ns = BackupNamespace::of(Namespace::mirrored(1, &HOSTS));
    ns.add_claim("v", json!({"encryption": true}));
    let pv = format!("/api/v1/persistentvolumes/{}-v", ns.namespace);
    let mut data = noise(1, 6 * MIB);
    ns.write("v", 0, &data);
    ns.with_dying_controller(
        || drop(ns.ask_for_backup("first", "v", json!({}))),
        || ns.has_ended("storagebackups/first"),
    );
    let first = ns.ends_as("storagebackups/first", "Done");
    assert_eq!(first["lvolID"], ns.status("v")["uuid"]);
    assert_eq!(first["size"], SIZE);
    assert_eq!(first["pvName"], ns.api.get(&pv)["metadata"]["name"]);

    data[MIB..2 * MIB].copy_from_slice(&noise(2, MIB));
    ns.write("v", MIB, &data[MIB..2 * MIB]);
    assert_eq!(ns.back_up("second", "v")["prevBackupID"], first["backupID"]);
    wait_until("one snapshot", || {
        ns.names("snapshots") == ["backup-second"]
    });
    ns.write("v", 0, &noise(3, MIB));
    ns.with_dying_controller(
        || ns.delete("storagebackups/first"),
        || ns.get("storagebackups/first").is_null(),
    );

    // This host's own keys have never wrapped the volume's.
    let status = ns.status("v");
    let other_host = HOSTS
        .into_iter()
        .find(|it| !in_sync(&status).contains(it))
        .unwrap();
    let claim = json!({
        "metadata": {"name": "again", "labels": {"app": "a"}},
        "spec": {"resources": {"requests": {"storage": "32Mi"}}},
    });
    let spec = json!({"targetNode": ns.uuid_of(other_host), "pvcTemplate": claim});
    ns.with_dying_controller(
        || drop(ns.ask_for_restore("r", "second", spec)),
        || ns.get("backuprestores/r")["status"]["phase"] == "PVCBinding",
    );
    let done = ns.ends_as("backuprestores/r", "Done");
    let status = ns.status(done["pvName"].as_str().unwrap());
    assert_eq!(
        (in_sync(&status).len(), &status["head"]),
        (2, &json!(other_host))
    );
    assert_eq!(
        [&status["encryption"], &status["size"]],
        [&json!(true), &json!(2 * SIZE)]
    );
    let name = ns.assert_restored("backuprestores/r", &data);
    ns.assert_legs_equal(&name);
    let volume = ns.until(
        &format!("volumes/{name}"),
        "/spec/placement/node",
        Value::Null,
    );
    assert_eq!(volume["spec"]["content"], "Used");
    let pv = ns.api.get(&format!("/api/v1/persistentvolumes/{name}"))["spec"].take();
    assert_eq!(pv["csi"]["volumeHandle"], status["handle"]);
    assert_eq!(
        pv["storageClassName"],
        format!("simplyblock-{}-s-s", ns.namespace)
    );

    ns.remove("backuprestores/r");
    let claim = ns.api.get(&ns.core("persistentvolumeclaims/again"));
    assert_eq!(
        [
            &claim["status"]["phase"],
            &claim["metadata"]["labels"]["app"]
        ],
        ["Bound", "a"]
    );
    assert!(ns.get(&format!("volumes/{name}"))["metadata"]["deletionTimestamp"].is_null());
    ns.remove("storagebackups/second");
    assert_eq!(ns.s3.keys(), [""; 0]);
    wait_until("the snapshot to go", || ns.list("snapshots").is_empty());
}

#[test]
#[ignore = "slow"]
fn a_restore_that_cannot_succeed_says_why_and_leaves_nothing() {
    let mut ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_claim("v", json!({}));
    let data = noise(4, 2 * MIB);
    ns.write("v", 0, &data);
    ns.back_up("b", "v");
    let claim = |name, size| {
        let spec = json!({"resources": {"requests": {"storage": size}}});
        json!({"pvcTemplate": {"metadata": {"name": name}, "spec": spec}})
    };
    for (name, spec, cause) in [
        ("small", claim("new", "15Mi"), "at least"),
        ("taken", claim("v", "16Mi"), "already exists"),
        ("unnamed", claim("No Name", "16Mi"), "metadata.name"),
        (
            "nowhere",
            json!({"targetNode": "00000000-0000-4000-8000-000000000000"}),
            "has no node",
        ),
    ] {
        let status = ns.ends_as(&ns.ask_for_restore(name, "b", spec), "Failed");
        assert!(
            status["message"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }
    ns.until_event("RestoreInvalidSpec");
    let assert_nothing_left = |ns: &BackupNamespace| {
        wait_until("the Volume to go", || ns.names("volumes") == ["v"]);
        assert_eq!(
            agent("host1", "GET", "/v1/volumes")
                .as_array()
                .unwrap()
                .len(),
            1
        );
    };

    ns.edit("storagepools/s", json!({"capacityLimit": "20Mi"}));
    let limited = ns.ask_for_restore("limited", "b", json!({}));
    assert!(
        ns.until_reason(&limited, "Ready", "RestoreNotPlaced")
            .contains("capacityLimit")
    );
    ns.remove(&limited);
    assert_nothing_left(&ns);
    ns.edit("storagepools/s", json!({"capacityLimit": null}));

    let largest = |ns: &BackupNamespace| {
        ns.s3
            .keys()
            .into_iter()
            .max_by_key(|it| ns.s3.read(it).len())
    };
    let key = largest(&ns).unwrap();
    let whole = ns.s3.read(&key);
    ns.s3.write(&key, &noise(5, whole.len()));
    let status = ns.ends_as(&ns.ask_for_restore("damaged", "b", json!({})), "Failed");
    assert!(
        status["message"].as_str().unwrap().contains(&key),
        "{status}"
    );
    assert_nothing_left(&ns);
    // An edit has the bucket listed at once.
    ns.edit(CLUSTER, json!({"backup": {"withCompression": false}}));
    ns.until_reason("storagebackups/b", "Ready", "BackupDamaged");
    ns.s3.write(&key, &whole);

    // One that is under way holds its backup, through the loss of the server and of its host.
    ns.s3.kill();
    let waiting = ns.ask_for_restore("waiting", "b", json!({}));
    ns.wait(&waiting, |it| it["status"]["startedAt"].is_string());
    ns.delete("storagebackups/b");
    ns.until(
        "storagebackups/b",
        "/status/message",
        "the BackupRestore waiting is reading it",
    );
    cluster(&["kill", "host1"]);
    ns.s3.resume();
    cluster(&["start", "host1"]);
    ns.assert_restored(&waiting, &data);
    ns.wait("storagebackups/b", Value::is_null);
    assert_eq!(ns.s3.keys(), [""; 0]);
}

#[test]
#[ignore = "slow"]
fn another_leg_finishes_a_backup_whose_host_is_lost_and_deleting_the_namespace_keeps_it() {
    let mut ns = BackupNamespace::of(Namespace::mirrored(1, &HOSTS));
    ns.add_claim("v", json!({"encryption": true}));
    let data = noise(6, 4 * MIB);
    ns.write("v", 0, &data);
    let (head, partner) = (ns.head("v"), ns.partner("v"));
    ns.s3.kill();
    let backup = ns.ask_for_backup("b", "v", json!({}));
    let begun = ns.until(&backup, "/status/nodeID", ns.uuid_of(&head));
    cluster(&["kill", &head]);
    ns.s3.resume();
    let done = ns.ends_as(&backup, "Done");
    assert_eq!(done["nodeID"], ns.uuid_of(&partner));
    assert_ne!(done["backupID"], begun["status"]["backupID"]);
    let volume = ns.assert_restored(&ns.ask_for_restore("r", "b", json!({})), &data);
    assert_eq!(in_sync(&ns.status(&volume)).len(), 2);
    cluster(&["start", &head]);

    let (objects, namespace) = (ns.s3.keys(), ns.core(""));
    ns.edit(CLUSTER, json!({"terminationPolicy": "WipeOut"}));
    ns.api
        .call("DELETE", namespace.trim_end_matches('/'), None)
        .unwrap();
    ns.wait(&backup, Value::is_null);
    assert_eq!(ns.s3.keys(), objects);
}
