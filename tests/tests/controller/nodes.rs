//! Adding and changing nodes, and what their status says.

use davit_tests::kubernetes::{Namespace, cluster, condition, signal};
use davit_tests::{MIB, assert_same, noise, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::HOSTS;

const SET: &str = "storagenodesets/s";

#[test]
fn a_set_is_added_one_worker_at_a_time_and_then_nothing_is_written() {
    let ns = Namespace::empty();
    let changes = ns.api.watch(&ns.path("storagenodesets"));
    let own = json!({"host2": {"journalManager": {"percentPerDevice": 9}}});
    ns.add_set(json!({"workerNodes": HOSTS, "nodeConfigs": own, "mgmtIfname": "eth0"}));
    ns.until_reason(SET, "Ready", "InvalidClusterReference");
    ns.add_cluster(json!({"nvmfBasePort": 4500, "clientDataIfname": "eth0"}));
    let adding = |set: Value| {
        set["status"]["pendingNodeAdds"]
            .as_object()
            .map(|it| it.len())
    };
    let until_online = changes.take_while(|set| set["status"]["onlineNodes"] != 3);
    assert_eq!(until_online.filter_map(adding).max(), Some(1));

    let status = ns.until("storageclusters/s", "/status/status", "active")["status"].take();
    let uuid = status["uuid"].as_str().unwrap();
    assert_eq!(status["nqn"], format!("nqn.2023-02.io.simplyblock:{uuid}"));
    assert_eq!(status["erasureCodingScheme"], "1x0");
    let (real, node) = (
        ns.real_node("host2"),
        ns.get(&ns.node("host2"))["status"].take(),
    );
    assert_eq!(
        [&node["uuid"], &node["health"]],
        [&real["uuid"], &json!(true)]
    );
    assert_eq!(
        node["ports"],
        json!({"management": "192.0.2.12", "nvmeof": 4500, "lvol": 4500})
    );
    assert_eq!(node["resources"]["devices"], "1/1");
    let journal = |host| ns.real_node(host)["spec"]["journalManager"]["percentPerDevice"].take();
    assert_eq!(HOSTS.map(journal), [3, 9, 3]);
    wait_until("the labels", || {
        let labels = ns.api.get("/api/v1/nodes/host2")["metadata"]["labels"].take();
        labels["io.simplyblock.storagenodeset"] == "s"
            && labels[format!("simplyblock.io/storage-node-uuid.{uuid}.0")] == real["uuid"]
    });

    ns.create("Task", "s", json!({"clusterName": "s"}));
    for (name, dhchap) in [("v", false), ("guarded", true)] {
        ns.create(
            "StoragePool",
            name,
            json!({"clusterName": "s", "dhchap": dhchap}),
        );
        ns.add_volume(name, json!({"pool": name}));
    }
    ns.wait(SET, |set| {
        let nodes = set["status"]["nodes"].as_array().unwrap().iter();
        nodes.filter_map(|it| it["volumes"].as_u64()).sum::<u64>() == 2
    });
    ns.api.wait_for_renewals(2);
    let writes = ns.api.writes();
    ns.connect("v").write(0, &noise(1, 8 * MIB)).unwrap();
    cluster(&["kill", "controller"]);
    cluster(&["start", "controller"]);
    ns.api.wait_for_renewals(3);
    assert_eq!(ns.api.writes(), writes);
}

#[test]
fn a_crash_and_a_power_cut_show_in_status_and_pass() {
    let ns = Namespace::on(&["host1", "host2"]);
    let node = ns.node("host2");
    ns.add_volume("v", json!({"placement": {"preferredHost": "host2"}}));
    ns.connect("v").write_durably(0, &noise(3, 4096)).unwrap();
    signal(
        ns.real_node("host2")["pid"].as_u64().unwrap(),
        Signal::SIGKILL,
    );
    assert!(
        ns.until_reason(&node, "Stable", "SidecarCrashed")
            .starts_with("crash 1")
    );
    ns.until_event("SidecarCrashed");
    ns.until(&node, "/status/status", "online");

    cluster(&["kill", "host2"]);
    let lost = ns.until(&node, "/status/status", "unreachable");
    ns.until("storageclusters/s", "/status/status", "degraded");
    cluster(&["start", "host2"]);
    assert_eq!(condition(&lost, "Ready")["reason"], "AgentUnreachable");
    ns.until("storageclusters/s", "/status/status", "active");
    assert_same(&ns.connect("v").read(0, 4096).unwrap(), &noise(3, 4096));
}

#[test]
fn a_worker_that_cannot_be_added_says_why_and_holds_no_other_up() {
    let ns = Namespace::empty();
    ns.add_cluster(json!({}));
    let outside = json!({"deviceFiles": [{"path": "/var/lib/elsewhere.img", "size": "1Gi"}]});
    let own = json!({"host1": outside, "host2": {"driveSizeRange": "large"}});
    ns.add_set(json!({"workerNodes": ["absent", "host1", "host2", "host3"], "nodeConfigs": own}));
    ns.until(&ns.node("host3"), "/status/status", "online");
    let why = |host, reason| ns.until_reason(&ns.node(host), "Configured", reason);
    why("absent", "WorkerNodeNotFound");
    assert!(why("host1", "Refused").contains("elsewhere.img"));
    assert!(why("host2", "InvalidConfig").contains("driveSizeRange"));

    let rival =
        json!({"clusterName": "s", "workerNodes": ["host3"], "blockDevices": ["/dev/none"]});
    ns.create("StorageNodeSet", "rival", rival);
    ns.wait("storagenodesets/rival", |it| {
        it["status"]
            .to_string()
            .contains("belongs to the StorageNodeSet s")
    });
    ns.delete("storagenodesets/rival");
    ns.until("storagenodesets/rival", "", Value::Null);

    ns.edit(SET, json!({"workerNodes": HOSTS, "nodeConfigs": null}));
    ns.until_reason(SET, "Ready", "Ready");
    assert_eq!(
        ns.until(SET, "/status/totalNodes", 3)["status"]["onlineNodes"],
        3
    );
}

#[test]
fn a_change_that_needs_restarts_takes_one_node_at_a_time() {
    let ns = Namespace::on(&HOSTS);
    ns.edit("storageclusters/s", json!({"maxSubsystemCount": 9}));
    let mut spans = HOSTS.map(|host| {
        wait_until("the change", || {
            ns.tasks(host, "putNode")
                .get(1)
                .is_some_and(|it| it["status"] == "succeeded")
        });
        assert_eq!(ns.real_node(host)["spec"]["maxSubsystemCount"], 9);
        let task = &ns.tasks(host, "putNode")[1];
        [task["createdMs"].as_u64(), task["finishedMs"].as_u64()]
    });
    spans.sort();
    assert!(spans.as_flattened().is_sorted(), "{spans:?}");
    ns.until_reason(SET, "Ready", "Ready");
}

#[test]
fn a_node_that_its_agent_has_lost_is_adopted_again_but_never_made_anew() {
    let ns = Namespace::on(&["host1"]);
    let (name, node, uuid) = (
        ns.node_name("host1"),
        ns.node("host1"),
        ns.real_node("host1")["uuid"].take(),
    );
    let (drive, away) = (ns.drive(), ns.drive() + ".away");
    cluster(&["kill", "controller"]);
    davit_tests::kubernetes::agent("host1", "DELETE", &format!("/v1/nodes/{name}"));
    cluster(&["on", "host1", "mv", &drive, &away]);
    cluster(&["start", "controller"]);
    ns.until_reason(&node, "Configured", "DrivesGone");
    cluster(&["on", "host1", "test", "!", "-e", &drive]);
    cluster(&["on", "host1", "mv", &away, &drive]);
    ns.until(&node, "/status/status", "online");
    assert_eq!(ns.real_node("host1")["uuid"], uuid);
}
