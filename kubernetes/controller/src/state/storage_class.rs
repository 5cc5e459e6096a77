//! A pool's StorageClass.

use std::collections::BTreeMap;

use davit_api::wire_name;
use davit_resources::StoragePool;
use k8s_openapi::api::core::v1::{TopologySelectorLabelRequirement, TopologySelectorTerm};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::ObjectMeta;

use super::Context;
use crate::names;

fn labels(pool: &StoragePool) -> BTreeMap<String, String> {
    let keys = ["namespace", "cluster", "pool"].map(|it| format!("storage.simplyblock.io/{it}"));
    let values = (names::pool_path(pool).into_iter()).map(|it| names::label_value(&it));
    keys.into_iter().zip(values).collect()
}

/// Names joined by dashes can meet, so the labels decide.
pub fn belongs(class: &StorageClass, pool: &StoragePool) -> bool {
    (labels(pool).iter()).all(|(key, value)| class.labels().get(key) == Some(value))
}

/// `None` until the pool and its cluster are ready.
pub fn of(context: &Context, pool: &StoragePool) -> Option<StorageClass> {
    let cluster = context.clusters.beside(pool, &pool.spec.cluster_name)?;
    names::agent_pool(pool)?;
    Some(desired(pool, cluster.uuid()?))
}

pub fn desired(pool: &StoragePool, cluster_uuid: &str) -> StorageClass {
    let given = pool.spec.storage_class_parameters.clone();
    let encryption = if given.encryption { "True" } else { "False" };
    let reserved_blocks = given.tune2fs_reserved_blocks.unwrap_or_default();
    let mut parameters = vec![
        ("cluster_id", cluster_uuid.to_owned()),
        ("pool_name", pool.name_any()),
        ("pool_namespace", pool.namespace().unwrap_or_default()),
        ("qos_rw_iops", given.qos_rw_iops),
        ("qos_rw_mbytes", given.qos_rw_mbytes),
        ("qos_r_mbytes", given.qos_r_mbytes),
        ("qos_w_mbytes", given.qos_w_mbytes),
        ("encryption", encryption.to_owned()),
        ("fabric", given.fabric),
        ("max_namespace_per_subsys", given.max_namespace_per_subsys),
        ("csi.storage.k8s.io/fstype", wire_name(given.filesystem)),
        ("tune2fs_reserved_blocks", reserved_blocks),
    ];
    // Such a pool's claims are bound to its `allowedNodes` by topology.
    let is_restricted = pool.spec.dhchap && !pool.spec.allowed_nodes.is_empty();
    let label = is_restricted.then(|| names::pool_label(pool));
    parameters.extend(label.clone().map(|key| ("dhchap_node_label", key)));
    parameters.retain(|(_, value)| !value.is_empty());
    let owned = |(key, value): (&str, _)| (key.to_owned(), value);
    StorageClass {
        metadata: ObjectMeta {
            name: Some(names::storage_class(pool)),
            labels: Some(labels(pool)),
            ..ObjectMeta::default()
        },
        provisioner: names::CSI_DRIVER.to_owned(),
        parameters: Some(parameters.into_iter().map(owned).collect()),
        allow_volume_expansion: Some(true),
        reclaim_policy: Some("Delete".to_owned()),
        volume_binding_mode: Some("WaitForFirstConsumer".to_owned()),
        allowed_topologies: label.map(|key| {
            let values = vec!["allowed".to_owned()];
            let requirement = TopologySelectorLabelRequirement { key, values };
            vec![TopologySelectorTerm {
                match_label_expressions: Some(vec![requirement]),
            }]
        }),
        mount_options: None,
    }
}
