//! Data and identifiers survive `kill -9`.

use std::fs;

use davit_tests::spdk_tools::{Client, Running};
use davit_tests::{Host, Initiator, MIB, Volume, assert_same, noise, wait_until};
use serde_json::{Value, json};

const DRIVES: [(&str, &str); 2] = [("a.img", "256Mi"), ("b.img", "256Mi")];

/// Everything that a user or a client knows a node and its volumes by.
fn identifiers(host: &Host) -> Value {
    let volume = |volume: &Value| {
        let fields = [
            "name",
            "uuid",
            "nqn",
            "serial",
            "nsid",
            "size",
            "connections",
            "drive",
        ];
        json!([
            fields.map(|field| &volume[field]),
            Initiator::connect(&Volume(volume.clone())).identity()
        ])
    };
    let volumes: Vec<_> = host
        .get("/v1/volumes")
        .as_array()
        .unwrap()
        .iter()
        .map(volume)
        .collect();
    json!([host.get("/v1/nodes/n1")["uuid"], volumes])
}

fn wait_for_progress(client: &Client, load: &mut Running) {
    let before = client.reads_done();
    wait_until("verified reads", || {
        load.assert_alive();
        client.reads_done() > before + 200
    });
}

/// Runs `crash` while one volume is verified under load, and checks another's data afterwards.
fn survives(reactors: u32, crash: impl Fn(&mut Host, &Value)) {
    let mut host = Host::start();
    let mut spec = host.spec(&DRIVES);
    spec["cpus"] = format!("0-{}", reactors - 1).into();
    host.must("PUT /v1/nodes/n1", &spec);
    let (quiet, busy) = (
        Client::new(&host.create("quiet", "64Mi")),
        Client::new(&host.create("busy", "128Mi")),
    );
    let data = noise(1, 8 * MIB);
    quiet.write(3 * MIB, &data);
    let before = identifiers(&host);

    let mut load = busy.verify_in_background();
    for _ in 0..2 {
        wait_for_progress(&busy, &mut load);
        crash(&mut host, &spec);
    }
    wait_for_progress(&busy, &mut load);
    load.finish();

    assert_eq!(identifiers(&host), before);
    assert_same(&quiet.read(3 * MIB, data.len()), &data);
}

#[test]
fn the_sidecar_is_restarted() {
    survives(1, |host, _| host.crash_sidecar());
}

#[test]
fn a_sidecar_with_two_reactors_is_restarted() {
    survives(2, |host, _| host.crash_sidecar());
}

#[test]
fn a_new_agent_adopts_the_running_sidecar() {
    survives(1, |host, _| {
        let pid = host.sidecar_pid();
        host.kill_agent();
        host.start_agent();
        assert_eq!(host.sidecar_pid(), pid);
    });
}

#[test]
fn the_drives_alone_bring_everything_back() {
    survives(1, |host, spec| {
        host.kill_all();
        fs::remove_dir_all(host.path("state")).unwrap();
        host.start_agent();
        host.must("PUT /v1/nodes/n1", spec);
    });
}

#[test]
fn volumes_are_served_without_an_agent_and_an_adopted_sidecar_is_supervised() {
    let mut host = Host::start();
    host.add_node(&DRIVES);
    let volume = host.create("v", "8Mi");
    host.kill_agent();
    let data = noise(2, MIB);
    Initiator::connect(&volume).write(0, &data).unwrap();

    host.start_agent();
    host.crash_sidecar();
    assert_same(&Initiator::connect(&volume).read(0, MIB).unwrap(), &data);
}

#[test]
fn the_namespace_uuid_and_nguid_are_the_volume_uuid() {
    let host = Host::start();
    host.add_node(&DRIVES);
    let volume = host.create("v", "8Mi");
    let (serial, descriptors) = Initiator::connect(&volume).identity();
    let uuid = volume.0["uuid"].as_str().unwrap().replace('-', "");
    assert_eq!(
        hex::encode(descriptors),
        format!("02100000{uuid}03100000{uuid}")
    );
    assert_eq!(volume.0["serial"], serial);
}
