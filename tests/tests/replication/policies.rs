use std::process::Command;

use davit_tests::kubernetes::{Namespace, agent, condition};
use davit_tests::{MIB, run, wait_for, wait_until};
use serde_json::{Value, json};

use crate::paired::{POLICY, PairedNamespace};
use crate::switches::{SLOT, replicating};

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

/// The names of the Snapshots of a Volume that have been taken.
fn snapshots_of(ns: &PairedNamespace, volume: &str) -> Vec<Value> {
    let mut all = ns.list("snapshots");
    all.retain(|it| it["spec"]["volume"] == volume && it["status"]["uuid"].is_string());
    all.iter()
        .map(|it| it["metadata"]["name"].clone())
        .collect()
}

#[test]
#[ignore = "slow"]
fn claims_opt_in_and_out_and_a_policys_edits_take_effect() {
    let ns = PairedNamespace::new(0);
    let class = format!("simplyblock-{}-s-s", ns.namespace);
    let path = format!("{CLASSES}/{class}");
    wait_until("the class", || ns.api.get(&path).is_object());
    ns.api.patch(
        &path,
        json!({"metadata": {"annotations": {POLICY: "wide"}}}),
    );
    for (name, policy) in [("a", None), ("b", Some("own"))] {
        ns.add_volume(name, json!({}));
        ns.write(name, [(0, 1), (1, 2)]);
        ns.add_claim(name, &class, policy);
    }
    ns.until_event("ReplicationPolicyNotFound");
    ns.add_policy("wide", "failover");
    ns.add_policy("own", "failover");
    let first = ns.until_state("wide-a", "replicating");
    ns.until_state("own-b", "replicating");
    ns.until("replicationpolicies/wide", "/status/slotCount", 1);
    assert!(first["lastReplicatedAt"].is_string() && first["lagSeconds"].is_i64());
    let token = std::fs::read_to_string(davit_tests::kubernetes::state().join("token")).unwrap();
    let page = run(Command::new("curl").args([
        "-sk",
        "--oauth2-bearer",
        token.trim(),
        "https://127.0.0.1:9443/metrics",
    ]));
    let labels = format!(r#"{{namespace="{}",slot="wide-a"}}"#, ns.namespace);
    assert!(
        page.contains(&format!("davit_replication_lag_seconds{labels} ")),
        "{page}"
    );
    assert!(
        page.contains(&format!("sent_bytes{labels} {}\n", 2 * MIB)),
        "{page}"
    );

    ns.write("a", [(1, 3)]);
    let copy = ns.copy("wide-a", "standby");
    ns.edit(
        "replicationpolicies/wide",
        json!({"interval": "1s", "snapshotRetention": 4}),
    );
    let serial = first["shipping"]["serial"].as_i64().unwrap();
    let slot = ns.wait("replicationslots/wide-a", |it| {
        it["status"]["shipping"]["base"]["number"].as_i64() > Some(serial + 4)
    });
    assert_eq!(slot["status"]["shipping"]["base"]["bytes"], 0);
    assert_ne!(
        slot["status"]["lastReplicatedAt"],
        first["lastReplicatedAt"]
    );
    ns.edit("replicationpolicies/wide", json!({"interval": "1h"}));
    let counts = || [&copy, "a"].map(|it| snapshots_of(&ns, it).len());
    wait_until("four on the target", || counts() == [4, 1]);
    ns.edit("replicationpolicies/wide", json!({"snapshotRetention": 2}));
    wait_until("two on the target", || counts() == [2, 1]);
    let from = json!({"pool": "t", "from": {"snapshot": snapshots_of(&ns, &copy)[0]}});
    ns.add_volume("look", from);
    ns.assert_holds("look", [(0, 1), (1, 3)]);

    ns.delete("replicationpolicies/wide");
    ns.until_reason("replicationpolicies/wide", "Ready", "InUse");
    let claim = format!("{}/a", ns.claims());
    ns.api.patch(
        &claim,
        json!({"metadata": {"annotations": {POLICY: "own"}}}),
    );
    assert_eq!(
        ns.until_state("own-a", "replicating")["shipping"]["base"]["bytes"],
        2 * MIB
    );
    for gone in ["replicationpolicies/wide", &format!("volumes/{copy}")] {
        ns.wait(gone, Value::is_null);
    }
    ns.until_event("Detached");

    let copy = ns.copy("own-a", "standby");
    ns.api.call("DELETE", &claim, None).unwrap();
    ns.wait(&format!("volumes/{copy}"), Value::is_null);
    wait_until("its snapshots to go", || snapshots_of(&ns, "a").is_empty());
    ns.assert_holds("a", [(0, 1), (1, 3)]);
}

#[test]
#[ignore = "slow"]
fn bad_input_is_named_and_one_failed_volume_does_not_stop_the_others() {
    let ns = PairedNamespace::new(0);
    let policy = json!({"pairRef": "p", "interval": "soon"});
    let refusal = ns
        .try_create("ReplicationPolicy", "bad", policy)
        .unwrap_err();
    assert!(refusal.to_string().contains("is not a time"), "{refusal}");
    for (name, target, reason) in [
        ("same", "s", "InvalidSpec"),
        ("lost", "x", "ClusterNotFound"),
    ] {
        ns.create(
            "ReplicationPair",
            name,
            json!({"sourceCluster": "s", "targetCluster": target}),
        );
        ns.until_reason(&format!("replicationpairs/{name}"), "Ready", reason);
    }

    ns.add_policy("r", "failover");
    let handle = ns.add_volume("v", json!({}))["handle"].take();
    ns.write("v", [(0, 1)]);
    ns.add_claim("v", "", Some("r"));
    ns.until_state("r-v", "replicating");
    let foreign = json!({"policyRef": "r", "pvcRef": "none", "volumeID": handle});
    ns.create("ReplicationSlot", "foreign", foreign);
    assert!(ns.until_state("foreign", "error")["lastReplicatedAt"].is_null());
    ns.until_event("Error");
    let edit = json!({"spec": {"pvcRef": "v"}});
    let refusal = ns
        .api
        .call("PATCH", &ns.path("replicationslots/foreign"), Some(&edit));
    assert!(refusal.unwrap_err().to_string().contains("immutable"));

    for (name, what, cause) in [
        (
            "all-back",
            ["failback", "target", "p"],
            "scope policy or volume",
        ),
        (
            "early",
            ["migration", "volume", "r-v"],
            "has the mode failover",
        ),
    ] {
        let status = ns.completes_as(&ns.start(name, what, json!({})), "Failed");
        assert!(
            status["message"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }
    let needless = ns.succeeds("needless", ["failback", "volume", "r-v"]);
    assert_eq!(needless["results"][0]["status"], "skipped");

    let over = ns.start(
        "over",
        ["failover", "target", "p"],
        json!({"deleteSource": true}),
    );
    let results = ns.completes_as(&over, "Failed")["results"].take();
    assert_eq!(
        [&results[0]["status"], &results[1]["status"]],
        ["failed", "succeeded"]
    );
    assert_eq!(condition(&ns.get(&over), "Supported")["status"], "False");
    ns.assert_holds(&ns.copy("r-v", "primary"), [(0, 1)]);
    assert_eq!(ns.status("v")["standby"], true);

    ns.delete("replicationpairs/p");
    let awaited = "its deletion waits for the policies r";
    ns.until("replicationpairs/p", "/status/message", awaited);
}

#[test]
#[ignore = "slow"]
fn a_class_that_is_made_anew_keeps_its_annotation() {
    let ns = Namespace::on(&["host1"]);
    ns.create(
        "StoragePool",
        "d",
        json!({"clusterName": "s", "dhchap": true}),
    );
    let path = format!("{CLASSES}/simplyblock-{}-s-d", ns.namespace);
    wait_until("the class", || ns.api.get(&path).is_object());
    let patch = json!({"metadata": {"annotations": {POLICY: "r"}}});
    ns.api.patch(&path, patch);
    ns.edit("storagepools/d", json!({"allowedNodes": ["host1"]}));
    let remade = wait_for("a new class", || {
        Some(ns.api.get(&path)).filter(|it| it["allowedTopologies"].is_array())
    });
    assert_eq!(remade["metadata"]["annotations"][POLICY], "r");
    ns.api.call("DELETE", &path, None).unwrap();
    let again = wait_for("the class to return", || {
        Some(ns.api.get(&path)).filter(Value::is_object)
    });
    assert_eq!(again["metadata"]["annotations"][POLICY], "r");
}

#[test]
#[ignore = "slow"]
fn a_pool_stays_while_a_volume_that_has_left_it_is_scheduled_by_its_label() {
    let ns = Namespace::on(&["host1"]);
    let spec = json!({"clusterName": "s", "dhchap": true, "allowedNodes": ["host1"]});
    ns.create("StoragePool", "first", spec);
    let class = format!("{CLASSES}/simplyblock-{}-s-first", ns.namespace);
    let parameters = wait_for("the class", || {
        ns.api.get(&class).get("parameters").cloned()
    });
    let (all, name) = ("/api/v1/persistentvolumes", format!("{}-v", ns.namespace));
    let pv = json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "16Mi"},
        "csi": {
            "driver": "csi.simplyblock.io", "volumeAttributes": parameters,
            "volumeHandle": ns.add_volume("v", json!({}))["handle"],
        },
    }});
    ns.api.call("POST", all, Some(&pv)).unwrap();
    wait_until("the controller to see it", || {
        (agent("host1", "GET", "/v1/witness").to_string()).contains(&name)
    });

    ns.delete("storagepools/first");
    ns.until_reason("storagepools/first", "Ready", "Deleting");
    ns.delete("volumes/v");
    ns.wait("storagepools/first", Value::is_null);
    (ns.api.call("DELETE", &format!("{all}/{name}"), None)).unwrap();
}

