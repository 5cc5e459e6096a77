//! The runbook's procedures for lost drives and hosts, and targets that refuse a leg.

use davit_tests::kubernetes::{HOSTS, Namespace, agent, cluster};
use serde_json::{Value, json};

#[test]
#[ignore = "slow"]
fn a_drive_of_another_name_replaces_a_dead_one_by_one_edit() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host1");
    let files = json!({"deviceFiles": [{"path": ns.drive() + ".new", "size": "1Gi"}]});
    ns.lose_drive("host2");
    ns.edit(
        "storagenodesets/s",
        json!({"nodeConfigs": {"host1": files, "host2": files}}),
    );
    let refusal = ns.until_reason(&ns.node("host1"), "Configured", "Refused");
    assert!(
        refusal.contains("holds 1 of the node's volumes"),
        "{refusal}"
    );

    ns.until(&ns.node("host2"), "/status/resources/devices", "1/1");
    ns.wait("volumes/v", |_| ns.leg("v", "host2")["status"] == "online");
    ns.until_on("v", &HOSTS[..2]);
    ns.assert_intact("v");
    ns.assert_legs_equal("v");
}

#[test]
#[ignore = "slow"]
fn a_volume_whose_only_copy_was_on_a_replaced_drive_stays_lost() {
    let ns = Namespace::on(&["host1"]);
    ns.add_filled("v", "host1");
    ns.lose_drive("host1");
    ns.replace_drive("host1");
    ns.add_filled("w", "host1");
    ns.until_reason("volumes/v", "Ready", "Lost");
    assert_eq!(ns.leg("v", "host1")["status"], "lost");
    ns.delete("volumes/v");
    ns.wait("volumes/v", Value::is_null);
}

#[test]
#[ignore = "slow"]
fn a_lost_worker_is_replaced_by_a_spare() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host2");
    let node = ns.node_name("host2");
    cluster(&["kill", "host2"]);
    ns.until_event("AgentUnreachable");
    ns.follow("Replacing a lost worker", 0, "host2", &[("SPARE", "host3")]);
    ns.ends_as(&format!("storagenodeops/migrate-{node}"), "Succeeded");
    ns.until_on("v", &["host1", "host3"]);
    ns.assert_intact("v");
    ns.assert_legs_equal("v");
    cluster(&["start", "host2"]);
    agent("host2", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
}

#[test]
#[ignore = "slow"]
fn a_worker_that_was_given_up_and_is_reinstalled_gets_its_legs_back() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host1");
    let (node, old) = (ns.node_name("host2"), ns.uuid_of("host2"));
    ns.lose_drive("host2");
    agent("host2", "DELETE", &format!("/v1/nodes/{node}?wait=true"));
    let note = json!({"metadata": {"annotations": {"davit.internal/give-up-leg": "host2"}}});
    ns.api.patch(&ns.path("volumes/v"), note);
    ns.until_reason(&ns.node("host2"), "Configured", "DrivesGone");

    ns.follow("Reinstalling a worker", 0, "host2", &[]);
    ns.wait("volumes/v", |_| ns.leg("v", "host2")["status"] == "online");
    ns.until_on("v", &HOSTS[..2]);
    assert_ne!(ns.uuid_of("host2"), old);
    ns.assert_intact("v");
    ns.assert_legs_equal("v");
}

#[test]
#[ignore = "slow"]
fn a_target_that_refuses_a_leg_is_passed_over() {
    let ns = Namespace::on(&HOSTS);
    ns.add_filled("v", "host1");
    // The emptiest node is the first choice, and has another volume of the same name.
    let placement = json!({"preferredNode": ns.uuid_of("host3")});
    ns.add_volume("filler", json!({"size": "256Mi", "placement": placement}));
    let name = ns.leg("v", "host1")["name"].take();
    let name = name.as_str().unwrap();
    cluster(&[
        "on", "host2", "davit", "volume", "create", name, "--size", "1Mi",
    ]);

    let removal = json!({"action": "remove", "storageNodeRef": ns.node_name("host1")});
    ns.create("StorageNodeOps", "o", removal);
    ns.until("volumes/v", "/status/head", "host3");
    ns.ends_as("storagenodeops/o", "Succeeded");
    ns.assert_intact("v");
    agent("host2", "DELETE", &format!("/v1/volumes/{name}"));
}
