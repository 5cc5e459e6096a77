use davit_tests::kubernetes::{HOSTS, Load, Site, agent, cluster, in_sync};
use serde_json::{Value, json};

use crate::{ends_as, has_ended};

fn operate(site: &Site, name: &str, host: &str, mut spec: Value) -> String {
    spec["storageNodeRef"] = site.node_name(host).into();
    site.create("StorageNodeOps", name, spec);
    format!("storagenodeops/{name}")
}

fn to_host3() -> Value {
    json!({"action": "migrate", "targetWorkerNode": "host3"})
}

#[test]
fn a_node_is_removed_once_its_pin_is_lifted_while_the_controller_dies() {
    let site = Site::mirrored(1, &HOSTS);
    site.add_filled("v", "host1");
    site.add_volume(
        "pinned",
        json!({"placement": {"node": site.uuid_of("host1")}}),
    );
    let load = Load::start(&site, "v");
    let ops = operate(&site, "o", "host1", json!({"action": "remove"}));
    assert!(
        site.until_reason(&ops, "Progressing", "PinnedVolumeBlocking")
            .ends_with(": pinned")
    );
    site.with_dying_controller(
        || drop(site.edit("volumes/pinned", json!({"placement": null}))),
        || has_ended(&site, &ops),
    );
    let status = ends_as(&site, &ops, "Succeeded");
    assert_eq!(
        [&status["volumesMigrated"], &status["volumesPending"]],
        [2, 0]
    );
    for name in ["v", "pinned"] {
        site.until_on(name, &HOSTS[1..]);
    }
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));
    assert_eq!(site.list("volumemigrations"), [Value::Null; 0]);
    load.finish();
    site.assert_intact("v");
}

#[test]
fn a_node_whose_host_is_lost_is_removed_and_its_volumes_forget_it() {
    let site = Site::mirrored(1, &HOSTS);
    site.add_filled("v", "host3");
    let (worker, node) = ("/api/v1/nodes/host3", site.node_name("host3"));
    cluster(&["kill", "host3"]);
    site.until_event("AgentUnreachable");
    let lost = site.api.get(worker);
    site.follow("Removing a lost worker", 0, "host3", &[]);
    ends_as(&site, &format!("storagenodeops/remove-{node}"), "Succeeded");
    site.edit("storagenodesets/s", json!({"workerNodes": HOSTS[..2]}));
    site.wait(&format!("storagenodes/{node}"), Value::is_null);
    site.until_on("v", &HOSTS[..2]);
    site.assert_intact("v");
    site.delete("volumes/v");
    site.wait("volumes/v", Value::is_null);

    let again = json!({"metadata": {"name": "host3", "labels": lost["metadata"]["labels"]}});
    (site.api.call("POST", "/api/v1/nodes", Some(&again))).unwrap();
    cluster(&["start", "host3"]);
    agent("host3", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
}

#[test]
fn a_node_that_migrates_keeps_its_uuid_and_has_its_legs_rebuilt_while_the_controller_dies() {
    let site = Site::mirrored(1, &["host1", "host2", "host4"]);
    site.add_filled("v", "host1");
    let (load, uuid) = (Load::start(&site, "v"), site.uuid_of("host1"));
    let partner = site.partner("v");
    let mut hosts = ["host3", &partner];
    hosts.sort_unstable();
    site.with_dying_controller(
        || drop(operate(&site, "o", "host1", to_host3())),
        || has_ended(&site, "storagenodeops/o"),
    );
    ends_as(&site, "storagenodeops/o", "Succeeded");
    assert_eq!(in_sync(&site.status("v")), hosts);
    assert_eq!(
        [
            site.uuid_of("host3"),
            site.real_node("host3")["uuid"].take()
        ],
        [uuid.clone(), uuid]
    );
    assert_eq!(
        site.get("storagenodesets/s")["spec"]["workerNodes"],
        json!(["host3", "host2", "host4"])
    );
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));
    cluster(&["kill", &partner]);
    load.finish();
    site.assert_intact("v");
}

#[test]
fn the_old_self_of_a_node_that_migrated_while_cut_off_is_turned_away() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host1");
    let (load, old) = (Load::start(&site, "v"), site.leg("v", "host1"));
    for to in ["controller", "host2", "host3"] {
        cluster(&["mute", "host1", to]);
    }
    site.until_event("AgentUnreachable");
    let lost = json!({"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}});
    (site.api)
        .call("PATCH", "/api/v1/nodes/host1/status", Some(&lost))
        .unwrap();
    ends_as(
        &site,
        &operate(&site, "o", "host1", to_host3()),
        "Succeeded",
    );
    let wish = json!({"pvName": "volume/v", "targetNodeUUID": site.uuid_of("host3")});
    site.create("VolumeMigration", "m", wish);
    ends_as(&site, "volumemigrations/m", "Completed");

    let epoch = site.status("v")["epoch"].take();
    cluster(&["heal"]);
    load.goes_on();
    load.finish();
    site.assert_intact("v");
    site.assert_legs_equal("v");
    assert_eq!(site.status("v")["epoch"], epoch);
    assert_eq!(
        site.leg("v", "host1")["mirror"]["record"],
        old["mirror"]["record"]
    );
    let node = old["node"].as_str().unwrap();
    agent("host1", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
}

#[test]
fn a_node_with_a_last_leg_migrates_only_with_its_drive() {
    let site = Site::on(&["host1"]);
    site.add_filled("v", "host1");
    let refusal = ends_as(
        &site,
        &operate(&site, "early", "host1", to_host3()),
        "Failed",
    );
    assert!(
        refusal["message"]
            .as_str()
            .unwrap()
            .contains("the last copy of v"),
        "{refusal}"
    );
    site.assert_intact("v");

    ends_as(
        &site,
        &operate(&site, "stop", "host1", json!({"action": "shutdown"})),
        "Succeeded",
    );
    let root = |host| format!("/proc/$(<$DAVIT_CLUSTER/{host}.pid)/root{}", site.drive());
    cluster(&[
        "exec",
        "bash",
        "-c",
        &format!("mv {} {}", root("host1"), root("host3")),
    ]);
    ends_as(
        &site,
        &operate(&site, "o", "host1", to_host3()),
        "Succeeded",
    );
    site.until_on("v", &["host3"]);
    site.assert_intact("v");
}
