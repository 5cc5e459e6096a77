use std::process::Command;

use davit_tests::kubernetes::{CLIENT_NQN, Load, Owned, agent, cluster, state};
use davit_tests::{BLOCK, Initiator, MIB, Volume, run, wait_for, wait_until};
use serde_json::{Value, json};

use crate::rig::{Rig, SOURCES, TARGETS};

pub const SLOT: &str = "r-v";

/// With the Volume `v`, whose first chunks have these seeds, in the slot [`SLOT`].
pub fn replicating(parity: u8, mode: &str, volume: Value, seeds: &[u64]) -> Rig {
    let rig = Rig::new(parity);
    rig.add_policy("r", mode);
    rig.add_volume("v", volume);
    rig.write("v", seeds.iter().copied().enumerate());
    rig.add_claim("v", "", Some("r"));
    rig.until_state(SLOT, "replicating");
    rig
}

#[track_caller]
pub fn assert_fenced(rig: &Rig, volume: &str) {
    let found = rig.wait(&format!("volumes/{volume}"), |it| {
        let status = &it["status"];
        status["state"] == "Online" && status["standby"] == true && status["allowedHosts"].is_null()
    });
    assert!(Initiator::connect_as(&Volume(found["status"].clone()), CLIENT_NQN).is_err());
}

/// Has the CSI driver publish the volume of this handle to a worker.
fn publish(handle: &str, worker: &str) {
    let (programs, socket) = (
        state().join("programs"),
        state().join("replication-csi.sock"),
    );
    let mut driver = Command::new(programs.join("davit-csi"));
    let _driver = Owned(
        driver
            .args(["controller", "--socket"])
            .arg(&socket)
            .spawn()
            .unwrap(),
    );
    let mut call = Command::new(programs.join("csi-call"));
    call.arg(&socket).args(["publish", handle, worker]);
    wait_until("the driver", || call.output().unwrap().status.success());
}

#[test]
fn pools_that_authenticate_and_name_their_workers_fail_over_too() {
    let rig = Rig::new(0);
    for (pool, cluster) in [("here", "s"), ("there", "t")] {
        let spec = json!({"clusterName": cluster, "dhchap": true, "allowedNodes": ["host2"]});
        rig.create("StoragePool", pool, spec);
    }
    let choice = json!({"metadata": {"annotations": {"davit.internal/target-pool": "there"}}});
    rig.patch(&rig.path("replicationpairs/p"), choice);
    rig.add_policy("r", "failover");
    rig.add_volume("v", json!({"pool": "here", "allowedHosts": []}));
    rig.add_claim("v", "", Some("r"));
    rig.until_state(SLOT, "replicating");
    let copy = rig.copy(SLOT, "standby");

    let slot = format!("replicationslots/{SLOT}");
    rig.edit("storagepools/there", json!({"allowedNodes": ["host3"]}));
    publish(rig.status("v")["handle"].as_str().unwrap(), "host2");
    let message = rig.until_reason(&slot, "Ready", "WorkerNotAllowed");
    assert!(message.contains("host2") && message.ends_with("there"));
    rig.edit("storagepools/there", json!({"allowedNodes": ["host2"]}));
    rig.until_reason(&slot, "Ready", "Ready");

    rig.succeeds("over", ["failover", "policy", "r"]);
    publish(rig.status("v")["handle"].as_str().unwrap(), "host2");
    let served = rig.status(&copy);
    assert_eq!(served["authentication"], "mutual");
    assert_eq!(served["allowedHosts"].as_array().unwrap().len(), 1);
    rig.edit(&format!("volumes/{copy}"), json!({"attachments": null}));
    wait_until("the claim in the note of the new primary", || {
        let note = agent("host3", "GET", "/v1/witness")[served["uuid"].as_str().unwrap()].take();
        note["name"] != format!("v.{}", rig.namespace) && note.to_string().contains("claimRef")
    });
}

