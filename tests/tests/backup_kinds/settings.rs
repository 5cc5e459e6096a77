//! A cluster's `backup` settings, and edits to them.

use std::fs;

use davit_tests::kubernetes::{Namespace, condition, state};
use davit_tests::{MIB, S3, noise, wait_until};
use serde_json::{Value, json};

use crate::{BackupNamespace, CLUSTER};

#[test]
#[ignore = "slow"]
fn a_backup_waits_for_its_credentials_and_every_edit_counts_for_the_next() {
    let ns = BackupNamespace::without_credentials(Namespace::on(&["host1"]));
    let elsewhere = format!("{}-app", ns.namespace);
    let namespace = json!({"metadata": {"name": elsewhere}});
    ns.api
        .call("POST", "/api/v1/namespaces", Some(&namespace))
        .unwrap();
    let of_app = |mut more: Value| {
        more["pvcRef"] = json!({"name": "v", "namespace": elsewhere});
        more
    };
    let plain = ns.ask_for_backup("plain", "v", of_app(json!({"snapshotName": "mine"})));
    ns.until_reason(&plain, "Ready", "BackupClaimNotFound");
    assert_eq!(ns.get(&plain)["status"]["phase"], "Pending");
    ns.add_claim_in(&elsewhere, "v", json!({}));
    ns.until_reason(&plain, "Ready", "BackupCredentialsError");
    ns.set_secret("wrong");
    ns.until_reason(&plain, "Ready", "BackupCreateFailed");
    ns.until_reason(CLUSTER, "BackupReady", "BackupCredentialsError");
    let name_secret = |name| json!({"backup": {"credentialsSecretRef": {"name": name}}});
    ns.edit(CLUSTER, name_secret(""));
    ns.wait(CLUSTER, |it| {
        let message = condition(it, "BackupReady")["message"].to_string();
        message.contains("the agent's own credentials go only to")
    });
    ns.edit(CLUSTER, name_secret("s3"));
    ns.set_secret(S3::SECRET);
    ns.ends_as(&plain, "Done");
    ns.until_reason(CLUSTER, "BackupReady", "BackupReady");

    let stored = || {
        ns.s3
            .keys()
            .iter()
            .map(|it| ns.s3.read(it).len())
            .sum::<usize>()
    };
    let back_up = |name, settings: Value, byte| {
        ns.edit(CLUSTER, json!({"backup": settings}));
        ns.write("v", 0, &vec![byte; MIB]);
        let before = stored();
        let status = ns.ends_as(&ns.ask_for_backup(name, "v", of_app(json!({}))), "Done");
        (stored() - before, status["store"].clone())
    };
    assert!(back_up("large", json!({}), 1).0 >= MIB);
    assert!(back_up("small", json!({"withCompression": true}), 2).0 < MIB / 10);
    wait_until("two snapshots", || {
        ns.names("snapshots") == ["backup-small", "mine"]
    });
    ns.edit(
        CLUSTER,
        json!({"backup": {"snapshotBackups": false, "localTesting": true}}),
    );
    wait_until("the named snapshot alone", || {
        ns.names("snapshots") == ["mine"]
    });
    assert!(
        ns.until_reason(CLUSTER, "Supported", "NotSupported")
            .contains("localTesting")
    );

    let uuid = ns.get(CLUSTER)["status"]["uuid"].take();
    let own = json!(format!(
        "s3://simplyblock-backup-{}",
        uuid.as_str().unwrap()
    ));
    assert_eq!(back_up("moved", json!({"bucket": null}), 3), (0, own));
    for (backup, byte) in [("small", 2), ("moved", 3)] {
        ns.assert_restored(
            &ns.ask_for_restore(backup, backup, json!({})),
            &vec![byte; MIB],
        );
    }
    for name in ["plain", "large", "small"] {
        ns.remove(&format!("storagebackups/{name}"));
    }
    assert_eq!(ns.s3.keys(), [""; 0]);
    wait_until("the snapshots to go", || ns.list("snapshots").is_empty());
    assert_eq!(
        condition(&ns.get("storagebackups/moved"), "Ready")["status"],
        "True"
    );

    wait_until("a time with no write", || {
        let before = ns.api.writes();
        ns.api.wait_for_renewals(2);
        ns.api.writes() == before
    });
}

#[test]
#[ignore = "slow"]
fn a_secondary_target_of_1_backs_up_to_the_workers_file_system() {
    let ns = BackupNamespace::of(Namespace::on(&["host1", "host2"]));
    let (old, new) = (noise(1, 2 * MIB), noise(2, 2 * MIB));
    ns.add_claim("v", json!({"encryption": true}));
    ns.write("v", 0, &old);
    ns.back_up("on-s3", "v");

    let name = format!("{}-files", ns.namespace);
    let (bucket, objects) = (state().join("backups").join(&name), ns.s3.keys());
    let on_files = json!({"secondaryTarget": 1, "bucket": name});
    ns.edit(CLUSTER, json!({"backup": on_files}));
    let message = ns.until_reason(CLUSTER, "BackupReady", "BackupStoreError");
    assert!(message.contains("mount its file system"), "{message}");
    ns.write("v", 0, &new);
    let backup = ns.ask_for_backup("on-files", "v", json!({}));
    ns.until_reason(&backup, "Ready", "BackupCreateFailed");
    fs::create_dir(&bucket).unwrap();
    let store = ns.ends_as(&backup, "Done")["store"].take();
    assert_eq!(store, format!("folder://{name}"));
    assert_eq!(ns.s3.keys(), objects);

    for (name, data) in [("on-s3", &old), ("on-files", &new)] {
        ns.assert_restored(&ns.ask_for_restore(name, name, json!({})), data);
    }

    let unmounted = bucket.with_extension("away");
    fs::rename(&bucket, &unmounted).unwrap();
    ns.delete(&backup);
    ns.until_reason(&backup, "Ready", "BackupDeleteFailed");
    fs::rename(&unmounted, &bucket).unwrap();
    ns.wait(&backup, Value::is_null);
    assert!(!bucket.join("davit").exists());
}
