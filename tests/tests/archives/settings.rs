//! A cluster's `backup` settings, and edits to them.

use std::fs;

use davit_tests::kubernetes::{Site, condition, state};
use davit_tests::{MIB, S3, noise, wait_until};
use serde_json::{Value, json};

use crate::{Archive, CLUSTER};

#[test]
fn a_backup_waits_for_its_credentials_and_every_edit_counts_for_the_next() {
    let site = Archive::without_credentials(Site::on(&["host1"]));
    let elsewhere = format!("{}-app", site.namespace);
    let namespace = json!({"metadata": {"name": elsewhere}});
    site.api
        .call("POST", "/api/v1/namespaces", Some(&namespace))
        .unwrap();
    let of_app = |mut more: Value| {
        more["pvcRef"] = json!({"name": "v", "namespace": elsewhere});
        more
    };
    let plain = site.ask_for_backup("plain", "v", of_app(json!({"snapshotName": "mine"})));
    site.until_reason(&plain, "Ready", "BackupClaimNotFound");
    assert_eq!(site.get(&plain)["status"]["phase"], "Pending");
    site.add_claim_in(&elsewhere, "v", json!({}));
    site.until_reason(&plain, "Ready", "BackupCredentialsError");
    site.set_secret("wrong");
    site.until_reason(&plain, "Ready", "BackupCreateFailed");
    site.until_reason(CLUSTER, "BackupReady", "BackupCredentialsError");
    let name_secret = |name| json!({"backup": {"credentialsSecretRef": {"name": name}}});
    site.edit(CLUSTER, name_secret(""));
    site.wait(CLUSTER, |it| {
        let message = condition(it, "BackupReady")["message"].to_string();
        message.contains("the agent's own credentials go only to")
    });
    site.edit(CLUSTER, name_secret("s3"));
    site.set_secret(S3::SECRET);
    site.ends_as(&plain, "Done");
    site.until_reason(CLUSTER, "BackupReady", "BackupReady");

    let stored = || {
        site.s3
            .keys()
            .iter()
            .map(|it| site.s3.read(it).len())
            .sum::<usize>()
    };
    let back_up = |name, settings: Value, byte| {
        site.edit(CLUSTER, json!({"backup": settings}));
        site.write("v", 0, &vec![byte; MIB]);
        let before = stored();
        let status = site.ends_as(&site.ask_for_backup(name, "v", of_app(json!({}))), "Done");
        (stored() - before, status["store"].clone())
    };
    assert!(back_up("large", json!({}), 1).0 >= MIB);
    assert!(back_up("small", json!({"withCompression": true}), 2).0 < MIB / 10);
    wait_until("two snapshots", || {
        site.names("snapshots") == ["backup-small", "mine"]
    });
    site.edit(
        CLUSTER,
        json!({"backup": {"snapshotBackups": false, "localTesting": true}}),
    );
    wait_until("the named snapshot alone", || {
        site.names("snapshots") == ["mine"]
    });
    assert!(
        site.until_reason(CLUSTER, "Supported", "NotSupported")
            .contains("localTesting")
    );

    let uuid = site.get(CLUSTER)["status"]["uuid"].take();
    let own = json!(format!(
        "s3://simplyblock-backup-{}",
        uuid.as_str().unwrap()
    ));
    assert_eq!(back_up("moved", json!({"bucket": null}), 3), (0, own));
    for (backup, byte) in [("small", 2), ("moved", 3)] {
        site.assert_restored(
            &site.ask_for_restore(backup, backup, json!({})),
            &vec![byte; MIB],
        );
    }
    for name in ["plain", "large", "small"] {
        site.remove(&format!("storagebackups/{name}"));
    }
    assert_eq!(site.s3.keys(), [""; 0]);
    wait_until("the snapshots to go", || site.list("snapshots").is_empty());
    assert_eq!(
        condition(&site.get("storagebackups/moved"), "Ready")["status"],
        "True"
    );

    wait_until("a time with no write", || {
        let before = site.api.writes();
        site.api.wait_for_renewals(2);
        site.api.writes() == before
    });
}

#[test]
fn a_secondary_target_of_1_backs_up_to_the_workers_file_system() {
    let site = Archive::of(Site::on(&["host1", "host2"]));
    let (old, new) = (noise(1, 2 * MIB), noise(2, 2 * MIB));
    site.add_claim("v", json!({"encryption": true}));
    site.write("v", 0, &old);
    site.back_up("on-s3", "v");

    let name = format!("{}-files", site.namespace);
    let (bucket, objects) = (state().join("backups").join(&name), site.s3.keys());
    let on_files = json!({"secondaryTarget": 1, "bucket": name});
    site.edit(CLUSTER, json!({"backup": on_files}));
    let message = site.until_reason(CLUSTER, "BackupReady", "BackupStoreError");
    assert!(message.contains("mount its file system"), "{message}");
    site.write("v", 0, &new);
    let backup = site.ask_for_backup("on-files", "v", json!({}));
    site.until_reason(&backup, "Ready", "BackupCreateFailed");
    fs::create_dir(&bucket).unwrap();
    let store = site.ends_as(&backup, "Done")["store"].take();
    assert_eq!(store, format!("folder://{name}"));
    assert_eq!(site.s3.keys(), objects);

    for (name, data) in [("on-s3", &old), ("on-files", &new)] {
        site.assert_restored(&site.ask_for_restore(name, name, json!({})), data);
    }

    let unmounted = bucket.with_extension("away");
    fs::rename(&bucket, &unmounted).unwrap();
    site.delete(&backup);
    site.until_reason(&backup, "Ready", "BackupDeleteFailed");
    fs::rename(&unmounted, &bucket).unwrap();
    site.wait(&backup, Value::is_null);
    assert!(!bucket.join("davit").exists());
}
