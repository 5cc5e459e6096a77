//! etcd is restored from a snapshot.

use davit_tests::kubernetes::{HOSTS, Site, cluster, condition, in_sync, put_on_agent};
use davit_tests::{MIB, wait_until};
use serde_json::{Value, json};

use crate::*;

const PAIR: [&str; 2] = ["host1", "host2"];

/// Only host1 has write 2, and neither Kubernetes nor host2 knows of that. The volume waits.
fn with_a_stale_leg_and_no_witness() -> Site {
    let site = Site::mirrored(1, &PAIR);
    site.add_filled("v", "host1");
    write(&site, "v", 1);
    etcd("save");
    cluster(&["kill", "host2"]);
    write(&site, "v", 2);
    cluster(&["kill", "host1"]);
    etcd("restore");
    cluster(&["start", "host2"]);
    site.wait("volumes/v", |it| {
        (condition(it, "Ready")["message"].to_string()).contains("give-up-leg=host1")
    });
    assert_eq!(site.head("v"), "host1");
    site
}

#[test]
fn of_two_hosts_the_one_that_has_restarted_waits_for_the_other() {
    let site = with_a_stale_leg_and_no_witness();
    cluster(&["start", "host1"]);
    assert_holds(&site, "v", 2);
    site.until_event("RecordRecovered");
    wait_until("host2 to catch up", || {
        site.leg("v", "host1")["mirror"]["copied"] != 0
    });
    site.until_on("v", &PAIR);
    site.assert_legs_equal("v");
}

#[test]
fn a_host_that_joins_meanwhile_does_not_vouch_for_the_stale_leg() {
    let site = with_a_stale_leg_and_no_witness();
    site.edit("storagenodesets/s", json!({"workerNodes": HOSTS}));
    site.until(&site.node("host3"), "/status/status", "online");
    site.api.wait_for_renewals(10);
    assert_eq!(site.head("v"), "host1");
    cluster(&["start", "host1"]);
    assert_holds(&site, "v", 2);
}

#[test]
fn legs_that_have_diverged_are_both_kept_until_one_is_chosen() {
    for (chosen, seed) in [("host1", 2), ("host2", 3)] {
        let site = with_a_stale_leg_and_no_witness();
        annotate(&site, "volumes/v", "give-up-leg", Some("host1"));
        write(&site, "v", 3);
        cluster(&["start", "host1"]);
        site.until_reason("volumes/v", "Redundant", "Diverged");
        site.until_event("Diverged");
        assert_eq!(site.leg("v", "host1")["replica"]["standby"], true);
        cluster(&["kill", "controller"]);
        cluster(&["start", "controller"]);
        site.api.wait_for_renewals(3);
        assert_eq!(in_sync(&site.status("v")), ["host2"]);
        assert_holds(&site, "v", 3);

        annotate(&site, "volumes/v", "keep-leg", Some(chosen));
        assert_eq!(site.until_on("v", &PAIR)["head"], chosen);
        site.until(
            "volumes/v",
            "/metadata/annotations/davit.internal~1keep-leg",
            json!(null),
        );
        assert_holds(&site, "v", seed);
        site.assert_intact("v");
        site.assert_legs_equal("v");
    }
}

#[test]
fn a_leg_that_alone_has_heard_of_a_growth_rejoins_though_the_pool_is_full() {
    let site = Site::mirrored(1, &PAIR);
    site.add_filled("v", "host1");
    site.edit("storagepools/s", json!({"capacityLimit": "16Mi"}));
    cluster(&["kill", "controller"]);
    // Else it would pass the record on.
    cluster(&["mute", "host2", "host1"]);
    let leg = site.leg("v", "host2");
    let mut record = leg["mirror"]["record"].clone();
    record["epoch"] = json!(record["epoch"].as_u64().unwrap() + 1);
    record["size"] = json!(32 * MIB);
    let path = format!("/v1/volumes/{}/mirror", leg["uuid"].as_str().unwrap());
    put_on_agent(
        "host2",
        &path,
        &json!({"record": record, "peers": leg["mirror"]["peers"]}),
    );
    wait_until("the growth", || site.leg("v", "host2")["size"] == 32 * MIB);
    cluster(&["kill", "host2"]);
    cluster(&["start", "controller"]);
    write(&site, "v", 1);
    assert_eq!(site.status("v")["size"], 16 * MIB);

    cluster(&["heal"]);
    site.until("volumes/v", "/status/size", 32 * MIB);
    site.until_on("v", &PAIR);
    assert_holds(&site, "v", 1);
    site.assert_legs_equal("v");
}

