//! A drive that stops answering.

use davit_tests::{BLOCK, Host, Initiator, MIB, VolatileDrive, noise, wait_until};
use serde_json::{Value, json};
use uuid::Uuid;

/// The record of a mirror whose head is on `node`, and whose other leg never answers.
fn mirror(node: &Value, epoch: u64, other: &str) -> Value {
    let (head, absent) = (&node["uuid"], Uuid::from_u128(1));
    let legs = json!([
        {"node": head, "seat": 0, "state": "InSync"},
        {"node": absent, "seat": 1, "state": other},
    ]);
    json!({
        "record": {"epoch": epoch, "head": head, "size": 64 * MIB, "legs": legs, "snapshots": []},
        "peers": {},
    })
}

#[test]
fn a_mirror_fails_over_while_another_drive_hangs() {
    let (drive, host) = (VolatileDrive::new(64 * MIB), Host::start());
    let mut spec = drive.spec(&host);
    host.must("PUT /v1/nodes/n1", &spec);
    host.create("stuck", "8Mi");
    let sound = json!({"path": host.path("a.img"), "size": "256Mi"});
    spec["deviceFiles"].as_array_mut().unwrap().push(sound);
    let node = host.must("PUT /v1/nodes/n1", &spec);
    let volume = host.create("m", "64Mi");
    assert_ne!(volume.0["drive"], host.volume("stuck")["drive"]);
    let serves = |epoch: u64| {
        let mirror = &host.volume("m")["mirror"];
        mirror["record"]["epoch"] == epoch && mirror["serving"] == true
    };
    host.must("POST /v1/volumes/m/introduction", &Value::Null);
    host.must("PUT /v1/volumes/m/mirror", &mirror(&node, 2, "Out"));
    wait_until("the mirror to serve", || serves(2));
    let mut client = Initiator::connect(&volume);
    wait_until("a write", || client.write(0, &noise(1, BLOCK)).is_ok());

    let hang = drive.hang();
    let task = host.must("PUT /v1/volumes/stuck/snapshots/s?wait=false", &json!({}));
    let status =
        || host.get(&format!("/v1/tasks/{}", task["id"].as_str().unwrap()))["status"].clone();
    wait_until("the snapshot to begin", || status() == "running");
    host.must("PUT /v1/volumes/m/mirror", &mirror(&node, 3, "Out"));
    wait_until("the new record", || serves(3));
    // The first write to a region marks it on every drive.
    wait_until("a write", || {
        client.write(32 * MIB, &noise(2, BLOCK)).is_ok()
    });
    assert_eq!(status(), "running");

    wait_until("the drive to be given up", || status() == "failed");
    wait_until("its volume to be lost", || {
        host.volume("stuck")["status"] == "lost"
    });
    host.create("new", "8Mi");
    drop(hang);
    wait_until("the drive to return", || {
        host.volume("stuck")["status"] == "online"
    });
}
