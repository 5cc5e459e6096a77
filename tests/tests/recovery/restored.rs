//! etcd is restored from a snapshot.

use davit_tests::kubernetes::{HOSTS, Namespace, cluster, condition, in_sync, put_on_agent};
use davit_tests::{MIB, wait_until};
use serde_json::{Value, json};

use crate::*;

const PAIR: [&str; 2] = ["host1", "host2"];

/// Only host1 has write 2, and neither Kubernetes nor host2 knows of that. The volume waits.
fn with_a_stale_leg_and_no_witness() -> Namespace {
    let ns = Namespace::mirrored(1, &PAIR);
    ns.add_filled("v", "host1");
    write(&ns, "v", 1);
    etcd("save");
    cluster(&["kill", "host2"]);
    write(&ns, "v", 2);
    cluster(&["kill", "host1"]);
    etcd("restore");
    cluster(&["start", "host2"]);
    ns.wait("volumes/v", |it| {
        (condition(it, "Ready")["message"].to_string()).contains("give-up-leg=host1")
    });
    assert_eq!(ns.head("v"), "host1");
    ns
}

#[test]
#[ignore = "slow"]
fn of_two_hosts_the_one_that_has_restarted_waits_for_the_other() {
    let ns = with_a_stale_leg_and_no_witness();
    cluster(&["start", "host1"]);
    assert_holds(&ns, "v", 2);
    ns.until_event("RecordRecovered");
    wait_until("host2 to catch up", || {
        ns.leg("v", "host1")["mirror"]["copied"] != 0
    });
    ns.until_on("v", &PAIR);
    ns.assert_legs_equal("v");
}

#[test]
#[ignore = "slow"]
fn a_host_that_joins_meanwhile_does_not_let_the_stale_leg_serve() {
    let ns = with_a_stale_leg_and_no_witness();
    ns.edit("storagenodesets/s", json!({"workerNodes": HOSTS}));
    ns.until(&ns.node("host3"), "/status/status", "online");
    ns.api.wait_for_renewals(10);
    assert_eq!(ns.head("v"), "host1");
    cluster(&["start", "host1"]);
    assert_holds(&ns, "v", 2);
}

#[test]
#[ignore = "slow"]
fn legs_that_have_diverged_are_both_kept_until_one_is_chosen() {
    for (chosen, seed) in [("host1", 2), ("host2", 3)] {
        let ns = with_a_stale_leg_and_no_witness();
        annotate(&ns, "volumes/v", "give-up-leg", Some("host1"));
        write(&ns, "v", 3);
        cluster(&["start", "host1"]);
        ns.until_reason("volumes/v", "Redundant", "Diverged");
        ns.until_event("Diverged");
        assert_eq!(ns.leg("v", "host1")["replica"]["standby"], true);
        cluster(&["kill", "controller"]);
        cluster(&["start", "controller"]);
        ns.api.wait_for_renewals(3);
        assert_eq!(in_sync(&ns.status("v")), ["host2"]);
        assert_holds(&ns, "v", 3);

        annotate(&ns, "volumes/v", "keep-leg", Some(chosen));
        assert_eq!(ns.until_on("v", &PAIR)["head"], chosen);
        ns.until(
            "volumes/v",
            "/metadata/annotations/davit.internal~1keep-leg",
            json!(null),
        );
        assert_holds(&ns, "v", seed);
        ns.assert_intact("v");
        ns.assert_legs_equal("v");
    }
}

