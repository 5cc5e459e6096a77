//! StorageNodeOps.

use std::time::Instant;

use davit_tests::kubernetes::{Site, agent, cluster};
use davit_tests::{MIB, assert_same, noise, wait_until};
use serde_json::{Value, json};

const SET: &str = "storagenodesets/s";
const CLUSTER: &str = "storageclusters/s";

fn begin(site: &Site, name: &str, mut spec: Value) -> String {
    spec["storageNodeRef"] = site.node_name("host1").into();
    site.create("StorageNodeOps", name, spec);
    format!("storagenodeops/{name}")
}

fn has_ended(operation: &Value) -> bool {
    operation["status"]["completedAt"].is_string()
}

fn each_operation(dying: bool) {
    let site = Site::on(&["host1"]);
    site.add_volume("v", json!({}));
    site.connect("v").write(0, &noise(2, MIB)).unwrap();
    let node = site.node("host1");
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
            drop(begin(&site, name, spec))
        });
        if dying {
            let mut died_before_its_order = false;
            site.with_dying_controller(start, || {
                let now = site.get(&path);
                died_before_its_order |=
                    now["status"]["phase"] == "Running" && now["status"]["triggered"] != true;
                has_ended(&now)
            });
            assert!(died_before_its_order);
        } else {
            start();
        }
        let ended = site.wait(&path, has_ended);
        assert_eq!(ended["status"]["phase"], "Succeeded", "{ended}");
        assert_eq!(site.real_node("host1")["status"], state);
        assert_eq!(site.get(&node)["status"]["status"], state);
        assert_eq!(site.get(SET)["status"]["nodes"][0]["status"], state);
        let is_active = site.get(CLUSTER)["status"]["status"] == "active";
        assert_eq!(is_active, state != "offline");
        site.until(&node, "/status/activeOpsRef", Value::Null);
    }
    assert_eq!(site.status("v")["state"], "Online");
    let kinds = ["suspendNode", "resumeNode", "shutdownNode", "restartNode"];
    assert_eq!(kinds.map(|it| site.tasks("host1", it).len()), [1, 1, 1, 2]);
    assert_same(&site.connect("v").read(0, MIB).unwrap(), &noise(2, MIB));
}

#[test]
fn each_operation_runs_once() {
    each_operation(false);
}

#[test]
fn each_operation_runs_once_while_the_controller_dies() {
    each_operation(true);
}

/// Keeps the status of a site's sets as it is, until it is dropped.
struct HeldStatus<'a>(&'a Site);

impl<'a> HeldStatus<'a> {
    const KINDS: [&'static str; 2] = [
        "validatingadmissionpolicies",
        "validatingadmissionpolicybindings",
    ];
    const GROUP: &'static str = "/apis/admissionregistration.k8s.io/v1";

    fn new(site: &'a Site) -> Self {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"],
            "resources": ["storagenodesets/status"]});
        let check = json!({"expression": format!("request.namespace != '{}'", site.namespace)});
        let specs = [
            json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
            json!({"policyName": site.namespace, "validationActions": ["Deny"]}),
        ];
        for (kind, spec) in Self::KINDS.into_iter().zip(specs) {
            let object = json!({"metadata": {"name": site.namespace}, "spec": spec});
            (site
                .api
                .call("POST", &format!("{}/{kind}", Self::GROUP), Some(&object)))
            .unwrap();
        }
        let (path, patch) = (
            site.path(SET) + "/status?dryRun=All",
            json!({"status": {"totalNodes": 9}}),
        );
        wait_until("the policy", || {
            site.api.call("PATCH", &path, Some(&patch)).is_err()
        });
        Self(site)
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
    let site = Site::on(&["host1"]);
    let check = |start: &dyn Fn(), (object, pointer, end): (&str, &str, &str), from, to| {
        site.until(SET, "/status/nodes/0/status", from);
        let held = HeldStatus::new(&site);
        start();
        site.until(&site.node("host1"), "/status/status", to);
        site.api.wait_for_renewals(2);
        assert_ne!(site.get(object).pointer(pointer).unwrap(), end);
        drop(held);
        site.until(object, pointer, end);
        assert_eq!(site.get(SET)["status"]["nodes"][0]["status"], to);
    };
    let stop = || drop(begin(&site, "a", json!({"action": "shutdown"})));
    let end = ("storagenodeops/a", "/status/phase", "Succeeded");
    check(&stop, end, "online", "offline");
    let start = || drop(site.edit(CLUSTER, json!({"action": "start"})));
    let end = (CLUSTER, "/status/actionStatus/state", "success");
    check(&start, end, "offline", "online");
}

