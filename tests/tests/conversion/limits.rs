//! Drives that release 0.1.0 has taken to its limits, and upgrades that fail.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use davit_tests::{BLOCK, CAPACITY_EXCEEDED, Host, Initiator, MIB, Volume};
use davit_tests::{assert_same, noise, programs, wait_until};
use serde_json::{Value, json};

fn assert_holds(host: &Host, volume: &str, data: &[u8]) {
    let mut client = Initiator::connect(&Volume(host.volume(volume)));
    assert_same(&client.read(0, data.len()).unwrap(), data);
    client.disconnect();
}

fn upgrade(host: &mut Host) {
    host.install(&programs());
    host.cli("node upgrade n1");
}

#[test]
fn a_full_drive_converts_and_can_be_overwritten_trimmed_and_emptied() {
    let mut host = Host::released();
    host.add_node(&[("a.img", "256Mi")]);
    let free = host.drives()[0]["free"].as_u64().unwrap() as usize;
    let (volume, mut data) = (host.create("v", "1Gi"), noise(1, free));
    let mut client = Initiator::connect(&volume);
    client.write(0, &data).unwrap();
    assert_eq!(client.write(free, &[1; BLOCK]), Err(CAPACITY_EXCEEDED));
    client.disconnect();

    upgrade(&mut host);
    assert_holds(&host, "v", &data);
    let mut client = Initiator::connect(&volume);
    data[..8 * MIB].copy_from_slice(&noise(2, 8 * MIB));
    client.write(0, &data[..8 * MIB]).unwrap();
    client.trim(&[(9 * MIB + BLOCK, 32 * MIB)]).unwrap();
    data[9 * MIB + BLOCK..][..32 * MIB].fill(0);
    data.extend(noise(3, MIB));
    wait_until("room", || client.write(free, &data[free..]).is_ok());
    client.disconnect();
    host.crash_sidecar();
    assert_holds(&host, "v", &data);

    let problem = host.call("POST /v1/nodes/n1/rollback", &Value::Null).1;
    assert!(problem.to_string().contains("format 2"), "{problem}");
    host.cli("volume delete v");
    wait_until("all space", || {
        let drive = &host.drives()[0];
        drive["free"].as_u64().unwrap() + MIB as u64 >= drive["capacity"].as_u64().unwrap()
    });
}

#[test]
fn a_volume_that_the_release_hides_under_512_snapshots_returns() {
    let mut host = Host::released();
    host.add_node(&[("a.img", "2Gi")]);
    let (volume, data) = (host.create("v", "8Mi"), noise(1, 2 * MIB));
    let mut client = Initiator::connect(&volume);
    client.write(0, &data).unwrap();
    client.disconnect();
    for number in 0..520 {
        host.must(
            &format!("PUT /v1/volumes/v/snapshots/s{number}"),
            &json!({}),
        );
    }
    host.cli("node restart n1");
    assert_eq!(host.get("/v1/volumes"), json!([]), "the release's fault");

    upgrade(&mut host);
    assert_holds(&host, "v", &data);
    assert_eq!(host.get("/v1/snapshots").as_array().unwrap().len(), 520);
    host.cli("volume create copy --from v/s519");
    assert_holds(&host, "copy", &data);
}

/// The upgrade of the node that `attempt` gets cannot work. It must leave the release in place.
fn assert_survives_a_drive_that_cannot_be_converted(attempt: impl FnOnce(&Host)) {
    let mut host = Host::released();
    host.add_node(&[("a.img", "64Mi"), ("b.img", "64Mi")]);
    let data = noise(1, MIB);
    for name in ["one", "two"] {
        let mut client = Initiator::connect(&host.create(name, "8Mi"));
        client.write(0, &data).unwrap();
        client.disconnect();
    }
    let build = |host: &Host| host.get("/v1/nodes/n1")["sidecar"]["build"].take();
    let released = build(&host);
    host.install(&programs());

    // An entry of the record table gets a newer version, which the running sidecar does not notice.
    let image = fs::read(host.path("b.img")).unwrap();
    let first = image
        .chunks(BLOCK)
        .position(|it| it.starts_with(b"DAVITREC"));
    let (mut slot, spare) = (image[first.unwrap() * BLOCK..][..BLOCK].to_vec(), 3 << 20);
    slot[12] = 9;
    let length = 28 + u32::from_le_bytes(slot[24..28].try_into().unwrap()) as usize;
    let checksum = crc32c::crc32c(&slot[12..length]);
    slot[8..12].copy_from_slice(&checksum.to_le_bytes());
    let drive = File::options()
        .write(true)
        .open(host.path("b.img"))
        .unwrap();
    drive.write_all_at(&slot, spare).unwrap();

    attempt(&host);
    drive.write_all_at(&[0; BLOCK], spare).unwrap();
    host.cli("node restart n1");
    assert_eq!(build(&host), released);
    ["one", "two"]
        .iter()
        .for_each(|name| assert_holds(&host, name, &data));

    host.cli("node upgrade n1");
    ["one", "two"]
        .iter()
        .for_each(|name| assert_holds(&host, name, &data));
}

fn assert_cannot_convert(host: &Host, request: &str) {
    let (status, problem) = host.call(request, &Value::Null);
    assert!(
        status >= 400 && problem.to_string().contains("cannot be converted"),
        "{problem}"
    );
}

#[test]
fn an_upgrade_is_undone_with_all_drives_in_format_1_if_one_cannot_be_converted() {
    assert_survives_a_drive_that_cannot_be_converted(|host| {
        assert_cannot_convert(host, "POST /v1/nodes/n1/upgrade");
    });
}

#[test]
fn a_node_that_was_upgraded_while_it_was_stopped_can_go_back_if_it_cannot_convert() {
    assert_survives_a_drive_that_cannot_be_converted(|host| {
        host.cli("node shutdown n1");
        host.cli("node upgrade n1");
        assert_cannot_convert(host, "POST /v1/nodes/n1/restart");
        host.cli("node rollback n1");
    });
}
