//! The manifests of the agents' DaemonSets and of the sidecars' pods.

use std::sync::Arc;

use davit_api::host_plan::PlannedPages;
use davit_resources::{StorageNode, StorageNodeSet};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::names::{
    AGENT_APP, AGENT_SECRET, CONTROLLER, MANAGED_BY, SET_LABEL, SET_NAMESPACE_LABEL, agent_node,
    daemon_set_name, label_value, pod_name,
};
use crate::options::WorkloadOptions;

pub const ACCOUNT: &str = "simplyblock-storage-node-sa";
pub const QUOTA: &str = "davit-storage-nodes";
pub const PRIORITY_CLASS: &str = "system-node-critical";
const CONFIG_ANNOTATION: &str = "davit.internal/agent-config";
const LAUNCHERS: &str = "/run/davit/launchers";
const DRIVE_FILES: &str = "/var/lib/davit-drives";
/// Not a volume, since a file server that hangs would then keep the agent's pod from starting.
const BACKUP_FOLDER: &str = "/proc/1/root/var/lib/davit-backups";

/// Beside SPDK's own memory. Only a pod with cores of its own must state a limit.
const HEAP_REQUEST: u64 = 256 << 20;
const HEAP_LIMIT: u64 = 4 << 30;

/// A node serves on through whatever these say of its worker, as a DaemonSet's pod would.
const TOLERATED_TAINTS: [&str; 7] = [
    "not-ready",
    "unreachable",
    "unschedulable",
    "disk-pressure",
    "memory-pressure",
    "pid-pressure",
    "network-unavailable",
];

/// What a sidecar takes of its worker.
#[derive(Default)]
pub struct PodResources {
    pub cpus: usize,
    pub memory: u64,
    pub store_memory: u64,
    pub hugepages: Vec<PlannedPages>,
}

pub fn pages_resource(page_size: u64) -> String {
    match page_size >> 20 {
        mebibytes @ ..1024 => format!("hugepages-{mebibytes}Mi"),
        mebibytes => format!("hugepages-{}Gi", mebibytes >> 10),
    }
}

/// `by_hand` are the nodes that name the set and that it has not made.
pub fn daemon_set(
    options: &WorkloadOptions,
    set: &StorageNodeSet,
    by_hand: &[Arc<StorageNode>],
    image: &str,
    port: u16,
) -> Value {
    // A set may pin an older agent, which refuses a key that it does not know.
    let config = json!({
        "tls": {"certificate": "/tls/tls.crt", "key": "/tls/tls.key", "clientCa": "/tls/ca.crt"},
        "deviceFileFolders": [DRIVE_FILES],
        "backupFolder": BACKUP_FOLDER,
        "kubernetes": {"hostRoot": "/proc/1/root", "launcherFolder": LAUNCHERS},
    });
    let listen = format!("--listen=[$(HOST_IP)]:{port}");
    let command = json!(["davit", "agent", listen, "--config=/config/agent.json"]);
    let mut agent = container("agent", set, image, command);
    agent["env"] = json!([field_variable("HOST_IP", "status.hostIP")]);
    agent["resources"] = json!(set.spec.container_resources.clone().unwrap_or_default());
    agent["readinessProbe"] = json!({
        "httpGet": {"scheme": "HTTPS", "port": port, "path": "/healthz"},
        "timeoutSeconds": 5,
    });
    let config_field = format!("metadata.annotations['{CONFIG_ANNOTATION}']");
    let config_file = json!({"path": "agent.json", "fieldRef": {"fieldPath": config_field}});
    let own = [
        // It mounts the sidecars' hugepages here.
        host_folder("run", "/run/davit", "Bidirectional"),
        host_folder("keys", "/var/lib/davit-keys", "None"),
        host_folder("modules", "/lib/modules", "None"),
        (
            json!({"name": "tls", "secret": {"secretName": AGENT_SECRET}}),
            json!({"name": "tls", "mountPath": "/tls"}),
        ),
        (
            json!({"name": "config", "downwardAPI": {"items": [config_file]}}),
            json!({"name": "config", "mountPath": "/config"}),
        ),
    ];
    let mut pod = pod_spec(options, set, agent, own);
    pod["nodeSelector"] =
        json!({SET_LABEL: label_value(&set.name_any()), SET_NAMESPACE_LABEL: set.namespace()});
    pod["initContainers"] = json!(Vec::from_iter(ubuntu_modules(set, by_hand, image)));
    let selector = json!({"app": AGENT_APP, SET_LABEL: label_value(&set.name_any())});
    let mut labels = selector.clone();
    labels["simplyblock-cluster"] = json!(label_value(&set.spec.cluster_name));
    labels[MANAGED_BY] = json!(CONTROLLER);
    json!({
        "apiVersion": "apps/v1",
        "kind": "DaemonSet",
        "metadata": {"name": daemon_set_name(set), "labels": labels},
        "spec": {
            "selector": {"matchLabels": selector},
            "template": {
                "metadata": {"labels": labels, "annotations": {CONFIG_ANNOTATION: config.to_string()}},
                "spec": pod,
            },
        },
    })
}

