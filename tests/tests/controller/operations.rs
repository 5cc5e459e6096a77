//! StorageNodeOps.

use std::time::Instant;

use davit_tests::kubernetes::{Namespace, agent, cluster};
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

const SET: &str = "storagenodesets/s";
const CLUSTER: &str = "storageclusters/s";

fn begin(ns: &Namespace, name: &str, mut spec: Value) -> String {
    spec["storageNodeRef"] = ns.node_name("host1").into();
    ns.create("StorageNodeOps", name, spec);
    format!("storagenodeops/{name}")
}

fn has_ended(operation: &Value) -> bool {
    operation["status"]["completedAt"].is_string()
}

fn each_operation(dying: bool) {
    let ns = Namespace::on(&["host1"]);
    ns.add_volume("v", json!({}));
    ns.connect("v").write(0, &noise(2, MIB)).unwrap();
    let node = ns.node("host1");
    for (name, spec, state) in [
        ("a", json!({"action": "suspend"}), "suspended"),
        ("b", json!({"action": "resume"}), "online"),
        ("c", json!({"action": "shutdown"}), "offline"),
        ("d", json!({"action": "restart"}), "online"),
        (
            "e",
            json!({"action": "restart", "force": true, "reattachVolume": true}),
            "online",
        ),
    ] {
        let (path, start) = (format!("storagenodeops/{name}"), || {
            drop(begin(&ns, name, spec))
        });
        if dying {
            let mut died_before_its_command = false;
            ns.with_dying_controller(start, || {
                let now = ns.get(&path);
                died_before_its_command |=
                    now["status"]["phase"] == "Running" && now["status"]["triggered"] != true;
                has_ended(&now)
            });
            assert!(died_before_its_command);
        } else {
            start();
        }
        let ended = ns.wait(&path, has_ended);
        assert_eq!(ended["status"]["phase"], "Succeeded", "{ended}");
        assert_eq!(ns.real_node("host1")["status"], state);
        assert_eq!(ns.get(&node)["status"]["status"], state);
        assert_eq!(ns.get(SET)["status"]["nodes"][0]["status"], state);
        let is_active = ns.get(CLUSTER)["status"]["status"] == "active";
        assert_eq!(is_active, state != "offline");
        ns.until(&node, "/status/activeOpsRef", Value::Null);
    }
    assert_eq!(ns.status("v")["state"], "Online");
    let kinds = ["suspendNode", "resumeNode", "shutdownNode", "restartNode"];
    assert_eq!(kinds.map(|it| ns.tasks("host1", it).len()), [1, 1, 1, 2]);
    assert_same(&ns.connect("v").read(0, MIB).unwrap(), &noise(2, MIB));
}

#[test]
fn each_operation_runs_once() {
    each_operation(false);
}

#[test]
fn each_operation_runs_once_while_the_controller_dies() {
    each_operation(true);
}

/// Keeps the status of a namespace's sets as it is, until it is dropped.
struct HeldStatus<'a>(&'a Namespace);

impl<'a> HeldStatus<'a> {
    const KINDS: [&'static str; 2] = [
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ];
    const GROUP: &'static str = "/apis/admissionregistration.k8s.io/v1";

    fn new(ns: &'a Namespace) -> Self {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"],
            "resources": ["storagenodesets/status"]});
        let check = json!({"expression": format!("request.namespace != '{}'", ns.namespace)});
        let specs = [
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
            json!({"policyName": ns.namespace, "validationActions": ["Deny"]}),
        ];
        for (kind, spec) in Self::KINDS.into_iter().zip(specs) {
            let object = json!({"metadata": {"name": ns.namespace}, "spec": spec});
            (ns.api
                .call("POST", &format!("{}/{kind}", Self::GROUP), Some(&object)))
            .unwrap();
        }
        let (path, patch) = (
            ns.path(SET) + "/status?dryRun=All",
            json!({"status": {"totalNodes": 9}}),
        );
        wait_until("the policy", || {
            ns.api.call("PATCH", &path, Some(&patch)).is_err()
        });
        Self(ns)
    }
}