#[test]
fn a_snapshot_outlives_the_second_deletion_of_its_volume() {
    let site = Site::mirrored(1, &HOSTS);
    site.add_volume("v", json!({}));
    write(&site, "v", 1);
    etcd("save");
    take_snapshot(&site, "s", "v");
    site.delete("volumes/v");
    site.wait("volumes/v", Value::is_null);
    etcd("restore");
    site.until_reason("volumes/v", "Ready", "Lost");
    site.delete("volumes/v");
    site.wait("volumes/v", Value::is_null);
    assert_eq!(recover(), ["Snapshot s"]);
    assert_snapshot_holds(&site, "s", 1);
}

#[test]
fn what_has_moved_grown_or_been_made_since_the_snapshot_is_found() {
    for parity in [0, 1] {
        let site = Site::mirrored(parity, &HOSTS);
        site.add_filled("v", "host1");
        write(&site, "v", 1);
        let before = site.status("v");
        etcd("save");

        let target = (HOSTS.iter().find(|it| !in_sync(&before).contains(it))).unwrap();
        let wish = json!({"pvName": "volume/v", "targetNodeUUID": site.uuid_of(target)});
        site.create("VolumeMigration", "m", wish);
        site.until("volumemigrations/m", "/status/phase", "Completed");
        take_snapshot(&site, "s", "v");
        site.edit("volumes/v", json!({"size": "32Mi"}));
        site.until("volumes/v", "/status/size", 32 * MIB);
        write(&site, "v", 2);
        site.add_filled("later", "host2");
        let (after, later) = (site.status("v"), site.status("later"));

        etcd("restore");
        site.until_on("v", &in_sync(&after));
        site.until("volumes/v", "/status/size", 32 * MIB);
        assert_eq!(ready(&site, "volumes/v")["head"], *target);
        assert_holds(&site, "v", 2);
        assert_eq!(recover(), ["Snapshot s", "Volume later"]);
        assert_eq!(ready(&site, "volumes/later")["handle"], later["handle"]);
        site.assert_intact("later");
        ready(&site, "snapshots/s");
        site.add_volume("past", json!({"from": {"snapshot": "s"}}));
        assert_holds(&site, "past", 1);
    }
}

#[test]
fn an_order_that_was_running_long_ago_is_not_sent() {
    let (site, long_ago) = (Site::on(&["host1"]), "2020-01-01T00:00:00Z");
    cluster(&["kill", "controller"]);
    let spec = json!({"storageNodeRef": site.node_name("host1"), "action": "shutdown"});
    site.create("StorageNodeOps", "a", spec);
    site.edit("storageclusters/s", json!({"action": "restart"}));
    let action = json!({"action": "restart", "state": "running", "updatedAt": long_ago});
    for (object, status) in [
        (
            "storagenodeops/a",
            json!({"phase": "Running", "startedAt": long_ago}),
        ),
        ("storageclusters/s", json!({"actionStatus": action})),
    ] {
        let (path, patch) = (site.path(object) + "/status", json!({"status": status}));
        site.api.call("PATCH", &path, Some(&patch)).unwrap();
    }
    cluster(&["start", "controller"]);
    site.until("storagenodeops/a", "/status/phase", "Failed");
    site.until("storageclusters/s", "/status/actionStatus/state", "failed");
    let kinds = ["shutdownNode", "restartNode"];
    assert_eq!(kinds.map(|it| site.tasks("host1", it).len()), [0, 0]);
}
