use davit_tests::kubernetes::{HOSTS, Load, Namespace, agent, cluster, in_sync};
use serde_json::{Value, json};

fn operate(ns: &Namespace, name: &str, host: &str, mut spec: Value) -> String {
    spec["storageNodeRef"] = ns.node_name(host).into();
    ns.create("StorageNodeOps", name, spec);
    format!("storagenodeops/{name}")
}

fn to_host3() -> Value {
    json!({"action": "migrate", "targetWorkerNode": "host3"})
}

#[test]
#[ignore = "slow"]
fn a_node_is_removed_once_its_pin_is_lifted_while_the_controller_dies() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_filled("v", "host1");
    ns.add_volume(
        "pinned",
        json!({"placement": {"node": ns.uuid_of("host1")}}),
    );
    let load = Load::start(&ns, "v");
    let ops = operate(&ns, "o", "host1", json!({"action": "remove"}));
    assert!(
        ns.until_reason(&ops, "Progressing", "PinnedVolumeBlocking")
            .ends_with(": pinned")
    );
    ns.with_dying_controller(
        || drop(ns.edit("volumes/pinned", json!({"placement": null}))),
        || ns.has_ended(&ops),
    );
    let status = ns.ends_as(&ops, "Succeeded");
    assert_eq!(
        [&status["volumesMigrated"], &status["volumesPending"]],
        [2, 0]
    );
    for name in ["v", "pinned"] {
        ns.until_on(name, &HOSTS[1..]);
    }
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));
    assert_eq!(ns.list("volumemigrations"), [Value::Null; 0]);
    load.finish();
    ns.assert_intact("v");
}

#[test]
#[ignore = "slow"]
fn a_node_whose_host_is_lost_is_removed_and_its_volumes_forget_it() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_filled("v", "host3");
    let (worker, node) = ("/api/v1/nodes/host3", ns.node_name("host3"));
    cluster(&["kill", "host3"]);
    ns.until_event("AgentUnreachable");
    let lost = ns.api.get(worker);
    ns.follow("Removing a lost worker", 0, "host3", &[]);
    ns.ends_as(&format!("storagenodeops/remove-{node}"), "Succeeded");
    ns.edit("storagenodesets/s", json!({"workerNodes": HOSTS[..2]}));
    ns.wait(&format!("storagenodes/{node}"), Value::is_null);
    ns.until_on("v", &HOSTS[..2]);
    ns.assert_intact("v");
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);

    let again = json!({"metadata": {"name": "host3", "labels": lost["metadata"]["labels"]}});
    (ns.api.call("POST", "/api/v1/nodes", Some(&again))).unwrap();
    cluster(&["start", "host3"]);
    agent("host3", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
}

#[test]
#[ignore = "slow"]
fn a_node_that_migrates_keeps_its_uuid_and_has_its_legs_rebuilt_while_the_controller_dies() {
    let ns = Namespace::mirrored(1, &["host1", "host2", "host4"]);
    ns.add_filled("v", "host1");
    let (load, uuid) = (Load::start(&ns, "v"), ns.uuid_of("host1"));
    let partner = ns.partner("v");
    let mut hosts = ["host3", &partner];
    hosts.sort_unstable();
    let mut has_caught_up = false;
    ns.with_dying_controller(
        || drop(operate(&ns, "o", "host1", to_host3())),
        || {
            has_caught_up |= in_sync(&ns.status("v")) == hosts;
            ns.has_ended("storagenodeops/o")
        },
    );
    ns.ends_as("storagenodeops/o", "Succeeded");
    assert!(has_caught_up, "it ended before the new leg was in sync");
    // A controller that dies while it replaces the mirror's secret may cost the leg a resync.
    ns.wait("volumes/v", |it| it["status"]["retiredSecret"].is_null());
    ns.until_on("v", &hosts);
    assert_eq!(
        [ns.uuid_of("host3"), ns.real_node("host3")["uuid"].take()],
        [uuid.clone(), uuid]
    );
    assert_eq!(
        ns.get("storagenodesets/s")["spec"]["workerNodes"],
        json!(["host3", "host2", "host4"])
    );
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));
    cluster(&["kill", &partner]);
    load.finish();
    ns.assert_intact("v");
}

#[test]
#[ignore = "slow"]
fn the_old_self_of_a_node_that_migrated_while_cut_off_is_turned_away() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host1");
    let (load, old) = (Load::start(&ns, "v"), ns.leg("v", "host1"));
    for to in ["controller", "host2", "host3"] {
        cluster(&["mute", "host1", to]);
    }
    ns.until_event("AgentUnreachable");
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    (ns.api)
        .call("PATCH", "/api/v1/nodes/host1/status", Some(&lost))
        .unwrap();
    ns.ends_as(&operate(&ns, "o", "host1", to_host3()), "Succeeded");
    let spec = json!({"pvName": "volume/v", "targetNodeUUID": ns.uuid_of("host3")});
    ns.create("VolumeMigration", "m", spec);
    ns.ends_as("volumemigrations/m", "Completed");

    let epoch = ns.status("v")["epoch"].take();
    cluster(&["heal"]);
    load.goes_on();
    load.finish();
    ns.assert_intact("v");
    ns.assert_legs_equal("v");
    assert_eq!(ns.status("v")["epoch"], epoch);
    assert_eq!(
        ns.leg("v", "host1")["mirror"]["record"],
        old["mirror"]["record"]
    );
    let node = old["node"].as_str().unwrap();
    agent("host1", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
}

#[test]
#[ignore = "slow"]
fn a_node_with_a_last_leg_migrates_only_with_its_drive() {
    let ns = Namespace::on(&["host1"]);
    ns.add_filled("v", "host1");
    let refusal = ns.ends_as(&operate(&ns, "early", "host1", to_host3()), "Failed");
    assert!(
        refusal["message"]
            .as_str()
            .unwrap()
            .contains("the last copy of v"),
        "{refusal}"
    );
    ns.assert_intact("v");

    ns.ends_as(
        &operate(&ns, "stop", "host1", json!({"action": "shutdown"})),
        "Succeeded",
    );
    let root = |host| format!("/proc/$(<$DAVIT_CLUSTER/{host}.pid)/root{}", ns.drive());
    cluster(&[
        "exec",
        "bash",
        "-c",
        &format!("mv {} {}", root("host1"), root("host3")),
    ]);
    ns.ends_as(&operate(&ns, "o", "host1", to_host3()), "Succeeded");
    ns.until_on("v", &["host3"]);
    ns.assert_intact("v");
}
