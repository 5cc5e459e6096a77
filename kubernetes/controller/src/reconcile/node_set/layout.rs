//! Which nodes a set calls for, and which of its workers are being added.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_resources::{NodeOverrides, StorageNode, StorageNodeSet, StorageNodeSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{Resource, ResourceExt};

use crate::names;
use crate::reconcile::node::transfer;

/// An agent takes no more.
const MOST_PER_SOCKET: i32 = 64;

/// What makes a node the same node: its worker, its socket and its index there.
pub fn place(spec: &StorageNodeSpec) -> (&str, &str, i32) {
    let socket = spec.socket_id.as_deref().unwrap_or("0");
    (
        &spec.worker_node,
        socket.trim(),
        spec.node_index.unwrap_or(0),
    )
}

pub fn sockets(set: &StorageNodeSet) -> Vec<&str> {
    let mut sockets = Vec::new();
    for socket in set.spec.sockets_to_use.iter().map(|it| it.trim()) {
        if !socket.is_empty() && !sockets.contains(&socket) {
            sockets.push(socket);
        }
    }
    if sockets.is_empty() {
        vec!["0"]
    } else {
        sockets
    }
}

pub fn per_socket(set: &StorageNodeSet) -> i32 {
    (set.spec.nodes_per_socket.unwrap_or(1)).clamp(1, MOST_PER_SOCKET)
}

pub fn wanted(set: &StorageNodeSet) -> Vec<StorageNodeSpec> {
    let mut all = Vec::new();
    for worker in &set.spec.worker_nodes {
        let places = sockets(set).into_iter();
        let places = places.flat_map(|socket| (0..per_socket(set)).map(move |it| (socket, it)));
        all.extend(
            places
                .zip(0..)
                .map(|((socket, index), position)| StorageNodeSpec {
                    storage_node_set_ref: set.name_any(),
                    worker_node: worker.trim().to_owned(),
                    socket_id: Some(socket.to_owned()),
                    node_index: Some(index),
                    socket_index: Some(position),
                    overrides: set.spec.node_configs.get(worker).cloned(),
                }),
        );
    }
    all
}

pub fn wants(set: &StorageNodeSet, node: &StorageNode) -> bool {
    (wanted(set).iter()).any(|spec| place(spec) == place(&node.spec))
}

/// The nodes that are yet to be made. Workers between which nodes are migrating get none.
pub fn vacancies(set: &StorageNodeSet, nodes: &[Arc<StorageNode>]) -> Vec<StorageNodeSpec> {
    let mut taken: Vec<_> = nodes.iter().map(|node| node.spec.clone()).collect();
    let transfers = || nodes.iter().filter_map(|node| transfer::of(node));
    for mut spec in wanted(set) {
        if transfers().any(|it| [&it.from, &it.to].contains(&&spec.worker_node)) {
            continue;
        }
        let neighbours = || taken.iter().filter(|it| it.worker_node == spec.worker_node);
        if neighbours().any(|it| place(it) == place(&spec)) {
            continue;
        }
        // An index gives a port and never changes, though the list of sockets may.
        let is_free = |index: &i32| neighbours().all(|it| it.socket_index.unwrap_or(0) != *index);
        spec.socket_index = (spec.socket_index.unwrap_or(0)..).find(is_free);
        taken.push(spec);
    }
    taken.split_off(nodes.len())
}

/// Its name is derived, so that it cannot be made twice and its agent knows it after a reinstall.
pub fn new_node(
    set: &StorageNodeSet,
    spec: StorageNodeSpec,
    others: &[Arc<StorageNode>],
) -> StorageNode {
    let (name, namespace) = (set.name_any(), set.namespace().unwrap_or_default());
    let (worker, socket, index) = place(&spec);
    let mut tag = names::tag(&[&namespace, &name, worker, socket, &index.to_string()]);
    // A node that has migrated keeps the name that it had on this worker.
    while others
        .iter()
        .any(|it| it.name_any().ends_with(&format!("-{tag}")))
    {
        tag = names::tag(&[&tag]);
    }
    let labels = [("storagenodeset", name.as_str()), ("worker", worker)].map(|(key, it)| {
        (
            format!("storage.simplyblock.io/{key}"),
            names::label_value(it),
        )
    });
    let mut node = StorageNode::new(&format!("{}-{tag}", names::fit(&name, 56)), spec);
    node.metadata.labels = Some(labels.into());
    node.metadata.owner_references = Some(Vec::from_iter(set.controller_owner_ref(&())));
    node
}

