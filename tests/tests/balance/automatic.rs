use std::thread;

use davit_tests::kubernetes::{HOSTS, Site, agent, condition};
use davit_tests::{BLOCK, wait_until};
use serde_json::{Value, json};

use crate::prometheus::{self, Prometheus};
use crate::{CLUSTER, SET};

const VOLUMES: [&str; 2] = ["a", "b"];

/// Both volumes lie on the first of two hosts, and have a PersistentVolume.
fn lopsided() -> Site {
    let site = Site::with(json!({}), json!({"workerNodes": HOSTS[..2]}));
    for name in VOLUMES {
        site.add_filled(name, "host1");
        site.add_pv(name);
    }
    site
}

fn place(site: &Site, wish: Value) {
    site.edit(CLUSTER, json!({"volumeAutoPlacement": wish}));
}

/// Waits until the present settings have led to this verdict.
#[track_caller]
fn until_verdict(site: &Site, reason: &str, text: &str) -> Value {
    site.wait(CLUSTER, |it| {
        let verdict = condition(it, "Balanced");
        verdict["observedGeneration"] == it["metadata"]["generation"]
            && verdict["reason"] == reason
            && verdict["message"].as_str().unwrap().contains(text)
    })
}

fn heads(site: &Site) -> [Value; 2] {
    VOLUMES.map(|name| site.status(name)["head"].take())
}

#[test]
fn counts_are_evened_out_after_a_dry_run_while_the_controller_dies() {
    let site = lopsided();
    place(&site, json!({"enabled": true, "evaluationInterval": "1s"}));
    until_verdict(&site, "InvalidConfig", "prometheusURL");

    place(
        &site,
        json!({"metricsBackend": "uniform", "migrationEnabled": false}),
    );
    let report = until_verdict(&site, "DryRun", "it would move a from host1 to host2");
    let metrics = &report["status"]["rebalancingMetrics"];
    assert_eq!(metrics["hottestNodeUUID"], site.uuid_of("host1"));
    assert_eq!(metrics["coolestNodeUUID"], site.uuid_of("host2"));
    let figures = ["imbalancePercent", "avgDeviationPct"].map(|it| metrics[it].as_f64());
    assert_eq!(figures, [Some(100.0), Some(50.0)]);
    assert!(metrics["lastMigrationAt"].is_null() && site.list("volumemigrations").is_empty());

    let mut seen = Value::Null;
    site.with_dying_controller(
        || place(&site, json!({"migrationEnabled": true})),
        || match site.list("volumemigrations").pop() {
            Some(migration) => {
                seen = migration;
                false
            }
            None => !seen.is_null(),
        },
    );
    let name = format!("rebalance-{}", site.status("a")["uuid"].as_str().unwrap());
    assert_eq!(seen["metadata"]["name"], name);
    assert_eq!(
        seen["metadata"]["ownerReferences"][0]["kind"],
        "StorageCluster"
    );
    assert_eq!(seen["status"]["phase"], "Completed");

    let after = until_verdict(&site, "Balanced", "")["status"].take();
    assert_eq!(heads(&site), ["host2", "host1"]);
    assert!(after["rebalancingMetrics"]["lastMigrationAt"].is_string());
    assert_eq!(after["volumeMoveGeneration"], 1);
    site.until(CLUSTER, "/status/realignedGeneration", 1);
    site.assert_intact("a");
}

/// No speed is asserted: the baselines are rewritten so that any latency makes one node hot.
#[test]
fn the_busy_volume_leaves_a_slow_node_by_the_figures_of_prometheus_and_of_the_agents() {
    let site = lopsided();
    let _prometheus = Prometheus::scraping("host1");
    let url = format!("http://{}", prometheus::ADDRESS);
    let wish = json!({
        "enabled": true, "migrationEnabled": false, "evaluationInterval": "1s", "prometheusURL": url,
    });
    place(&site, wish);
    until_verdict(&site, "NoLatency", "latencyBenchmarkEnabled");

    place(&site, json!({"latencyBenchmarkEnabled": true}));
    let set = site.wait(SET, |it| it["status"]["latencyMetrics"][1].is_object());
    let baseline = &set["status"]["latencyMetrics"][0];
    let [p50, p99] = ["baselineP50NS", "baselineP99NS"].map(|it| baseline[it].as_u64().unwrap());
    assert!(0 < p50 && p50 <= p99);
    assert_eq!(agent("host2", "GET", "/v1/volumes"), json!([]));
    for (host, nanoseconds) in [("host1", 1), ("host2", i64::MAX >> 12)] {
        let patch = json!({"status": {"latencyMetrics": {"baselineP50NS": nanoseconds}}});
        site.api
            .call(
                "PATCH",
                &site.path(&(site.node(host) + "/status")),
                Some(&patch),
            )
            .unwrap();
    }
    until_verdict(&site, "DryRun", "from host1 to host2");

    // The cool node is then the fuller one, and is chosen all the same.
    let pin = json!({"node": site.uuid_of("host2")});
    site.add_volume("large", json!({"size": "256Mi", "placement": pin}));
    assert_eq!(site.add_volume("hinted", json!({}))["head"], "host2");

    let mut client = site.connect_to_head("b").unwrap();
    thread::scope(|scope| {
        let verdicts = scope.spawn(|| {
            until_verdict(&site, "DryRun", "it would move b from host1 to host2");
            place(&site, json!({"prometheusURL": format!("{url}/nothing")}));
            until_verdict(&site, "NoMetrics", "404");
            place(
                &site,
                json!({"metricsBackend": "controlplane", "migrationEnabled": true}),
            );
            until_verdict(&site, "Moving", "");
            place(&site, json!({"migrationEnabled": false}));
        });
        wait_until("the verdicts", || {
            client.read(0, BLOCK).unwrap();
            verdicts.is_finished()
        });
    });
    // A move waits for its clients to connect to the new path.
    drop(client);
    site.until_event("VolumeRebalancingComplete");
    assert_eq!(heads(&site), ["host1", "host2"]);
    site.assert_intact("b");
}