#[test]
fn a_restart_that_waits_for_a_lost_volume_holds_the_lock_until_it_is_deleted() {
    let site = Site::on(&["host1"]);
    let node = site.node("host1");
    site.add_volume("v", json!({}));
    let files = json!([{"path": site.drive()}, {"path": site.drive() + "2", "size": "1Gi"}]);
    site.edit("storagenodesets/s", json!({"deviceFiles": files}));
    site.until(&node, "/status/resources/devices", "2/2");
    cluster(&["on", "host1", "rm", &site.drive()]);

    let first = begin(
        &site,
        "a",
        json!({"action": "restart", "reattachVolume": true}),
    );
    let waiting = format!("waiting for the volumes v.{} (lost)", site.namespace);
    site.until(&first, "/status/message", waiting);
    site.until_reason(&node, "Ready", "DriveNotOnline");
    site.until("storageclusters/s", "/status/status", "degraded");
    let second = begin(&site, "b", json!({"action": "suspend"}));
    site.until(&second, "/status/phase", "Pending");
    assert_eq!(site.get(&node)["status"]["activeOpsRef"], "a");

    site.delete(&first);
    site.until(&second, "/status/phase", "Succeeded");
    site.until(&node, "/status/activeOpsRef", Value::Null);
}

#[test]
fn what_cannot_be_done_fails_and_touches_nothing() {
    let site = Site::on(&["host1"]);
    site.create(
        "StorageNodeOps",
        "a",
        json!({"storageNodeRef": "none", "action": "restart"}),
    );
    site.until("storagenodeops/a", "/status/phase", "Failed");
    let drain = json!({"systemVolumeFilterRegex": "("});
    let removal = begin(&site, "b", json!({"action": "remove", "drain": drain}));
    let failed = site.until(&removal, "/status/phase", "Failed");
    let message = failed["status"]["message"].to_string();
    assert!(message.contains("systemVolumeFilterRegex"), "{message}");
    site.until_event("OpsFailed");
    assert_eq!(site.real_node("host1")["status"], "online");
}

#[test]
fn an_agent_carries_out_each_id_once() {
    let site = Site::on(&["host1"]);
    let (name, id) = (site.node_name("host1"), uuid::Uuid::new_v4());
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
        [restart(), site.real_node("host1")["pid"].take()],
        [first.clone(), first]
    );
}

#[test]
fn what_is_restored_without_status_is_not_carried_out_again() {
    let site = Site::on(&["host1", "host2"]);
    site.add_filled("v", "host1");
    let migrate = |name: &str, host| {
        let spec = json!({"pvName": "volume/v", "targetNodeUUID": site.uuid_of(host)});
        site.create("VolumeMigration", name, spec);
        let object = format!("volumemigrations/{name}");
        site.until(&object, "/status/phase", "Completed");
        object
    };
    let away = migrate("away", "host2");
    site.until_on("v", &["host2"]);
    migrate("back", "host1");
    let stop = begin(&site, "stop", json!({"action": "shutdown"}));
    site.until(&stop, "/status/phase", "Succeeded");
    site.edit(CLUSTER, json!({"action": "restart"}));
    site.until(CLUSTER, "/status/actionStatus/state", "success");
    let pin = json!({"placement": {"node": site.uuid_of("host1")}});
    site.edit("volumes/v", pin);
    let removal = begin(&site, "remove", json!({"action": "remove"}));
    site.until_reason(&removal, "Progressing", "PinnedVolumeBlocking");

    cluster(&["kill", "controller"]);
    site.edit("volumes/v", json!({"placement": null}));
    for object in [&away, &stop, &removal, CLUSTER] {
        site.create_from_backup(&site.lose(object));
    }
    cluster(&["start", "controller"]);
    for (object, phase) in [
        (away, "Completed"),
        (stop, "Succeeded"),
        (removal, "Failed"),
    ] {
        let status = site.wait(&object, has_ended)["status"].take();
        assert_eq!(status["phase"], phase, "{status}");
    }
    site.until(CLUSTER, "/status/actionStatus/state", "success");
    let kinds = ["shutdownNode", "restartNode", "suspendNode"];
    assert_eq!(kinds.map(|it| site.tasks("host1", it).len()), [1, 1, 0]);
    assert_eq!(site.head("v"), "host1");
    site.assert_intact("v");
}

#[test]
fn an_operation_that_cannot_start_in_time_fails_and_never_runs() {
    let site = Site::on(&["host1", "host2"]);
    site.add_volume("v", json!({"placement": {"node": site.uuid_of("host1")}}));
    let order = |name, action: &str, seconds: u32| {
        let spec = json!({"action": action, "startingDeadlineSeconds": seconds});
        begin(&site, name, spec)
    };
    let fails_with = |object: &str, text: &str| {
        let status = site.until(object, "/status/phase", "Failed")["status"].to_string();
        assert!(status.contains(text), "{status}");
    };
    let blocked = order("a", "remove", 600);
    site.until_reason(&blocked, "Progressing", "PinnedVolumeBlocking");
    fails_with(&order("b", "shutdown", 1), "did not start within 1 s");
    site.edit(&blocked, json!({"startingDeadlineSeconds": 1}));
    fails_with(&blocked, "seconds: change or remove the pins");

    cluster(&["kill", "controller"]);
    let spec = json!({"pvName": "volume/v", "targetNodeUUID": site.uuid_of("host2"),
        "startingDeadlineSeconds": 1});
    site.create("VolumeMigration", "m", spec);
    let made = Instant::now();
    wait_until("its deadline", || made.elapsed().as_secs() >= 2);
    cluster(&["start", "controller"]);
    fails_with("volumemigrations/m", "did not start within 1 s");
    assert_eq!(site.head("v"), "host1");
    assert!(site.tasks("host1", "shutdownNode").is_empty());
}
