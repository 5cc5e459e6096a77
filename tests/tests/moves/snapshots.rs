//! Snapshots whose volume has been deleted.

use davit_tests::kubernetes::{HOSTS, Multipath, Namespace, agent, cluster, in_sync};
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

const NAMES: [&str; 2] = ["first", "second"];

/// The second snapshot differs from the first in one MiB.
fn content(snapshot: &str) -> Vec<u8> {
    let mut data = noise(1, 8 * MIB);
    if snapshot == "second" {
        data[..MIB].copy_from_slice(&noise(2, MIB));
    }
    data
}

/// Of an encrypted volume with its head on host1. Gives the hosts that have them.
fn leave_snapshots(ns: &Namespace) -> Vec<String> {
    let placement = json!({"preferredNode": ns.uuid_of("host1")});
    let status = ns.add_volume("v", json!({"encryption": true, "placement": placement}));
    let mut client = Multipath::new(ns, "v");
    for (name, length) in NAMES.into_iter().zip([8 * MIB, MIB]) {
        client.run(|it| {
            it.write(0, &content(name)[..length])
                .and_then(|()| it.flush())
        });
        ns.create("Snapshot", name, json!({"volume": "v"}));
        ns.until_reason(&format!("snapshots/{name}"), "Ready", "Ready");
    }
    drop(client);
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);
    in_sync(&status).into_iter().map(str::to_owned).collect()
}

/// Waits until just these hosts have them, and reads both through clones that the last one serves.
#[track_caller]
fn assert_on(ns: &Namespace, hosts: &[&str]) {
    let mut sorted = hosts.to_vec();
    sorted.sort_unstable();
    let reader = hosts.last().unwrap();
    for name in NAMES {
        ns.wait(&format!("snapshots/{name}"), |it| {
            in_sync(&it["status"]) == sorted && it["status"]["arriving"].is_null()
        });
    }
    assert_eq!(agent(reader, "GET", "/v1/volumes"), json!([]));
    let copies = agent(reader, "GET", "/v1/snapshots");
    let used = copies
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["used"].as_u64().unwrap());
    assert_eq!(
        used.sum::<u64>(),
        9 << 20,
        "they share what is equal: {copies}"
    );
    for name in NAMES {
        let placement = json!({"node": ns.uuid_of(reader)});
        let clone = ns.add_volume(
            name,
            json!({"from": {"snapshot": name}, "placement": placement}),
        );
        assert_eq!(clone["encryption"], true);
        let found = Multipath::new(ns, name).run(|it| it.read(0, 8 * MIB));
        assert_same(&found, &content(name));
        ns.delete(&format!("volumes/{name}"));
        ns.wait(&format!("volumes/{name}"), Value::is_null);
    }
}

#[test]
#[ignore = "slow"]
fn their_last_copies_move_off_a_node_that_is_removed_while_the_controller_dies() {
    let ns = Namespace::on(&HOSTS[..2]);
    leave_snapshots(&ns);
    let removal = json!({"action": "remove", "storageNodeRef": ns.node_name("host1")});
    ns.with_dying_controller(
        || drop(ns.create("StorageNodeOps", "o", removal)),
        || ns.has_ended("storagenodeops/o"),
    );
    ns.ends_as("storagenodeops/o", "Succeeded");
    assert_on(&ns, &["host2"]);
    for name in NAMES {
        ns.delete(&format!("snapshots/{name}"));
    }
    wait_until("their copies to go", || {
        agent("host2", "GET", "/v1/snapshots") == json!([])
    });
}

#[test]
#[ignore = "slow"]
fn their_last_copies_move_off_a_node_that_migrates_without_its_drives() {
    let ns = Namespace::on(&HOSTS[..2]);
    leave_snapshots(&ns);
    let node = ns.node_name("host1");
    let migration =
        json!({"action": "migrate", "storageNodeRef": node, "targetWorkerNode": "host3"});
    ns.create("StorageNodeOps", "o", migration);
    ns.ends_as("storagenodeops/o", "Succeeded");
    assert_on(&ns, &["host2"]);
}

#[test]
#[ignore = "slow"]
fn they_are_rebuilt_on_a_replaced_drive() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    leave_snapshots(&ns);
    ns.lose_drive("host2");
    ns.until_reason("snapshots/first", "Redundant", "LegOut");
    ns.replace_drive("host2");
    assert_on(&ns, &HOSTS[..2]);
}

#[test]
#[ignore = "slow"]
fn they_are_rebuilt_when_a_host_stays_away_and_trimmed_when_it_returns() {
    let ns = Namespace::with(
        json!({"stripe": {"parityChunks": 1}, "rebuildAfter": "2s"}),
        json!({"workerNodes": HOSTS}),
    );
    let hosts = leave_snapshots(&ns);
    let spare = HOSTS
        .into_iter()
        .find(|it| !hosts.iter().any(|host| host == it));
    cluster(&["kill", "host1"]);
    assert_on(&ns, &[&hosts[1], spare.unwrap()]);
    cluster(&["start", "host1"]);
    wait_until("two copies of each", || {
        let count = |host| {
            agent(host, "GET", "/v1/snapshots")
                .as_array()
                .unwrap()
                .len()
        };
        HOSTS.map(count).iter().sum::<usize>() == 4
    });
}
