//! The record in Kubernetes goes back in time. The tier `recovery` has the rarer cases.

use davit_tests::kubernetes::{CLIENT_NQN, HOSTS, Multipath, Site, cluster, in_sync, state};
use davit_tests::{BLOCK, Initiator, MIB, Volume, assert_same, noise, wait_for};
use serde_json::json;

use crate::until_leg;

#[test]
fn a_stale_leg_does_not_serve_after_etcd_is_restored_while_the_newest_is_down() {
    let site = Site::mirrored(1, &HOSTS);
    site.add_filled("v", "host1");
    let (stale, saved) = (site.partner("v"), state().join("etcd.db"));
    cluster(&["save", saved.to_str().unwrap()]);
    cluster(&["kill", &stale]);
    let new = noise(1, BLOCK);
    Multipath::new(&site, "v").run(|it| it.write_durably(MIB, &new));
    cluster(&["kill", "host1"]);
    cluster(&["restore", saved.to_str().unwrap()]);
    cluster(&["start", &stale]);

    until_leg(&site, &stale, "Out");
    site.until_reason("volumes/v", "Ready", "Offline");
    let path = || Initiator::connect_as(&Volume(site.leg("v", &stale)), CLIENT_NQN).ok();
    assert_eq!(
        wait_for("its path", path).read(MIB, BLOCK).err(),
        Some(0x302)
    );
    assert_eq!(in_sync(&site.status("v")), ["host1"]);

    cluster(&["start", "host1"]);
    site.until_on("v", &["host1", &stale]);
    assert_same(
        &Multipath::new(&site, "v").run(|it| it.read(MIB, BLOCK)),
        &new,
    );
    site.assert_legs_equal("v");

    // A status that lacks only a snapshot.
    let before = site.status("v");
    site.create("Snapshot", "s", json!({"volume": "v"}));
    site.until_reason("snapshots/s", "Ready", "Ready");
    let kept = site.status("v")["snapshots"].take();
    wait_for("the legs to hear", || {
        site.leg("v", &stale)["mirror"]["record"]["snapshots"]
            .get(0)
            .cloned()
    });
    let patch = json!({"status": {"epoch": before["epoch"], "snapshots": null}});
    (site
        .api
        .call("PATCH", &site.path("volumes/v/status"), Some(&patch)))
    .unwrap();
    cluster(&["kill", "host1"]);
    assert_same(
        &Multipath::new(&site, "v").run(|it| it.read(MIB, BLOCK)),
        &new,
    );
    assert_eq!(site.status("v")["snapshots"], kept);
}
