//! Changes of a node's drives that are refused or cut short.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use davit_tests::{Host, Initiator, MIB, assert_same, noise, wait_until};
use nix::sys::signal::{Signal, kill};
use serde_json::{Value, json};

const DRIVES: [(&str, &str); 2] = [("a.img", "64Mi"), ("b.img", "64Mi")];
const RECORD: &str = "state/nodes/n1/node.json";

/// Sends the spec to an agent of its own, which dies over it.
fn put_and_die(host: &mut Host, step: &str, drives: &[(&str, &str)]) {
    host.kill_agent();
    let mut agent = host.davit(&["agent", "--state-dir"]);
    agent.arg(host.path("state")).env("DAVIT_DIE_AFTER", step);
    let mut agent = agent.stderr(Stdio::null()).spawn().unwrap();
    let connect = || UnixStream::connect(host.path("socket"));
    wait_until("the agent to listen", || connect().is_ok());
    let (mut stream, body) = (connect().unwrap(), host.spec(drives).to_string());
    let head = format!(
        "PUT /v1/nodes/n1 HTTP/1.0\r\nContent-Length: {}",
        body.len()
    );
    write!(stream, "{head}\r\n\r\n{body}").unwrap();
    wait_until("the agent to die", || agent.try_wait().unwrap().is_some());
    agent.wait().unwrap();
}

fn drive_at(host: &Host, name: &str) -> Value {
    let drives = host.drives();
    let is_it = |drive: &&Value| drive["path"] == json!(host.path(name));
    drives.as_array().unwrap().iter().find(is_it).unwrap()["id"].clone()
}

fn removal_of(host: &Host, name: &str) -> String {
    let id = drive_at(host, name);
    format!("DELETE /v1/nodes/n1/drives/{}", id.as_str().unwrap())
}

/// Gives each drive a volume, and returns the name of the one on `b.img`.
fn volume_on_b(host: &Host) -> &'static str {
    let b = drive_at(host, "b.img");
    let on_b = ["first", "second"].map(|name| {
        let volume = host.create(name, "8Mi");
        let mut initiator = Initiator::connect(&volume);
        initiator.write_durably(0, &noise(1, 4 * MIB)).unwrap();
        (volume.0["drive"] == b).then_some(name)
    });
    on_b.into_iter().flatten().next().unwrap()
}

fn is_labelled(host: &Host, name: &str) -> bool {
    let bytes = fs::read(host.path(name)).unwrap();
    bytes[..MIB + 8192].iter().any(|byte| *byte != 0)
}

#[test]
fn nothing_builds_on_a_change_that_could_not_be_committed() {
    let mut host = Host::stopped();
    put_and_die(&mut host, "prove", &DRIVES);
    // The paused sidecar holds the next agent between reading its record and writing it.
    let sidecar = host.sidecars()[0];
    kill(sidecar, Signal::SIGSTOP).unwrap();
    host.start_agent();
    host.get("/healthz");
    fs::remove_file(host.path(RECORD)).unwrap();
    fs::create_dir(host.path(RECORD)).unwrap();
    kill(sidecar, Signal::SIGCONT).unwrap();
    host.sidecar_pid();

    for (request, body) in [
        ("PUT /v1/volumes/v", json!({"size": "8Mi"})),
        ("PUT /v1/nodes/n1", host.spec(&DRIVES)),
    ] {
        assert_eq!(host.call(request, &body).1["code"], "busy", "{request}");
    }
    fs::remove_dir(host.path(RECORD)).unwrap();
    host.create("v", "8Mi");
    let record: Value = serde_json::from_slice(&fs::read(host.path(RECORD)).unwrap()).unwrap();
    assert_eq!(record["value"].get("change"), Some(&Value::Null));
}

#[test]
fn an_undo_never_takes_a_drive_with_volumes() {
    let mut host = Host::stopped();
    put_and_die(&mut host, "prove", &DRIVES);
    let uncommitted = fs::read(host.path(RECORD)).unwrap();
    host.start_agent();
    let name = volume_on_b(&host);
    host.kill_all();
    fs::write(host.path(RECORD), uncommitted).unwrap();
    fs::rename(host.path("a.img"), host.path("elsewhere")).unwrap();

    host.start_agent();
    host.sidecar_pid();
    let mut volume = Initiator::connect(&davit_tests::Volume(host.volume(name)));
    assert_same(&volume.read(0, MIB).unwrap(), &noise(1, MIB));
}

#[test]
fn a_refused_return_of_a_drive_keeps_its_volumes_lost() {
    let host = Host::start();
    host.add_node(&DRIVES);
    let name = volume_on_b(&host);
    fs::rename(host.path("b.img"), host.path("elsewhere")).unwrap();
    host.crash_sidecar();
    host.must(&removal_of(&host, "b.img"), &Value::Null);
    fs::rename(host.path("elsewhere"), host.path("b.img")).unwrap();

    // A drive that is cut short passes the plan, and then fails to load.
    let drive = fs::File::options().write(true).open(host.path("b.img"));
    drive.unwrap().set_len(40 << 20).unwrap();
    let spec = host.spec(&[DRIVES[0], ("b.img", "40Mi")]);
    assert_eq!(host.refused("PUT /v1/nodes/n1", &spec), "driveUnusable");
    assert_eq!(host.volume(name)["status"], "lost");
    let put = format!("PUT /v1/volumes/{name}");
    assert_eq!(host.refused(&put, &json!({"size": "8Mi"})), "volumeLost");
}

#[test]
fn an_empty_drive_loses_its_label_wherever_the_agent_dies() {
    for step in ["intend", "prove", "commit"] {
        let mut host = Host::start();
        host.add_node(&DRIVES);
        put_and_die(&mut host, step, &DRIVES[..1]);
        host.start_agent();
        assert_eq!(host.drives().as_array().unwrap().len(), 1, "{step}");
        assert!(!is_labelled(&host, "b.img"), "{step}");
    }
}

#[test]
fn a_drive_that_leaves_a_shut_down_node_keeps_its_label() {
    let host = Host::start();
    host.add_node(&DRIVES);
    host.cli("node shutdown n1");
    host.must(&removal_of(&host, "b.img"), &Value::Null);
    assert!(is_labelled(&host, "b.img"));
}

#[test]
fn a_journal_device_is_never_left_alone() {
    let host = Host::start();
    let spec = |drives| {
        let mut spec = host.spec(drives);
        spec["enableJournalDevice"] = true.into();
        spec
    };
    let drives = [("journal.img", "64Mi"), ("data.img", "128Mi")];
    host.must("PUT /v1/nodes/n1", &spec(&drives));
    let removal = removal_of(&host, "data.img");
    assert_eq!(host.refused(&removal, &Value::Null), "lastDrive");
    let alone = spec(&drives[..1]);
    assert_eq!(host.refused("PUT /v1/nodes/n1", &alone), "invalidField");
}
