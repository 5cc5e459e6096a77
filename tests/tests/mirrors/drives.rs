//! Drives that are replaced, and legs that were given up.

use davit_tests::kubernetes::{HOSTS, Site, agent, cluster};
use serde_json::{Value, json};

use crate::until_leg;

#[test]
fn a_nodes_only_drive_is_replaced_by_one_operation_and_its_legs_return() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host2");
    site.create("Snapshot", "early", json!({"volume": "v"}));
    site.until_reason("snapshots/early", "Ready", "Ready");
    site.lose_drive("host2");
    until_leg(&site, "host2", "Out");
    site.assert_intact("v");
    cluster(&["on", "host2", "test", "!", "-e", &site.drive()]);

    site.replace_drive("host2");
    site.until_on("v", &HOSTS[..2]);
    site.assert_legs_equal("v");
    assert_eq!(
        agent("host2", "GET", "/v1/snapshots")[0]["status"],
        "online"
    );

    // The agent still remembers that the old drive's leg of this UUID was deleted.
    cluster(&["kill", "host2"]);
    cluster(&["start", "host2"]);
    site.until_on("v", &HOSTS[..2]);
    site.assert_intact("v");
}

#[test]
fn a_host_that_was_given_up_and_returns_without_the_leg_gets_a_new_one() {
    let site = Site::mirrored(1, &HOSTS[..2]);
    site.add_filled("v", "host1");
    cluster(&["kill", "host2"]);
    until_leg(&site, "host2", "Out");
    let note = json!({"metadata": {"annotations": {"davit.internal/give-up-leg": "host2"}}});
    (site.api.call("PATCH", &site.path("volumes/v"), Some(&note))).unwrap();
    let volume = site.until("volumes/v", "/status/leftovers/0/host", "host2");

    cluster(&["kill", "controller"]);
    cluster(&["start", "host2"]);
    let uuid = volume["status"]["uuid"].as_str().unwrap();
    agent("host2", "DELETE", &format!("/v1/volumes/{uuid}?force=true"));
    cluster(&["start", "controller"]);
    site.until_on("v", &HOSTS[..2]);
    site.until(
        "volumes/v",
        "/metadata/annotations/davit.internal~1give-up-leg",
        Value::Null,
    );
    site.assert_legs_equal("v");
}
