//! What was flushed survives a power cut.

use davit_tests::spdk_tools::Client;
use davit_tests::{BLOCK, Host, Initiator, MIB, VolatileDrive, assert_same, noise};

/// Writes to a new volume, cuts the power with nothing in the cache saved, and reads it back.
fn after_a_power_cut(write: impl FnOnce(&Client, &VolatileDrive)) -> Vec<u8> {
    let drive = VolatileDrive::new(64 * MIB);
    let mut host = Host::start();
    host.must("PUT /v1/nodes/n1", &drive.spec(&host));
    let client = Client::new(&host.create("v", "8Mi"));
    write(&client, &drive);

    drive.cut_power_after(0);
    host.kill_all();
    drive.restore_power(|_| 0);
    host.start_agent();
    assert_eq!(
        host.volume("v")["status"],
        "online",
        "the volume's creation was durable"
    );
    client.read(0, BLOCK)
}

#[test]
fn a_flush_reaches_the_drive() {
    let found = after_a_power_cut(|client, drive| {
        client.write(0, &noise(1, BLOCK));
        let before = drive.flushes();
        client.bdevperf("flush", BLOCK);
        assert!(drive.flushes() > before);
    });
    assert_same(&found, &noise(1, BLOCK));
}

#[test]
fn a_fua_write_reaches_the_drive_and_a_plain_one_stays_in_its_cache() {
    let found = after_a_power_cut(|client, _| {
        let _connection = client.connect();
        client.send(&Initiator::write_command(0, BLOCK, true), &noise(1, BLOCK));
        client.send(&Initiator::write_command(0, BLOCK, false), &noise(2, BLOCK));
    });
    assert_same(&found, &noise(1, BLOCK));
}

#[test]
fn no_flush_succeeds_after_one_has_failed() {
    let drive = VolatileDrive::new(64 * MIB);
    let host = Host::start();
    host.must("PUT /v1/nodes/n1", &drive.spec(&host));
    let mut client = Initiator::connect(&host.create("v", "8Mi"));
    client.write(0, &noise(1, BLOCK)).unwrap();
    drive.cut_power_after(0);
    assert!(client.flush().is_err());
    drive.restore_power(|_| 0);
    assert!(client.flush().is_err());
}