#[test]
fn an_encrypted_mirror_fails_over_with_its_source_down_and_back_with_what_changed() {
    let seeds = [1, 2, 3, 4, 5, 6, 7, 8];
    let rig = replicating(1, "failover", json!({"encryption": true}), &seeds);
    let (first, copy) = (rig.slot(SLOT), rig.copy(SLOT, "standby"));
    assert_eq!(first["shipping"]["base"]["bytes"], 8 * MIB);
    assert_fenced(&rig, &copy);

    // These never reach the target.
    rig.write("v", [(1, 20), (2, 0), (12, 21)]);
    for host in SOURCES {
        cluster(&["kill", host]);
    }
    let done = rig.succeeds("over", ["failover", "target", "p"]);
    let slot = rig.until_state(SLOT, "failed_over");
    assert_eq!(
        done["results"][0]["targetLvolID"],
        rig.status(&copy)["uuid"]
    );
    assert_eq!(slot["direction"], "target");
    assert_eq!(slot["targetNQN"], rig.status(&copy)["nqn"]);
    rig.assert_holds(&copy, seeds.into_iter().enumerate().chain([(12, 0)]));
    rig.write(&copy, [(3, 30), (4, 0)]);
    rig.until_event("FailoverSucceeded");

    for host in SOURCES {
        cluster(&["start", host]);
    }
    assert_fenced(&rig, "v");
    publish(rig.status("v")["handle"].as_str().unwrap(), "host2");
    let is_published = |name: &str| {
        rig.get(&format!("volumes/{name}"))["spec"]["attachments"]["host2"].is_string()
    };
    assert!(is_published(&copy) && !is_published("v"));

    // The failback waits for this client, which knows nothing of the other paths.
    let client = wait_for("a client", || rig.connect_to_head(&copy));
    let back = rig.start("back", ["failback", "volume", SLOT], json!({}));
    let waiting = "/status/shipping/switch/stage";
    let slot = rig.until(&format!("replicationslots/{SLOT}"), waiting, "Connecting");
    // Chunks 1 to 4: one that a snapshot shares keeps its space when it is trimmed.
    assert_eq!(slot["status"]["shipping"]["base"]["bytes"], 4 * MIB);
    drop(client);
    rig.ends_as(&back, "Succeeded");
    assert_eq!(rig.until_state(SLOT, "replicating")["direction"], "source");
    let expected = [1, 2, 3, 30, 0, 6, 7, 8].into_iter().enumerate();
    rig.assert_holds("v", expected.chain([(12, 0)]));
    assert_fenced(&rig, &copy);
    assert!(is_published("v") && !is_published(&copy));
    rig.until_on("v", &SOURCES);
    rig.assert_legs_equal("v");
    rig.assert_legs_equal(&copy);
    rig.edit("volumes/v", json!({"attachments": null}));
}

#[test]
fn a_failover_in_the_middle_of_a_delivery_serves_the_last_whole_snapshot() {
    const CHUNKS: usize = 48;
    let old: Vec<_> = (1..=CHUNKS as u64 / 2).collect();
    let rig = replicating(0, "failover", json!({"size": CHUNKS * MIB}), &old);
    let (before, copy) = (rig.slot(SLOT), rig.copy(SLOT, "standby"));
    rig.write("v", (0..CHUNKS).zip(100..));
    // The cluster's own bridge has a port named after each host.
    let shape = |words: &str| run(Command::new("tc").args(words.split(' ')));
    shape("qdisc add dev host3 root tbf rate 24mbit burst 64k latency 100ms");
    rig.edit("replicationpolicies/r", json!({"interval": "1s"}));
    let path = format!(
        "/v1/volumes/{}",
        rig.status(&copy)["uuid"].as_str().unwrap()
    );
    let arrived = || {
        let used = agent(TARGETS[0], "GET", &path)["used"].as_u64();
        usize::try_from(used.unwrap()).unwrap() / MIB
    };
    wait_until("a part of the delivery", || arrived() > 0);
    cluster(&["kill", "host1"]);
    shape("qdisc delete dev host3 root");
    assert!(arrived() < CHUNKS);

    rig.succeeds("over", ["failover", "policy", "r"]);
    assert_eq!(
        rig.slot(SLOT)["lastReplicatedAt"],
        before["lastReplicatedAt"]
    );
    let zeros = std::iter::repeat(0);
    rig.assert_holds(&copy, (0..CHUNKS).zip(old.into_iter().chain(zeros)));
    cluster(&["start", "host1"]);
    assert_fenced(&rig, "v");
}

