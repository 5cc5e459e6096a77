//! Schedules and retention. A schedule counts in minutes, so this takes some.

use std::time::{Duration, Instant};

use davit_tests::kubernetes::{Namespace, cluster, condition};
use davit_tests::{MIB, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::BackupNamespace;

#[test]
fn a_policy_prunes_its_own_backups_by_count_but_not_what_is_to_be_retained() {
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_claim("v", json!({}));
    ns.ends_as(
        &ns.ask_for_backup("a", "v", json!({"deletionPolicy": "Retain"})),
        "Done",
    );
    ns.give_to_policy("a", "p");
    ns.back_up("before-upgrade", "v");
    for (name, seed) in [("b", 1), ("c", 2), ("d", 3)] {
        ns.write("v", seed * MIB, &noise(seed as u64, MIB));
        ns.back_up(name, "v");
        ns.give_to_policy(name, "p");
    }
    ns.create(
        "BackupPolicy",
        "bad",
        json!({"clusterName": "s", "schedule": "1h,2 30m,2"}),
    );
    assert!(
        ns.ends_as("backuppolicies/bad", "Failed")["message"]
            .as_str()
            .unwrap()
            .contains("longer")
    );
    ns.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "maxVersions": 1}),
    );
    ns.until("backuppolicies/p", "/status/phase", "Active");
    ns.annotate(
        "v",
        json!({"simplyblock.io/backup-policy": "p", "simplybk/backup-policy": "bad"}),
    );
    ns.until(
        "backuppolicies/p",
        "/status/attachedLvols/0/lvolID",
        ns.status("v")["uuid"].take(),
    );
    ns.wait("storagebackups/b", Value::is_null);
    ns.wait("storagebackups/c", Value::is_null);
    assert_eq!(ns.names("storagebackups"), ["a", "before-upgrade", "d"]);
    assert!(ns.get("storagebackups/before-upgrade")["metadata"]["deletionTimestamp"].is_null());
    let data = [vec![0; MIB], noise(1, MIB), noise(2, MIB), noise(3, MIB)].concat();
    ns.assert_restored(&ns.ask_for_restore("r", "d", json!({})), &data);

    ns.annotate("v", json!({"simplyblock.io/backup-policy": null}));
    ns.until("backuppolicies/p", "/status/attachedLvols", Value::Null);
    ns.remove("volumes/v");
    wait_until("its snapshot to go with it", || {
        ns.list("snapshots").is_empty()
    });
    ns.remove("storagebackups/d");
    ns.remove("storagebackups/a");
    assert!(!ns.s3.keys().is_empty());
}

#[test]
#[ignore = "slow"]
fn a_run_that_the_controller_sleeps_through_is_skipped_and_the_next_replaces_the_last() {
    const POLICY: &str = "backuppolicies/p";
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_claim("v", json!({}));
    ns.write("v", 0, &noise(1, MIB));
    ns.annotate("v", json!({"simplybk/backup-policy": "p"}));
    let spec = json!({"clusterName": "s", "schedule": "1m,1", "startingDeadlineSeconds": 10});
    ns.with_dying_controller(
        || drop(ns.create("BackupPolicy", "p", spec)),
        || {
            ns.list("storagebackups")
                .iter()
                .any(|it| it["status"]["phase"] == "Done")
        },
    );
    let (first, made) = (ns.names("storagebackups"), Instant::now());
    assert_eq!(first.len(), 1);
    ns.write("v", 0, &noise(2, MIB));

    cluster(&["kill", "controller"]);
    // It is the passing of time that is tested.
    std::thread::sleep(Duration::from_secs(72).saturating_sub(made.elapsed()));
    cluster(&["start", "controller"]);
    ns.until_reason(POLICY, "OnSchedule", "PolicyRunMissed");
    ns.until_event("PolicyRunMissed");
    assert_eq!(ns.names("storagebackups"), first);

    ns.wait(POLICY, |it| condition(it, "OnSchedule")["status"] == "True");
    let next = wait_for("the next run", || {
        ns.names("storagebackups").into_iter().nth(1)
    });
    ns.verify(&next);
    ns.wait(&format!("storagebackups/{}", first[0]), Value::is_null);
    ns.remove(POLICY);
    let [second] = &ns.names("storagebackups")[..] else {
        panic!("{:#}", ns.get("storagebackups"));
    };
    ns.assert_restored(&ns.ask_for_restore("r", second, json!({})), &noise(2, MIB));
}

#[test]
#[ignore = "slow"]
fn a_policy_finds_damage_by_itself_and_keeps_the_last_intact_backup() {
    const POLICY: &str = "backuppolicies/p";
    let ns = BackupNamespace::of(Namespace::on(&["host1"]));
    ns.add_claim("v", json!({}));
    ns.annotate("v", json!({"simplyblock.io/backup-policy": "p"}));
    ns.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "maxVersions": 1}),
    );
    let back_up = |name, seed| {
        ns.write("v", 0, &noise(seed, MIB));
        ns.back_up(name, "v");
        ns.give_to_policy(name, "p");
    };
    back_up("a", 1);
    ns.until_reason("storagebackups/a", "Verified", "Verified");
    let sound = ns.s3.keys();
    back_up("b", 2);
    back_up("c", 2);
    ns.wait("storagebackups/b", Value::is_null);
    ns.back_up("sharing", "v");
    let is_new_chunk = |it: &String| !sound.contains(it) && ns.s3.read(it).len() > MIB;
    let chunk = ns.s3.keys().into_iter().find(is_new_chunk).unwrap();
    let mut content = ns.s3.read(&chunk);
    content[MIB / 2] ^= 1;
    ns.s3.write(&chunk, &content);

    ns.edit(POLICY, json!({"verifyInterval": "1m"}));
    let message = ns.until_reason(POLICY, "BackupsSound", "BackupDamaged");
    assert!(message.contains(&chunk), "{message}");
    ns.until_event("BackupDamaged");
    ns.until_reason("storagebackups/sharing", "Ready", "BackupDamaged");
    assert_eq!(ns.names("storagebackups"), ["a", "c", "sharing"]);
    ns.assert_restored(&ns.ask_for_restore("a", "a", json!({})), &noise(1, MIB));

    back_up("d", 2);
    ns.verify("d");
    wait_until("the pruning", || {
        ns.names("storagebackups") == ["d", "sharing"]
    });
    ns.until_reason(POLICY, "BackupsSound", "BackupsSound");
    ns.assert_restored(&ns.ask_for_restore("d", "d", json!({})), &noise(2, MIB));
}