/// Whether a node with these overrides is an addition to an active cluster.
pub fn expands(set: &StorageNodeSet, overrides: Option<&NodeOverrides>) -> bool {
    overrides.and_then(|it| it.expand).or(set.spec.expand) == Some(true)
}

/// A worker that cannot be added holds no other up.
pub fn admit(
    mut pending: BTreeMap<String, Time>,
    nodes: &[Arc<StorageNode>],
    most: i32,
    now: &Time,
) -> BTreeMap<String, Time> {
    let ready = nodes.iter().filter(|node| node.wants_turn());
    let workers: Vec<_> = ready.map(|node| &node.spec.worker_node).collect();
    pending.retain(|worker, _| workers.contains(&worker));
    for worker in workers {
        if pending.len() < most.max(1).unsigned_abs() as usize {
            pending.entry(worker.clone()).or_insert_with(|| now.clone());
        }
    }
    pending
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::reconcile::node::{CONFIGURED, QUEUED};
    use crate::runtime::conditions;

    fn set(mut spec: Value) -> StorageNodeSet {
        spec["clusterName"] = json!("c");
        StorageNodeSet::new("s", serde_json::from_value(spec).unwrap())
    }

    fn nodes(set: &StorageNodeSet) -> Vec<Arc<StorageNode>> {
        let specs = vacancies(set, &[]).into_iter();
        specs.map(|spec| new_node(set, spec, &[]).into()).collect()
    }

    #[test]
    fn indexes_count_through_the_sockets_and_are_never_given_twice() {
        let wide =
            set(json!({"workerNodes": ["a"], "socketsToUse": ["1", "0"], "nodesPerSocket": 2}));
        let all = nodes(&wide);
        assert_eq!(
            (place(&all[3].spec), all[3].spec.socket_index),
            (("a", "0", 1), Some(3))
        );
        assert_eq!(vacancies(&wide, &all), []);

        let first = nodes(&set(json!({"workerNodes": ["a"]})));
        let grown = set(json!({"workerNodes": ["a"], "socketsToUse": ["1", "0"]}));
        let new = vacancies(&grown, &first);
        assert_eq!((new.len(), new[0].socket_index), (1, Some(1)));
    }

    #[test]
    fn a_node_that_has_migrated_keeps_its_place_until_the_set_follows_and_its_name_for_good() {
        let (before, after) = (
            set(json!({"workerNodes": ["a"]})),
            set(json!({"workerNodes": ["b", "a"]})),
        );
        let transfer = davit_resources::Transfer {
            from: "a".to_owned(),
            to: "b".to_owned(),
            ..Default::default()
        };
        let mut moved = transfer::moved(&nodes(&before)[0], &transfer);
        assert_eq!(vacancies(&before, &[moved.clone().into()]), []);
        moved.status = None;
        let all = [Arc::new(moved)];
        let new = new_node(&after, vacancies(&after, &all).remove(0), &all);
        assert_ne!(new.name_any(), all[0].name_any());
    }

    #[test]
    fn only_so_many_workers_are_added_at_once_and_none_that_is_stuck() {
        let mut all = nodes(&set(json!({"workerNodes": ["a", "b", "c", "d"]})));
        for (node, reason) in
            all.iter_mut()
                .zip([davit_policy::Reason::Refused, QUEUED, QUEUED, QUEUED])
        {
            let status = Arc::make_mut(node).status.insert(Default::default());
            conditions::set(&mut status.conditions, None, CONFIGURED, false, reason, "");
        }
        let now = conditions::now();
        let before = ["a", "d"].map(|worker| (worker.to_owned(), now.clone()));
        let pending = admit(before.into(), &all, 2, &now);
        assert_eq!(Vec::from_iter(pending.into_keys()), ["b", "d"]);
    }
}
