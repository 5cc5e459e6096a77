use davit_tests::kubernetes::{HOSTS, Namespace, cluster, condition, in_sync};
use serde_json::json;

use crate::{CLUSTER, SET};

#[test]
#[ignore = "slow"]
fn a_leg_leaves_a_shared_domain_while_the_controller_dies_and_a_head_returns_after_a_failover() {
    let realignment = |spec| json!({"dataRealignment": spec});
    let ns = Namespace::with(
        json!({
            "stripe": {"parityChunks": 1}, "enableFailureDomains": true, "enableNodeAffinity": true,
            "volumeMigrationSettings": realignment(json!({"interval": "1s", "minMoves": 2})),
        }),
        json!({"workerNodes": HOSTS, "nodeFailureDomains": {"host1": 0, "host2": 1, "host3": 0}}),
    );
    ns.add_filled("v", "host1");
    assert_eq!(in_sync(&ns.status("v")), ["host1", "host2"]);
    ns.until_reason(CLUSTER, "Aligned", "Aligned");

    ns.edit(SET, json!({"nodeFailureDomains": {"host2": 0, "host3": 1}}));
    let complaint = ns.until_reason(CLUSTER, "Aligned", "Misaligned");
    assert_eq!(complaint, "two legs share a failure domain: v");
    ns.until(&ns.node("host3"), "/status/failureDomain", 1);
    ns.api.wait_for_renewals(1);
    assert!(
        ns.status("v")["relocation"].is_null(),
        "one move is fewer than minMoves"
    );

    let trigger =
        json!({"metadata": {"annotations": {"simplyblock.io/trigger-realignment": "now"}}});
    ns.with_dying_controller(
        || drop(ns.api.patch(&ns.path(CLUSTER), trigger)),
        || condition(&ns.get(CLUSTER), "Aligned")["status"] == "True",
    );
    let (done, moved) = (ns.get(CLUSTER), ns.status("v"));
    assert_eq!(in_sync(&moved), ["host1", "host3"]);
    assert_eq!(moved["head"], "host1");
    assert!(done["metadata"]["annotations"].is_null());
    assert!(done["status"]["lastDataRealignmentAt"].is_string());
    assert_eq!(done["status"]["realignedGeneration"], 0);

    ns.until(CLUSTER, "/status/faultTolerance", 1);
    cluster(&["kill", "host1"]);
    ns.until("volumes/v", "/status/head", "host3");
    ns.assert_intact("v");
    let hurt = ns.until(CLUSTER, "/status/faultTolerance", 0);
    assert_eq!(hurt["status"]["status"], "degraded");
    assert_eq!(hurt["status"]["maxFaultTolerance"], 1);
    assert_eq!(condition(&hurt, "Redundant")["reason"], "Degraded");
    let complaint = ns.until_reason(CLUSTER, "Aligned", "Misaligned");
    assert_eq!(complaint, "the head is not on its own node: v");

    let eager = realignment(json!({"minMoves": 1}));
    ns.edit(CLUSTER, json!({"volumeMigrationSettings": eager}));
    cluster(&["start", "host1"]);
    ns.until("volumes/v", "/status/head", "host1");
    ns.until_reason(CLUSTER, "Aligned", "Aligned");
    let repaired = ns.until(CLUSTER, "/status/rebalancing", false);
    assert_eq!(repaired["status"]["status"], "active");
    assert_eq!(repaired["status"]["faultTolerance"], 1);
    ns.assert_intact("v");
}
