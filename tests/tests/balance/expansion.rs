use serde_json::json;

use crate::{CLUSTER, HOSTS, SET, add_volume, assert_intact, in_sync, site, status};

const VOLUMES: [&str; 3] = ["a", "b", "c"];

#[test]
fn a_new_node_gets_its_share_while_the_controller_dies() {
    let site = site(
        json!({"stripe": {"parityChunks": 1}}),
        json!({"workerNodes": HOSTS[..2]}),
    );
    for name in VOLUMES {
        add_volume(&site, name, "host1");
    }

    let mut changes = site.api.watch(&site.path("storageclusters"));
    let grown = json!({"workerNodes": HOSTS, "nodeConfigs": {"host3": {"expand": true}}});
    let has_moved = |name: &&str| status(&site, name)["relocation"]["phase"] == "Done";
    site.with_dying_controller(
        || drop(site.edit(SET, grown)),
        || VOLUMES.iter().any(has_moved),
    );
    assert!(changes.any(|it| it["status"]["rebalancing"] == true));
    site.until_event("Rebalanced");
    let rested = site.until(CLUSTER, "/status/rebalancing", false);
    assert_eq!(rested["status"]["status"], "active");

    let all = VOLUMES.map(|name| status(&site, name));
    let legs_on = |host| all.iter().filter(|it| in_sync(it).contains(&host)).count();
    assert_eq!(HOSTS.map(legs_on), [2; 3]);
    assert!(all.iter().any(|it| it["head"] == "host3"));
    for name in VOLUMES {
        assert_intact(&site, name);
    }
}
