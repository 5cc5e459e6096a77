//! The controller itself: its Lease, its certificates, its webhook and the kinds that only report.

use std::fs;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_tests::kubernetes::{Namespace, Owned, cluster, controller, signal, state};
use davit_tests::{run, wait_for, wait_until};
use nix::sys::signal::Signal;
use serde_json::json;

#[test]
fn one_replica_leads_and_one_that_was_stalled_stands_by() {
    let ns = Namespace::empty();
    let holder = || ns.api.lease()["holderIdentity"].take();
    let mut standby = Owned(controller("standby", 9444).spawn().unwrap());
    ns.api.wait_for_renewals(2);
    assert_eq!(holder(), "main");

    let pid = fs::read_to_string(state().join("controller.pid")).unwrap();
    let pid = pid.trim().parse().unwrap();
    signal(pid, Signal::SIGSTOP);
    ns.add_cluster(json!({}));
    ns.until("storageclusters/s", "/status/status", "unready");
    assert_eq!(holder(), "standby");
    signal(pid, Signal::SIGCONT);
    ns.api.wait_for_renewals(1);
    assert_eq!(holder(), "standby");

    signal(standby.0.id().into(), Signal::SIGTERM);
    assert!(standby.0.wait().unwrap().success());
    assert_ne!(holder(), "standby");
    wait_until("the old leader to lead", || holder() == "main");
}

#[test]
fn the_controller_waits_out_an_outage_and_follows_an_etcd_that_went_back() {
    let ns = Namespace::empty();
    let pid = || fs::read_to_string(state().join("controller.pid")).unwrap();
    let (first, snapshot) = (pid(), state().join("outage.db"));
    let snapshot = snapshot.to_str().unwrap();
    cluster(&["save", snapshot]);
    // A watch that was resumed after these would miss as many changes.
    ns.create("ControlPlane", "other", json!({}));
    for round in 0..500 {
        ns.edit(
            "controlplanes/other",
            json!({"image": format!("localhost/davit:{round}")}),
        );
    }
    ns.until_reason("controlplanes/other", "Ready", "Ignored");

    cluster(&["restore", snapshot]);
    ns.create("ControlPlane", "other", json!({}));
    ns.until_reason("controlplanes/other", "Ready", "Ignored");
    assert_eq!(pid(), first);
}

#[test]
fn only_an_account_that_may_get_metrics_is_given_them() {
    let ns = Namespace::empty();
    let kubectl = |line: &str| {
        run(Command::new("kubectl")
            .args(["--namespace", &ns.namespace])
            .args(line.split(' ')))
    };
    let status = |token: &str| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sk",
            "-o",
            "/dev/null",
            "-w",
            "%{http_code}",
            "https://127.0.0.1:9443/metrics",
        ]);
        run(curl.args(
            (!token.is_empty())
                .then_some(["--oauth2-bearer", token])
                .iter()
                .flatten(),
        ))
    };
    kubectl("create serviceaccount scraper");
    let token = kubectl("create token scraper");
    assert_eq!(
        ["", "wrong", token.trim()].map(status),
        ["401", "401", "403"]
    );
    kubectl(&format!(
        "create clusterrolebinding {0} --clusterrole davit-metrics-reader --serviceaccount {0}:scraper",
        ns.namespace
    ));
    wait_until("the right", || status(token.trim()) == "200");
}

#[test]
fn the_agents_certificate_is_renewed_and_cannot_give_commands() {
    let ns = Namespace::on(&["host1"]);
    let path = "/api/v1/namespaces/davit/secrets/simplyblock-storage-node-api-tls";
    let old = ns.api.get(path)["data"].take();
    let due =
        json!({"metadata": {"annotations": {"davit.internal/renew-at": "2020-01-01T00:00:00Z"}}});
    ns.api.patch(path, due);
    let new = wait_for("a renewal", || {
        Some(ns.api.get(path)["data"].take()).filter(|new| new["tls.key"] != old["tls.key"])
    });
    assert_eq!(new["ca.crt"], old["ca.crt"]);
    assert!(
        ns.api
            .get(&path.replace("/davit/", &format!("/{}/", ns.namespace)))
            .is_object()
    );
    let folder = state().join("tls");
    for key in ["tls.crt", "tls.key"] {
        let pem = BASE64_STANDARD.decode(new[key].as_str().unwrap()).unwrap();
        fs::write(folder.join(key), pem).unwrap();
    }
    let suspend = json!({"storageNodeRef": ns.node_name("host1"), "action": "suspend"});
    ns.create("StorageNodeOps", "a", suspend);
    ns.until("storagenodeops/a", "/status/phase", "Succeeded");

    let answers = |options: &[&str], route| {
        let mut curl = Command::new("curl");
        curl.args([
            "--fail",
            "--cacert",
            "ca.crt",
            "--resolve",
            "davit-agent:50001:192.0.2.11",
        ]);
        curl.args(options)
            .arg(format!("https://davit-agent:50001{route}"));
        curl.current_dir(&folder).output().unwrap().status.success()
    };
    assert!(answers(&[], "/healthz"));
    assert!(!answers(
        &["--cert", "tls.crt", "--key", "tls.key"],
        "/v1/nodes"
    ));
}

