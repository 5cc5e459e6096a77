//! A cluster's actions, with a controller that lives and with one that dies after every step.

use davit_tests::kubernetes::Namespace;
use davit_tests::{MIB, assert_same, noise};
use serde_json::{Value, json};

const CLUSTER: &str = "storageclusters/s";
const TWO: [&str; 2] = ["host1", "host2"];

/// Gives the cluster's status at each change or death, up to the action's success.
#[track_caller]
fn act(ns: &Namespace, dying: bool, spec: Value) -> Vec<Value> {
    let generation = ns.get(CLUSTER)["metadata"]["generation"].as_u64().unwrap() + 1;
    let mut seen = Vec::new();
    let mut has_ended = |mut cluster: Value| {
        let status = cluster["status"].take();
        let action = status["actionStatus"].clone();
        seen.push(status);
        action["observedGeneration"] == generation && action["state"] != "running"
    };
    let begin = || drop(ns.edit(CLUSTER, spec.clone()));
    if dying {
        ns.with_dying_controller(begin, || has_ended(ns.get(CLUSTER)));
    } else {
        let mut changes = ns.api.watch(&ns.path("storageclusters"));
        begin();
        assert!(changes.any(has_ended));
    }
    let last = &seen.last().unwrap()["actionStatus"];
    assert_eq!(
        [&last["action"], &last["state"]],
        [&spec["action"], &json!("success")],
        "{last}"
    );
    assert!(
        seen.iter()
            .any(|it| it["actionStatus"]["state"] == "running")
    );
    seen
}

fn counts(ns: &Namespace, operation: &str) -> [usize; 2] {
    TWO.map(|host| ns.tasks(host, operation).len())
}

fn stop_start_and_restart(dying: bool) {
    let ns = Namespace::on(&TWO);
    ns.add_volume("v", json!({}));
    ns.connect("v").write(0, &noise(1, MIB)).unwrap();
    let states = || TWO.map(|host| ns.real_node(host)["status"].take());

    let seen = act(&ns, dying, json!({"action": "shutdown"}));
    assert_eq!(seen.last().unwrap()["status"], "suspended");
    assert_eq!(states(), ["offline"; 2]);
    ns.until("storagenodesets/s", "/status/offlineNodes", 2);

    let seen = act(&ns, dying, json!({"action": "start"}));
    assert_eq!(seen.last().unwrap()["status"], "active");
    assert_eq!(states(), ["online"; 2]);

    let pids = TWO.map(|host| ns.real_node(host)["pid"].take());
    act(&ns, dying, json!({"action": "restart"}));
    assert_eq!(states(), ["online"; 2]);
    assert!(
        TWO.iter()
            .all(|host| !pids.contains(&ns.real_node(host)["pid"]))
    );
    assert_same(&ns.connect("v").read(0, MIB).unwrap(), &noise(1, MIB));

    ns.edit(CLUSTER, json!({"warningThreshold": {"capacity": 50}}));
    let edited = ns.until(CLUSTER, "/status/actionStatus/observedGeneration", 5);
    assert_eq!(edited["status"]["actionStatus"]["state"], "success");
    assert_eq!(
        [counts(&ns, "shutdownNode"), counts(&ns, "restartNode")],
        [[1; 2], [2; 2]]
    );
}

#[test]
fn a_cluster_stops_starts_and_restarts_once_each() {
    stop_start_and_restart(false);
}

#[test]
fn a_cluster_stops_starts_and_restarts_once_each_while_the_controller_dies() {
    stop_start_and_restart(true);
}

fn recycle(dying: bool) {
    let ns = Namespace::on(&TWO);
    let spec = json!({"action": "node-recycle", "nodeRecycle": {"refreshSNodeAPI": true}});
    let seen = act(&ns, dying, spec);
    let phase = |it: &Value| Some(it["nodeRecycleStatus"]["nodePhase"].as_str()?.to_owned());
    let mut phases: Vec<_> = seen.iter().filter_map(phase).collect();
    phases.dedup();
    let each = [
        "shutting-down",
        "snode-refresh",
        "snode-refresh-wait",
        "restarting",
        "rebalancing",
    ];
    assert_eq!(phases, each.repeat(2));
    let uuids = TWO.map(|host| ns.real_node(host)["uuid"].take());
    assert_eq!(
        seen.last().unwrap()["nodeRecycleStatus"],
        json!({"processedNodes": uuids})
    );

    assert_eq!(
        [counts(&ns, "shutdownNode"), counts(&ns, "restartNode")],
        [[1; 2]; 2]
    );
    let first_is_back = ns.tasks("host1", "restartNode")[0]["finishedMs"].as_u64();
    assert!(first_is_back < ns.tasks("host2", "shutdownNode")[0]["createdMs"].as_u64());
    assert_eq!(
        TWO.map(|host| ns.real_node(host)["status"].take()),
        ["online"; 2]
    );
}

#[test]
fn nodes_are_recycled_one_at_a_time() {
    recycle(false);
}

#[test]
fn nodes_are_recycled_one_at_a_time_while_the_controller_dies() {
    recycle(true);
}

fn activate_and_expand(dying: bool) {
    let ns = Namespace::empty();
    ns.add_cluster(json!({"enableFailureDomains": true}));
    ns.add_set(json!({"workerNodes": TWO, "nodeFailureDomains": {"host1": 0}}));
    ns.until(&ns.node("host1"), "/status/status", "online");
    ns.until_reason(&ns.node("host2"), "Configured", "FailureDomainMissing");
    ns.until_event("FailureDomainMissing");
    let waiting = ns.until(CLUSTER, "/status/storageNodes", 1);
    assert_eq!(waiting["status"]["status"], "unready");

    let seen = act(&ns, dying, json!({"action": "activate"}));
    assert_eq!(seen.last().unwrap()["status"], "active");

    let marked = json!({"nodeConfigs": {"host2": {"expand": true}}});
    ns.edit("storagenodesets/s", marked);
    ns.until(CLUSTER, "/status/status", "in_expansion");
    ns.edit(CLUSTER, json!({"action": "expand"}));
    ns.until(CLUSTER, "/status/actionStatus/message", "waiting for host2");
    let give_domain = || {
        drop(ns.edit(
            "storagenodesets/s",
            json!({"nodeConfigs": {"host2": {"failureDomain": 7}}}),
        ))
    };
    if dying {
        let has_ended = || ns.get(CLUSTER)["status"]["actionStatus"]["state"] != "running";
        ns.with_dying_controller(give_domain, has_ended);
    } else {
        give_domain();
    }
    let grown = ns.until(CLUSTER, "/status/actionStatus/state", "success");
    assert_eq!(
        [&grown["status"]["status"], &grown["status"]["storageNodes"]],
        [&json!("active"), &json!(2)]
    );
    assert_eq!(ns.get(&ns.node("host2"))["status"]["failureDomain"], 7);
    assert_eq!(counts(&ns, "putNode"), [1; 2]);
}

#[test]
fn a_cluster_is_activated_early_and_then_expanded() {
    activate_and_expand(false);
}

#[test]
fn a_cluster_is_activated_early_and_then_expanded_while_the_controller_dies() {
    activate_and_expand(true);
}
