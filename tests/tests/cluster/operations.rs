//! StorageNodeOps.

use davit_tests::kubernetes::{Site, agent, cluster};
use davit_tests::{MIB, assert_same, noise};
use serde_json::{Value, json};

fn begin(site: &Site, name: &str, mut spec: Value) -> String {
    spec["storageNodeRef"] = site.node_name("host1").into();
    site.create("StorageNodeOps", name, spec);
    format!("storagenodeops/{name}")
}

fn has_ended(operation: &Value) -> bool {
    operation["status"]["completedAt"].is_string()
}

fn each_operation(dying: bool) {
    let site = Site::on(&["host1"]);
    site.add_volume("v", json!({}));
    site.connect("v").write(0, &noise(2, MIB)).unwrap();
    let node = site.node("host1");
    for (name, spec, state) in [
        ("a", json!({"action": "suspend"}), "suspended"),
        ("b", json!({"action": "resume"}), "online"),
        ("c", json!({"action": "shutdown"}), "offline"),
        ("d", json!({"action": "restart"}), "online"),
        (
            "e",
            json!({"action": "restart", "force": true, "reattachVolume": true}),
            "online",
        ),
    ] {
        let (path, start) = (format!("storagenodeops/{name}"), || {
            drop(begin(&site, name, spec))
        });
        if dying {
            let mut died_before_its_order = false;
            site.with_dying_controller(start, || {
                let now = site.get(&path);
                died_before_its_order |=
                    now["status"]["phase"] == "Running" && now["status"]["triggered"] != true;
                has_ended(&now)
            });
            assert!(died_before_its_order);
        } else {
            start();
        }
        let ended = site.wait(&path, has_ended);
        assert_eq!(ended["status"]["phase"], "Succeeded", "{ended}");
        assert_eq!(site.real_node("host1")["status"], state);
        assert_eq!(site.get(&node)["status"]["status"], state);
        site.until(&node, "/status/activeOpsRef", Value::Null);
    }
    let kinds = ["suspendNode", "resumeNode", "shutdownNode", "restartNode"];
    assert_eq!(kinds.map(|it| site.tasks("host1", it).len()), [1, 1, 1, 2]);
    assert_same(&site.connect("v").read(0, MIB).unwrap(), &noise(2, MIB));
}

#[test]
fn each_operation_runs_once() {
    each_operation(false);
}

#[test]
fn each_operation_runs_once_while_the_controller_dies() {
    each_operation(true);
}

#[test]
fn a_restart_that_waits_for_a_lost_volume_holds_the_lock_until_it_is_deleted() {
    let site = Site::on(&["host1"]);
    let node = site.node("host1");
    site.add_volume("v", json!({}));
    let files = json!([{"path": site.drive()}, {"path": site.drive() + "2", "size": "1Gi"}]);
    site.edit("storagenodesets/s", json!({"deviceFiles": files}));
    site.until(&node, "/status/resources/devices", "2/2");
    cluster(&["on", "host1", "rm", &site.drive()]);

    let first = begin(
        &site,
        "a",
        json!({"action": "restart", "reattachVolume": true}),
    );
    let waiting = format!("waiting for the volumes v.{} (lost)", site.namespace);
    site.until(&first, "/status/message", waiting);
    site.until_reason(&node, "Ready", "DriveNotOnline");
    site.until("storageclusters/s", "/status/status", "degraded");
    let second = begin(&site, "b", json!({"action": "suspend"}));
    site.until(&second, "/status/phase", "Pending");
    assert_eq!(site.get(&node)["status"]["activeOpsRef"], "a");

    site.delete(&first);
    site.until(&second, "/status/phase", "Succeeded");
    site.until(&node, "/status/activeOpsRef", Value::Null);
}

#[test]
fn what_cannot_be_done_fails_and_touches_nothing() {
    let site = Site::on(&["host1"]);
    site.create(
        "StorageNodeOps",
        "a",
        json!({"storageNodeRef": "none", "action": "restart"}),
    );
    site.until("storagenodeops/a", "/status/phase", "Failed");
    let drain = json!({"systemVolumeFilterRegex": "("});
    let removal = begin(&site, "b", json!({"action": "remove", "drain": drain}));
    let failed = site.until(&removal, "/status/phase", "Failed");
    let message = failed["status"]["message"].to_string();
    assert!(message.contains("systemVolumeFilterRegex"), "{message}");
    site.until_event("OpsFailed");
    assert_eq!(site.real_node("host1")["status"], "online");
}

#[test]
fn an_agent_carries_out_each_id_once() {
    let site = Site::on(&["host1"]);
    let (name, id) = (site.node_name("host1"), uuid::Uuid::new_v4());
    let restart = || {
        agent(
            "host1",
            "POST",
            &format!("/v1/nodes/{name}/restart?id={id}"),
        )["pid"]
            .take()
    };
    let first = restart();
    assert_eq!(
        [restart(), site.real_node("host1")["pid"].take()],
        [first.clone(), first]
    );
}
