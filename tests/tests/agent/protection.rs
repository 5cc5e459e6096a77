//! Data and protection go only when someone asks for just that.

use std::{fs, thread};

use davit_tests::spdk_tools::Client;
use davit_tests::{BLOCK, Host, Initiator, Volume, noise};
use serde_json::{Value, json};
use uuid::Uuid;

pub const FRIEND: &str = "nqn.2026-01.com.example:friend";
const OTHER: &str = "nqn.2026-01.com.example:other";
pub const SECRET: &str = "DHHC-1:00:AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQHMnzFi:";
pub const SECOND_SECRET: &str = "DHHC-1:00:AgICAgICAgICAgICAgICAgICAgICAgICAgICAgICAgJvwX3v:";

fn closed_volume(host: &Host) -> Volume {
    let spec = json!({
        "size": "8Mi", "allowedHosts": [FRIEND], "accessMode": "oneReader", "dhchap": {"host": SECRET},
    });
    Volume(host.must("PUT /v1/volumes/v", &spec))
}

fn access(volume: &Value) -> Value {
    json!([
        volume["allowedHosts"],
        volume["accessMode"],
        volume["authentication"]
    ])
}

/// The code of the problem that a command ends with.
#[track_caller]
fn cli_refusal(host: &Host, line: &str) -> Value {
    let mut command = host.davit(&line.split(' ').collect::<Vec<_>>());
    let output = command.arg("--json").output().unwrap();
    assert!(!output.status.success(), "{line}");
    serde_json::from_slice::<Value>(&output.stderr).unwrap()["code"].clone()
}

#[test]
fn a_put_keeps_the_protection_that_it_leaves_out() {
    let host = Host::with_node("128Mi");
    let volume = closed_volume(&host);
    let standby = json!({"standby": true, "spareIds": false});
    for spec in [
        json!({"size": "16Mi"}),
        json!({"size": "16Mi", "allowedHosts": null, "accessMode": null, "dhchap": null}),
        json!({"size": "16Mi", "allowedHosts": [FRIEND], "replica": standby}),
    ] {
        let answer = host.must("PUT /v1/volumes/v", &spec);
        assert_eq!(access(&answer), access(&volume.0));
        assert!(Initiator::connect_as(&volume, FRIEND).is_err());
    }
    assert_eq!(host.create("v", "16Mi").0["replica"], standby);

    let opened = json!({"size": "16Mi", "dhchap": false, "replica": {}});
    let answer = host.must("PUT /v1/volumes/v", &opened);
    assert_eq!(access(&answer), json!([[FRIEND], "oneReader", "none"]));
    let mut client = Initiator::connect_as(&volume, FRIEND).unwrap();
    client.read(0, BLOCK).unwrap();
    assert!(client.write(0, &noise(1, BLOCK)).is_err());
}

#[test]
fn a_clone_starts_as_closed_as_its_origin_is_or_last_was() {
    let host = Host::with_node("128Mi");
    host.create("v", "8Mi");
    host.cli("snapshot create v s");
    let origin = closed_volume(&host);
    host.cli("volume create c1 --from v/s");
    host.cli("volume delete v");
    host.crash_sidecar();
    host.cli("volume create c2 --from v/s");
    for name in ["c1", "c2"] {
        let clone = Volume(host.volume(name));
        assert_eq!(access(&clone.0), access(&origin.0));
        assert!(Initiator::connect_as(&clone, FRIEND).is_err());
    }
    let clone = Volume(host.volume("c2"));
    assert_eq!(
        Client::with_secret(&clone, FRIEND, SECRET).read(0, BLOCK),
        [0; BLOCK]
    );

    let two_hosts =
        format!("volume create c3 --from v/s --allow-host {FRIEND} --allow-host {OTHER}");
    assert_eq!(cli_refusal(&host, &two_hosts), "invalidField");
    host.cli(&format!(
        "{two_hosts} --access-mode many-writers --no-secrets"
    ));
    let mut client = Initiator::connect_as(&Volume(host.volume("c3")), OTHER).unwrap();
    client.write(0, &noise(1, BLOCK)).unwrap();
}

#[test]
fn a_create_changes_nothing_that_exists() {
    let host = Host::with_node("128Mi");
    for (name, secret) in [("one", SECRET), ("two", SECOND_SECRET)] {
        fs::write(host.path(name), secret).unwrap();
    }
    let create = |secret| {
        format!(
            "volume create v --size 8Mi --allow-host {FRIEND} --iops 500 --pool p --host-secret-file {}",
            host.path(secret).display()
        )
    };
    for line in ["pool create p --capacity-limit 1Gi", &create("one")] {
        host.cli(line);
        host.cli(line);
    }
    let before = (host.volume("v"), host.get("/v1/pools/p"));
    for line in [
        "pool create p",
        "volume create v --size 8Mi",
        &create("two"),
        &create("one").replace("8Mi", "9Mi"),
        &create("one").replace("8Mi", "7Mi"),
        &create("one").replace(FRIEND, OTHER),
    ] {
        assert_eq!(cli_refusal(&host, line), "nameExists", "{line}");
    }
    assert_eq!((host.volume("v"), host.get("/v1/pools/p")), before);
}