#[test]
#[ignore = "slow"]
fn a_leg_that_alone_has_heard_of_a_growth_rejoins_though_the_pool_is_full() {
    let ns = Namespace::mirrored(1, &PAIR);
    ns.add_filled("v", "host1");
    ns.edit("storagepools/s", json!({"capacityLimit": "16Mi"}));
    cluster(&["kill", "controller"]);
    // Else it would pass the record on.
    cluster(&["mute", "host2", "host1"]);
    let leg = ns.leg("v", "host2");
    let mut record = leg["mirror"]["record"].clone();
    record["epoch"] = json!(record["epoch"].as_u64().unwrap() + 1);
    record["size"] = json!(32 * MIB);
    let path = format!("/v1/volumes/{}/mirror", leg["uuid"].as_str().unwrap());
    put_on_agent(
        "host2",
        &path,
        &json!({"record": record, "peers": leg["mirror"]["peers"]}),
    );
    wait_until("the growth", || ns.leg("v", "host2")["size"] == 32 * MIB);
    cluster(&["kill", "host2"]);
    cluster(&["start", "controller"]);
    write(&ns, "v", 1);
    assert_eq!(ns.status("v")["size"], 16 * MIB);

    cluster(&["heal"]);
    ns.until("volumes/v", "/status/size", 32 * MIB);
    ns.until_on("v", &PAIR);
    assert_holds(&ns, "v", 1);
    ns.assert_legs_equal("v");
}

#[test]
#[ignore = "slow"]
fn a_snapshot_outlives_the_second_deletion_of_its_volume() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_volume("v", json!({}));
    write(&ns, "v", 1);
    etcd("save");
    take_snapshot(&ns, "s", "v");
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);
    etcd("restore");
    ns.until_reason("volumes/v", "Ready", "Lost");
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);
    assert_eq!(recover(), ["Snapshot s"]);
    assert_snapshot_holds(&ns, "s", 1);
}

#[test]
#[ignore = "slow"]
fn what_has_moved_grown_or_been_made_since_the_snapshot_is_found() {
    for parity in [0, 1] {
        let ns = Namespace::mirrored(parity, &HOSTS);
        ns.add_filled("v", "host1");
        write(&ns, "v", 1);
        let before = ns.status("v");
        etcd("save");

        let target = (HOSTS.iter().find(|it| !in_sync(&before).contains(it))).unwrap();
        let spec = json!({"pvName": "volume/v", "targetNodeUUID": ns.uuid_of(target)});
        ns.create("VolumeMigration", "m", spec);
        ns.until("volumemigrations/m", "/status/phase", "Completed");
        take_snapshot(&ns, "s", "v");
        ns.edit("volumes/v", json!({"size": "32Mi"}));
        ns.until("volumes/v", "/status/size", 32 * MIB);
        write(&ns, "v", 2);
        ns.add_filled("later", "host2");
        let (after, later) = (ns.status("v"), ns.status("later"));

        etcd("restore");
        ns.until_on("v", &in_sync(&after));
        ns.until("volumes/v", "/status/size", 32 * MIB);
        assert_eq!(ready(&ns, "volumes/v")["head"], *target);
        assert_holds(&ns, "v", 2);
        assert_eq!(recover(), ["Snapshot s", "Volume later"]);
        assert_eq!(ready(&ns, "volumes/later")["handle"], later["handle"]);
        ns.assert_intact("later");
        ready(&ns, "snapshots/s");
        ns.add_volume("past", json!({"from": {"snapshot": "s"}}));
        assert_holds(&ns, "past", 1);
    }
}

#[test]
#[ignore = "slow"]
fn an_operation_that_was_running_long_ago_is_not_sent() {
    let (ns, long_ago) = (Namespace::on(&["host1"]), "2020-01-01T00:00:00Z");
    cluster(&["kill", "controller"]);
    let spec = json!({"storageNodeRef": ns.node_name("host1"), "action": "shutdown"});
    ns.create("StorageNodeOps", "a", spec);
    ns.edit("storageclusters/s", json!({"action": "restart"}));
    let action = json!({"action": "restart", "state": "running", "updatedAt": long_ago});
    for (object, status) in [
        (
            "storagenodeops/a",
            json!({"phase": "Running", "startedAt": long_ago}),
        ),
        ("storageclusters/s", json!({"actionStatus": action})),
    ] {
        let (path, patch) = (ns.path(object) + "/status", json!({"status": status}));
        ns.api.patch(&path, patch);
    }
    cluster(&["start", "controller"]);
    ns.until("storagenodeops/a", "/status/phase", "Failed");
    ns.until("storageclusters/s", "/status/actionStatus/state", "failed");
    let kinds = ["shutdownNode", "restartNode"];
    assert_eq!(kinds.map(|it| ns.tasks("host1", it).len()), [0, 0]);
}
