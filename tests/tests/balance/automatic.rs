use std::thread;

use davit_tests::kubernetes::{HOSTS, Namespace, agent, condition};
use davit_tests::{BLOCK, wait_until};
use serde_json::{Value, json};

use crate::prometheus::{self, Prometheus};
use crate::{CLUSTER, SET};

const VOLUMES: [&str; 2] = ["a", "b"];

/// Both volumes lie on the first of two hosts, and have a PersistentVolume.
fn unbalanced() -> Namespace {
    let ns = Namespace::with(json!({}), json!({"workerNodes": HOSTS[..2]}));
    for name in VOLUMES {
        ns.add_filled(name, "host1");
        ns.add_pv(name);
    }
    ns
}

fn place(ns: &Namespace, spec: Value) {
    ns.edit(CLUSTER, json!({"volumeAutoPlacement": spec}));
}

/// Waits until the present settings have led to this reason of the condition `Balanced`.
#[track_caller]
fn until_balanced_reason(ns: &Namespace, reason: &str, text: &str) -> Value {
    ns.wait(CLUSTER, |it| {
        let balanced = condition(it, "Balanced");
        balanced["observedGeneration"] == it["metadata"]["generation"]
            && balanced["reason"] == reason
            && balanced["message"].as_str().unwrap().contains(text)
    })
}

fn heads(ns: &Namespace) -> [Value; 2] {
    VOLUMES.map(|name| ns.status(name)["head"].take())
}

#[test]
fn counts_are_evened_out_after_a_dry_run_while_the_controller_dies() {
    let ns = unbalanced();
    place(&ns, json!({"enabled": true, "evaluationInterval": "1s"}));
    until_balanced_reason(&ns, "InvalidConfig", "prometheusURL");

    place(
        &ns,
        json!({"metricsBackend": "uniform", "migrationEnabled": false}),
    );
    let report = until_balanced_reason(&ns, "DryRun", "it would move a from host1 to host2");
    let metrics = &report["status"]["rebalancingMetrics"];
    assert_eq!(metrics["hottestNodeUUID"], ns.uuid_of("host1"));
    assert_eq!(metrics["coolestNodeUUID"], ns.uuid_of("host2"));
    let figures = ["imbalancePercent", "avgDeviationPct"].map(|it| metrics[it].as_f64());
    assert_eq!(figures, [Some(100.0), Some(50.0)]);
    assert!(metrics["lastMigrationAt"].is_null() && ns.list("volumemigrations").is_empty());

    let mut seen = Value::Null;
    ns.with_dying_controller(
        || place(&ns, json!({"migrationEnabled": true})),
        || match ns.list("volumemigrations").pop() {
            Some(migration) => {
                seen = migration;
                false
            }
            None => !seen.is_null(),
        },
    );
    let name = format!("rebalance-{}", ns.status("a")["uuid"].as_str().unwrap());
    assert_eq!(seen["metadata"]["name"], name);
    assert_eq!(
        seen["metadata"]["ownerReferences"][0]["kind"],
        "StorageCluster"
    );
    assert_eq!(seen["status"]["phase"], "Completed");

    let after = until_balanced_reason(&ns, "Balanced", "")["status"].take();
    assert_eq!(heads(&ns), ["host2", "host1"]);
    assert!(after["rebalancingMetrics"]["lastMigrationAt"].is_string());
    assert_eq!(after["volumeMoveGeneration"], 1);
    ns.until(CLUSTER, "/status/realignedGeneration", 1);
    ns.assert_intact("a");
}

/// No speed is asserted: the baselines are rewritten so that any latency makes one node hot.
#[test]
#[ignore = "slow"]
fn the_busy_volume_leaves_a_slow_node_by_the_figures_of_prometheus_and_of_the_agents() {
    let ns = unbalanced();
    let _prometheus = Prometheus::scraping("host1");
    let url = format!("http://{}", prometheus::ADDRESS);
    let spec = json!({
        "enabled": true, "migrationEnabled": false, "evaluationInterval": "1s", "prometheusURL": url,
    });
    place(&ns, spec);
    until_balanced_reason(&ns, "NoLatency", "latencyBenchmarkEnabled");

    place(&ns, json!({"latencyBenchmarkEnabled": true}));
    let set = ns.wait(SET, |it| it["status"]["latencyMetrics"][1].is_object());
    let baseline = &set["status"]["latencyMetrics"][0];
    let [p50, p99] = ["baselineP50NS", "baselineP99NS"].map(|it| baseline[it].as_u64().unwrap());
    assert!(0 < p50 && p50 <= p99);
    assert_eq!(agent("host2", "GET", "/v1/volumes"), json!([]));
    for (host, nanoseconds) in [("host1", 1), ("host2", i64::MAX >> 12)] {
        let patch = json!({"status": {"latencyMetrics": {"baselineP50NS": nanoseconds}}});
        ns.api.patch(&ns.path(&(ns.node(host) + "/status")), patch);
    }
    until_balanced_reason(&ns, "DryRun", "from host1 to host2");

    // The cool node is then the fuller one, and is chosen all the same.
    let pin = json!({"node": ns.uuid_of("host2")});
    ns.add_volume("large", json!({"size": "256Mi", "placement": pin}));
    assert_eq!(ns.add_volume("hinted", json!({}))["head"], "host2");

    let mut client = ns.connect_to_head("b").unwrap();
    thread::scope(|scope| {
        let reasons = scope.spawn(|| {
            until_balanced_reason(&ns, "DryRun", "it would move b from host1 to host2");
            place(&ns, json!({"prometheusURL": format!("{url}/nothing")}));
            until_balanced_reason(&ns, "NoMetrics", "404");
            place(
                &ns,
                json!({"metricsBackend": "controlplane", "migrationEnabled": true}),
            );
            until_balanced_reason(&ns, "Moving", "");
            place(&ns, json!({"migrationEnabled": false}));
        });
        wait_until("the reasons", || {
            client.read(0, BLOCK).unwrap();
            reasons.is_finished()
        });
    });
    // A move waits for its clients to connect to the new path.
    drop(client);
    ns.until_event("VolumeRebalancingComplete");
    assert_eq!(heads(&ns), ["host1", "host2"]);
    ns.assert_intact("b");
}
