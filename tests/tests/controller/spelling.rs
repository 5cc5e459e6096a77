//! Misspelt keys in a set, from clients that do not ask for strict validation, such as Helm.

use davit_tests::kubernetes::{Namespace, agent, cluster};
use davit_tests::wait_for;
use serde_json::{Value, json};

fn create_set(ns: &Namespace, mut object: Value) -> Result<Value, Value> {
    object["apiVersion"] = "storage.simplyblock.io/v1alpha1".into();
    object["kind"] = "StorageNodeSet".into();
    object["metadata"] = json!({"name": "s"});
    object["spec"]["clusterName"] = "s".into();
    object["spec"]["workerNodes"] = json!(["host1"]);
    object["spec"]["hugepages"] = "off".into();
    (ns.api).call("POST", &ns.path("storagenodesets"), Some(&object))
}

#[test]
fn a_misspelt_key_is_refused_or_else_holds_the_node_up_and_what_was_taken_is_shown() {
    let ns = Namespace::empty();
    ns.add_cluster(json!({}));
    let files = |path: String| json!([{"path": path, "size": "1Gi"}]);
    let (general, meant) = (ns.drive(), ns.drive() + ".meant");
    let nested = json!({"spec": {
        "deviceFiles": files(general.clone()),
        "nodeConfigs": {"host1": {"devicFiles": files(meant.clone())}},
    }});
    for (set, key) in [
        (
            json!({"spec": {"pcieAlowList": ["0000:81:00.0"]}}),
            "`spec.pcieAlowList`",
        ),
        (json!({"deviceNames": ["nvme0n1"]}), "`deviceNames`"),
        (nested.clone(), "`spec.nodeConfigs.host1.devicFiles`"),
    ] {
        let refusal = create_set(&ns, set).unwrap_err().to_string();
        assert!(refusal.contains(key), "{refusal}");
    }

    cluster(&["kill", "controller"]);
    create_set(&ns, nested).unwrap();
    cluster(&["start", "controller"]);
    let node = ns.node("host1");
    let message = ns.until_reason(&node, "Configured", "UnknownField");
    assert!(message.contains("host1.devicFiles"), "{message}");
    assert_eq!(agent("host1", "GET", "/v1/nodes"), json!([]));

    let corrected = json!({"devicFiles": null, "deviceFiles": files(meant.clone())});
    ns.edit(
        "storagenodesets/s",
        json!({"nodeConfigs": {"host1": corrected}}),
    );
    let drives = ns.until(&node, "/status/drives/0/status", "online")["status"]["drives"].take();
    assert_eq!(
        (&drives[0]["name"], &drives[1]),
        (&json!(meant), &Value::Null)
    );
    assert_eq!(drives[0]["id"], ns.real_node("host1")["drives"][0]["id"]);
    cluster(&["on", "host1", "test", "!", "-e", &general]);
    let events = format!(
        "/api/v1/namespaces/{}/events?fieldSelector=reason=DrivesTaken",
        ns.namespace
    );
    let text = wait_for("the Event", || {
        Some(
            ns.api.get(&events)["items"][0]["message"]
                .as_str()?
                .to_owned(),
        )
    });
    assert!(text.contains(&meant), "{text}");
}
