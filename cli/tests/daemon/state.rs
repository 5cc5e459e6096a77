//! The state folder and the socket, across restarts and releases.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::json;

use crate::support::Agent;

fn with_version_1_state() -> Agent {
    let agent = Agent::stopped();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../agent/tests/fixtures/v1");
    assert!(
        Command::new("cp")
            .args(["-r", fixture])
            .arg(agent.path("state"))
            .status()
            .unwrap()
            .success()
    );
    agent
}

fn refusal(agent: &Agent, args: &[&str]) -> String {
    let output = agent.cli(args);
    assert_eq!(output.status.code(), Some(1));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn version_1_state_is_read() {
    let mut agent = with_version_1_state();
    agent.start();
    assert_eq!(agent.get("/v1/nodes/n1")["status"], "offline");
    assert_eq!(agent.get("/v1/nodes/n1")["frozen"], true);
    assert_eq!(agent.get("/v1/nodes/n1")["sidecar"]["version"], "0.1.0");
    assert_eq!(agent.get("/v1/volumes/v1")["size"], 2 << 20);
    assert_eq!(agent.get("/v1/volumes/v1/snapshots/s1")["size"], 2 << 20);
    assert_eq!(agent.get("/v1/tasks")[0]["error"]["code"], "interrupted");
    agent.assert_refuses(
        "PUT /v1/volumes/v1",
        json!({"size": 1}),
        "cannotShrink",
        "2097152",
    );
    agent.assert_refuses(
        "PUT /v1/nodes/n1",
        agent.spec(&["other"]),
        "driveNotEmpty",
        "a.img",
    );
}

#[test]
fn newer_state_stops_the_agent() {
    let agent = with_version_1_state();
    let newer = r#"{"version":2,"value":0}"#;
    fs::write(agent.path("state/nodes/n1/node.json"), newer).unwrap();
    assert!(refusal(&agent, &["agent", "--state-dir", "state"]).contains("upgrade"));
}

#[test]
fn a_damaged_task_or_a_stray_file_does_not() {
    let mut agent = with_version_1_state();
    for file in ["state/tasks/torn.json", "state/nodes/notes.txt"] {
        fs::write(agent.path(file), "{").unwrap();
    }
    agent.start();
    assert_eq!(agent.get("/v1/nodes/n1")["status"], "offline");
}

#[test]
fn a_live_agent_keeps_its_state_and_its_socket() {
    let agent = Agent::running();
    fs::write(agent.path("notes"), "mine").unwrap();
    assert!(
        refusal(&agent, &["agent", "--state-dir", "state", "--socket", "s"])
            .contains("another agent")
    );
    assert!(refusal(&agent, &["agent", "--state-dir", "other"]).contains("listening"));
    assert!(
        refusal(
            &agent,
            &["agent", "--state-dir", "other", "--socket", "notes"]
        )
        .contains("not a socket")
    );
    assert_eq!(agent.get("/readyz")["status"], "ok");
    assert_eq!(
        fs::metadata(agent.path("socket"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
}

#[test]
fn the_outcome_of_a_task_outlives_the_agent() {
    let mut agent = Agent::running();
    let (status, task) = agent.call("DELETE /v1/nodes/n1?wait=false", "");
    assert_eq!(status, 202);
    let path = format!("/v1/tasks/{}", task["id"].as_str().unwrap());
    let outcome = agent.get(&format!("{path}?wait=true"));
    assert_eq!(outcome["error"]["code"], "notFound");
    agent.kill();
    agent.start();
    assert_eq!(agent.get(&path), outcome);
    agent.assert_refuses(&format!("DELETE {path}"), "", "notCancellable", "finished");
}