#[test]
fn a_round_that_is_interrupted_goes_on_where_it_was() {
    const CHUNKS: usize = 48;
    let rig = Rig::new(0);
    rig.add_policy("r", "failover");
    rig.add_volume("v", json!({"size": CHUNKS * MIB}));
    rig.write("v", (0..CHUNKS).zip(1..));
    let shape = |words: &str| run(Command::new("tc").args(words.split(' ')));
    shape("qdisc add dev host3 root tbf rate 24mbit burst 64k latency 100ms");
    rig.add_claim("v", "", Some("r"));
    let slot = rig.wait(&format!("replicationslots/{SLOT}"), |it| {
        let shipping = &it["status"]["shipping"];
        shipping["round"]["offset"].is_u64() || shipping["base"].is_object()
    });
    // The port goes with the host, and its limit too.
    cluster(&["kill", "host3"]);
    cluster(&["start", "host3"]);
    let sent = rig.until_state(SLOT, "replicating")["shipping"]["base"]["bytes"].as_u64();
    let offset = slot["status"]["shipping"]["round"]["offset"].as_u64();
    assert!(sent.unwrap() + offset.unwrap() <= (CHUNKS * MIB) as u64);
    rig.succeeds("over", ["failover", "volume", SLOT]);
    rig.assert_holds(&rig.copy(SLOT, "primary"), (0..CHUNKS).zip(1..));
}

#[test]
fn a_migration_under_load_loses_no_write_and_can_delete_its_source() {
    let rig = replicating(1, "migration", json!({}), &[1]);
    let (load, copy) = (Load::start(&rig, "v"), rig.copy(SLOT, "standby"));
    rig.edit("volumes/v", json!({"size": "32Mi"}));
    rig.until("volumes/v", "/status/size", 32 * MIB);
    load.longest_pause();
    let ops = rig.start(
        "m",
        ["migration", "policy", "r"],
        json!({"deleteSource": true}),
    );
    rig.ends_as(&ops, "Succeeded");
    assert_eq!(rig.slot(SLOT)["state"], "cutover_done");
    rig.wait("volumes/v", Value::is_null);
    load.goes_on();
    println!("the client waited for at most {:?}", load.longest_pause());
    load.finish();
    rig.assert_holds(&copy, [(0, 1), (31, 0)]);
    for reason in ["Replicating", "MigrationCommitQueued", "CutoverPending"] {
        rig.until_event(reason);
    }

    let opt_out = json!({"metadata": {"annotations": null}});
    rig.patch(&format!("{}/v", rig.claims()), opt_out);
    rig.wait(&format!("replicationslots/{SLOT}"), Value::is_null);
    wait_until("the snapshots to go", || rig.list("snapshots").is_empty());
    rig.assert_holds(&copy, [(0, 1)]);
}

