use std::process::Command;

use davit_tests::kubernetes::{Site, agent, condition};
use davit_tests::{MIB, run, wait_for, wait_until};
use serde_json::{Value, json};

use crate::rig::{POLICY, Rig};
use crate::switches::{SLOT, replicating};

const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";

/// The names of the Snapshots of a Volume that have been taken.
fn snapshots_of(rig: &Rig, volume: &str) -> Vec<Value> {
    let mut all = rig.list("snapshots");
    all.retain(|it| it["spec"]["volume"] == volume && it["status"]["uuid"].is_string());
    all.iter()
        .map(|it| it["metadata"]["name"].clone())
        .collect()
}

#[test]
fn claims_opt_in_and_out_and_a_policys_edits_take_effect() {
    let rig = Rig::new(0);
    let class = format!("simplyblock-{}-s-s", rig.namespace);
    let path = format!("{CLASSES}/{class}");
    wait_until("the class", || rig.api.get(&path).is_object());
    rig.patch(
        &path,
        json!({"metadata": {"annotations": {POLICY: "wide"}}}),
    );
    for (name, policy) in [("a", None), ("b", Some("own"))] {
        rig.add_volume(name, json!({}));
        rig.write(name, [(0, 1), (1, 2)]);
        rig.add_claim(name, &class, policy);
    }
    rig.until_event("ReplicationPolicyNotFound");
    rig.add_policy("wide", "failover");
    rig.add_policy("own", "failover");
    let first = rig.until_state("wide-a", "replicating");
    rig.until_state("own-b", "replicating");
    rig.until("replicationpolicies/wide", "/status/slotCount", 1);
    assert!(first["lastReplicatedAt"].is_string() && first["lagSeconds"].is_i64());
    let token = std::fs::read_to_string(davit_tests::kubernetes::state().join("token")).unwrap();
    let page = run(Command::new("curl").args([
        "-sk",
        "--oauth2-bearer",
        token.trim(),
        "https://127.0.0.1:9443/metrics",
    ]));
    let labels = format!(r#"{{namespace="{}",slot="wide-a"}}"#, rig.namespace);
    assert!(
        page.contains(&format!("davit_replication_lag_seconds{labels} ")),
        "{page}"
    );
    assert!(
        page.contains(&format!("sent_bytes{labels} {}\n", 2 * MIB)),
        "{page}"
    );

    rig.write("a", [(1, 3)]);
    let copy = rig.copy("wide-a", "standby");
    rig.edit(
        "replicationpolicies/wide",
        json!({"interval": "1s", "snapshotRetention": 4}),
    );
    let serial = first["shipping"]["serial"].as_i64().unwrap();
    let slot = rig.wait("replicationslots/wide-a", |it| {
        it["status"]["shipping"]["base"]["number"].as_i64() > Some(serial + 4)
    });
    assert_eq!(slot["status"]["shipping"]["base"]["bytes"], 0);
    assert_ne!(
        slot["status"]["lastReplicatedAt"],
        first["lastReplicatedAt"]
    );
    rig.edit("replicationpolicies/wide", json!({"interval": "1h"}));
    let counts = || [&copy, "a"].map(|it| snapshots_of(&rig, it).len());
    wait_until("four on the target", || counts() == [4, 1]);
    rig.edit("replicationpolicies/wide", json!({"snapshotRetention": 2}));
    wait_until("two on the target", || counts() == [2, 1]);
    let from = json!({"pool": "t", "from": {"snapshot": snapshots_of(&rig, &copy)[0]}});
    rig.add_volume("look", from);
    rig.assert_holds("look", [(0, 1), (1, 3)]);

    rig.delete("replicationpolicies/wide");
    rig.until_reason("replicationpolicies/wide", "Ready", "InUse");
    let claim = format!("{}/a", rig.claims());
    rig.patch(
        &claim,
        json!({"metadata": {"annotations": {POLICY: "own"}}}),
    );
    assert_eq!(
        rig.until_state("own-a", "replicating")["shipping"]["base"]["bytes"],
        2 * MIB
    );
    for gone in ["replicationpolicies/wide", &format!("volumes/{copy}")] {
        rig.wait(gone, Value::is_null);
    }
    rig.until_event("Detached");

    let copy = rig.copy("own-a", "standby");
    rig.api.call("DELETE", &claim, None).unwrap();
    rig.wait(&format!("volumes/{copy}"), Value::is_null);
    wait_until("its snapshots to go", || snapshots_of(&rig, "a").is_empty());
    rig.assert_holds("a", [(0, 1), (1, 3)]);
}

#[test]
fn bad_input_is_named_and_one_failed_volume_does_not_stop_the_others() {
    let rig = Rig::new(0);
    let policy = json!({"pairRef": "p", "interval": "soon"});
    let refusal = rig
        .try_create("ReplicationPolicy", "bad", policy)
        .unwrap_err();
    assert!(refusal.to_string().contains("is not a time"), "{refusal}");
    for (name, target, reason) in [
        ("same", "s", "InvalidSpec"),
        ("lost", "x", "ClusterNotFound"),
    ] {
        rig.create(
            "ReplicationPair",
            name,
            json!({"sourceCluster": "s", "targetCluster": target}),
        );
        rig.until_reason(&format!("replicationpairs/{name}"), "Ready", reason);
    }

    rig.add_policy("r", "failover");
    let handle = rig.add_volume("v", json!({}))["handle"].take();
    rig.write("v", [(0, 1)]);
    rig.add_claim("v", "", Some("r"));
    rig.until_state("r-v", "replicating");
    let foreign = json!({"policyRef": "r", "pvcRef": "none", "volumeID": handle});
    rig.create("ReplicationSlot", "foreign", foreign);
    assert!(rig.until_state("foreign", "error")["lastReplicatedAt"].is_null());
    rig.until_event("Error");
    let edit = json!({"spec": {"pvcRef": "v"}});
    let refusal = rig
        .api
        .call("PATCH", &rig.path("replicationslots/foreign"), Some(&edit));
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
        let status = rig.ends_as(&rig.start(name, what, json!({})), "Failed");
        assert!(
            status["message"].as_str().unwrap().contains(cause),
            "{status}"
        );
    }
    let needless = rig.succeeds("needless", ["failback", "volume", "r-v"]);
    assert_eq!(needless["results"][0]["status"], "skipped");

    let over = rig.start(
        "over",
        ["failover", "target", "p"],
        json!({"deleteSource": true}),
    );
    let results = rig.ends_as(&over, "Failed")["results"].take();
    assert_eq!(
        [&results[0]["status"], &results[1]["status"]],
        ["failed", "succeeded"]
    );
    assert_eq!(condition(&rig.get(&over), "Supported")["status"], "False");
    rig.assert_holds(&rig.copy("r-v", "primary"), [(0, 1)]);
    assert_eq!(rig.status("v")["standby"], true);

    rig.delete("replicationpairs/p");
    let awaited = "its deletion waits for the policies r";
    rig.until("replicationpairs/p", "/status/message", awaited);
}