#[test]
fn admission_refuses_unknown_pins_and_refs_and_warns_of_unknown_workers() {
    let ns = Namespace::on(&["host1"]);
    let claim = |pin: &str| {
        let metadata =
            json!({"name": "c", "annotations": {"simplyblock.io/selected-storage-node": pin}});
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let path = format!(
            "/api/v1/namespaces/{}/persistentvolumeclaims?dryRun=All",
            ns.namespace
        );
        ns.api.call(
            "POST",
            &path,
            Some(&json!({"metadata": metadata, "spec": spec})),
        )
    };
    let refusal = claim(&uuid::Uuid::nil().to_string()).unwrap_err();
    assert!(
        refusal.to_string().contains("no storage node has the UUID"),
        "{refusal}"
    );
    claim(
        &ns.real_node("host1")["uuid"]
            .as_str()
            .unwrap()
            .to_uppercase(),
    )
    .unwrap();

    let failover = || {
        ns.try_create(
            "ReplicationOps",
            "o",
            json!({"action": "failover", "scope": "target", "ref": "p"}),
        )
    };
    assert!(
        failover()
            .unwrap_err()
            .to_string()
            .contains("has no ReplicationPair")
    );
    ns.create(
        "ReplicationPair",
        "p",
        json!({"sourceCluster": "s", "targetCluster": "t"}),
    );
    failover().unwrap();

    let edit = r#"kubectl -n "$0" patch storagepool s --type merge -p '{"spec":{"allowedNodes":["host1","hots2"]}}' 2>&1"#;
    let output = run(Command::new("sh").args(["-c", edit, &ns.namespace]));
    assert!(
        output.contains(r#"Warning: no Node is named ["hots2"]"#),
        "{output}"
    );
}

#[test]
fn what_this_release_does_not_do_says_so() {
    let ns = Namespace::empty();
    ns.add_cluster(json!({"stripe": {"parityChunks": 3}, "action": "activate"}));
    let cluster = ns.until("storageclusters/s", "/status/actionStatus/state", "failed");
    assert_eq!(cluster["status"]["status"], "unready");
    assert!(
        ns.until_reason("storageclusters/s", "Supported", "NotSupported")
            .contains("parityChunks")
    );
}

#[test]
fn the_control_plane_is_ready_and_a_task_shows_the_agents_work() {
    let ns = Namespace::on(&["host1"]);
    for name in ["simplyblock", "other"] {
        ns.create("ControlPlane", name, json!({}));
    }
    ns.until("controlplanes/simplyblock", "/status/phase", "Ready");
    ns.until_reason("controlplanes/other", "Ready", "Ignored");

    let id = ns.tasks("host1", "putNode")[0]["id"].take();
    ns.create("Task", "one", json!({"clusterName": "s", "taskID": id}));
    let found = ns.until("tasks/one", "/status/tasks/0/uuid", id)["status"]["tasks"][0].take();
    assert_eq!(
        [&found["taskType"], &found["taskStatus"]],
        ["node_add", "done"]
    );

    ns.create("Task", "all", json!({"clusterName": "s"}));
    ns.until_reason("tasks/all", "Ready", "Ready");
    let rollback = format!("davit node rollback {} || true", ns.node_name("host1"));
    cluster(&["on", "host1", "sh", "-c", &rollback]);
    let all = ns.until("tasks/all", "/status/tasks/0/taskType", "rollbackNode");
    assert!(!all["status"]["tasks"].to_string().contains("succeeded"));
}
