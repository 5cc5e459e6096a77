use std::fs;
use std::os::unix::fs::PermissionsExt;

use davit_tests::Host;
use serde_json::{Value, json};

use super::*;

#[test]
fn the_plan_tells_live_from_restart_from_fixed() {
    let host = Host::start();
    let first = put(&host, json!({}));
    let plan = |fields| host.must("POST /v1/plan?node=n1", &spec(&host, fields));

    let live = json!({"supervision": {"restartLimit": 3}});
    assert_eq!(plan(live.clone())["restart"], false);
    assert_eq!(put(&host, live)["pid"], first["pid"]);

    let mixed = json!({"maxSubsystemCount": 5});
    let changes = json!([
        {"field": "maxSubsystemCount", "effect": "restart"},
        {"field": "supervision", "effect": "live"},
    ]);
    assert_eq!(plan(mixed.clone())["changes"], changes);
    assert_eq!(node(&host)["pid"], first["pid"]);
    assert_ne!(put(&host, mixed)["pid"], first["pid"]);

    let fixed = spec(&host, json!({"nodesPerSocket": 2}));
    for call in ["POST /v1/plan?node=n1", "PUT /v1/nodes/n1"] {
        assert_eq!(host.refused(call, &fixed), "fixedField");
    }
}

#[test]
fn a_change_whose_restart_fails_is_rolled_back() {
    let host = host_with_own_programs();
    install(&host, "! grep -q 'maxVolumes.: 5' launch.json || exit 3");
    let first = put(&host, json!({}));
    let volume = stamped_volume(&host);
    let failing = spec(&host, json!({"maxSubsystemCount": 5}));
    let (_, problem) = host.call("PUT /v1/nodes/n1", &failing);
    assert_says(&problem["detail"], "exit status: 3");
    assert_eq!(node(&host)["spec"], first["spec"]);
    volume.assert_stamped();
}

#[test]
fn each_termination_policy_does_what_it_says() {
    let host = Host::start();
    let delete = "DELETE /v1/nodes/n1";
    put(&host, json!({"terminationPolicy": "DoNotTerminate"}));
    let volume = stamped_volume(&host);
    assert_eq!(host.refused(delete, &Value::Null), "terminationRefused");

    put(&host, json!({"terminationPolicy": "Retain"}));
    host.must(delete, &Value::Null);
    put(&host, json!({"terminationPolicy": "WipeOut"}));
    volume.assert_stamped();

    host.must(delete, &Value::Null);
    put(&host, json!({}));
    assert_eq!(host.get("/v1/volumes"), json!([]));
}

#[test]
fn a_node_keeps_its_program_until_it_is_upgraded_and_can_go_back() {
    let host = host_with_own_programs();
    let first = put(&host, json!({}));
    let (old, volume) = (&first["sidecar"], stamped_volume(&host));
    assert_eq!(old["version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(first["agentVersion"], env!("CARGO_PKG_VERSION"));
    let runs_the_new = || fs::remove_file(host.path("state/nodes/n1/new")).is_ok();

    install(&host, "touch new");
    host.crash_sidecar();
    assert!(!runs_the_new());

    let upgraded = post(&host, "upgrade");
    assert!(runs_the_new());
    assert_eq!(upgraded["previousSidecar"], *old);
    assert_eq!(post(&host, "upgrade"), upgraded);

    install(&host, "exit 4");
    let (_, problem) = host.call("POST /v1/nodes/n1/upgrade", &Value::Null);
    assert_says(&problem["detail"], "exit status: 4");
    assert!(runs_the_new());
    volume.assert_stamped();

    assert_eq!(post(&host, "rollback")["sidecar"], *old);
    assert!(!runs_the_new());
    volume.assert_stamped();
    let again = host.refused("POST /v1/nodes/n1/rollback", &Value::Null);
    assert_eq!(again, "noPreviousVersion");
    let copies = fs::read_dir(host.path("state/nodes/n1/programs")).unwrap();
    assert_eq!(copies.count(), 1);
}

#[test]
fn nodes_are_upgraded_one_at_a_time() {
    let host = host_with_own_programs();
    put(&host, json!({}));
    let mut second = host.spec(&[("b.img", "64Mi")]);
    second["nvmfPort"] = davit_tests::unused_port().into();
    host.must("PUT /v1/nodes/n2", &second);
    install(
        &host,
        "touch held; until [[ -e ../../go ]]; do sleep 0.05; done",
    );

    post(&host, "upgrade?wait=false");
    davit_tests::wait_until("n1 to restart", || {
        host.path("state/nodes/n1/held").exists()
    });
    let queued = host.must("POST /v1/nodes/n2/upgrade?wait=false", &Value::Null);
    let task = format!("/v1/tasks/{}", queued["id"].as_str().unwrap());
    assert_eq!(host.get("/v1/nodes/n2")["previousSidecar"], Value::Null);
    assert_eq!(host.get(&task)["status"], "pending");
    fs::write(host.path("state/go"), "").unwrap();
    assert_eq!(host.get(&(task + "?wait=true"))["status"], "succeeded");
}

#[test]
fn a_limit_that_is_out_of_range_is_refused() {
    let host = Host::start();
    for limits in [json!({"cpuWeight": 0}), json!({"cpus": "4000"})] {
        let spec = spec(&host, json!({"resources": limits}));
        assert_eq!(host.refused("PUT /v1/nodes/n1", &spec), "invalidField");
    }
}

/// The agent finds only these files in `/sys/fs/cgroup`, and cannot write there. So every machine
/// tests both versions of cgroups, and keeps its real ones. The VM tests limits that are in force.
fn host_with_cgroup_files(files: &str) -> Host {
    let mut host = Host::stopped();
    host.programs = host.path("");
    let davit = programs().join("davit");
    let script = format!(
        "#!/bin/sh
        exec unshare --map-root-user --mount sh -ec 'mount -t tmpfs none /sys/fs/cgroup
            (cd /sys/fs/cgroup && touch {files})
            mount -o remount,bind,ro /sys/fs/cgroup
            exec \"$@\"' sh {davit:?} \"$@\"\n"
    );
    fs::write(host.path("davit"), script).unwrap();
    fs::set_permissions(host.path("davit"), fs::Permissions::from_mode(0o755)).unwrap();
    host.start_agent();
    host.programs = programs();
    host
}

#[test]
fn a_limit_that_cannot_be_applied_is_reported() {
    for (files, reason) in [
        ("cpu memory", "version 2"),
        ("cgroup.controllers", "Read-only"),
    ] {
        let host = host_with_cgroup_files(files);
        let node = put(&host, json!({"resources": {"memory": "2gi"}}));
        assert_eq!(node["status"], "online");
        assert_says(&node["unappliedLimits"][0]["reason"], reason);
        let list = host.cli("node list");
        assert!(list.contains("`resources.memory` is not in force"));
    }
}
