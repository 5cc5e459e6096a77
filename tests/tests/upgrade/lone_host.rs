use std::fs;

use davit_tests::kubernetes::{CLIENT_NQN, Load, Multipath};
use davit_tests::spdk_tools::Client;
use davit_tests::{Host, Initiator, MIB, Volume, assert_same, noise, programs, wait_until};
use serde_json::{Value, json};

use crate::{assert_kept, select};

const SECRET: &str = "DHHC-1:00:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:";
const STORE: &str = "--store folder://backups --json";
/// Each of these has a client at work, a snapshot, a clone and a backup.
const BUSY: [&str; 2] = ["plain", "encrypted"];

/// The seeds of what the first MiB of a busy volume held at each time.
const AT_BACKUP: u64 = 1;
const AT_SNAPSHOT: u64 = 2;
const NOW: u64 = 3;

fn released_host() -> Host {
    let mut host = Host::released();
    fs::create_dir_all(host.path("share/backups")).unwrap();
    host.configure(&json!({"backupFolder": host.path("share")}));
    host.kill_agent();
    host.start_agent();
    host.add_node(&[("a.img", "256Mi"), ("b.img", "256Mi")]);
    host
}

fn write(volume: &Volume, seed: u64) {
    let mut client = Initiator::connect(volume);
    client.write_durably(0, &noise(seed, MIB)).unwrap();
}

#[track_caller]
fn assert_holds(host: &Host, volume: &str, seed: u64) {
    let mut client = Initiator::connect(&Volume(host.volume(volume)));
    assert_same(&client.read(0, MIB).unwrap(), &noise(seed, MIB));
}

/// Gives the backup's id.
fn back_up(host: &Host, volume: &str) -> String {
    let answer = host.cli(&format!("backup create {volume} {STORE}"));
    let backup: Value = serde_json::from_str(&answer).unwrap();
    backup["id"].as_str().unwrap().to_owned()
}

/// Runs a command that makes the volume `copy`, and checks and deletes that.
#[track_caller]
fn assert_copy_holds(host: &Host, command: &str, seed: u64) {
    host.cli(command);
    assert_holds(host, "copy", seed);
    host.cli("volume delete copy --force");
}

/// Gives the ids of the backups.
fn populate(host: &Host) -> [String; 2] {
    host.must("PUT /v1/pools/p", &json!({"capacityLimit": "1Gi"}));
    let warning = json!({"warningThreshold": {"capacity": 71}});
    host.must("PUT /v1/thresholds", &warning);
    host.must("PUT /v1/nodes/n1/comment", &json!({"text": "rack 4"}));

    let guarded = host.create("guarded", "8Mi");
    write(&guarded, NOW);
    let access = json!({"size": "8Mi", "allowedHosts": [CLIENT_NQN], "dhchap": {"host": SECRET}});
    host.must("PUT /v1/volumes/guarded", &access);

    BUSY.map(|name| {
        let spec = json!({
            "size": "16Mi", "pool": "p", "encryption": name == "encrypted", "qos": {"iops": 50_000},
        });
        let volume = Volume(host.must(&format!("PUT /v1/volumes/{name}"), &spec));
        write(&volume, AT_BACKUP);
        let backup = back_up(host, name);
        write(&volume, AT_SNAPSHOT);
        host.cli(&format!("snapshot create {name} s"));
        host.cli(&format!("volume create {name}-clone --from {name}/s"));
        write(&volume, NOW);
        backup
    })
}

fn stored_objects(host: &Host) -> Vec<Value> {
    let list = |path, key, fields| select(host.get(path).as_array().unwrap(), key, fields);
    let of_volumes = [
        "/uuid",
        "/nqn",
        "/size",
        "/status",
        "/created",
        "/connections",
        "/encryption",
        "/pool",
        "/qos",
        "/allowedHosts",
        "/authentication",
    ];
    vec![
        list("/v1/nodes", "/name", &["/uuid", "/comment", "/status"]),
        list("/v1/nodes/n1/drives", "/id", &["/size", "/status"]),
        list("/v1/pools", "/name", &["/capacityLimit"]),
        list("/v1/volumes", "/name", &of_volumes),
        list("/v1/snapshots", "/uuid", &["/name", "/size", "/created"]),
    ]
}

#[track_caller]
fn assert_all_opens(host: &Host, backups: &[String]) {
    let warning = &host.get("/v1/thresholds")["warningThreshold"];
    assert_eq!(warning["capacity"], 71);
    for (name, backup) in BUSY.into_iter().zip(backups) {
        assert_holds(host, name, NOW);
        assert_holds(host, &format!("{name}-clone"), AT_SNAPSHOT);
        let clone = format!("volume create copy --from {name}/s");
        assert_copy_holds(host, &clone, AT_SNAPSHOT);
        let restore = format!("backup restore {backup} --as copy {STORE}");
        assert_copy_holds(host, &restore, AT_BACKUP);
    }
    let guarded = Volume(host.volume("guarded"));
    assert!(Initiator::connect_as(&guarded, CLIENT_NQN).is_err());
    let found = Client::with_secret(&guarded, CLIENT_NQN, SECRET).read(0, MIB);
    assert_same(&found, &noise(NOW, MIB));
}

#[test]
fn a_host_keeps_everything_through_a_new_agent_and_then_a_new_sidecar() {
    let mut host = released_host();
    let backups = populate(&host);
    let loads = BUSY.map(|name| Load::through(Multipath::to(&Volume(host.volume(name)))));
    let before = stored_objects(&host);
    let assert_intact = |host: &Host| {
        loads.iter().for_each(Load::goes_on);
        wait_until("the volumes", || {
            let volumes = host.get("/v1/volumes");
            (volumes.as_array().unwrap().iter()).all(|it| it["status"] == "online")
        });
        assert_kept(&before, &stored_objects(host));
        assert_all_opens(host, &backups);
    };
    let build = |host: &Host| host.get("/v1/nodes/n1")["sidecar"]["build"].take();
    let (pid, released) = (host.sidecar_pid(), build(&host));
    assert!(released.is_string());

    // The new agent works with the released sidecar, and can start that again.
    host.install(&programs());
    assert_eq!(host.sidecar_pid(), pid);
    assert_intact(&host);
    host.crash_sidecar();
    assert_eq!(build(&host), released);
    assert_intact(&host);

    host.cli("node upgrade n1");
    let upgraded = build(&host);
    assert_ne!(upgraded, released);
    host.cli(&format!("keys export {}", host.path("keys.json").display()));
    assert_intact(&host);

    // The released sidecar cannot read the drives any more.
    let rollback = host.davit(&["node", "rollback", "n1"]).output().unwrap();
    assert!(!rollback.status.success());
    assert_eq!(build(&host), upgraded);
    assert_intact(&host);

    // New backups share objects with those of the release.
    for name in BUSY {
        let restore = format!("backup restore {} --as copy {STORE}", back_up(&host, name));
        assert_copy_holds(&host, &restore, NOW);
    }

    host.kill_all();
    host.start_agent();
    assert_intact(&host);
    loads.into_iter().for_each(Load::finish);
}
