use std::process::Command;

use davit_tests::kubernetes::{CLIENT_NQN, Load, Owned, agent, cluster, state};
use davit_tests::{BLOCK, Initiator, MIB, Volume, run, wait_for, wait_until};
use serde_json::{Value, json};

use crate::paired::{PairedNamespace, SOURCES, TARGETS};

pub const SLOT: &str = "r-v";

/// With the Volume `v`, whose first chunks have these seeds, in the slot [`SLOT`].
pub fn replicating(parity: u8, mode: &str, volume: Value, seeds: &[u64]) -> PairedNamespace {
    replicating_in(PairedNamespace::new(parity), mode, volume, seeds)
}

fn replicating_in(
    ns: PairedNamespace,
    mode: &str,
    volume: Value,
    seeds: &[u64],
) -> PairedNamespace {
    ns.add_policy("r", mode);
    ns.add_volume("v", volume);
    ns.write("v", seeds.iter().copied().enumerate());
    ns.add_claim("v", "", Some("r"));
    ns.until_state(SLOT, "replicating");
    ns
}

#[track_caller]
pub fn assert_fenced(ns: &PairedNamespace, volume: &str) {
    let found = ns.wait(&format!("volumes/{volume}"), |it| {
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
#[ignore = "slow"]
fn pools_that_authenticate_and_name_their_workers_fail_over_too() {
    let ns = PairedNamespace::new(0);
    for (pool, cluster) in [("here", "s"), ("there", "t")] {
        let spec = json!({"clusterName": cluster, "dhchap": true, "allowedNodes": ["host2"]});
        ns.create("StoragePool", pool, spec);
    }
    let choice = json!({"metadata": {"annotations": {"davit.internal/target-pool": "there"}}});
    ns.api.patch(&ns.path("replicationpairs/p"), choice);
    ns.add_policy("r", "failover");
    ns.add_volume("v", json!({"pool": "here", "allowedHosts": []}));
    ns.add_claim("v", "", Some("r"));
    ns.until_state(SLOT, "replicating");
    let copy = ns.copy(SLOT, "standby");

    let slot = format!("replicationslots/{SLOT}");
    ns.edit("storagepools/there", json!({"allowedNodes": ["host3"]}));
    publish(ns.status("v")["handle"].as_str().unwrap(), "host2");
    let message = ns.until_reason(&slot, "Ready", "WorkerNotAllowed");
    assert!(message.contains("host2") && message.ends_with("there"));
    ns.edit("storagepools/there", json!({"allowedNodes": ["host2"]}));
    ns.until_reason(&slot, "Ready", "Ready");

    ns.succeeds("over", ["failover", "policy", "r"]);
    publish(ns.status("v")["handle"].as_str().unwrap(), "host2");
    let served = ns.status(&copy);
    assert_eq!(served["authentication"], "mutual");
    assert_eq!(served["allowedHosts"].as_array().unwrap().len(), 1);
    ns.edit(&format!("volumes/{copy}"), json!({"attachments": null}));
    wait_until("the claim in the note of the new primary", || {
        let note = agent("host3", "GET", "/v1/witness")[served["uuid"].as_str().unwrap()].take();
        note["name"] != format!("v.{}", ns.namespace) && note.to_string().contains("claimRef")
    });
}

#[test]
fn an_encrypted_mirror_fails_over_with_its_source_down_and_back_with_what_changed() {
    let seeds = [1, 2, 3, 4, 5, 6, 7, 8];
    let ns = replicating(1, "failover", json!({"encryption": true}), &seeds);
    let (first, copy) = (ns.slot(SLOT), ns.copy(SLOT, "standby"));
    assert_eq!(first["shipping"]["base"]["bytes"], 8 * MIB);
    assert_fenced(&ns, &copy);

    // These never reach the target.
    ns.write("v", [(1, 20), (2, 0), (12, 21)]);
    for host in SOURCES {
        cluster(&["kill", host]);
    }
    let done = ns.succeeds("over", ["failover", "target", "p"]);
    let slot = ns.until_state(SLOT, "failed_over");
    assert_eq!(done["results"][0]["targetLvolID"], ns.status(&copy)["uuid"]);
    assert_eq!(slot["direction"], "target");
    assert_eq!(slot["targetNQN"], ns.status(&copy)["nqn"]);
    ns.assert_holds(&copy, seeds.into_iter().enumerate().chain([(12, 0)]));
    ns.write(&copy, [(3, 30), (4, 0)]);
    ns.until_event("FailoverSucceeded");

    for host in SOURCES {
        cluster(&["start", host]);
    }
    assert_fenced(&ns, "v");
    publish(ns.status("v")["handle"].as_str().unwrap(), "host2");
    let is_published =
        |name: &str| ns.get(&format!("volumes/{name}"))["spec"]["attachments"]["host2"].is_string();
    assert!(is_published(&copy) && !is_published("v"));

    // The failback waits for this client, which knows nothing of the other paths.
    let client = wait_for("a client", || ns.connect_to_head(&copy));
    let back = ns.start("back", ["failback", "volume", SLOT], json!({}));
    let waiting = "/status/shipping/switch/stage";
    let slot = ns.until(&format!("replicationslots/{SLOT}"), waiting, "Connecting");
    // Chunks 1 to 3. Chunks 4 and 12 are trimmed, which sends no data.
    assert_eq!(slot["status"]["shipping"]["base"]["bytes"], 3 * MIB);
    drop(client);
    ns.completes_as(&back, "Succeeded");
    assert_eq!(ns.until_state(SLOT, "replicating")["direction"], "source");
    let expected = [1, 2, 3, 30, 0, 6, 7, 8].into_iter().enumerate();
    ns.assert_holds("v", expected.chain([(12, 0)]));
    assert_fenced(&ns, &copy);
    assert!(is_published("v") && !is_published(&copy));
    ns.until_on("v", &SOURCES);
    ns.assert_legs_equal("v");
    ns.assert_legs_equal(&copy);
    ns.edit("volumes/v", json!({"attachments": null}));
}

#[test]
#[ignore = "slow"]
fn a_failover_in_the_middle_of_a_receive_serves_the_last_complete_snapshot() {
    const CHUNKS: usize = 48;
    let old: Vec<_> = (1..=CHUNKS as u64 / 2).collect();
    let ns = replicating(0, "failover", json!({"size": CHUNKS * MIB}), &old);
    let (before, copy) = (ns.slot(SLOT), ns.copy(SLOT, "standby"));
    ns.write("v", (0..CHUNKS).zip(100..));
    // The cluster's own bridge has a port named after each host.
    let shape = |words: &str| run(Command::new("tc").args(words.split(' ')));
    shape("qdisc add dev host3 root tbf rate 24mbit burst 64k latency 100ms");
    ns.edit("replicationpolicies/r", json!({"interval": "1s"}));
    let path = format!("/v1/volumes/{}", ns.status(&copy)["uuid"].as_str().unwrap());
    let arrived = || {
        let used = agent(TARGETS[0], "GET", &path)["used"].as_u64();
        usize::try_from(used.unwrap()).unwrap() / MIB
    };
    wait_until("a part of the snapshot", || arrived() > 0);
    cluster(&["kill", "host1"]);
    shape("qdisc delete dev host3 root");
    assert!(arrived() < CHUNKS);

    ns.succeeds("over", ["failover", "policy", "r"]);
    assert_eq!(
        ns.slot(SLOT)["lastReplicatedAt"],
        before["lastReplicatedAt"]
    );
    let zeros = std::iter::repeat(0);
    ns.assert_holds(&copy, (0..CHUNKS).zip(old.into_iter().chain(zeros)));
    cluster(&["start", "host1"]);
    assert_fenced(&ns, "v");
}

#[test]
#[ignore = "slow"]
fn a_round_that_is_interrupted_goes_on_where_it_was() {
    const CHUNKS: usize = 48;
    let ns = PairedNamespace::new(0);
    ns.add_policy("r", "failover");
    ns.add_volume("v", json!({"size": CHUNKS * MIB}));
    ns.write("v", (0..CHUNKS).zip(1..));
    let shape = |words: &str| run(Command::new("tc").args(words.split(' ')));
    shape("qdisc add dev host3 root tbf rate 24mbit burst 64k latency 100ms");
    ns.add_claim("v", "", Some("r"));
    let slot = ns.wait(&format!("replicationslots/{SLOT}"), |it| {
        let shipping = &it["status"]["shipping"];
        shipping["round"]["offset"].is_u64() || shipping["base"].is_object()
    });
    // The port goes with the host, and its limit too.
    cluster(&["kill", "host3"]);
    cluster(&["start", "host3"]);
    let sent = ns.until_state(SLOT, "replicating")["shipping"]["base"]["bytes"].as_u64();
    let offset = slot["status"]["shipping"]["round"]["offset"].as_u64();
    assert!(sent.unwrap() + offset.unwrap() <= (CHUNKS * MIB) as u64);
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.assert_holds(&ns.copy(SLOT, "primary"), (0..CHUNKS).zip(1..));
}

#[test]
#[ignore = "slow"]
fn a_migration_under_load_loses_no_write_and_can_delete_its_source() {
    let ns = replicating(1, "migration", json!({}), &[1]);
    let (load, copy) = (Load::start(&ns, "v"), ns.copy(SLOT, "standby"));
    ns.edit("volumes/v", json!({"size": "32Mi"}));
    ns.until("volumes/v", "/status/size", 32 * MIB);
    load.longest_pause();
    let ops = ns.start(
        "m",
        ["migration", "policy", "r"],
        json!({"deleteSource": true}),
    );
    ns.completes_as(&ops, "Succeeded");
    assert_eq!(ns.slot(SLOT)["state"], "cutover_done");
    ns.wait("volumes/v", Value::is_null);
    load.goes_on();
    println!("the client waited for at most {:?}", load.longest_pause());
    load.finish();
    ns.assert_holds(&copy, [(0, 1), (31, 0)]);
    for reason in ["Replicating", "MigrationCommitQueued", "CutoverPending"] {
        ns.until_event(reason);
    }

    let opt_out = json!({"metadata": {"annotations": null}});
    ns.api.patch(&format!("{}/v", ns.claims()), opt_out);
    ns.wait(&format!("replicationslots/{SLOT}"), Value::is_null);
    wait_until("the snapshots to go", || ns.list("snapshots").is_empty());
    ns.assert_holds(&copy, [(0, 1)]);
}

#[test]
#[ignore = "slow"]
fn a_cutover_that_is_called_off_leaves_the_source_serving() {
    let ns = replicating(0, "migration", json!({}), &[1]);
    let (mut single_path, copy) = (ns.connect("v"), ns.copy(SLOT, "standby"));
    let held = ns.start("held", ["migration", "volume", SLOT], json!({}));
    ns.until(
        &format!("volumes/{copy}"),
        "/status/allowedHosts/0",
        CLIENT_NQN,
    );
    assert_eq!(ns.slot(SLOT)["state"], "cutover_pending");

    let second = ns.start("second", ["failover", "target", "p"], json!({}));
    ns.until(
        &second,
        "/status/message",
        "it waits for the operation held",
    );
    assert_eq!(
        ns.get("replicationpolicies/r")["status"]["activeOpsRef"],
        "held"
    );
    assert_eq!(
        ns.get("replicationpairs/p")["status"]["activeOpsRef"],
        "second"
    );
    for ops in [second, held] {
        ns.delete(&ops);
        ns.wait(&ops, Value::is_null);
    }
    for lock in ["replicationpolicies/r", "replicationpairs/p"] {
        assert!(ns.get(lock)["status"]["activeOpsRef"].is_null());
    }
    assert_eq!(ns.slot(SLOT)["state"], "replicating");
    assert_fenced(&ns, &copy);
    single_path.write(MIB, &[7; BLOCK]).unwrap();
}

#[test]
#[ignore = "slow"]
fn a_backup_that_a_failover_overtakes_does_not_read_the_stale_copy() {
    let (ns, backup) = (
        replicating(0, "failover", json!({}), &[1]),
        "storagebackups/b",
    );
    let spec = json!({"clusterName": "s", "pvcRef": {"name": "v"}});
    ns.create("StorageBackup", "b", spec);
    ns.wait(backup, |it| it["status"]["lvolName"] == "v");
    ns.succeeds("over", ["failover", "volume", SLOT]);
    let settings = json!({"secondaryTarget": 1, "credentialsSecretRef": {"name": "none"}});
    ns.edit("storageclusters/s", json!({"backup": settings}));
    let message = &ns.until(backup, "/status/phase", "Failed")["status"]["message"];
    assert!(message.to_string().contains("switched"), "{message}");
}

#[test]
#[ignore = "slow"]
fn a_failback_may_go_to_a_third_cluster() {
    let ns = replicating(0, "failover", json!({}), &[1, 2]);
    let third = ns.add_other_cluster("u", &["host2"], json!({}));
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.write(&ns.copy(SLOT, "primary"), [(1, 3)]);
    let back = ns.start(
        "back",
        ["failback", "policy", "r"],
        json!({"sourceClusterID": third}),
    );
    ns.completes_as(&back, "Succeeded");
    let primary = ns.copy(SLOT, "primary");
    assert_eq!(ns.head(&primary), "host2");
    ns.assert_holds(&primary, [(0, 1), (1, 3)]);
    ns.wait("volumes/v", Value::is_null);
}

#[test]
#[ignore = "slow"]
fn every_switch_keeps_the_data_while_the_controller_dies_after_each_step() {
    let ns = PairedNamespace::new(1);
    ns.add_policy("r", "migration");
    ns.add_volume("v", json!({"encryption": true}));
    ns.write("v", [(0, 1)]);
    ns.with_dying_controller(
        || ns.add_claim("v", "", Some("r")),
        || ns.slot(SLOT)["state"] == "replicating",
    );
    let copy = ns.copy(SLOT, "standby");
    let switch = |action: &str| {
        let ops = format!("replicationops/{action}");
        ns.with_dying_controller(
            || drop(ns.start(action, [action, "policy", "r"], json!({}))),
            || ns.is_complete(&ops),
        );
        let status = ns.completes_as(&ops, "Succeeded");
        assert_eq!(status["results"][0]["status"], "succeeded");
    };

    ns.write("v", [(0, 2), (5, 3)]);
    switch("failover");
    assert_fenced(&ns, "v");
    ns.assert_holds(&copy, [(0, 1), (5, 0)]);
    ns.write(&copy, [(0, 4)]);
    let load = Load::start(&ns, &copy);
    switch("failback");
    assert_fenced(&ns, &copy);
    load.goes_on();
    switch("migration");
    assert_fenced(&ns, "v");
    load.finish();
    ns.assert_holds(&copy, [(0, 4)]);
    ns.assert_legs_equal(&copy);
}

#[test]
#[ignore = "slow"]
fn the_largest_volume_replicates_in_time_for_its_data() {
    const CHUNKS: usize = 256 << 20;
    let ns = PairedNamespace::new(0);
    for cluster in ["storageclusters/s", "storageclusters/t"] {
        let highest = json!({"criticalThreshold": {"provisionedCapacity": i32::MAX}});
        ns.edit(cluster, highest);
    }
    let ns = replicating_in(ns, "failover", json!({"size": CHUNKS * MIB}), &[1]);
    let (copy, first) = (ns.copy(SLOT, "standby"), ns.slot(SLOT));
    ns.write("v", [(CHUNKS / 2, 2), (CHUNKS - 1, 3)]);
    ns.edit("replicationpolicies/r", json!({"interval": "1s"}));
    ns.wait(&format!("replicationslots/{SLOT}"), |it| {
        it["status"]["lastReplicatedAt"] != first["lastReplicatedAt"]
    });
    ns.succeeds("over", ["failover", "volume", SLOT]);
    ns.assert_holds(&copy, [(0, 1), (1, 0), (CHUNKS / 2, 2), (CHUNKS - 1, 3)]);
}
