//! The record in Kubernetes goes back in time. The part `recovery` has the rarer cases.

use davit_tests::kubernetes::{CLIENT_NQN, HOSTS, Multipath, Namespace, cluster, in_sync, state};
use davit_tests::{BLOCK, Initiator, MIB, Volume, assert_same, noise, wait_for};
use serde_json::json;

use crate::until_leg;

#[test]
fn a_stale_leg_does_not_serve_after_etcd_is_restored_while_the_newest_is_down() {
    let ns = Namespace::mirrored(1, &HOSTS);
    ns.add_filled("v", "host1");
    let (stale, saved) = (ns.partner("v"), state().join("etcd.db"));
    cluster(&["save", saved.to_str().unwrap()]);
    cluster(&["kill", &stale]);
    let new = noise(1, BLOCK);
    Multipath::new(&ns, "v").run(|it| it.write_durably(MIB, &new));
    cluster(&["kill", "host1"]);
    cluster(&["restore", saved.to_str().unwrap()]);
    cluster(&["start", &stale]);

    until_leg(&ns, &stale, "Out");
    ns.until_reason("volumes/v", "Ready", "Offline");
    let path = || Initiator::connect_as(&Volume(ns.leg("v", &stale)), CLIENT_NQN).ok();
    assert_eq!(
        wait_for("its path", path).read(MIB, BLOCK).err(),
        Some(0x302)
    );
    assert_eq!(in_sync(&ns.status("v")), ["host1"]);

    cluster(&["start", "host1"]);
    ns.until_on("v", &["host1", &stale]);
    assert_same(
        &Multipath::new(&ns, "v").run(|it| it.read(MIB, BLOCK)),
        &new,
    );
    ns.assert_legs_equal("v");

    // A status that lacks only a snapshot.
    let before = ns.status("v");
    ns.create("Snapshot", "s", json!({"volume": "v"}));
    ns.until_reason("snapshots/s", "Ready", "Ready");
    let kept = ns.status("v")["snapshots"].take();
    wait_for("the legs to hear", || {
        ns.leg("v", &stale)["mirror"]["record"]["snapshots"]
            .get(0)
            .cloned()
    });
    let patch = json!({"status": {"epoch": before["epoch"], "snapshots": null}});
    ns.api.patch(&ns.path("volumes/v/status"), patch);
    cluster(&["kill", "host1"]);
    assert_same(
        &Multipath::new(&ns, "v").run(|it| it.read(MIB, BLOCK)),
        &new,
    );
    assert_eq!(ns.status("v")["snapshots"], kept);
}
