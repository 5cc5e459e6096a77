use davit_tests::kubernetes::{HOSTS, Site, cluster, condition, in_sync};
use serde_json::json;

use crate::{CLUSTER, SET};

#[test]
fn a_leg_leaves_a_shared_domain_while_the_controller_dies_and_a_head_returns_after_a_failover() {
    let realignment = |wish| json!({"dataRealignment": wish});
    let site = Site::with(
        json!({
            "stripe": {"parityChunks": 1}, "enableFailureDomains": true, "enableNodeAffinity": true,
            "volumeMigrationSettings": realignment(json!({"interval": "1s", "minMoves": 2})),
        }),
        json!({"workerNodes": HOSTS, "nodeFailureDomains": {"host1": 0, "host2": 1, "host3": 0}}),
    );
    site.add_filled("v", "host1");
    assert_eq!(in_sync(&site.status("v")), ["host1", "host2"]);
    site.until_reason(CLUSTER, "Aligned", "Aligned");

    site.edit(SET, json!({"nodeFailureDomains": {"host2": 0, "host3": 1}}));
    let complaint = site.until_reason(CLUSTER, "Aligned", "Misaligned");
    assert_eq!(complaint, "two legs share a failure domain: v");
    site.until(&site.node("host3"), "/status/failureDomain", 1);
    site.api.wait_for_renewals(1);
    assert!(
        site.status("v")["relocation"].is_null(),
        "one move is fewer than minMoves"
    );

    let trigger =
        json!({"metadata": {"annotations": {"simplyblock.io/trigger-realignment": "now"}}});
    site.with_dying_controller(
        || {
            drop(
                site.api
                    .call("PATCH", &site.path(CLUSTER), Some(&trigger))
                    .unwrap(),
            )
        },
        || condition(&site.get(CLUSTER), "Aligned")["status"] == "True",
    );
    let (done, moved) = (site.get(CLUSTER), site.status("v"));
    assert_eq!(in_sync(&moved), ["host1", "host3"]);
    assert_eq!(moved["head"], "host1");
    assert!(done["metadata"]["annotations"].is_null());
    assert!(done["status"]["lastDataRealignmentAt"].is_string());
    assert_eq!(done["status"]["realignedGeneration"], 0);

    site.until(CLUSTER, "/status/faultTolerance", 1);
    cluster(&["kill", "host1"]);
    site.until("volumes/v", "/status/head", "host3");
    site.assert_intact("v");
    let hurt = site.until(CLUSTER, "/status/faultTolerance", 0);
    assert_eq!(hurt["status"]["status"], "degraded");
    assert_eq!(hurt["status"]["maxFaultTolerance"], 1);
    assert_eq!(condition(&hurt, "Redundant")["reason"], "Degraded");
    let complaint = site.until_reason(CLUSTER, "Aligned", "Misaligned");
    assert_eq!(complaint, "the head is not on its own node: v");

    let eager = realignment(json!({"minMoves": 1}));
    site.edit(CLUSTER, json!({"volumeMigrationSettings": eager}));
    cluster(&["start", "host1"]);
    site.until("volumes/v", "/status/head", "host1");
    site.until_reason(CLUSTER, "Aligned", "Aligned");
    let mended = site.until(CLUSTER, "/status/rebalancing", false);
    assert_eq!(mended["status"]["status"], "active");
    assert_eq!(mended["status"]["faultTolerance"], 1);
    site.assert_intact("v");
}
