//! Damage to the state folder costs only what the damaged file held.

use std::fs;

use davit_tests::{Host, TcpHost, Volume, unused_port, wait_until};
use serde_json::{Value, json};

const RECORD: &str = "state/nodes/n1/node.json";

fn stamped_volume(host: &Host) -> Volume {
    host.add_node(&[("a.img", "64Mi")]);
    let volume = host.create("v1", "8Mi");
    volume.stamp();
    wait_until("the catalog", || host.path(&entry_of(&volume)).exists());
    volume
}

fn entry_of(volume: &Volume) -> String {
    format!(
        "state/nodes/n1/volumes/{}.json",
        volume.0["uuid"].as_str().unwrap()
    )
}

#[test]
fn files_that_repeat_the_drives_are_written_anew() {
    let mut host = Host::start();
    let volume = stamped_volume(&host);
    let snapshot = host.must("PUT /v1/volumes/v1/snapshots/s1", &json!({}));
    let uuid = snapshot["uuid"].as_str().unwrap();
    let entries = [
        entry_of(&volume),
        format!("state/nodes/n1/volumes/snapshots/{uuid}.json"),
    ];
    let are_sound = |host: &Host| {
        let text = |file: &String| fs::read_to_string(host.path(file)).unwrap_or_default();
        entries.iter().all(|file| text(file).contains("\"v1\""))
    };
    for damage in ["", "\0\0\0", r#"{"version": 7, "value": 0}"#] {
        wait_until("the catalog", || are_sound(&host));
        host.kill_all();
        let others = [
            "nodes/n1/launch.json",
            "nodes/n1/evacuation.json",
            "agent.lock",
            "token",
        ];
        let others = others.map(|file| format!("state/{file}"));
        for file in entries.iter().chain(&others) {
            fs::write(host.path(file), damage).unwrap();
        }
        host.start_agent();
        host.sidecar_pid();
        assert_eq!(host.get("/v1/volumes/v1/snapshots/s1")["uuid"], uuid);
        volume.assert_stamped();
    }
}

#[test]
fn files_in_place_of_optional_folders_stop_nothing() {
    let mut host = Host::start();
    let volume = stamped_volume(&host);
    host.kill_all();
    for folder in ["state/tasks", "state/nodes/n1/volumes", "state/snode"] {
        let _absent = fs::remove_dir_all(host.path(folder));
        fs::write(host.path(folder), "").unwrap();
    }
    host.start_agent();
    host.cli("node restart n1");
    assert_eq!(host.volume("v1")["status"], "online");
    volume.assert_stamped();
}

#[test]
fn the_installed_program_stands_in_for_a_damaged_copy_of_it() {
    let mut host = Host::start();
    let volume = stamped_volume(&host);
    let build = host.get("/v1/nodes/n1")["sidecar"]["build"].take();
    host.kill_all();
    let copy = format!(
        "state/nodes/n1/programs/{}/davit-sidecar",
        build.as_str().unwrap()
    );
    fs::write(host.path(&copy), "\0\0\0\0").unwrap();
    host.start_agent();
    host.sidecar_pid();
    volume.assert_stamped();
}

#[test]
fn a_damaged_token_admits_nobody() {
    let host = Host::stopped();
    fs::create_dir(host.path("state")).unwrap();
    fs::write(host.path("state/token"), "\n").unwrap();
    let tcp = TcpHost::start_in(host, json!({}));
    let status = |token: &str| tcp.call(Some(token), "GET /v1/nodes", &Value::Null).status;
    assert_eq!(["", &tcp.read_only_token()].map(status), [401, 200]);
    let log = fs::read_to_string(tcp.host.path("agent.log")).unwrap();
    assert!(
        log.contains("admits nobody") && log.contains("one word"),
        "{log}"
    );
}

#[test]
fn a_damaged_record_fails_only_its_node_and_applying_its_spec_repairs_it() {
    let mut host = Host::start();
    let volume = stamped_volume(&host);
    let mut second = host.spec(&[("b.img", "64Mi")]);
    second["nvmfPort"] = unused_port().into();
    host.must("PUT /v1/nodes/n2", &second);
    let uuid = host.get("/v1/nodes/n1")["uuid"].take();
    host.kill_agent();
    fs::write(host.path(RECORD), "{").unwrap();
    host.start_agent();

    host.cli("node restart n2");
    let damaged = host.get("/v1/nodes/n1");
    assert_eq!(
        [&damaged["status"], &damaged["uuid"]],
        [&json!("failed"), &uuid]
    );
    assert!(
        damaged["reason"]
            .as_str()
            .unwrap()
            .contains("node.json: it is damaged")
    );
    assert_eq!(host.volume("v1")["status"], "offline");

    // Its sidecar serves on until someone asks for its end, and the file stays for inspection.
    let spec = host.spec(&[("a.img", "64Mi")]);
    for (request, body) in [
        ("PUT /v1/nodes/n1", &spec),
        ("PUT /v1/nodes/n1?create=true", &spec),
        ("PATCH /v1/nodes/n1", &spec),
        ("POST /v1/nodes/n1/restart", &Value::Null),
        ("DELETE /v1/nodes/n1", &Value::Null),
        ("DELETE /v1/volumes/v1", &Value::Null),
    ] {
        let (status, problem) = host.call(request, body);
        assert!(
            status >= 400 && problem.to_string().contains("node apply"),
            "{request}: {problem}"
        );
    }
    volume.assert_stamped();
    host.cli("node shutdown n1");
    let blank = host.spec(&[("c.img", "64Mi")]);
    assert_eq!(host.refused("PUT /v1/nodes/n1", &blank), "driveUnusable");
    assert_eq!(fs::read(host.path(RECORD)).unwrap(), b"{");

    let repaired = host.must("PUT /v1/nodes/n1", &spec);
    assert_eq!(
        [&repaired["status"], &repaired["uuid"]],
        [&json!("online"), &uuid]
    );
    volume.assert_stamped();
    host.crash_sidecar();
}

#[test]
fn deleting_a_damaged_node_keeps_its_data() {
    let mut host = Host::start();
    let volume = stamped_volume(&host);
    host.kill_all();
    for file in [RECORD, "state/nodes/n1/launch.json"] {
        fs::write(host.path(file), "").unwrap();
    }
    host.start_agent();
    assert!(host.cli("node list").contains("failed"));
    host.cli("node delete n1");
    host.add_node(&[("a.img", "64Mi")]);
    volume.assert_stamped();
}