#[test]
#[ignore = "slow"]
fn a_cluster_serves_the_pairs_of_another_namespace_only_with_its_consent() {
    let (ns, tenant) = (PairedNamespace::new(0), Namespace::empty());
    let [source, target] = ["storageclusters/s", "storageclusters/t"];
    let uuid = |cluster| ns.get(cluster)["status"]["uuid"].take();
    let pair = json!({"sourceCluster": uuid(source), "targetCluster": uuid(target)});
    tenant.create("ReplicationPair", "p", pair);
    let is_refused_by = |cluster| {
        tenant.wait("replicationpairs/p", |it| {
            let ready = condition(it, "Ready");
            let names_it = (ready["message"].to_string()).contains(uuid(cluster).as_str().unwrap());
            ready["reason"] == "NotAllowed" && names_it
        });
    };
    is_refused_by(source);
    ns.edit(source, json!({"replicationNamespaces": ["*"]}));
    is_refused_by(target);
    ns.edit(target, json!({"replicationNamespaces": [tenant.namespace]}));
    tenant.until("replicationpairs/p", "/status/ready", true);
    ns.edit(target, json!({"replicationNamespaces": ["other"]}));
    is_refused_by(target);
    tenant.delete("replicationpairs/p");
}

#[test]
#[ignore = "slow"]
fn an_operation_that_waits_past_its_deadline_fails() {
    let ns = replicating(0, "migration", json!({}), &[1]);
    let _single_path = ns.connect("v");
    let held = ns.start("held", ["migration", "volume", SLOT], json!({}));
    ns.until(&held, "/status/phase", "Running");
    let deadline = json!({"startingDeadlineSeconds": 3});
    let late = ns.start("late", ["failover", "volume", SLOT], deadline);
    assert_eq!(
        ns.completes_as(&late, "Failed")["message"],
        "it did not start within 3 seconds: it waits for the operation held"
    );
}
