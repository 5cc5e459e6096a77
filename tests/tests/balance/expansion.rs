use davit_tests::kubernetes::{HOSTS, Namespace, in_sync};
use serde_json::json;

use crate::{CLUSTER, SET};

const VOLUMES: [&str; 3] = ["a", "b", "c"];

#[test]
#[ignore = "slow"]
fn a_new_node_gets_its_share_while_the_controller_dies() {
    let ns = Namespace::with(
        json!({"stripe": {"parityChunks": 1}}),
        json!({"workerNodes": HOSTS[..2]}),
    );
    for name in VOLUMES {
        ns.add_filled(name, "host1");
    }

    let mut changes = ns.api.watch(&ns.path("storageclusters"));
    let grown = json!({"workerNodes": HOSTS, "nodeConfigs": {"host3": {"expand": true}}});
    let has_moved = |name: &&str| ns.status(name)["relocation"]["phase"] == "Done";
    ns.with_dying_controller(
        || drop(ns.edit(SET, grown)),
        || VOLUMES.iter().any(has_moved),
    );
    assert!(changes.any(|it| it["status"]["rebalancing"] == true));
    ns.until_event("Rebalanced");
    let finished = ns.until(CLUSTER, "/status/rebalancing", false);
    assert_eq!(finished["status"]["status"], "active");

    let all = VOLUMES.map(|name| ns.status(name));
    let legs_on = |host| all.iter().filter(|it| in_sync(it).contains(&host)).count();
    assert_eq!(HOSTS.map(legs_on), [2; 3]);
    assert!(all.iter().any(|it| it["head"] == "host3"));
    for name in VOLUMES {
        ns.assert_intact(name);
    }
}
