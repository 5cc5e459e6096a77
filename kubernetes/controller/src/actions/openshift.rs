//! On OpenShift the machine config operator owns kubelet's settings. Each cluster gets a pool of
//! machines with the static CPU manager, which that operator updates one worker at a time.

use std::collections::BTreeSet;

use davit_resources::{StorageNode, StorageNodeSet};
use k8s_openapi::api::core::v1::Node;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};

use super::kubelet::system_cpus;
use crate::names::{CONTROLLER, MADE_FROM, fingerprint};
use crate::runtime::{Result, is_annotated, is_deleted};
use crate::state::Context;

const GROUP: &str = "machineconfiguration.openshift.io";
const POOL: &str = "MachineConfigPool";

/// The first six characters of the cluster's UUID, and its workers that need the settings.
struct Members {
    id: String,
    workers: BTreeSet<String>,
}

/// Says what is waited for, until the worker has the settings.
pub async fn configure(
    context: &Context,
    set: &StorageNodeSet,
    node: &StorageNode,
) -> Result<Option<String>> {
    let worker = &node.spec.worker_node;
    if !set.settings_for(node).configures_kubelet() {
        return release(context, set).await.map(|()| None);
    }
    let Some(members) = members(context, set) else {
        return Ok(Some("its cluster has no UUID yet".to_owned()));
    };
    let [pool, config, kubelet] = manifests(set, &members);
    apply(context, config).await?;
    apply(context, kubelet).await?;
    let pool = apply(context, pool).await?;
    let node = Api::<Node>::all(context.client.clone()).get(worker).await?;
    let wait = format!("{POOL} {} has yet to update {worker}", pool.name_any());
    Ok((!is_updated(&node, &pool.data)).then_some(wait))
}

/// Takes workers without a node out of the pool. The pool stays, since they need it to leave.
pub async fn release(context: &Context, set: &StorageNodeSet) -> Result {
    let members = members(context, set).filter(|_| set.spec.open_shift_cluster == Some(true));
    let Some(members) = members else {
        return Ok(());
    };
    let name = format!("storage-{}", members.id);
    if api(context, POOL).get_opt(&name).await?.is_some() {
        let [pool, ..] = manifests(set, &members);
        apply(context, pool).await?;
    }
    Ok(())
}

fn members(context: &Context, set: &StorageNodeSet) -> Option<Members> {
    let cluster = context.clusters.beside(set, &set.spec.cluster_name)?;
    let id = cluster.uuid()?.get(..6)?.to_owned();
    let host_name = |node: &StorageNode| {
        let set = context.set_of(node)?;
        let worker = context.workers.get("", &node.spec.worker_node)?;
        let is_member = set.spec.open_shift_cluster == Some(true)
            && set.settings_for(node).configures_kubelet()
            && !(is_deleted(node) || context.options.workloads.uninstall);
        let label = worker.labels().get("kubernetes.io/hostname");
        label.filter(|_| is_member).cloned()
    };
    let nodes = context.nodes_of(&cluster);
    let workers = nodes.iter().filter_map(|node| host_name(node)).collect();
    Some(Members { id, workers })
}