#[test]
fn a_cutover_that_is_called_off_leaves_the_source_serving() {
    let rig = replicating(0, "migration", json!({}), &[1]);
    let (mut single_path, copy) = (rig.connect("v"), rig.copy(SLOT, "standby"));
    let held = rig.start("held", ["migration", "volume", SLOT], json!({}));
    rig.until(
        &format!("volumes/{copy}"),
        "/status/allowedHosts/0",
        CLIENT_NQN,
    );
    assert_eq!(rig.slot(SLOT)["state"], "cutover_pending");

    let second = rig.start("second", ["failover", "target", "p"], json!({}));
    rig.until(
        &second,
        "/status/message",
        "it waits for the operation held",
    );
    assert_eq!(
        rig.get("replicationpolicies/r")["status"]["activeOpsRef"],
        "held"
    );
    assert_eq!(
        rig.get("replicationpairs/p")["status"]["activeOpsRef"],
        "second"
    );
    for ops in [second, held] {
        rig.delete(&ops);
        rig.wait(&ops, Value::is_null);
    }
    for lock in ["replicationpolicies/r", "replicationpairs/p"] {
        assert!(rig.get(lock)["status"]["activeOpsRef"].is_null());
    }
    assert_eq!(rig.slot(SLOT)["state"], "replicating");
    assert_fenced(&rig, &copy);
    single_path.write(MIB, &[7; BLOCK]).unwrap();
}

#[test]
fn a_backup_that_a_failover_overtakes_does_not_read_the_stale_copy() {
    let (rig, backup) = (
        replicating(0, "failover", json!({}), &[1]),
        "storagebackups/b",
    );
    let spec = json!({"clusterName": "s", "pvcRef": {"name": "v"}});
    rig.create("StorageBackup", "b", spec);
    rig.wait(backup, |it| it["status"]["lvolName"] == "v");
    rig.succeeds("over", ["failover", "volume", SLOT]);
    let settings = json!({"secondaryTarget": 1, "credentialsSecretRef": {"name": "none"}});
    rig.edit("storageclusters/s", json!({"backup": settings}));
    let message = &rig.until(backup, "/status/phase", "Failed")["status"]["message"];
    assert!(message.to_string().contains("switched"), "{message}");
}

#[test]
fn a_failback_may_go_to_a_third_cluster() {
    let rig = replicating(0, "failover", json!({}), &[1, 2]);
    let third = rig.add_other_cluster("u", 0, &["host2"]);
    rig.succeeds("over", ["failover", "volume", SLOT]);
    rig.write(&rig.copy(SLOT, "primary"), [(1, 3)]);
    let back = rig.start(
        "back",
        ["failback", "policy", "r"],
        json!({"sourceClusterID": third}),
    );
    rig.ends_as(&back, "Succeeded");
    let primary = rig.copy(SLOT, "primary");
    assert_eq!(rig.head(&primary), "host2");
    rig.assert_holds(&primary, [(0, 1), (1, 3)]);
    rig.wait("volumes/v", Value::is_null);
}

#[test]
fn every_switch_keeps_the_data_while_the_controller_dies_after_each_step() {
    let rig = Rig::new(1);
    rig.add_policy("r", "migration");
    rig.add_volume("v", json!({"encryption": true}));
    rig.write("v", [(0, 1)]);
    rig.with_dying_controller(
        || rig.add_claim("v", "", Some("r")),
        || rig.slot(SLOT)["state"] == "replicating",
    );
    let copy = rig.copy(SLOT, "standby");
    let switch = |action: &str| {
        let ops = format!("replicationops/{action}");
        rig.with_dying_controller(
            || drop(rig.start(action, [action, "policy", "r"], json!({}))),
            || rig.has_ended(&ops),
        );
        let status = rig.ends_as(&ops, "Succeeded");
        assert_eq!(status["results"][0]["status"], "succeeded");
    };

    rig.write("v", [(0, 2), (5, 3)]);
    switch("failover");
    assert_fenced(&rig, "v");
    rig.assert_holds(&copy, [(0, 1), (5, 0)]);
    rig.write(&copy, [(0, 4)]);
    let load = Load::start(&rig, &copy);
    switch("failback");
    assert_fenced(&rig, &copy);
    load.goes_on();
    switch("migration");
    assert_fenced(&rig, "v");
    load.finish();
    rig.assert_holds(&copy, [(0, 4)]);
    rig.assert_legs_equal(&copy);
}
