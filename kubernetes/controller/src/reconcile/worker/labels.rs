//! The labels by which pods and volumes find a worker.

use std::collections::BTreeMap;

use kube::ResourceExt;

use crate::names::{self, SET_LABEL, SET_NAMESPACE_LABEL};
use crate::state::Context;

const NODE_TYPE: &str = "io.simplyblock.node-type";
const PLANE: &str = "simplyblock-storage-plane-";
const NODE_UUID: &str = "simplyblock.io/storage-node-uuid.";
const POOL: &str = "simplyblock.io/pool.";

type Labels = BTreeMap<String, String>;

pub fn desired(context: &Context, worker: &str) -> Labels {
    let mut labels = Labels::new();
    for pool in context.pools.all() {
        if (pool.spec.allowed_nodes.iter()).any(|name| name.trim() == worker) {
            labels.insert(names::pool_label(&pool), "allowed".to_owned());
        }
    }
    let first = context.first_node_on(worker);
    if let Some(set) = first.as_ref().and_then(|it| context.set_of(it)) {
        let plane = format!("{PLANE}{}", set.spec.cluster_name);
        labels.insert(SET_LABEL.to_owned(), names::label_value(&set.name_any()));
        let namespace = set.namespace().unwrap_or_default();
        labels.insert(SET_NAMESPACE_LABEL.to_owned(), namespace);
        if first.and_then(|it| context.cluster_of(&it)).is_some() {
            labels.insert(NODE_TYPE.to_owned(), names::label_value(&plane));
        }
    }
    labels.extend(context.nodes_on(worker).iter().filter_map(|node| {
        let cluster = context.cluster_of(node).filter(|_| !node.is_removed())?;
        let cluster = cluster.uuid()?;
        let index = node.spec.socket_index.unwrap_or(0);
        Some((format!("{NODE_UUID}{cluster}.{index}"), node.uuid()?.into()))
    }));
    labels
}

/// As a merge patch, in which `None` removes.
pub fn changes(present: &Labels, desired: Labels) -> BTreeMap<String, Option<String>> {
    let is_ours = |key: &str, value: &str| {
        [SET_LABEL, SET_NAMESPACE_LABEL].contains(&key)
            || (key == NODE_TYPE && value.starts_with(PLANE))
            || key.starts_with(NODE_UUID)
            || key.starts_with(POOL)
    };
    let stale =
        (present.iter()).filter(|(key, it)| is_ours(key, it) && !desired.contains_key(*key));
    let mut changes: BTreeMap<_, _> = stale.map(|(key, _)| (key.clone(), None)).collect();
    let new = (desired.into_iter()).filter(|(key, value)| present.get(key) != Some(value));
    changes.extend(new.map(|(key, value)| (key, Some(value))));
    changes
}
