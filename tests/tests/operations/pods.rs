//! An agent whose sidecars are started by a launcher, as they are in Kubernetes.

use std::process::Child;

use davit_tests::wait_until;
use serde_json::json;

use super::*;

/// Stands for a sidecar's pod.
struct Launcher(Child);

impl Launcher {
    fn start(host: &Host) -> Self {
        let mut command = host.davit(&["launcher", "--socket"]);
        let launcher = Self(command.arg(host.path("pods/n1.sock")).spawn().unwrap());
        wait_until("the launcher to answer", || {
            host.get("/v1/pods/n1")["launcherAnswers"] == true
        });
        launcher
    }

    fn is_parent_of(&self, node: &Value) -> bool {
        let status = fs::read_to_string(format!("/proc/{}/status", node["pid"])).unwrap();
        status.contains(&format!("PPid:\t{}\n", self.0.id()))
    }
}

impl Drop for Launcher {
    fn drop(&mut self) {
        signal(&json!({"pid": self.0.id()}), Signal::SIGTERM);
        self.0.wait().unwrap();
    }
}

fn worker() -> Host {
    let mut host = Host::stopped();
    let worker = json!({"hostRoot": host.path("root"), "launcherFolder": host.path("pods")});
    host.configure(&json!({"kubernetes": worker}));
    host.start_agent();
    host
}

#[test]
fn a_sidecar_outlives_the_agent_and_returns_in_the_same_pod() {
    let mut host = worker();
    let launcher = Launcher::start(&host);
    let first = put(&host, json!({}));
    assert!(launcher.is_parent_of(&first));
    let volume = stamped_volume(&host);

    signal(&first, Signal::SIGKILL);
    let second = node_when(&host, |it| it["crashes"] == 1 && it["status"] == "online");
    assert_says(&second["lastCrash"], "SIGKILL");
    assert!(launcher.is_parent_of(&second));

    host.kill_agent();
    volume.assert_stamped();
    host.start_agent();
    let adopted = node_when(&host, |it| it["status"] == "online");
    assert_eq!(adopted["pid"], second["pid"]);
    assert_eq!(
        host.refused("POST /v1/nodes/n1/upgrade", &Value::Null),
        "notSupported"
    );
}

#[test]
fn a_node_ends_with_its_pod_and_returns_with_the_next() {
    let host = worker();
    let launcher = Launcher::start(&host);
    put(&host, json!({"supervision": {"restartLimit": 0}}));
    let volume = stamped_volume(&host);

    drop(launcher);
    assert_eq!(host.sidecars(), []);
    let down = node_when(&host, |it| it["status"] == "failed");
    assert_says(&down["reason"], "exit status: 0");
    assert_eq!(down["crashes"], 0);
    let (_, problem) = host.call("POST /v1/nodes/n1/restart", &Value::Null);
    assert_says(&problem["detail"], "its pod is not running");

    let launcher = Launcher::start(&host);
    assert!(launcher.is_parent_of(&node_when(&host, |it| it["status"] == "online")));
    volume.assert_stamped();
}

#[test]
fn deleting_a_pod_keeps_the_data_whatever_the_policy() {
    let host = worker();
    let _launcher = Launcher::start(&host);
    put(&host, json!({"terminationPolicy": "DoNotTerminate"}));
    let volume = stamped_volume(&host);
    assert_eq!(
        host.refused("DELETE /v1/pods/n1", &Value::Null),
        "terminationRefused"
    );

    put(&host, json!({"terminationPolicy": "WipeOut"}));
    host.must("DELETE /v1/pods/n1", &Value::Null);
    assert_eq!(host.sidecars(), []);
    put(&host, json!({}));
    volume.assert_stamped();
}

#[test]
fn kubelet_is_left_alone_outside_kubernetes_and_on_cpus_that_cannot_be() {
    let restart = "PUT /v1/kubelet";
    assert_eq!(Host::start().refused(restart, &json!({})), "notSupported");
    let host = worker();
    for cpus in ["", "0-60000"] {
        let settings = json!({"reservedSystemCPU": cpus});
        assert_eq!(host.refused(restart, &settings), "cpuUnavailable");
    }
    assert_eq!(host.get("/v1/kubelet"), json!({}));
}
