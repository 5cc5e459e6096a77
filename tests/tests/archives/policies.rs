//! Schedules and retention. A schedule counts in minutes, so this takes some.

use std::time::{Duration, Instant};

use davit_tests::kubernetes::{Site, cluster, condition};
use davit_tests::{MIB, noise, wait_until};
use serde_json::{Value, json};

use crate::Archive;

fn annotate(site: &Archive, claim: &str, annotations: Value) {
    let patch = json!({"metadata": {"annotations": annotations}});
    let path = site.core(&format!("persistentvolumeclaims/{claim}"));
    site.api.call("PATCH", &path, Some(&patch)).unwrap();
}

#[test]
fn a_policy_prunes_by_count_but_not_what_is_to_be_retained() {
    let site = Archive::of(Site::on(&["host1"]));
    site.add_claim("v", json!({}));
    site.ends_as(
        &site.ask_for_backup("a", "v", json!({"deletionPolicy": "Retain"})),
        "Done",
    );
    for (name, seed) in [("b", 1), ("c", 2), ("d", 3)] {
        site.write("v", seed * MIB, &noise(seed as u64, MIB));
        site.back_up(name, "v");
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
    annotate(
        &site,
        "v",
        json!({"simplyblock.io/backup-policy": "p", "simplybk/backup-policy": "bad"}),
    );
    site.until(
        "backuppolicies/p",
        "/status/attachedLvols/0/lvolID",
        site.status("v")["uuid"].take(),
    );
    wait_until("the pruning", || site.names("storagebackups") == ["a", "d"]);
    let data = [vec![0; MIB], noise(1, MIB), noise(2, MIB), noise(3, MIB)].concat();
    site.assert_restored(&site.ask_for_restore("r", "d", json!({})), &data);

    annotate(&site, "v", json!({"simplyblock.io/backup-policy": null}));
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
    annotate(&site, "v", json!({"simplybk/backup-policy": "p"}));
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
