//! Snapshots, clones and reverts.

use std::fs;

use davit_tests::{Host, Initiator, MIB, Volume, assert_same, noise, wait_until};
use serde_json::{Value, json};

/// A volume `v1` whose snapshot `s1` holds noise 1, and which has noise 2 since.
fn with_snapshot() -> (Host, Volume) {
    let host = Host::start();
    host.add_node(&[("a.img", "128Mi")]);
    let volume = host.create("v1", "8Mi");
    let mut client = Initiator::connect(&volume);
    client.write(0, &noise(1, MIB)).unwrap();
    host.must("PUT /v1/volumes/v1/snapshots/s1", &json!({}));
    client.write_durably(0, &noise(2, MIB)).unwrap();
    (host, volume)
}

fn clone_spec() -> Value {
    json!({"size": "8Mi", "from": {"volume": "v1", "snapshot": "s1"}})
}

#[track_caller]
fn assert_holds(volume: &Volume, seed: u64) {
    assert_same(
        &Initiator::connect(volume).read(0, MIB).unwrap(),
        &noise(seed, MIB),
    );
}

#[test]
fn a_snapshot_outlives_its_volume_and_a_clone_its_snapshot() {
    let (mut host, volume) = with_snapshot();
    let snapshot = host.get("/v1/volumes/v1/snapshots/s1");
    assert_eq!(
        host.must("PUT /v1/volumes/v1/snapshots/s1", &json!({}))["uuid"],
        snapshot["uuid"]
    );
    assert_eq!(
        host.refused("PUT /v1/volumes/v1", &clone_spec()),
        "cannotChange"
    );
    assert_holds(&volume, 2);
    host.cli("volume delete v1");
    host.kill_all();
    host.start_agent();
    assert!(host.cli("snapshot list v1").contains("s1"));

    let mut small = clone_spec();
    small["size"] = json!("1Mi");
    assert_eq!(host.refused("PUT /v1/volumes/v2", &small), "cannotShrink");
    host.cli("volume create v2 --from v1/s1");
    host.create("v1", "8Mi");
    assert_eq!(
        host.refused("PUT /v1/volumes/v1/snapshots/s1", &json!({})),
        "foreignSnapshot"
    );
    host.cli("snapshot delete v1 s1");
    let clone = Volume(host.must("PUT /v1/volumes/v2", &clone_spec()));
    assert_eq!(clone.0["origin"], snapshot["uuid"]);
    assert_holds(&clone, 1);

    host.cli("volume delete v2");
    wait_until("the space to return", || {
        host.drives()[0]["free"] == host.drives()[0]["capacity"]
    });
}

#[test]
fn a_revert_needs_the_clients_gone() {
    let (host, volume) = with_snapshot();
    let revert = "POST /v1/volumes/v1/snapshots/s1/revert";
    let mut client = Initiator::connect(&volume);
    assert_eq!(host.refused(revert, &Value::Null), "volumeInUse");
    host.cli("volume resize v1 --size 16Mi");
    assert_eq!(client.size(), 16 * MIB);
    drop(client);
    wait_until("the client to be gone", || {
        host.call(revert, &Value::Null).0 == 200
    });
    assert_holds(&volume, 1);
}

#[test]
fn a_snapshot_holds_its_drive_and_is_lost_with_it() {
    let (mut host, _) = with_snapshot();
    host.cli("volume delete v1");
    host.add_node(&[("a.img", "128Mi"), ("b.img", "64Mi")]);
    let drive = host.get("/v1/snapshots")[0]["drive"].clone();
    let remove = format!("DELETE /v1/nodes/n1/drives/{}", drive.as_str().unwrap());
    assert_eq!(host.refused(&remove, &Value::Null), "driveNotEmpty");
    assert_eq!(
        host.refused("PUT /v1/nodes/n1", &host.spec(&[("b.img", "64Mi")])),
        "driveNotEmpty"
    );

    host.kill_all();
    fs::rename(host.path("a.img"), host.path("away")).unwrap();
    host.start_agent();
    assert_eq!(host.get("/v1/snapshots")[0]["status"], "lost");
    assert_eq!(
        host.refused("PUT /v1/volumes/v2", &clone_spec()),
        "volumeLost"
    );
    host.cli("snapshot delete v1 s1");
    fs::rename(host.path("away"), host.path("a.img")).unwrap();
    wait_until("the drive", || {
        host.drives()
            .as_array()
            .unwrap()
            .iter()
            .all(|it| it["status"] == "online")
    });
    assert_eq!(host.get("/v1/snapshots"), json!([]));
}

#[test]
fn a_chosen_uuid_is_taken_once_and_for_as_long_as_its_snapshots_last() {
    let host = Host::start();
    host.add_node(&[("a.img", "128Mi")]);
    let spec = |uuid| json!({"size": "8Mi", "uuid": uuid::Uuid::from_u128(uuid)});
    let volume = host.must("PUT /v1/volumes/v1", &spec(7));
    assert_eq!(volume["uuid"], spec(7)["uuid"]);
    host.must("PUT /v1/volumes/v1", &spec(7));
    assert_eq!(host.refused("PUT /v1/volumes/v1", &spec(8)), "cannotChange");
    assert_eq!(host.refused("PUT /v1/volumes/v2", &spec(7)), "invalidField");
    assert_eq!(host.refused("PUT /v1/volumes/v2", &spec(0)), "invalidField");

    host.cli("snapshot create v1 s1");
    host.cli("volume delete v1");
    assert_eq!(host.refused("PUT /v1/volumes/v2", &spec(7)), "invalidField");
    host.cli("snapshot delete v1 s1");
    host.must("PUT /v1/volumes/v2", &spec(7));
}
