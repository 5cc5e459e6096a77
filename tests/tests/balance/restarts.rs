use davit_tests::kubernetes::{HOSTS, Namespace, in_sync};
use serde_json::{Value, json};

use crate::CLUSTER;

/// A node that is stopped without warning has its leg in sync by the record, and perhaps the head.
#[test]
#[ignore = "slow"]
fn a_recycle_and_an_edit_stop_a_node_only_once_its_mirrors_do_without_it() {
    let two = [HOSTS[0], HOSTS[1]];
    let ns = Namespace::with(
        json!({"stripe": {"parityChunks": 1}}),
        json!({"workerNodes": two}),
    );
    ns.add_filled("v", "host1");
    let version = |it: &Value| {
        it["metadata"]["resourceVersion"]
            .as_str()
            .unwrap()
            .parse::<u64>()
            .unwrap()
    };

    for spec in [
        json!({"action": "node-recycle"}),
        json!({"maxSubsystemCount": 9}),
    ] {
        let pids = two.map(|host| ns.real_node(host)["pid"].take());
        let volumes = ns.api.watch(&ns.path("volumes"));
        let mut nodes = ns.api.watch(&ns.path("storagenodes"));
        ns.edit(CLUSTER, spec);
        // The cluster's one etcd numbers the changes of all kinds in one order.
        let mut stops = Vec::<(Value, u64)>::new();
        while stops.len() < 2 {
            let node = nodes.find(|it| it["status"]["status"] != "online").unwrap();
            if stops
                .iter()
                .all(|(host, _)| *host != node["spec"]["workerNode"])
            {
                stops.push((node["spec"]["workerNode"].clone(), version(&node)));
            }
        }
        let mut history = Vec::new();
        for volume in volumes {
            let is_over = version(&volume) > stops[1].1 && in_sync(&volume["status"]) == two;
            history.push(volume);
            if is_over {
                break;
            }
        }
        for (host, at) in stops {
            let then = &history.iter().rfind(|it| version(it) < at).unwrap()["status"];
            assert!(
                then["head"] != host && json!(in_sync(then)) == json!([then["head"]]),
                "{host}: {then}"
            );
        }
        ns.until(CLUSTER, "/status/actionStatus/state", "success");
        ns.until(CLUSTER, "/status/status", "active");
        assert!(
            two.iter()
                .all(|host| !pids.contains(&ns.real_node(host)["pid"]))
        );
        assert_eq!(in_sync(&ns.status("v")), two);
        ns.assert_intact("v");
    }
}
