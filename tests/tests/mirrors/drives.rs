//! Drives that are replaced, and legs that were given up.

use davit_tests::kubernetes::{HOSTS, Namespace, agent, cluster};
use serde_json::{Value, json};

use crate::until_leg;

#[test]
fn a_nodes_only_drive_is_replaced_by_one_operation_and_its_legs_return() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host2");
    ns.create("Snapshot", "early", json!({"volume": "v"}));
    ns.until_reason("snapshots/early", "Ready", "Ready");
    ns.lose_drive("host2");
    until_leg(&ns, "host2", "Out");
    ns.assert_intact("v");
    cluster(&["on", "host2", "test", "!", "-e", &ns.drive()]);

    ns.replace_drive("host2");
    ns.until_on("v", &HOSTS[..2]);
    ns.assert_legs_equal("v");
    assert_eq!(
        agent("host2", "GET", "/v1/snapshots")[0]["status"],
        "online"
    );

    // The agent still remembers that the old drive's leg of this UUID was deleted.
    cluster(&["kill", "host2"]);
    cluster(&["start", "host2"]);
    ns.until_on("v", &HOSTS[..2]);
    ns.assert_intact("v");
}

#[test]
fn a_host_that_was_given_up_and_returns_without_the_leg_gets_a_new_one() {
    let ns = Namespace::mirrored(1, &HOSTS[..2]);
    ns.add_filled("v", "host1");
    cluster(&["kill", "host2"]);
    until_leg(&ns, "host2", "Out");
    let note = json!({"metadata": {"annotations": {"davit.internal/give-up-leg": "host2"}}});
    ns.api.patch(&ns.path("volumes/v"), note);
    let volume = ns.until("volumes/v", "/status/leftovers/0/host", "host2");

    cluster(&["kill", "controller"]);
    cluster(&["start", "host2"]);
    let uuid = volume["status"]["uuid"].as_str().unwrap();
    agent("host2", "DELETE", &format!("/v1/volumes/{uuid}?force=true"));
    cluster(&["start", "controller"]);
    ns.until_on("v", &HOSTS[..2]);
    ns.until(
        "volumes/v",
        "/metadata/annotations/davit.internal~1give-up-leg",
        Value::Null,
    );
    ns.assert_legs_equal("v");
}
