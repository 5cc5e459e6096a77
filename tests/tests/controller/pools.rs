//! Pools and thresholds.

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_api::DhchapSecret;
use davit_tests::kubernetes::{Namespace, agent};
use davit_tests::{CAPACITY_EXCEEDED, Initiator, MIB, Volume, noise, wait_until};
use serde_json::{Value, json};

#[test]
fn a_pool_has_a_class_labels_and_secrets_until_it_is_deleted() {
    let ns = Namespace::on(&["host1"]);
    let (pool, namespace) = ("storagepools/p", &ns.namespace);
    let parameters = json!({"qosRwIops": "500", "filesystem": "ext4"});
    let spec = json!({"clusterName": "s", "dhchap": true, "allowedNodes": ["host3", "absent"], "storageClassParameters": parameters});
    ns.create("StoragePool", "p", spec);
    let status = ns.until(pool, "/status/status", "active")["status"].take();
    assert_eq!(status["allowedNodes"], json!(["host3"]));

    let class_path = format!("/apis/storage.k8s.io/v1/storageclasses/simplyblock-{namespace}-s-p");
    let (class, label) = (
        ns.api.get(&class_path),
        format!("simplyblock.io/pool.{namespace}.s.p"),
    );
    let given = &class["parameters"];
    assert_eq!(
        given["cluster_id"],
        ns.get("storageclusters/s")["status"]["uuid"]
    );
    let keys = [
        "pool_name",
        "qos_rw_iops",
        "csi.storage.k8s.io/fstype",
        "encryption",
    ];
    assert_eq!(
        keys.map(|key| given[key].clone()),
        ["p", "500", "ext4", "False"]
    );
    assert_eq!(
        class["allowedTopologies"][0]["matchLabelExpressions"][0]["key"],
        *label
    );
    let uuid = status["uuid"].as_str().unwrap();
    let secret = format!("/api/v1/namespaces/davit/secrets/davit-pool-{uuid}");
    let key = ns.api.get(&secret)["data"]["dhchap-secret"].take();
    let key = String::from_utf8(BASE64_STANDARD.decode(key.as_str().unwrap()).unwrap());
    key.unwrap().parse::<DhchapSecret>().unwrap();

    let worker = |host| ns.api.get(&format!("/api/v1/nodes/{host}"))["metadata"].take();
    let labelled = || ["host2", "host3"].map(|host| worker(host)["labels"][&label] == "allowed");
    let nqn = |host| {
        format!(
            "nqn.2014-08.io.simplyblock:uuid:{}",
            worker(host)["uid"].as_str().unwrap()
        )
    };
    wait_until("the label", || labelled() == [false, true]);
    let volume = ns.add_volume("v", json!({"pool": "p", "allowedHosts": []}));
    let real = || agent("host1", "GET", &format!("/v1/volumes/v.{namespace}"));
    assert_eq!(
        [&real()["authentication"], &real()["allowedHosts"][0]],
        ["mutual", &nqn("host3")]
    );
    assert!(Initiator::connect_as(&Volume(volume), &nqn("host2")).is_err());
    ns.edit(pool, json!({"allowedNodes": ["host2"]}));
    wait_until("the new worker", || {
        labelled() == [true, false] && real()["allowedHosts"] == json!([nqn("host2")])
    });

    ns.delete(pool);
    ns.until_reason(pool, "Ready", "Deleting");
    ns.delete("volumes/v");
    ns.until(pool, "", Value::Null);
    assert!(ns.api.get(&class_path).is_null() && ns.api.get(&secret).is_null());
    wait_until("its traces to go", || {
        let pools = agent("host1", "GET", "/v1/pools").to_string();
        labelled() == [false; 2] && !pools.contains(status["uuid"].as_str().unwrap())
    });
}

#[test]
fn a_pools_limits_can_be_edited_and_are_shared_by_volumes() {
    let ns = Namespace::on(&["host1", "host2"]);
    for (name, host) in [("a", "host1"), ("b", "host1"), ("c", "host2")] {
        ns.add_volume(name, json!({"placement": {"preferredHost": host}}));
    }
    let qos = json!({"iops": 900, "throughput": {"read": 3}});
    ns.edit("storagepools/s", json!({"qos": qos}));
    let uuid = ns.until("storagepools/s", "/status/qos", qos)["status"]["uuid"].take();
    let share = |host| {
        let qos = &agent(
            host,
            "GET",
            &format!("/v1/pools/{}", uuid.as_str().unwrap()),
        )["qos"];
        json!([qos["iops"], qos["throughput"]["read"]])
    };
    wait_until("the shares", || {
        ["host1", "host2"].map(share) == [json!([600, 2 * MIB]), json!([300, MIB])]
    });

    ns.create("StoragePool", "orphan", json!({"clusterName": "none"}));
    ns.until(
        "storagepools/orphan",
        "/status/status",
        "InvalidClusterReference",
    );
}

#[test]
fn thresholds_warn_and_then_refuse_only_new_space() {
    let ns = Namespace::on(&["host1"]);
    let cluster = "storageclusters/s";
    ns.add_volume("v", json!({"size": "512Mi"}));
    let (mut client, data) = (ns.connect("v"), noise(5, 32 * MIB));
    client.write(0, &data).unwrap();
    ns.edit(
        cluster,
        json!({"warningThreshold": {"provisionedCapacity": 40}}),
    );
    ns.until_reason(cluster, "HasSpace", "CapacityWarning");
    ns.until_event("CapacityWarning");

    ns.edit(cluster, json!({"criticalThreshold": {"capacity": 2}}));
    ns.until_reason(cluster, "HasSpace", "CapacityCritical");
    assert_eq!(client.write(256 * MIB, &data), Err(CAPACITY_EXCEEDED));
    client.write(0, &data).unwrap();
    assert_eq!(ns.get(cluster)["status"]["status"], "active");

    ns.edit(
        cluster,
        json!({"warningThreshold": null, "criticalThreshold": null}),
    );
    ns.until_reason(cluster, "HasSpace", "HasSpace");
    client.write(256 * MIB, &data).unwrap();
}
