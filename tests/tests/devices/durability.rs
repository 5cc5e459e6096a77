//! What was flushed survives a power cut.

use std::fs;

use davit_api::membership::LegState;
use davit_tests::queue::Login;
use davit_tests::spdk_tools::Client;
use davit_tests::{
    BLOCK, Host, Initiator, MIB, MirrorPair, VolatileDrive, Volume, assert_same, noise,
};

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
fn a_fua_write_reaches_the_drive() {
    let found = after_a_power_cut(|client, _| {
        let _connection = client.connect();
        client.send(&Initiator::write_command(0, BLOCK, false), &noise(2, BLOCK));
        client.send(&Initiator::write_command(0, BLOCK, true), &noise(1, BLOCK));
    });
    assert_same(&found, &noise(1, BLOCK));
}

#[test]
fn plain_writes_stay_in_the_drives_cache() {
    let (host, drive) = on_volatile_drive();
    let mut client = Initiator::connect(&host.create("v", "8Mi"));
    let before = drive.flushes();
    (0..200).for_each(|_| client.write(0, &[1; BLOCK]).unwrap());
    assert!(drive.flushes() - before < 100);
}

#[test]
fn no_flush_succeeds_after_one_has_failed() {
    let drive = VolatileDrive::new(64 * MIB);
    let host = Host::start();
    host.must("PUT /v1/nodes/n1", &drive.spec(&host));
    let mut client = Initiator::connect(&host.create("v", "8Mi"));
    client.write_unflushed(0, &noise(1, BLOCK));
    drive.cut_power_after(0);
    assert!(client.flush().is_err());
    drive.restore_power(|_| 0);
    assert!(client.flush().is_err());
}

const HOST: &str = "nqn.2026-12.internal.davit:test-client";

fn on_volatile_drive() -> (Host, VolatileDrive) {
    let (host, drive) = (Host::start(), VolatileDrive::new(64 * MIB));
    host.must("PUT /v1/nodes/n1", &drive.spec(&host));
    (host, drive)
}

/// Nothing in the cache is saved.
fn cut_power((host, drive): &mut (Host, VolatileDrive)) {
    drive.cut_power_after(0);
    host.kill_all();
    drive.restore_power(|_| 0);
}

/// The host that comes back is told not to retry, and one that attaches anew is served.
fn is_told_of_a_loss(volume: &Volume) -> bool {
    let refusal = Initiator::log_in(Login::new(volume, HOST)).err();
    Initiator::connect(volume).disconnect();
    refusal.is_some_and(|it| it.do_not_retry)
}

#[test]
fn with_the_write_cache_off_a_plain_write_is_durable() {
    let mut site = on_volatile_drive();
    let volume = site.0.create("v", "8Mi");
    let mut client = Initiator::connect(&volume);
    client.turn_write_cache_off();
    client.write_unflushed(0, &noise(1, BLOCK));
    cut_power(&mut site);
    site.0.start_agent();
    assert_eq!(site.0.volume("v")["status"], "online");
    assert!(!is_told_of_a_loss(&volume));
    assert_eq!(
        Initiator::connect(&volume).read(0, BLOCK),
        Ok(noise(1, BLOCK))
    );
}

#[test]
fn a_host_is_told_of_lost_writes_even_if_the_node_has_forgotten_it() {
    let mut site = on_volatile_drive();
    let volume = site.0.create("v", "8Mi");
    let mut client = Initiator::connect(&volume);
    client.write_unflushed(0, &noise(1, BLOCK));
    cut_power(&mut site);
    fs::remove_file(site.0.path("state/nodes/n1/clients.json")).unwrap();
    // A file that is missing counts against the volumes of earlier seconds.
    let created = volume.0["created"].as_u64().unwrap();
    davit_tests::wait_until("the next second", || davit_api::now_ms() / 1000 > created);
    site.0.start_agent();
    assert_eq!(site.0.volume("v")["status"], "online");
    site.0.crash_sidecar();
    assert!(is_told_of_a_loss(&volume));
}

#[test]
fn a_mirror_tells_each_path_of_lost_writes_only_if_every_leg_has_lost_them() {
    let mut sites = [(); 2].map(|()| on_volatile_drive());
    sites[0].0.create("v", "8Mi");
    let pair = MirrorPair::new(sites.each_ref().map(|it| &it.0), "v", LegState::InSync);
    let paths = sites.each_ref().map(|it| Volume(it.0.volume("v")));
    for cuts in [1, 2] {
        let mut clients = paths.each_ref().map(Initiator::connect);
        clients[0].write_unflushed(0, &noise(cuts as u64, BLOCK));
        sites[..cuts].iter().for_each(|it| it.1.cut_power_after(0));
        sites[..cuts].iter_mut().for_each(cut_power);
        sites[..cuts].iter_mut().for_each(|it| it.0.start_agent());
        pair.wait_until_serving(&sites[0].0);
        assert_eq!(paths.each_ref().map(is_told_of_a_loss), [cuts == 2; 2]);
        let mut client = Initiator::connect(&paths[0]);
        client.flush().unwrap();
        assert_eq!(
            client.read(0, BLOCK) == Ok(noise(cuts as u64, BLOCK)),
            cuts == 1
        );
    }
}