#[test]
fn a_class_that_is_made_anew_keeps_its_annotation() {
    let site = Site::on(&["host1"]);
    site.create(
        "StoragePool",
        "d",
        json!({"clusterName": "s", "dhchap": true}),
    );
    let path = format!("{CLASSES}/simplyblock-{}-s-d", site.namespace);
    wait_until("the class", || site.api.get(&path).is_object());
    let patch = json!({"metadata": {"annotations": {POLICY: "r"}}});
    site.api.call("PATCH", &path, Some(&patch)).unwrap();
    site.edit("storagepools/d", json!({"allowedNodes": ["host1"]}));
    let remade = wait_for("a new class", || {
        Some(site.api.get(&path)).filter(|it| it["allowedTopologies"].is_array())
    });
    assert_eq!(remade["metadata"]["annotations"][POLICY], "r");
    site.api.call("DELETE", &path, None).unwrap();
    let again = wait_for("the class to return", || {
        Some(site.api.get(&path)).filter(Value::is_object)
    });
    assert_eq!(again["metadata"]["annotations"][POLICY], "r");
}

#[test]
fn a_pool_stays_while_a_volume_that_has_left_it_is_scheduled_by_its_label() {
    let site = Site::on(&["host1"]);
    let spec = json!({"clusterName": "s", "dhchap": true, "allowedNodes": ["host1"]});
    site.create("StoragePool", "first", spec);
    let class = format!("{CLASSES}/simplyblock-{}-s-first", site.namespace);
    let parameters = wait_for("the class", || {
        site.api.get(&class).get("parameters").cloned()
    });
    let (all, name) = ("/api/v1/persistentvolumes", format!("{}-v", site.namespace));
    let pv = json!({"metadata": {"name": name}, "spec": {
        "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "16Mi"},
        "csi": {
            "driver": "csi.simplyblock.io", "volumeAttributes": parameters,
            "volumeHandle": site.add_volume("v", json!({}))["handle"],
        },
    }});
    site.api.call("POST", all, Some(&pv)).unwrap();
    wait_until("the controller to see it", || {
        (agent("host1", "GET", "/v1/witness").to_string()).contains(&name)
    });

    site.delete("storagepools/first");
    site.until_reason("storagepools/first", "Ready", "Deleting");
    site.delete("volumes/v");
    site.wait("storagepools/first", Value::is_null);
    (site.api.call("DELETE", &format!("{all}/{name}"), None)).unwrap();
}

#[test]
fn a_cluster_serves_the_pairs_of_another_namespace_only_with_its_consent() {
    let (rig, tenant) = (Rig::new(0), Site::empty());
    let [source, target] = ["storageclusters/s", "storageclusters/t"];
    let uuid = |cluster| rig.get(cluster)["status"]["uuid"].take();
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
    rig.edit(source, json!({"replicationNamespaces": ["*"]}));
    is_refused_by(target);
    rig.edit(target, json!({"replicationNamespaces": [tenant.namespace]}));
    tenant.until("replicationpairs/p", "/status/ready", true);
    rig.edit(target, json!({"replicationNamespaces": ["other"]}));
    is_refused_by(target);
    tenant.delete("replicationpairs/p");
}

#[test]
fn an_operation_that_waits_past_its_deadline_fails() {
    let rig = replicating(0, "migration", json!({}), &[1]);
    let _single_path = rig.connect("v");
    let held = rig.start("held", ["migration", "volume", SLOT], json!({}));
    rig.until(&held, "/status/phase", "Running");
    let deadline = json!({"startingDeadlineSeconds": 3});
    let late = rig.start("late", ["failover", "volume", SLOT], deadline);
    assert_eq!(
        rig.ends_as(&late, "Failed")["message"],
        "it did not start within 3 seconds: it waits for the operation held"
    );
}
