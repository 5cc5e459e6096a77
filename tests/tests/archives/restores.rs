//! Backups and restores within one cluster.

use davit_tests::kubernetes::{HOSTS, Site, agent, cluster, in_sync};
use davit_tests::{MIB, noise, wait_until};
use serde_json::{Value, json};

use crate::{Archive, CLUSTER, SIZE};

#[test]
fn an_encrypted_mirror_comes_back_as_a_claim_while_the_controller_dies_after_every_step() {
    let site = Archive::of(Site::mirrored(1, &HOSTS));
    site.add_claim("v", json!({"encryption": true}));
    let pv = format!("/api/v1/persistentvolumes/{}-v", site.namespace);
    let mut data = noise(1, 6 * MIB);
    site.write("v", 0, &data);
    site.with_dying_controller(
        || drop(site.ask_for_backup("first", "v", json!({}))),
        || site.has_ended("storagebackups/first"),
    );
    let first = site.ends_as("storagebackups/first", "Done");
    assert_eq!(first["lvolID"], site.status("v")["uuid"]);
    assert_eq!(first["size"], SIZE);
    assert_eq!(first["pvName"], site.api.get(&pv)["metadata"]["name"]);

    data[MIB..2 * MIB].copy_from_slice(&noise(2, MIB));
    site.write("v", MIB, &data[MIB..2 * MIB]);
    assert_eq!(
        site.back_up("second", "v")["prevBackupID"],
        first["backupID"]
    );
    wait_until("one snapshot", || {
        site.names("snapshots") == ["backup-second"]
    });
    site.write("v", 0, &noise(3, MIB));
    site.with_dying_controller(
        || site.delete("storagebackups/first"),
        || site.get("storagebackups/first").is_null(),
    );

    // This host's own keys have never wrapped the volume's.
    let status = site.status("v");
    let stranger = HOSTS
        .into_iter()
        .find(|it| !in_sync(&status).contains(it))
        .unwrap();
    let claim = json!({
        "metadata": {"name": "again", "labels": {"app": "a"}},
        "spec": {"resources": {"requests": {"storage": "32Mi"}}},
    });
    let wish = json!({"targetNode": site.uuid_of(stranger), "pvcTemplate": claim});
    site.with_dying_controller(
        || drop(site.ask_for_restore("r", "second", wish)),
        || site.get("backuprestores/r")["status"]["phase"] == "PVCBinding",
    );
    let done = site.ends_as("backuprestores/r", "Done");
    let status = site.status(done["pvName"].as_str().unwrap());
    assert_eq!(
        (in_sync(&status).len(), &status["head"]),
        (2, &json!(stranger))
    );
    assert_eq!(
        [&status["encryption"], &status["size"]],
        [&json!(true), &json!(2 * SIZE)]
    );
    let name = site.assert_restored("backuprestores/r", &data);
    site.assert_legs_equal(&name);
    let volume = site.until(
        &format!("volumes/{name}"),
        "/spec/placement/node",
        Value::Null,
    );
    assert_eq!(volume["spec"]["content"], "Used");
    let pv = site.api.get(&format!("/api/v1/persistentvolumes/{name}"))["spec"].take();
    assert_eq!(pv["csi"]["volumeHandle"], status["handle"]);
    assert_eq!(
        pv["storageClassName"],
        format!("simplyblock-{}-s-s", site.namespace)
    );

    site.remove("backuprestores/r");
    let claim = site.api.get(&site.core("persistentvolumeclaims/again"));
    assert_eq!(
        [
            &claim["status"]["phase"],
            &claim["metadata"]["labels"]["app"]
        ],
        ["Bound", "a"]
    );
    assert!(site.get(&format!("volumes/{name}"))["metadata"]["deletionTimestamp"].is_null());
    site.remove("storagebackups/second");
    assert_eq!(site.s3.keys(), [""; 0]);
    wait_until("the snapshot to go", || site.list("snapshots").is_empty());
}