fn manifests(set: &StorageNodeSet, Members { id, workers }: &Members) -> [Value; 3] {
    let (name, role) = (format!("storage-{id}"), format!("{GROUP}/role"));
    let label = json!({"custom-kubelet": format!("storage-cpumanager-{id}")});
    let base = set.spec.open_shift_machine_config_pool.as_deref();
    let base = base.map(str::trim).filter(|it| !it.is_empty());
    let roles = BTreeSet::from_iter(["worker", &name].into_iter().chain(base));
    let hosts = match workers.is_empty() {
        true => json!({"key": "kubernetes.io/hostname", "operator": "DoesNotExist"}),
        false => json!({"key": "kubernetes.io/hostname", "operator": "In", "values": workers}),
    };
    let reserved = set.spec.settings.reserved_system_cpu.as_ref();
    let reserved = system_cpus(reserved.and_then(|text| text.parse().ok()));
    let object = |kind, prefix: &str, labels: &Value, spec| {
        let metadata = json!({"name": format!("{prefix}-{id}"), "labels": labels});
        json!({"apiVersion": format!("{GROUP}/v1"), "kind": kind, "metadata": metadata, "spec": spec})
    };
    let pool = json!({
        "machineConfigSelector": {"matchExpressions": [{"key": role, "operator": "In", "values": roles}]},
        "nodeSelector": {"matchExpressions": [hosts]},
        "maxUnavailable": 1,
    });
    let config = json!({"config": {"ignition": {"version": "3.2.0"}}});
    let kubelet = json!({
        "machineConfigPoolSelector": {"matchLabels": label},
        "kubeletConfig": {
            "cpuManagerPolicy": "static",
            "cpuManagerReconcilePeriod": "5s",
            "topologyManagerPolicy": "single-numa-node",
            "reservedSystemCPUs": reserved,
        },
    });
    let own_role = json!({role: name});
    [
        object(POOL, "storage", &label, pool),
        object("MachineConfig", "storage-mc", &own_role, config),
        object("KubeletConfig", "storage-kubelet", &json!({}), kubelet),
    ]
}

/// The pool's first rendering may come before the operator has turned the KubeletConfig into a source.
fn is_updated(worker: &Node, pool: &Value) -> bool {
    let rendered = &pool["spec"]["configuration"];
    let mut sources = rendered["source"].as_array().into_iter().flatten();
    let own = rendered["name"].as_str().unwrap_or_default();
    let generated = own
        .strip_prefix("rendered-")
        .and_then(|it| it.rsplit_once('-'));
    let generated = generated.map(|(pool, _)| format!("99-{pool}-generated-kubelet"));
    let is_ours = |name: &str| generated.as_ref().is_some_and(|it| name.starts_with(it));
    sources.any(|source| source["name"].as_str().is_some_and(is_ours))
        && is_annotated(worker, &format!("{GROUP}/currentConfig"), own)
        && is_annotated(worker, &format!("{GROUP}/state"), "Done")
}

fn api(context: &Context, kind: &str) -> Api<DynamicObject> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(GROUP, "v1", kind));
    Api::all_with(context.client.clone(), &resource)
}

async fn apply(context: &Context, mut desired: Value) -> Result<DynamicObject> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let api = api(context, &text(&desired["kind"]));
    let name = text(&desired["metadata"]["name"]);
    let made_from = fingerprint(&desired);
    let found = api.get_opt(&name).await?;
    if let Some(current) = found.filter(|it| is_annotated(it, MADE_FROM, &made_from)) {
        return Ok(current);
    }
    desired["metadata"]["annotations"] = json!({MADE_FROM: made_from});
    let params = PatchParams::apply(CONTROLLER).force();
    Ok(api.patch(&name, &params, &Patch::Apply(desired)).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_updated_only_by_a_rendering_with_the_kubelet_config() {
        let updated = |current: &str, state: &str, source: &str| {
            let annotations = json!({
                format!("{GROUP}/currentConfig"): current,
                format!("{GROUP}/state"): state,
            });
            let worker = json!({"metadata": {"annotations": annotations}});
            let rendered =
                json!({"name": "rendered-storage-ab12cd-9f", "source": [{"name": source}]});
            let pool = json!({"spec": {"configuration": rendered}});
            is_updated(&serde_json::from_value(worker).unwrap(), &pool)
        };
        let ours = "rendered-storage-ab12cd-9f";
        let kubelet = "99-storage-ab12cd-generated-kubelet";
        assert!(updated(ours, "Done", kubelet));
        assert!(!updated(ours, "Working", kubelet));
        assert!(!updated("rendered-worker-77", "Done", kubelet));
        assert!(!updated(ours, "Done", "99-worker-generated-kubelet"));
    }
}
