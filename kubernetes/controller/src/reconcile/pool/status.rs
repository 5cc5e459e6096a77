//! What a pool's status says.

use davit_policy::volume::size;
use davit_policy::{Cause, Reason};
use davit_resources::{PoolQosStatus, StoragePool, StoragePoolSpec};

use crate::runtime::{Draft, READY, Result, SUPPORTED, is_deleted};
use crate::state::Context;

const WORKERS_KNOWN: &str = "WorkersKnown";

pub async fn store(
    context: &Context,
    mut draft: Draft<'_, StoragePool>,
    cause: Option<Cause>,
) -> Result {
    let (pool, status) = (&draft.object, &mut draft.status);
    let cause = cause.or_else(|| unusable(pool));
    let reason = cause.as_ref().map(|it| it.reason);
    status.status = Some(match reason {
        None => "active".to_owned(),
        Some(it @ Reason::InvalidClusterReference) => it.to_string(),
        Some(_) => "inactive".to_owned(),
    });
    status.observed_generation = pool.metadata.generation;
    status.qos = pool.spec.qos.clone().map(|qos| PoolQosStatus {
        host: None,
        iops: qos.iops,
        throughput: qos.throughput,
    });
    let listed = (pool.spec.allowed_nodes.iter()).map(|it| it.trim().to_owned());
    let unknown: Vec<_>;
    (status.allowed_nodes, unknown) = listed.partition(|it| context.workers.get("", it).is_some());
    let unknown = (!unknown.is_empty())
        .then(|| Reason::WorkerNodeNotFound.because(format!("no Node is named {unknown:?}")));
    draft.set_condition(READY, cause.as_ref());
    draft.set_condition(SUPPORTED, unsupported(&draft.object.spec).as_ref());
    draft.set_condition(WORKERS_KNOWN, unknown.as_ref());
    let (old, new) = (draft.save().await?.conditions, &draft.status.conditions);
    let kinds = &[READY, SUPPORTED, WORKERS_KNOWN][(reason == Some(Reason::Waiting)).into()..];
    context.warn_of(&draft.object, kinds, &old, new).await;
    Ok(())
}

fn unusable(pool: &StoragePool) -> Option<Cause> {
    if is_deleted(pool) {
        let why = "delete its Volumes first, also those that have moved to another cluster";
        return Some(Reason::Deleting.because(why));
    }
    let sizes = [
        ("capacityLimit", &pool.spec.capacity_limit),
        ("logicalVolumeMaxSize", &pool.spec.logical_volume_max_size),
    ];
    sizes.into_iter().find_map(|(field, text)| {
        let error = size::pool_bound(text.as_deref()).err()?.message;
        Some(Reason::InvalidConfig.because(format!("`{field}`: {error}")))
    })
}

fn unsupported(spec: &StoragePoolSpec) -> Option<Cause> {
    let given = &spec.storage_class_parameters;
    let is_set = |text: &Option<String>| text.as_ref().is_some_and(|it| !it.is_empty());
    davit_policy::unsupported(&[
        (
            !["", "tcp"].contains(&&*given.fabric.trim().to_ascii_lowercase()),
            "the only `fabric` is tcp",
        ),
        (
            !["", "0", "1"].contains(&given.max_namespace_per_subsys.trim()),
            "`maxNamespacePerSubsys` has no effect: each volume has its own subsystem",
        ),
        (
            is_set(&spec.action) || is_set(&spec.status),
            "`action` and `status` have no effect",
        ),
    ])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_field_without_effect_is_named() {
        let cause = |mut spec: serde_json::Value| {
            let required = json!({"clusterName": "c"});
            spec.as_object_mut()
                .unwrap()
                .extend(required.as_object().unwrap().clone());
            unsupported(&serde_json::from_value(spec).unwrap())
        };
        assert_eq!(cause(json!({})), None);
        for (field, spec) in [
            (
                "fabric",
                json!({"storageClassParameters": {"fabric": "rdma"}}),
            ),
            (
                "maxNamespacePerSubsys",
                json!({"storageClassParameters": {"maxNamespacePerSubsys": "2"}}),
            ),
            ("action", json!({"action": "a"})),
            ("status", json!({"status": "s"})),
        ] {
            assert!(cause(spec).unwrap().message.contains(field), "{field}");
        }
    }
}