impl Drop for HeldStatus<'_> {
    fn drop(&mut self) {
        for kind in Self::KINDS {
            let path = format!("{}/{kind}/{}", Self::GROUP, self.0.namespace);
            self.0.api.call("DELETE", &path, None).unwrap();
        }
    }
}

#[test]
fn neither_an_operation_nor_an_action_ends_before_the_status_agrees() {
    let ns = Namespace::on(&["host1"]);
    let check = |start: &dyn Fn(), (object, pointer, end): (&str, &str, &str), from, to| {
        ns.until(SET, "/status/nodes/0/status", from);
        let held = HeldStatus::new(&ns);
        start();
        ns.until(&ns.node("host1"), "/status/status", to);
        ns.api.wait_for_renewals(2);
        assert_ne!(ns.get(object).pointer(pointer).unwrap(), end);
        drop(held);
        ns.until(object, pointer, end);
        assert_eq!(ns.get(SET)["status"]["nodes"][0]["status"], to);
    };
    let stop = || drop(begin(&ns, "a", json!({"action": "shutdown"})));
    let end = ("storagenodeops/a", "/status/phase", "Succeeded");
    check(&stop, end, "online", "offline");
    let start = || drop(ns.edit(CLUSTER, json!({"action": "start"})));
    let end = (CLUSTER, "/status/actionStatus/state", "success");
    check(&start, end, "offline", "online");
}

#[test]
fn a_restart_that_waits_for_a_lost_volume_holds_the_lock_until_it_is_deleted() {
    let ns = Namespace::on(&["host1"]);
    let node = ns.node("host1");
    ns.add_volume("v", json!({}));
    let files = json!([{"path": ns.drive()}, {"path": ns.drive() + "2", "size": "1Gi"}]);
    ns.edit("storagenodesets/s", json!({"deviceFiles": files}));
    ns.until(&node, "/status/resources/devices", "2/2");
    cluster(&["on", "host1", "rm", &ns.drive()]);

    let first = begin(
        &ns,
        "a",
        json!({"action": "restart", "reattachVolume": true}),
    );
    let waiting = format!("waiting for the volumes v.{} (lost)", ns.namespace);
    ns.until(&first, "/status/message", waiting);
    ns.until_reason(&node, "Ready", "DriveNotOnline");
    ns.until("storageclusters/s", "/status/status", "degraded");
    let second = begin(&ns, "b", json!({"action": "suspend"}));
    ns.until(&second, "/status/phase", "Pending");
    assert_eq!(ns.get(&node)["status"]["activeOpsRef"], "a");

    ns.delete(&first);
    ns.until(&second, "/status/phase", "Succeeded");
    ns.until(&node, "/status/activeOpsRef", Value::Null);
}

#[test]
fn what_cannot_be_done_fails_and_touches_nothing() {
    let ns = Namespace::on(&["host1"]);
    ns.create(
        "StorageNodeOps",
        "a",
        json!({"storageNodeRef": "none", "action": "restart"}),
    );
    ns.until("storagenodeops/a", "/status/phase", "Failed");
    let drain = json!({"systemVolumeFilterRegex": "("});
    let removal = begin(&ns, "b", json!({"action": "remove", "drain": drain}));
    let failed = ns.until(&removal, "/status/phase", "Failed");
    let message = failed["status"]["message"].to_string();
    assert!(message.contains("systemVolumeFilterRegex"), "{message}");
    ns.until_event("OpsFailed");
    assert_eq!(ns.real_node("host1")["status"], "online");
}

