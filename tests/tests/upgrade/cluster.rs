use std::fs;

use davit_tests::kubernetes::{
    CLIENT_NQN, HOSTS, Load, Multipath, Namespace, cluster, in_sync, state,
};
use davit_tests::{BLOCK, MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

use crate::{assert_kept, select};

/// Each of these has a client at work, a snapshot and a backup.
const BUSY: [&str; 2] = ["plain", "encrypted"];
/// `Load` leaves this block alone.
const OFFSET: usize = MIB + 2 * BLOCK;

/// The seeds of what the block at [`OFFSET`] held at each time.
const AT_BACKUP: u64 = 1;
const AT_SNAPSHOT: u64 = 2;
const NOW: u64 = 3;

fn write(ns: &Namespace, volume: &str, seed: u64) {
    Multipath::new(ns, volume).run(|it| it.write_durably(OFFSET, &noise(seed, BLOCK)));
}

#[track_caller]
fn assert_holds(ns: &Namespace, volume: &str, seed: u64) {
    let found = Multipath::new(ns, volume).run(|it| it.read(OFFSET, BLOCK));
    assert_same(&found, &noise(seed, BLOCK));
}

#[track_caller]
fn take_snapshot(ns: &Namespace, name: &str, volume: &str) {
    ns.create("Snapshot", name, json!({"volume": volume}));
    ns.until_reason(&format!("snapshots/{name}"), "Ready", "Ready");
}

#[track_caller]
fn assert_snapshot_holds(ns: &Namespace, snapshot: &str, seed: u64) {
    let spec =
        json!({"from": {"snapshot": snapshot}, "encryption": snapshot.starts_with("encrypted")});
    let clone = format!("of-{snapshot}");
    ns.add_volume(&clone, spec);
    assert_holds(ns, &clone, seed);
}

#[track_caller]
fn back_up(ns: &Namespace, name: &str, claim: &str) {
    let spec = json!({"clusterName": "s", "pvcRef": {"name": claim}});
    ns.create("StorageBackup", name, spec);
    ns.ends_as(&format!("storagebackups/{name}"), "Done");
}

#[track_caller]
fn assert_backup_holds(ns: &Namespace, backup: &str, seed: u64) {
    let claim = json!({"spec": {"resources": {"requests": {"storage": "16Mi"}}}});
    let spec = json!({"clusterName": "s", "backupRef": {"name": backup}, "pvcTemplate": claim});
    ns.create("BackupRestore", backup, spec);
    let done = ns.ends_as(&format!("backuprestores/{backup}"), "Done");
    let volume = done["pvName"].as_str().unwrap();
    // No provisioner runs, which would give the volume up in the end.
    let patch = json!({
        "metadata": {"finalizers": ["davit.internal/data"]}, "spec": {"allowedHosts": [CLIENT_NQN]},
    });
    ns.api.patch(&ns.path(&format!("volumes/{volume}")), patch);
    assert_holds(ns, volume, seed);
}

fn populate(ns: &Namespace) {
    for (name, host) in BUSY.into_iter().zip(HOSTS) {
        let placement = json!({"preferredHost": host});
        let spec = json!({"encryption": name == "encrypted", "placement": placement});
        ns.add_volume(name, spec);
        ns.add_bound_claim(&ns.namespace, name);
        write(ns, name, AT_BACKUP);
        back_up(ns, name, name);
        write(ns, name, AT_SNAPSHOT);
        take_snapshot(ns, name, name);
        write(ns, name, NOW);
    }

    ns.add_volume("deleted", json!({}));
    write(ns, "deleted", AT_SNAPSHOT);
    take_snapshot(ns, "deleted", "deleted");
    ns.delete("volumes/deleted");
    ns.wait("volumes/deleted", Value::is_null);

    ns.add_other_cluster("t", &["host4"], json!({}));
    let pair = json!({"sourceCluster": "s", "targetCluster": "t"});
    ns.create("ReplicationPair", "p", pair);
    let policy = json!({"pairRef": "p", "mode": "migration", "interval": "1h"});
    ns.create("ReplicationPolicy", "r", policy);
    ns.add_volume("replicated", json!({}));
    write(ns, "replicated", AT_SNAPSHOT);
    let claim = ns.add_bound_claim(&ns.namespace, "replicated");
    let annotations = json!({"storage.simplyblock.io/replication-policy": "r"});
    (ns.api).patch(&claim, json!({"metadata": {"annotations": annotations}}));
    ns.until(
        "replicationslots/r-replicated",
        "/status/state",
        "replicating",
    );
    write(ns, "replicated", NOW);
}

fn stored_objects(ns: &Namespace) -> Vec<Value> {
    let list = |plural, fields| select(&ns.list(plural), "/metadata/name", fields);
    let of_volumes = [
        "/status/uuid",
        "/status/handle",
        "/status/nqn",
        "/status/size",
    ];
    vec![
        list("storageclusters", &["/status/uuid"]),
        list("storagenodes", &["/status/uuid"]),
        list("storagepools", &["/status/uuid"]),
        list("volumes", &of_volumes),
        list("snapshots", &["/status/uuid", "/status/handle"]),
        list("storagebackups", &["/status/backupID", "/status/phase"]),
        list(
            "replicationslots",
            &["/status/state", "/status/shipping/standby"],
        ),
    ]
}

/// The standby takes over, by a round on top of the one that the release sent.
fn assert_replication_goes_on(ns: &Namespace) {
    let spec = json!({"action": "migration", "scope": "policy", "ref": "r"});
    ns.create("ReplicationOps", "o", spec);
    ns.ends_as("replicationops/o", "Succeeded");
    let slot = ns.get("replicationslots/r-replicated");
    let primary = slot["status"]["shipping"]["primary"]["name"].as_str();
    assert_eq!(ns.head(primary.unwrap()), "host4");
    assert_holds(ns, primary.unwrap(), NOW);
}

#[test]
fn a_cluster_keeps_everything_through_a_new_controller_new_agents_and_a_joint_restart() {
    fs::create_dir(state().join("backups/upgrade")).unwrap();
    let backup = json!({"secondaryTarget": 1, "bucket": "upgrade", "credentialsSecretRef": {"name": "none"}});
    let ns = Namespace::with(
        json!({"stripe": {"parityChunks": 1}, "maxSubsystemCount": 32, "backup": backup}),
        json!({"workerNodes": HOSTS}),
    );
    // The cluster ends with this test, so nothing needs to be erased.
    let ns = std::mem::ManuallyDrop::new(ns);
    populate(&ns);
    let loads = BUSY.map(|name| Load::start(&ns, name));
    let (before, placed) = (stored_objects(&ns), BUSY.map(|name| ns.status(name)));
    let assert_serves = || {
        loads.iter().for_each(Load::goes_on);
        for (name, placed) in BUSY.into_iter().zip(&placed) {
            assert_eq!(in_sync(placed).len(), 2);
            ns.until_on(name, &in_sync(placed));
            assert_holds(&ns, name, NOW);
        }
        assert_kept(&before, &stored_objects(&ns));
    };
    let pids = || HOSTS.map(|host| ns.real_node(host)["pid"].take());
    let is_upgraded = |host| {
        let node = ns.real_node(host);
        node["status"] == "online" && node["sidecar"]["peerProtocol"] == node["agentPeerProtocol"]
    };
    let released = pids();

    cluster(&["upgrade", "controller"]);
    assert_serves();
    take_snapshot(&ns, "with-old-agents", "plain");

    // No node restarts while any agent of its cluster is old.
    for host in ["host4", "host1", "host2"] {
        cluster(&["upgrade", host]);
        assert_serves();
    }
    take_snapshot(&ns, "encrypted-with-mixed-agents", "encrypted");
    assert_eq!(pids(), released);

    cluster(&["upgrade", "host3"]);
    wait_until("the restart", || HOSTS.into_iter().all(is_upgraded));
    assert!(pids().iter().all(|pid| !released.contains(pid)));
    ns.until_reason("storagenodesets/s", "Ready", "Ready");
    assert_serves();

    for name in BUSY {
        assert_snapshot_holds(&ns, name, AT_SNAPSHOT);
        assert_backup_holds(&ns, name, AT_BACKUP);
    }
    assert_snapshot_holds(&ns, "deleted", AT_SNAPSHOT);
    assert_snapshot_holds(&ns, "with-old-agents", NOW);
    assert_snapshot_holds(&ns, "encrypted-with-mixed-agents", NOW);

    // Each leg that the release wrote serves alone, and catches up after a power cut.
    for host in HOSTS {
        cluster(&["kill", host]);
        loads.iter().for_each(Load::goes_on);
        BUSY.iter().for_each(|name| assert_holds(&ns, name, NOW));
        cluster(&["start", host]);
        ns.until("storageclusters/s", "/status/status", "active");
        assert_serves();
    }

    back_up(&ns, "later", "encrypted");
    assert_backup_holds(&ns, "later", NOW);
    assert_replication_goes_on(&ns);
    loads.into_iter().for_each(Load::finish);
    BUSY.iter().for_each(|name| ns.assert_legs_equal(name));
}
