//! The runbook's procedures for lost drives and hosts, and targets that refuse a leg.

use davit_tests::kubernetes::{HOSTS, Site, agent, cluster};
use serde_json::{Value, json};

use crate::ends_as;

#[test]
fn a_drive_of_another_name_replaces_a_dead_one_by_one_edit() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host1");
    let files = json!({"deviceFiles": [{"path": site.drive() + ".new", "size": "1Gi"}]});
    site.lose_drive("host2");
    site.edit(
        "storagenodesets/s",
        json!({"nodeConfigs": {"host1": files, "host2": files}}),
    );
    let refusal = site.until_reason(&site.node("host1"), "Configured", "Refused");
    assert!(
        refusal.contains("holds 1 of the node's volumes"),
        "{refusal}"
    );

    site.until(&site.node("host2"), "/status/resources/devices", "1/1");
    site.wait("volumes/v", |_| {
        site.leg("v", "host2")["status"] == "online"
    });
    site.until_on("v", &HOSTS[..2]);
    site.assert_intact("v");
    site.assert_legs_equal("v");
}

#[test]
fn a_volume_whose_only_copy_was_on_a_replaced_drive_stays_lost() {
    let site = Site::on(&["host1"]);
    site.add_filled("v", "host1");
    site.lose_drive("host1");
    site.replace_drive("host1");
    site.add_filled("w", "host1");
    site.until_reason("volumes/v", "Ready", "Lost");
    assert_eq!(site.leg("v", "host1")["status"], "lost");
    site.delete("volumes/v");
    site.wait("volumes/v", Value::is_null);
}

#[test]
fn a_lost_worker_is_replaced_by_a_spare() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host2");
    let node = site.node_name("host2");
    cluster(&["kill", "host2"]);
    site.until_event("AgentUnreachable");
    site.follow("Replacing a lost worker", 0, "host2", &[("SPARE", "host3")]);
    ends_as(
        &site,
        &format!("storagenodeops/migrate-{node}"),
        "Succeeded",
    );
    site.until_on("v", &["host1", "host3"]);
    site.assert_intact("v");
    site.assert_legs_equal("v");
    cluster(&["start", "host2"]);
    agent("host2", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
}

#[test]
fn a_worker_that_was_given_up_and_is_reinstalled_gets_its_legs_back() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host1");
    let (node, old) = (site.node_name("host2"), site.uuid_of("host2"));
    site.lose_drive("host2");
    agent("host2", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
    let note = json!({"metadata": {"annotations": {"davit.internal/give-up-leg": "host2"}}});
    (site.api.call("PATCH", &site.path("volumes/v"), Some(&note))).unwrap();
    site.until_reason(&site.node("host2"), "Configured", "DrivesGone");

    site.follow("Reinstalling a worker", 0, "host2", &[]);
    site.wait("volumes/v", |_| {
        site.leg("v", "host2")["status"] == "online"
    });
    site.until_on("v", &HOSTS[..2]);
    assert_ne!(site.uuid_of("host2"), old);
    site.assert_intact("v");
    site.assert_legs_equal("v");
}

#[test]
fn a_target_that_refuses_a_leg_is_passed_over() {
    let site = Site::on(&HOSTS);
    site.add_filled("v", "host1");
    // The emptiest node is the first choice, and has another volume of the same name.
    let placement = json!({"preferredNode": site.uuid_of("host3")});
    site.add_volume("ballast", json!({"size": "256Mi", "placement": placement}));
    let name = site.leg("v", "host1")["name"].take();
    let name = name.as_str().unwrap();
    cluster(&[
        "on", "host2", "davit", "volume", "create", name, "--size", "1Mi",
    ]);

    let removal = json!({"action": "remove", "storageNodeRef": site.node_name("host1")});
    site.create("StorageNodeOps", "o", removal);
    site.until("volumes/v", "/status/head", "host3");
    ends_as(&site, "storagenodeops/o", "Succeeded");
    site.assert_intact("v");
    agent("host2", "DELETE", &format!("/v1/volumes/{name}"));
}
