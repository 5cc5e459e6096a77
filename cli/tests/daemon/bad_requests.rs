//! A bad request gets a problem document that names the cause, and changes nothing.

use std::net::TcpListener;

use serde_json::json;

use crate::support::Agent;

#[test]
fn mistakes_in_the_request_line_are_problems_too() {
    let agent = Agent::running();
    for (request, code, word) in [
        ("GET /v2/nodes", "notFound", "/v2/nodes"),
        ("GET /v1/nodes/n1", "notFound", "n1"),
        ("DELETE /v1/volumes/v1", "notFound", "v1"),
        ("POST /v1/nodes/n1", "methodNotAllowed", "POST"),
        ("GET /v1/nodes/..%2Fx", "invalidName", "../x"),
        ("GET /v1/nodes/%ff", "invalidName", "UTF-8"),
        ("DELETE /v1/nodes/n1?wait=maybe", "malformedRequest", "wait"),
        ("GET /v1/volumes?node=n1", "malformedRequest", "node"),
        ("GET /v1/volumes/v1/snapshots/s1", "notFound", "snapshot s1"),
    ] {
        agent.assert_refuses(request, "", code, word);
    }
}

#[test]
fn bad_volumes_are_refused() {
    let agent = Agent::running();
    for (body, code, word) in [
        (json!({"size": 0}), "invalidField", "size"),
        (json!({"size": u64::MAX}), "invalidField", "size"),
        (json!({"size": "big"}), "invalidField", "big"),
        (json!({"size": 1, "colour": 1}), "unknownField", "colour"),
        (json!({"size": 1, "stripe": {}}), "notSupported", "stripe"),
        (
            json!({"size": 1, "allowedHosts": ["me"]}),
            "invalidField",
            "NQN",
        ),
        (json!({"size": 1, "node": "n9"}), "notFound", "n9"),
        (
            json!({"size": 1, "encryption": false}),
            "noCapacity",
            "no node",
        ),
        (
            json!({"size": " ".repeat(1 << 20)}),
            "bodyTooLarge",
            "1048576",
        ),
    ] {
        agent.assert_refuses("PUT /v1/volumes/v1", body, code, word);
    }
    assert_eq!(agent.get("/v1/volumes"), json!([]));
}

#[test]
fn bad_nodes_are_refused_before_any_file_is_made() {
    let agent = Agent::running();
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    for (field, value, code, word) in [
        (
            "nvmfPort",
            json!(taken.local_addr().unwrap().port()),
            "portInUse",
            "in use",
        ),
        ("nvmfPort", json!(65536), "invalidField", "nvmfPort"),
        (
            "dataAddress",
            json!("0.0.0.0"),
            "addressNotLocal",
            "0.0.0.0",
        ),
        ("cpus", json!("60000"), "cpuUnavailable", "60000"),
        ("vcpuCount", json!(0), "invalidField", "vcpuCount"),
        ("maxSubsystemCount", json!(1025), "invalidField", "1024"),
        (
            "journalManager",
            json!({"percentPerDevice": 0}),
            "invalidField",
            "percent",
        ),
        ("deviceFiles", json!([]), "invalidField", "needs a drive"),
        (
            "deviceFiles",
            json!([{"path": "a", "size": "1Gi"}]),
            "invalidField",
            "absolute",
        ),
        (
            "deviceFiles",
            json!([{"path": agent.path("a"), "size": 0}]),
            "invalidField",
            "size",
        ),
    ] {
        let mut spec = agent.spec(&["a"]);
        spec[field] = value;
        agent.assert_refuses("PUT /v1/nodes/n1", spec, code, word);
    }
    assert!(!agent.path("a").exists());
    agent.assert_nothing_stored();
}

#[test]
fn a_plan_gives_every_reason_at_once() {
    let agent = Agent::running();
    let mut spec = agent.spec(&["a", "a"]);
    spec["vcpuCount"] = json!(0);
    let (status, problem) = agent.call("POST /v1/plan", spec);
    assert_eq!(status, 422);
    let codes: Vec<_> = problem["reasons"]
        .as_array()
        .unwrap()
        .iter()
        .map(|reason| &reason["code"])
        .collect();
    assert_eq!(codes, ["invalidField", "duplicateDrive"]);
}

#[test]
fn the_command_line_plans_and_reports_refusals() {
    let agent = Agent::running();
    let plan = agent.cli(&["node", "add", "n1", "--file", "a:64mi", "--dry-run"]);
    assert!(
        String::from_utf8_lossy(&plan.stdout).contains("64.0 MiB  create"),
        "{plan:?}"
    );
    assert!(!agent.path("a").exists());
    let refused = agent.cli(&["volume", "show", "v1"]);
    assert_eq!((refused.status.code(), refused.stdout.len()), (Some(1), 0));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("no volume v1"));
}