/// Ubuntu's cloud kernels keep nvme-tcp and uio in a package of their own.
fn ubuntu_modules(
    set: &StorageNodeSet,
    by_hand: &[Arc<StorageNode>],
    image: &str,
) -> Option<Value> {
    const SCRIPT: &str = r#"for worker; do [ "$worker" = "$WORKER" ] || continue
  modprobe --dry-run --all nvme-tcp vfio-pci uio_pci_generic ||
    { apt-get update && apt-get install --yes "linux-modules-extra-$(uname -r)"; } || exit
done"#;
    let spec = &set.spec;
    let listed = (spec.layout.worker_nodes.iter()).map(|it| (it, spec.layout.node_configs.get(it)));
    let others = (by_hand.iter()).map(|it| (&it.spec.worker_node, it.spec.overrides.as_ref()));
    let workers = (listed.chain(others))
        .filter(|(_, own)| spec.settings.with(*own).ubuntu_host == Some(true))
        .map(|(worker, _)| worker);
    workers.clone().next()?;
    let shell = ["chroot", "/proc/1/root", "sh", "-c", SCRIPT, "sh"].into_iter();
    let command = shell.chain(workers.map(String::as_str)).collect();
    let mut init = container("ubuntu-modules", set, image, command);
    init["env"] = json!([
        field_variable("WORKER", "spec.nodeName"),
        {"name": "DEBIAN_FRONTEND", "value": "noninteractive"},
    ]);
    init["resources"] = json!(spec.init_container_resources.clone().unwrap_or_default());
    Some(init)
}

pub fn sidecar_pod(
    options: &WorkloadOptions,
    set: &StorageNodeSet,
    node: &StorageNode,
    image: &str,
    needs: &PodResources,
) -> Value {
    let (worker, name) = (&node.spec.worker_node, agent_node(node));
    let socket = format!("--socket={LAUNCHERS}/{name}.sock");
    let mut sidecar = container("sidecar", set, image, json!(["davit", "launcher", socket]));
    let own_cores = set.settings_for(node).enable_cpu_topology == Some(true);
    sidecar["resources"] = resources(needs, own_cores);
    let run = host_folder("run", "/run/davit", "HostToContainer");
    let mut pod = pod_spec(options, set, sidecar, [run]);

    let on_worker = json!({"key": "metadata.name", "operator": "In", "values": [worker]});
    pod["affinity"] = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution":
        {"nodeSelectorTerms": [{"matchFields": [on_worker]}]}}});
    let tolerate =
        |taint| json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists"});
    let tolerations = set.spec.tolerations.iter().map(|it| json!(it));
    pod["tolerations"] = tolerations.chain(TOLERATED_TAINTS.map(tolerate)).collect();
    json!({
        "metadata": {
            "name": pod_name(node),
            "labels": {
                "role": "simplyblock-storage-node",
                "simplyblock-cluster": label_value(&set.spec.cluster_name),
                MANAGED_BY: CONTROLLER,
            },
        },
        "spec": pod,
    })
}

