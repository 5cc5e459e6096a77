//! Drives that come, go and belong to others.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::process::Command;

use davit_tests::spdk_tools::Client;
use davit_tests::{Host, Initiator, MIB, Volume, assert_same, noise, run, wait_until};
use serde_json::{Value, json};

const DRIVES: [(&str, &str); 2] = [("a.img", "64Mi"), ("b.img", "64Mi")];

/// A node with a written volume on each drive, and the path of the second one's drive.
fn two_volumes(host: &Host) -> (Volume, Volume, String) {
    host.add_node(&DRIVES);
    let [first, second] = [("first", 1), ("second", 2)].map(|(name, seed)| {
        let volume = host.create(name, "8Mi");
        Initiator::connect(&volume)
            .write(0, &noise(seed, 4 * MIB))
            .unwrap();
        volume
    });
    assert_ne!(
        first.0["drive"], second.0["drive"],
        "the emptier drive gets the volume"
    );
    let drives = host.drives();
    let drive = drives
        .as_array()
        .unwrap()
        .iter()
        .find(|drive| drive["id"] == second.0["drive"]);
    (
        first,
        second,
        drive.unwrap()["path"].as_str().unwrap().to_owned(),
    )
}

#[test]
fn a_missing_drive_loses_only_its_own_volumes_until_it_returns() {
    let host = Host::start();
    let (first, second, path) = two_volumes(&host);
    fs::rename(&path, host.path("elsewhere")).unwrap();
    host.crash_sidecar();

    assert_eq!(host.volume("second")["status"], "lost");
    assert_same(&Client::new(&first).read(0, 4 * MIB), &noise(1, 4 * MIB));
    assert_eq!(
        host.refused("PUT /v1/volumes/second", &json!({"size": "8Mi"})),
        "volumeLost"
    );
    host.add_node(&DRIVES);
    assert!(
        !fs::exists(&path).unwrap(),
        "a missing file is never made again"
    );

    fs::rename(host.path("elsewhere"), &path).unwrap();
    wait_until("the volume to return", || {
        host.volume("second")["status"] == "online"
    });
    assert_same(&Client::new(&second).read(0, 4 * MIB), &noise(2, 4 * MIB));
}

#[test]
fn a_lost_volume_that_was_deleted_stays_deleted() {
    let host = Host::start();
    let (_, _, path) = two_volumes(&host);
    fs::rename(&path, host.path("elsewhere")).unwrap();
    host.crash_sidecar();
    host.must("DELETE /v1/volumes/second", &Value::Null);

    fs::rename(host.path("elsewhere"), &path).unwrap();
    wait_until("the drive", || {
        host.drives()
            .as_array()
            .unwrap()
            .iter()
            .all(|drive| drive["status"] == "online")
    });
    assert_eq!(
        host.refused("GET /v1/volumes/second", &Value::Null),
        "notFound"
    );
    wait_until("its space", || {
        let is_empty = |drive: &Value| drive["free"] == drive["capacity"];
        host.drives().as_array().unwrap().iter().any(is_empty)
    });
}

#[test]
fn a_file_that_is_deleted_under_the_node_stops_taking_writes() {
    let host = Host::start();
    let (first, second, path) = two_volumes(&host);
    let (mut first, mut second) = (Initiator::connect(&first), Initiator::connect(&second));
    fs::remove_file(path).unwrap();
    wait_until("the loss", || host.volume("second")["status"] == "lost");
    assert!(second.write(0, &noise(3, MIB)).is_err());
    assert_same(&first.read(0, MIB).unwrap(), &noise(1, MIB));
}