#[test]
fn a_restore_that_cannot_succeed_says_why_and_leaves_nothing() {
    let mut site = Archive::of(Site::on(&["host1"]));
    site.add_claim("v", json!({}));
    let data = noise(4, 2 * MIB);
    site.write("v", 0, &data);
    site.back_up("b", "v");
    let claim = |name, size| {
        let spec = json!({"resources": {"requests": {"storage": size}}});
        json!({"pvcTemplate": {"metadata": {"name": name}, "spec": spec}})
    };
    for (name, wish, cause) in [
        ("small", claim("new", "15Mi"), "at least"),
        ("taken", claim("v", "16Mi"), "already exists"),
        ("unnamed", claim("No Name", "16Mi"), "metadata.name"),
        (
            "nowhere",
            json!({"targetNode": "00000000-0000-4000-8000-000000000000"}),
            "has no node",
        ),
    ] {
        let status = site.ends_as(&site.ask_for_restore(name, "b", wish), "Failed");
        assert!(
            status["message"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }
    site.until_event("RestoreInvalidSpec");
    let assert_nothing_left = |site: &Archive| {
        wait_until("the Volume to go", || site.names("volumes") == ["v"]);
        assert_eq!(
            agent("host1", "GET", "/v1/volumes")
                .as_array()
                .unwrap()
                .len(),
            1
        );
    };

    site.edit("storagepools/s", json!({"capacityLimit": "20Mi"}));
    let limited = site.ask_for_restore("limited", "b", json!({}));
    assert!(
        site.until_reason(&limited, "Ready", "RestoreNotPlaced")
            .contains("capacityLimit")
    );
    site.remove(&limited);
    assert_nothing_left(&site);
    site.edit("storagepools/s", json!({"capacityLimit": null}));

    let largest = |site: &Archive| {
        site.s3
            .keys()
            .into_iter()
            .max_by_key(|it| site.s3.read(it).len())
    };
    let key = largest(&site).unwrap();
    let whole = site.s3.read(&key);
    site.s3.write(&key, &noise(5, whole.len()));
    let status = site.ends_as(&site.ask_for_restore("damaged", "b", json!({})), "Failed");
    assert!(
        status["message"].as_str().unwrap().contains(&key),
        "{status}"
    );
    assert_nothing_left(&site);
    // An edit has the bucket listed at once.
    site.edit(CLUSTER, json!({"backup": {"withCompression": false}}));
    site.until_reason("storagebackups/b", "Ready", "BackupDamaged");
    site.s3.write(&key, &whole);

    // One that is under way holds its backup, through the loss of the server and of its host.
    site.s3.kill();
    let patient = site.ask_for_restore("patient", "b", json!({}));
    site.wait(&patient, |it| it["status"]["startedAt"].is_string());
    site.delete("storagebackups/b");
    site.until(
        "storagebackups/b",
        "/status/message",
        "the BackupRestore patient is reading it",
    );
    cluster(&["kill", "host1"]);
    site.s3.resume();
    cluster(&["start", "host1"]);
    site.assert_restored(&patient, &data);
    site.wait("storagebackups/b", Value::is_null);
    assert_eq!(site.s3.keys(), [""; 0]);
}

#[test]
fn another_leg_finishes_a_backup_whose_host_is_lost_and_deleting_the_namespace_keeps_it() {
    let mut site = Archive::of(Site::mirrored(1, &HOSTS));
    site.add_claim("v", json!({"encryption": true}));
    let data = noise(6, 4 * MIB);
    site.write("v", 0, &data);
    let (head, partner) = (site.head("v"), site.partner("v"));
    site.s3.kill();
    let backup = site.ask_for_backup("b", "v", json!({}));
    let begun = site.until(&backup, "/status/nodeID", site.uuid_of(&head));
    cluster(&["kill", &head]);
    site.s3.resume();
    let done = site.ends_as(&backup, "Done");
    assert_eq!(done["nodeID"], site.uuid_of(&partner));
    assert_ne!(done["backupID"], begun["status"]["backupID"]);
    let volume = site.assert_restored(&site.ask_for_restore("r", "b", json!({})), &data);
    assert_eq!(in_sync(&site.status(&volume)).len(), 2);
    cluster(&["start", &head]);

    let (objects, namespace) = (site.s3.keys(), site.core(""));
    site.edit(CLUSTER, json!({"terminationPolicy": "WipeOut"}));
    site.api
        .call("DELETE", namespace.trim_end_matches('/'), None)
        .unwrap();
    site.wait(&backup, Value::is_null);
    assert_eq!(site.s3.keys(), objects);
}
