//! Schedules and retention. A schedule counts in minutes, so this takes some.

use std::time::{Duration, Instant};

use davit_tests::kubernetes::{Site, cluster, condition};
use davit_tests::{MIB, noise, wait_for, wait_until};
use serde_json::{Value, json};

use crate::Archive;

#[test]
fn a_policy_prunes_its_own_backups_by_count_but_not_what_is_to_be_retained() {
    let site = Archive::of(Site::on(&["host1"]));
    site.add_claim("v", json!({}));
    site.ends_as(
        &site.ask_for_backup("a", "v", json!({"deletionPolicy": "Retain"})),
        "Done",
    );
    site.hand_over("a", "p");
    site.back_up("before-upgrade", "v");
    for (name, seed) in [("b", 1), ("c", 2), ("d", 3)] {
        site.write("v", seed * MIB, &noise(seed as u64, MIB));
        site.back_up(name, "v");
        site.hand_over(name, "p");
    }
    site.create(
        "BackupPolicy",
        "bad",
        json!({"clusterName": "s", "schedule": "1h,2 30m,2"}),
    );
    assert!(
        site.ends_as("backuppolicies/bad", "Failed")["message"]
            .as_str()
            .unwrap()
            .contains("longer")
    );
    site.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "maxVersions": 1}),
    );
    site.until("backuppolicies/p", "/status/phase", "Active");
    site.annotate(
        "v",
        json!({"simplyblock.io/backup-policy": "p", "simplybk/backup-policy": "bad"}),
    );
    site.until(
        "backuppolicies/p",
        "/status/attachedLvols/0/lvolID",
        site.status("v")["uuid"].take(),
    );
    site.wait("storagebackups/b", Value::is_null);
    site.wait("storagebackups/c", Value::is_null);
    assert_eq!(site.names("storagebackups"), ["a", "before-upgrade", "d"]);
    assert!(site.get("storagebackups/before-upgrade")["metadata"]["deletionTimestamp"].is_null());
    let data = [vec![0; MIB], noise(1, MIB), noise(2, MIB), noise(3, MIB)].concat();
    site.assert_restored(&site.ask_for_restore("r", "d", json!({})), &data);

    site.annotate("v", json!({"simplyblock.io/backup-policy": null}));
    site.until("backuppolicies/p", "/status/attachedLvols", Value::Null);
    site.remove("volumes/v");
    wait_until("its snapshot to go with it", || {
        site.list("snapshots").is_empty()
    });
    site.remove("storagebackups/d");
    site.remove("storagebackups/a");
    assert!(!site.s3.keys().is_empty());
}

#[test]
fn a_run_that_the_controller_sleeps_through_is_skipped_and_the_next_replaces_the_last() {
    const POLICY: &str = "backuppolicies/p";
    let site = Archive::of(Site::on(&["host1"]));
    site.add_claim("v", json!({}));
    site.write("v", 0, &noise(1, MIB));
    site.annotate("v", json!({"simplybk/backup-policy": "p"}));
    let spec = json!({"clusterName": "s", "schedule": "1m,1", "startingDeadlineSeconds": 10});
    site.with_dying_controller(
        || drop(site.create("BackupPolicy", "p", spec)),
        || {
            site.list("storagebackups")
                .iter()
                .any(|it| it["status"]["phase"] == "Done")
        },
    );
    let (first, made) = (site.names("storagebackups"), Instant::now());
    assert_eq!(first.len(), 1);
    site.write("v", 0, &noise(2, MIB));

    cluster(&["kill", "controller"]);
    // It is the passing of time that is tested.
    std::thread::sleep(Duration::from_secs(72).saturating_sub(made.elapsed()));
    cluster(&["start", "controller"]);
    site.until_reason(POLICY, "OnSchedule", "PolicyRunMissed");
    site.until_event("PolicyRunMissed");
    assert_eq!(site.names("storagebackups"), first);

    site.wait(POLICY, |it| condition(it, "OnSchedule")["status"] == "True");
    let next = wait_for("the next run", || {
        site.names("storagebackups").into_iter().nth(1)
    });
    site.verify(&next);
    site.wait(&format!("storagebackups/{}", first[0]), Value::is_null);
    site.remove(POLICY);
    let [second] = &site.names("storagebackups")[..] else {
        panic!("{:#}", site.get("storagebackups"));
    };
    site.assert_restored(
        &site.ask_for_restore("r", second, json!({})),
        &noise(2, MIB),
    );
}

#[test]
fn a_policy_finds_damage_by_itself_and_keeps_the_last_sound_backup() {
    const POLICY: &str = "backuppolicies/p";
    let site = Archive::of(Site::on(&["host1"]));
    site.add_claim("v", json!({}));
    site.annotate("v", json!({"simplyblock.io/backup-policy": "p"}));
    site.create(
        "BackupPolicy",
        "p",
        json!({"clusterName": "s", "maxVersions": 1}),
    );
    let back_up = |name, seed| {
        site.write("v", 0, &noise(seed, MIB));
        site.back_up(name, "v");
        site.hand_over(name, "p");
    };
    back_up("a", 1);
    site.until_reason("storagebackups/a", "Verified", "Verified");
    let sound = site.s3.keys();
    back_up("b", 2);
    back_up("c", 2);
    site.wait("storagebackups/b", Value::is_null);
    site.back_up("sharing", "v");
    let is_new_chunk = |it: &String| !sound.contains(it) && site.s3.read(it).len() > MIB;
    let chunk = site.s3.keys().into_iter().find(is_new_chunk).unwrap();
    let mut content = site.s3.read(&chunk);
    content[MIB / 2] ^= 1;
    site.s3.write(&chunk, &content);

    site.edit(POLICY, json!({"verifyInterval": "1m"}));
    let message = site.until_reason(POLICY, "BackupsSound", "BackupDamaged");
    assert!(message.contains(&chunk), "{message}");
    site.until_event("BackupDamaged");
    site.until_reason("storagebackups/sharing", "Ready", "BackupDamaged");
    assert_eq!(site.names("storagebackups"), ["a", "c", "sharing"]);
    site.assert_restored(&site.ask_for_restore("a", "a", json!({})), &noise(1, MIB));

    back_up("d", 2);
    site.verify("d");
    wait_until("the pruning", || {
        site.names("storagebackups") == ["d", "sharing"]
    });
    site.until_reason(POLICY, "BackupsSound", "BackupsSound");
    site.assert_restored(&site.ask_for_restore("d", "d", json!({})), &noise(2, MIB));
}