#[test]
fn the_journal_and_one_copy_of_the_label_can_be_lost() {
    for label_slot in [0, 4096] {
        let mut host = Host::start();
        let (_, second, path) = two_volumes(&host);
        host.kill_all();
        let drive = fs::File::options().write(true).open(path).unwrap();
        drive.write_all_at(&noise(9, 2 * MIB), 61 << 20).unwrap();
        drive
            .write_all_at(&noise(9, 4096), (1 << 20) + label_slot)
            .unwrap();

        host.start_agent();
        assert_eq!(host.volume("second")["status"], "online");
        assert_same(
            &Initiator::connect(&second).read(0, MIB).unwrap(),
            &noise(2, MIB),
        );
    }
}

#[test]
fn sgdisk_accepts_the_partition_table_of_a_file() {
    let host = Host::start();
    host.add_node(&[("a.img", "1G")]);
    let report = run(Command::new("sgdisk")
        .args(["-v", "-p"])
        .arg(host.path("a.img")));
    assert!(
        report.contains("No problems found") && !report.contains("Caution"),
        "{report}"
    );
    assert!(
        report.contains(" data") && report.contains(" journal"),
        "{report}"
    );
}

#[test]
fn another_node_gets_neither_a_held_drive_nor_a_port_in_use() {
    let (host, other) = (Host::start(), Host::start());
    host.add_node(&DRIVES[..1]);
    let held = host.path("a.img");
    let held = other.spec(&[(held.to_str().unwrap(), "64Mi")]);
    assert_eq!(host.refused("PUT /v1/nodes/n2", &held), "driveInUse");
    assert_eq!(other.refused("PUT /v1/nodes/n2", &held), "driveInUse");

    let _occupant = TcpListener::bind(("127.0.0.1", other.port)).unwrap();
    assert_eq!(
        other.refused("PUT /v1/nodes/n2", &other.spec(&DRIVES)),
        "portInUse"
    );
    assert_eq!(other.get("/v1/nodes"), json!([]));
    assert!(!other.path("a.img").exists());
}

#[test]
fn a_removed_node_keeps_its_data_unless_told_to_wipe_it() {
    let host = Host::start();
    let (first, _, _) = two_volumes(&host);
    host.must("DELETE /v1/nodes/n1", &Value::Null);
    assert_eq!(host.get("/v1/volumes"), json!([]));

    let mut spec = host.spec(&DRIVES);
    spec["terminationPolicy"] = "WipeOut".into();
    host.must("PUT /v1/nodes/n1", &spec);
    assert_same(
        &Initiator::connect(&first).read(0, MIB).unwrap(),
        &noise(1, MIB),
    );

    host.must("DELETE /v1/nodes/n1", &Value::Null);
    host.add_node(&DRIVES);
    assert_eq!(host.get("/v1/volumes"), json!([]));
}

#[test]
fn an_enlarged_drive_gives_its_room_while_it_is_in_use() {
    let host = Host::start();
    host.add_node(&DRIVES[..1]);
    let volume = host.create("v", "1Gi");
    let (mut client, mut data) = (Initiator::connect(&volume), Vec::new());
    let drive = fs::File::options().write(true).open(host.path("a.img"));
    let drive = drive.unwrap();
    let capacity = || host.drives()[0]["capacity"].as_u64().unwrap();
    for size in [96 << 20, 128 << 20] {
        let before = capacity();
        drive.set_len(size).unwrap();
        wait_until("the room", || capacity() >= before + (30 << 20));
        assert_eq!(host.drives()[0]["size"], size);
        let free = host.drives()[0]["free"].as_u64().unwrap();
        let more = noise(size, usize::try_from(free).unwrap() - MIB);
        client.write(data.len(), &more).unwrap();
        data.extend(more);
    }

    host.crash_sidecar();
    let found = Initiator::connect(&volume).read(0, data.len()).unwrap();
    assert_same(&found, &data);
    let mut sgdisk = Command::new("sgdisk");
    let report = run(sgdisk.args(["-v", "-p"]).arg(host.path("a.img")));
    let is_sound = report.contains("No problems found") && !report.contains("Caution");
    assert!(is_sound && report.contains(" extension"), "{report}");
    // The spec still has the first size.
    host.add_node(&DRIVES[..1]);
}
