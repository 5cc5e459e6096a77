//! Zeros, trims and full drives.

use std::{fs, thread};

use davit_tests::spdk_tools::Client;
use davit_tests::{BLOCK, CAPACITY_EXCEEDED, Host, Initiator, MIB, assert_same, noise};
use serde_json::{Value, json};

fn host_on_a_used_drive() -> Host {
    let host = Host::start();
    fs::write(host.path("used.img"), noise(7, 128 * MIB)).unwrap();
    let mut spec = host.spec(&[("used.img", "128Mi")]);
    spec["eraseDevices"] = json!([host.path("used.img")]);
    spec["cpus"] = "0-1".into();
    host.must("PUT /v1/nodes/n1", &spec);
    host
}

#[test]
fn unwritten_blocks_read_as_zeros_on_a_used_drive() {
    let host = host_on_a_used_drive();
    let client = Client::new(&host.create("v", "8Mi"));
    let mut expected = vec![0; 8 * MIB];
    expected[MIB + BLOCK..][..BLOCK].copy_from_slice(&noise(1, BLOCK));
    client.write(MIB + BLOCK, &noise(1, BLOCK));
    assert_same(&client.read(0, 8 * MIB), &expected);
}

#[test]
fn many_trims_in_flight_leave_zeros_and_give_space_back() {
    let host = host_on_a_used_drive();
    let free = host.drives()[0]["free"].clone();
    let client = Client::new(&host.create("v", "64Mi"));
    client.write(0, &noise(1, 64 * MIB));
    assert_eq!(host.volume("v")["used"], 64 * MIB);

    while host.volume("v")["used"] != 0 {
        client.bdevperf("unmap", MIB);
    }
    host.crash_sidecar();
    assert_eq!(host.drives()[0]["free"], free);
    assert_same(&client.read(0, 64 * MIB), &vec![0; 64 * MIB]);
}

#[test]
fn trims_and_zero_writes_change_exactly_their_blocks() {
    let host = host_on_a_used_drive();
    let mut client = Initiator::connect(&host.create("v", "16Mi"));
    let mut expected = noise(1, 16 * MIB);
    client.write(0, &expected).unwrap();

    let trims = [
        (BLOCK, BLOCK),
        (MIB - BLOCK, 2 * MIB + 2 * BLOCK),
        (15 * MIB, MIB),
    ];
    client.trim(&trims).unwrap();
    client.write_zeroes(7 * MIB + BLOCK, 2 * MIB).unwrap();
    for (offset, length) in trims.into_iter().chain([(7 * MIB + BLOCK, 2 * MIB)]) {
        expected[offset..][..length].fill(0);
    }
    assert_same(&client.read(0, 16 * MIB).unwrap(), &expected);
    assert_eq!(host.volume("v")["used"], 11 * MIB - 3 * BLOCK);
}

#[test]
fn volumes_that_trade_clusters_never_see_each_others_bytes() {
    let host = host_on_a_used_drive();
    let volumes = [host.create("a", "4Mi"), host.create("b", "4Mi")];
    thread::scope(|scope| {
        for (mark, volume) in (1..).zip(&volumes) {
            for worker in 0..3 {
                scope.spawn(move || {
                    let mut client = Initiator::connect(volume);
                    for round in 0..150 {
                        let offset = round % 4 * MIB;
                        match worker {
                            0 => client.write(offset, &[mark; 4 * BLOCK]).unwrap(),
                            1 => client.trim(&[(offset, MIB)]).unwrap(),
                            _ => {
                                let found = client.read(offset, 8 * BLOCK).unwrap();
                                assert!(found.iter().all(|byte| [0, mark].contains(byte)));
                            }
                        }
                    }
                });
            }
        }
    });
}

#[test]
fn a_full_drive_fails_only_writes_that_need_space() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    let (small, large) = (host.create("small", "8Mi"), host.create("large", "1Gi"));
    Client::new(&small).write(0, &noise(1, 8 * MIB));
    let free = usize::try_from(host.drives()[0]["free"].as_u64().unwrap()).unwrap();
    let (tools, mut data) = (Client::new(&large), noise(2, free));
    tools.write(0, &data);

    let mut client = Initiator::connect(&large);
    // What is reported is rounded down.
    let fails = |offset: &usize| client.write(*offset, &[3; BLOCK]).is_err();
    let full = (free..free + 2 * MIB).step_by(BLOCK).find(fails).unwrap();
    assert_eq!(client.write(full, &noise(3, BLOCK)), Err(CAPACITY_EXCEEDED));
    data[..MIB].copy_from_slice(&noise(4, MIB));
    tools.write(0, &data[..MIB]);
    client.write_zeroes(full, MIB + BLOCK).unwrap();
    client.flush().unwrap();
    host.crash_sidecar();
    assert_same(&tools.read(0, free), &data);

    host.must("DELETE /v1/volumes/small", &Value::Null);
    tools.write(full, &noise(5, BLOCK));
    assert_same(
        &tools.read(full + BLOCK, MIB - BLOCK),
        &vec![0; MIB - BLOCK],
    );
}

#[test]
fn a_drive_whose_metadata_is_full_can_still_delete() {
    let host = Host::start();
    host.add_node(&[("a.img", "64Mi")]);
    // Each of these blocks takes three pages of metadata.
    let mut client = Initiator::connect(&host.create("v0", "1Ti"));
    let mut spans = 0..8192;
    // The drive's own pages vary by a few, so a volume may fit where a write has just failed.
    let problem = (0..50).find_map(|number| {
        let touch = |span: usize| client.write(span * 128 * MIB, &[1; BLOCK]);
        assert_eq!(spans.try_for_each(touch), Err(CAPACITY_EXCEEDED));
        let create = format!("PUT /v1/volumes/small{number}");
        let (status, answer) = host.call(&create, &json!({"size": "1Mi"}));
        (status != 200).then_some(answer)
    });
    assert_eq!(problem.unwrap()["code"], "noCapacity");

    host.must("DELETE /v1/volumes/v0?force=true", &Value::Null);
    Initiator::connect(&host.create("more", "1Mi"))
        .write(0, &[1; BLOCK])
        .unwrap();
}

#[test]
fn a_volume_grows_under_its_client() {
    let host = host_on_a_used_drive();
    let mut client = Initiator::connect(&host.create("v", "2Mi"));
    client.write(0, &noise(1, 2 * MIB)).unwrap();
    host.create("v", "2Gi");
    davit_tests::wait_until("the new size", || client.size() == 2048 * MIB);
    client.write(2047 * MIB, &noise(2, MIB)).unwrap();

    host.crash_sidecar();
    let mut client = Initiator::connect(&host.create("v", "2Gi"));
    assert_same(
        &client.read(0, 3 * MIB).unwrap(),
        &[noise(1, 2 * MIB), vec![0; MIB]].concat(),
    );
    assert_same(&client.read(2047 * MIB, MIB).unwrap(), &noise(2, MIB));
    assert_eq!(
        host.refused("PUT /v1/volumes/v", &json!({"size": "1Gi"})),
        "cannotShrink"
    );
}
