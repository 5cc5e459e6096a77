use std::fs;

use davit_tests::{Host, wait_for, wait_until};
use serde_json::{Value, json};

use super::*;

/// Each hook's `command` is a script, which gets the host's folder as `$0`.
fn host_with(mut hooks: Value) -> Host {
    let mut host = Host::stopped();
    for hook in hooks.as_array_mut().unwrap() {
        hook["name"] = "test".into();
        hook["command"] = json!(["/bin/sh", "-c", hook["command"], host.path("")]);
    }
    host.configure(&json!({"hooks": hooks}));
    host.start_agent();
    host
}

fn last_task(host: &Host) -> Value {
    let tasks = host.get("/v1/tasks");
    tasks.as_array().unwrap().last().unwrap().clone()
}

#[test]
fn hooks_surround_each_step_and_learn_the_nodes_facts() {
    let script =
        r#"echo $DAVIT_HOOK >>"$0/order"; echo "$DAVIT_NODE $DAVIT_PID"; echo "$DAVIT_DRIVES" >&2"#;
    let points = "preProvision preStart postStart postProvision preUnprovision preStop postStop postUnprovision";
    let hooks = points
        .split(' ')
        .map(|at| json!({"at": at, "command": script}));
    let host = host_with(hooks.collect());
    let order = || {
        let lines = fs::read_to_string(host.path("order")).unwrap();
        fs::remove_file(host.path("order")).unwrap();
        lines.trim().replace('\n', " ")
    };

    let drive = "$(false) 'a'.img";
    let added = host.add_node(&[(drive, "64Mi")]);
    let facts = format!("n1 {}\n{}\n", added["pid"], host.path(drive).display());
    assert_eq!(last_task(&host)["hooks"][2]["output"], facts);
    assert_eq!(order(), "preProvision preStart postStart postProvision");

    host.crash_sidecar();
    assert_eq!(order(), "preStart postStart");
    assert_eq!(last_task(&host)["operation"], "runHook");

    let mut changed = host.spec(&[(drive, "64Mi")]);
    host.must("PUT /v1/nodes/n1", &changed);
    changed["maxSubsystemCount"] = 5.into();
    host.must("PUT /v1/nodes/n1", &changed);
    assert_eq!(order(), "preStop postStop preStart postStart");

    host.cli("node delete n1");
    assert_eq!(order(), "preUnprovision preStop postStop postUnprovision");
}

#[test]
fn a_blocking_hook_is_retried_and_can_refuse_its_step() {
    let host = host_with(json!([
        {"at": "preProvision", "command": r#"echo not yet; test -e "$0/allowed""#, "retries": 1},
        {"at": "preStop", "command": "exit 7"},
    ]));
    let refusal = host.refused("PUT /v1/nodes/n1", &spec(&host, json!({})));
    assert_eq!(refusal, "hookFailed");
    assert_eq!(last_task(&host)["hooks"][0]["output"], "not yet\nnot yet\n");
    assert!(!host.path("a.img").exists());

    fs::write(host.path("allowed"), "").unwrap();
    let added = put(&host, json!({}));
    for call in ["POST /v1/nodes/n1/shutdown", "DELETE /v1/nodes/n1"] {
        assert_eq!(host.refused(call, &Value::Null), "hookFailed");
    }
    assert_eq!(node(&host), added);
    assert_eq!(post(&host, "shutdown?force=true")["status"], "offline");
}

#[test]
fn a_slow_hook_is_killed_with_its_children_and_its_output_is_bounded() {
    let script = r#"sleep 600 & echo $! >"$0/child"; seq 50000; wait"#;
    let host = host_with(json!([{"at": "postStart", "command": script, "timeoutSeconds": 3}]));
    assert_eq!(put(&host, json!({}))["status"], "online");
    let run = &last_task(&host)["hooks"][0];
    assert_says(&run["failure"], "killed after 3s");
    let output = run["output"].as_str().unwrap();
    assert!(output.len() == 4096 && output.ends_with("\n50000\n"));
    let child = fs::read_to_string(host.path("child")).unwrap();
    wait_until("its child to end", || {
        fs::read_link(format!("/proc/{}/cwd", child.trim())).is_err()
    });
}

#[test]
fn a_hook_that_does_not_block_neither_delays_nor_refuses() {
    let script = r#"until [ -e "$0/go" ]; do sleep 0.05; done; echo late; exit 1"#;
    let host = host_with(json!([{"at": "preStart", "command": script, "blocking": false}]));
    put(&host, json!({}));
    fs::write(host.path("go"), "").unwrap();
    let task = wait_for("its output", || {
        Some(last_task(&host)).filter(|task| task["hooks"][0]["output"] == "late\n")
    });
    assert_eq!(task["status"], "succeeded");
}
