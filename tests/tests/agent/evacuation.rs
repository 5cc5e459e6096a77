//! Emptying a drive while its volumes are in use.

use davit_tests::{BLOCK, Host, Initiator, MIB, Volume, assert_same, noise, wait_for, wait_until};
use serde_json::{Value, json};

/// Returns the request that evacuates the drive of the volume, which holds noise 1.
fn with_data(size: usize, other_drive: &str) -> (Host, Volume, String) {
    let host = Host::start();
    host.add_node(&[("a.img", "1Gi")]);
    let volume = host.create("v1", "512Mi");
    Initiator::connect(&volume)
        .write(0, &noise(1, size))
        .unwrap();
    host.add_node(&[("a.img", "1Gi"), ("b.img", other_drive)]);
    let drive = volume.0["drive"].as_str().unwrap();
    let request = format!("DELETE /v1/nodes/n1/drives/{drive}?evacuate=true");
    (host, volume, request)
}

/// Returns the path of the task once it has copied something.
fn start(host: &Host, request: &str) -> String {
    let task = host.must(&format!("{request}&wait=false"), &Value::Null);
    let path = format!("/v1/tasks/{}", task["id"].as_str().unwrap());
    wait_until("progress", || {
        host.get(&path)["progress"]["done"].as_u64() > Some(0)
    });
    path
}

fn drive_count(host: &Host) -> usize {
    host.drives().as_array().unwrap().len()
}

#[test]
fn volumes_and_snapshots_move_under_a_client() {
    let (host, volume, request) = with_data(16 * MIB, "128Mi");
    host.cli("snapshot create v1 s1");
    let mut client = Initiator::connect(&volume);
    let mut last = 0;
    std::thread::scope(|scope| {
        let evacuation = scope.spawn(|| host.must(&request, &Value::Null));
        while last == 0 || !evacuation.is_finished() {
            last += 1;
            client.write(0, &noise(last, BLOCK)).unwrap();
        }
    });
    assert_eq!(drive_count(&host), 1);
    host.crash_sidecar();
    assert_same(
        &Initiator::connect(&volume).read(0, BLOCK).unwrap(),
        &noise(last, BLOCK),
    );
    host.cli("volume create v2 --from v1/s1");
    let clone = Volume(host.volume("v2"));
    assert_same(
        &Initiator::connect(&clone).read(0, 16 * MIB).unwrap(),
        &noise(1, 16 * MIB),
    );
}

#[test]
fn an_evacuation_without_room_is_refused() {
    let (host, volume, request) = with_data(40 * MIB, "32Mi");
    assert_eq!(host.refused(&request, &Value::Null), "noCapacity");
    assert_eq!(host.create("v2", "1Mi").0["drive"], volume.0["drive"]);
}

#[test]
fn an_evacuation_can_be_cancelled_and_outlives_its_agent() {
    let (mut host, volume, request) = with_data(512 * MIB, "1Gi");
    let task = start(&host, &request);
    assert_eq!(
        host.must(&format!("DELETE {task}"), &Value::Null)["status"],
        "cancelled"
    );
    assert_eq!(host.volume("v1")["drive"], volume.0["drive"]);

    start(&host, &request);
    host.cli("node freeze n1");
    host.kill_agent();
    host.start_agent();
    let tasks = host.get("/v1/tasks");
    assert_eq!(
        tasks.as_array().unwrap().last().unwrap()["status"],
        "pending"
    );
    host.cli("node thaw n1");
    let resumed = wait_for("the resumed task to end", || {
        host.get("/v1/tasks")
            .as_array()?
            .iter()
            .rfind(|task| task["operation"] == "evacuateDrive")
            .filter(|task| !task["finishedMs"].is_null())
            .cloned()
    });
    assert_eq!(
        [&resumed["operation"], &resumed["status"]],
        [&json!("evacuateDrive"), &json!("succeeded")]
    );
    assert_eq!(drive_count(&host), 1);
    assert_same(
        &Initiator::connect(&volume).read(0, 512 * MIB).unwrap(),
        &noise(1, 512 * MIB),
    );
}