/// kubelet gives cores of its own only to a pod whose limits equal its requests. Any other pod gets
/// no CPU limit, which would stall a polling reactor.
fn resources(needs: &PodResources, own_cores: bool) -> Value {
    let mut limits = json!({});
    let ordinary = match needs.hugepages.first() {
        Some(pages) => {
            limits[pages_resource(pages.page_size)] = json!(needs.memory.to_string());
            0
        }
        None => needs.memory,
    };
    // In large steps, so that a new drive seldom needs a new pod.
    let stores = needs
        .store_memory
        .checked_next_power_of_two()
        .unwrap_or(u64::MAX);
    let heap = stores.max(if own_cores { HEAP_LIMIT } else { HEAP_REQUEST });
    let mut requests = limits.clone();
    requests["cpu"] = json!(needs.cpus.to_string());
    requests["memory"] = json!(ordinary.saturating_add(heap).to_string());
    json!({"requests": requests, "limits": if own_cores { &requests } else { &limits }})
}

fn container(name: &str, set: &StorageNodeSet, image: &str, command: Value) -> Value {
    let policy = set.spec.image_pull_policy;
    json!({
        "name": name,
        "image": image,
        "imagePullPolicy": policy.unwrap_or(davit_resources::PullPolicy::IfNotPresent),
        "command": command,
        "securityContext": {"privileged": true},
        // The default would leave a file in the host's /dev.
        "terminationMessagePath": "/termination-log",
        "terminationMessagePolicy": "FallbackToLogsOnError",
    })
}

fn pod_spec(
    options: &WorkloadOptions,
    set: &StorageNodeSet,
    mut container: Value,
    own_volumes: impl IntoIterator<Item = (Value, Value)>,
) -> Value {
    let shared = [
        host_folder("state", "/var/lib/davit", "None"),
        host_folder("drives", DRIVE_FILES, "HostToContainer"),
        host_folder("devices", "/dev", "None"),
        host_folder("spdk-locks", "/var/tmp", "None"),
    ];
    let (volumes, mounts): (Vec<_>, Vec<_>) = shared.into_iter().chain(own_volumes).unzip();
    container["volumeMounts"] = json!(mounts);
    let secrets = options.pull_secrets.iter();
    json!({
        "hostNetwork": true,
        "dnsPolicy": "ClusterFirstWithHostNet",
        "hostPID": true,
        "priorityClassName": PRIORITY_CLASS,
        "serviceAccountName": ACCOUNT,
        "automountServiceAccountToken": false,
        "enableServiceLinks": false,
        "imagePullSecrets": Value::from_iter(secrets.map(|name| json!({"name": name}))),
        "tolerations": set.spec.tolerations,
        "containers": [container],
        "volumes": volumes,
    })
}

/// A volume and its mount, at the path that it has on the host.
fn host_folder(name: &str, path: &str, propagation: &str) -> (Value, Value) {
    (
        json!({"name": name, "hostPath": {"path": path, "type": "DirectoryOrCreate"}}),
        json!({"name": name, "mountPath": path, "mountPropagation": propagation}),
    )
}

fn field_variable(name: &str, field: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_requests_its_pages_and_is_limited_only_for_cores_of_its_own() {
        let needs = PodResources {
            cpus: 2,
            memory: 1 << 30,
            store_memory: 300 << 20,
            hugepages: vec![PlannedPages {
                numa_node: 1,
                page_size: 1 << 30,
                pages: 1,
            }],
        };
        let pages = json!({"hugepages-1Gi": "1073741824"});
        let all = json!({"hugepages-1Gi": "1073741824", "cpu": "2", "memory": "4294967296"});
        assert_eq!(resources(&needs, false)["limits"], pages);
        assert_eq!(resources(&needs, false)["requests"]["cpu"], "2");
        assert_eq!(resources(&needs, false)["requests"]["memory"], "536870912");
        assert_eq!(
            resources(&needs, true),
            json!({"requests": all, "limits": all})
        );
    }
}