#[test]
fn an_agent_carries_out_each_id_once() {
    let ns = Namespace::on(&["host1"]);
    let (name, id) = (ns.node_name("host1"), uuid::Uuid::new_v4());
    let restart = || {
        agent(
            "host1",
            "POST",
            &format!("/v1/nodes/{name}/restart?id={id}"),
        )["pid"]
            .take()
    };
    let first = restart();
    assert_eq!(
        [restart(), ns.real_node("host1")["pid"].take()],
        [first.clone(), first]
    );
}

#[test]
fn what_is_restored_without_status_is_not_carried_out_again() {
    let ns = Namespace::on(&["host1", "host2"]);
    ns.add_filled("v", "host1");
    let migrate = |name: &str, host| {
        let spec = json!({"pvName": "volume/v", "targetNodeUUID": ns.uuid_of(host)});
        ns.create("VolumeMigration", name, spec);
        let object = format!("volumemigrations/{name}");
        ns.until(&object, "/status/phase", "Completed");
        object
    };
    let away = migrate("away", "host2");
    ns.until_on("v", &["host2"]);
    migrate("back", "host1");
    let stop = begin(&ns, "stop", json!({"action": "shutdown"}));
    ns.until(&stop, "/status/phase", "Succeeded");
    ns.edit(CLUSTER, json!({"action": "restart"}));
    ns.until(CLUSTER, "/status/actionStatus/state", "success");
    let pin = json!({"placement": {"node": ns.uuid_of("host1")}});
    ns.edit("volumes/v", pin);
    let removal = begin(&ns, "remove", json!({"action": "remove"}));
    ns.until_reason(&removal, "Progressing", "PinnedVolumeBlocking");

    cluster(&["kill", "controller"]);
    ns.edit("volumes/v", json!({"placement": null}));
    for object in [&away, &stop, &removal, CLUSTER] {
        ns.create_from_backup(&ns.lose(object));
    }
    cluster(&["start", "controller"]);
    for (object, phase) in [
        (away, "Completed"),
        (stop, "Succeeded"),
        (removal, "Failed"),
    ] {
        let status = ns.wait(&object, has_ended)["status"].take();
        assert_eq!(status["phase"], phase, "{status}");
    }
    ns.until(CLUSTER, "/status/actionStatus/state", "success");
    let kinds = ["shutdownNode", "restartNode", "suspendNode"];
    assert_eq!(kinds.map(|it| ns.tasks("host1", it).len()), [1, 1, 0]);
    assert_eq!(ns.head("v"), "host1");
    ns.assert_intact("v");
}

#[test]
fn an_operation_that_cannot_start_in_time_fails_and_never_runs() {
    let ns = Namespace::on(&["host1", "host2"]);
    ns.add_volume("v", json!({"placement": {"node": ns.uuid_of("host1")}}));
    let operation = |name, action: &str, seconds: u32| {
        let spec = json!({"action": action, "startingDeadlineSeconds": seconds});
        begin(&ns, name, spec)
    };
    let fails_with = |object: &str, text: &str| {
        let status = ns.until(object, "/status/phase", "Failed")["status"].to_string();
        assert!(status.contains(text), "{status}");
    };
    let blocked = operation("a", "remove", 600);
    ns.until_reason(&blocked, "Progressing", "PinnedVolumeBlocking");
    fails_with(&operation("b", "shutdown", 1), "did not start within 1 s");
    ns.edit(&blocked, json!({"startingDeadlineSeconds": 1}));
    fails_with(&blocked, "seconds: change or remove the pins");

    cluster(&["kill", "controller"]);
    let spec = json!({"pvName": "volume/v", "targetNodeUUID": ns.uuid_of("host2"),
        "startingDeadlineSeconds": 1});
    ns.create("VolumeMigration", "m", spec);
    let made = Instant::now();
    wait_until("its deadline", || made.elapsed().as_secs() >= 2);
    cluster(&["start", "controller"]);
    fails_with("volumemigrations/m", "did not start within 1 s");
    assert_eq!(ns.head("v"), "host1");
    assert!(ns.tasks("host1", "shutdownNode").is_empty());
}