#[test]
fn a_snapshots_name_can_be_repeated_only_while_the_volume_is_as_it_was() {
    let host = Host::with_node("128Mi");
    let volume = host.create("v", "8Mi");
    let write = |seed| {
        Initiator::connect(&volume)
            .write(0, &noise(seed, BLOCK))
            .unwrap()
    };
    write(1);
    host.cli("snapshot create v s1");
    host.cli("snapshot create v s1");
    write(2);
    assert_eq!(cli_refusal(&host, "snapshot create v s1"), "nameExists");
    host.cli("snapshot create v s2");
    host.cli("snapshot revert v s1 --force");
    assert_eq!(cli_refusal(&host, "snapshot create v s2"), "nameExists");
    assert_eq!(host.get("/v1/snapshots").as_array().unwrap().len(), 2);
}

#[test]
fn set_changes_only_what_it_names() {
    let host = Host::with_node("128Mi");
    let before = closed_volume(&host).0;
    host.cli("pool create p --capacity-limit 1Gi --iops 900");
    host.cli("pool set p --max-volume-size 64Mi");
    let pool = host.get("/v1/pools/p");
    assert_eq!(
        json!([
            pool["capacityLimit"],
            pool["logicalVolumeMaxSize"],
            pool["qos"]["iops"]
        ]),
        json!([1 << 30, 64 << 20, 900])
    );
    assert_eq!(cli_refusal(&host, "pool set absent --iops 1"), "notFound");

    host.cli("volume set v --iops 500 --pool p");
    host.cli("volume set v --throughput 1Mi");
    let volume = host.volume("v");
    assert_eq!(access(&volume), access(&before));
    let qos = &volume["qos"];
    assert_eq!(
        json!([qos["iops"], qos["throughput"]["readWrite"], volume["pool"]]),
        json!([500, 1 << 20, "p"])
    );
    assert_eq!(cli_refusal(&host, "volume set v --size 65Mi"), "poolLimit");
    host.cli("volume set v --no-pool --no-secrets");
    let volume = host.volume("v");
    assert_eq!(
        json!([volume["pool"], volume["authentication"]]),
        json!([null, "none"])
    );

    host.cli("thresholds set --critical 90");
    host.cli("thresholds set --warning 80");
    assert_eq!(
        host.get("/v1/thresholds")["criticalThreshold"]["capacity"],
        90
    );
}

#[test]
fn a_volume_with_a_client_is_deleted_only_by_force() {
    let host = Host::with_node("128Mi");
    let mut client = Initiator::connect(&host.create("v", "8Mi"));
    let data = noise(1, BLOCK);
    client.write(0, &data).unwrap();
    assert_eq!(cli_refusal(&host, "volume delete v"), "volumeInUse");
    assert_eq!(client.read(0, BLOCK).unwrap(), data);
    host.cli("volume delete v --force");
    assert!(client.read(0, BLOCK).is_err());
    assert_eq!(host.get("/v1/volumes"), json!([]));
}

#[test]
fn of_two_creates_with_one_uuid_only_one_succeeds() {
    let host = Host::with_node("128Mi");
    let mut spec = host.spec(&[("b.img", "128Mi")]);
    spec["nvmfPort"] = davit_tests::unused_port().into();
    host.must("PUT /v1/nodes/n2", &spec);
    for round in 1..=20 {
        let uuid = Uuid::from_u128(round);
        let create = |node: &str| {
            let spec = json!({"size": "1Mi", "node": node, "uuid": uuid});
            host.call(&format!("PUT /v1/volumes/{node}-{round}"), &spec)
                .0
        };
        let mut statuses = thread::scope(|scope| {
            let calls = ["n1", "n2"].map(|node| scope.spawn(move || create(node)));
            calls.map(|call| call.join().unwrap())
        });
        statuses.sort_unstable();
        assert_eq!(statuses, [200, 422]);
    }
    let uuid = Uuid::from_u128(99);
    host.create(&uuid.to_string(), "1Mi");
    let same_name = json!({"size": "1Mi", "uuid": uuid});
    assert_eq!(
        host.refused("PUT /v1/volumes/v", &same_name),
        "invalidField"
    );
}
