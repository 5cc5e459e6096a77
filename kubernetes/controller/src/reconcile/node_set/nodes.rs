//! Making, updating and deleting a set's StorageNodes.

use std::sync::Arc;

use davit_policy::node_set::Slot;
use davit_policy::{Cause, Reason};
use davit_resources::{StorageNode, StorageNodeSet, StorageNodeSpec};
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::actions::removal;
use crate::names::{self, OWNER_LABEL, WORKER_LABEL};
use crate::runtime::{Result, is_deleted};
use crate::state::nodes::{has_nodes_to_migrate, owns};
use crate::state::{Context, unknown_fields};

/// Its name is derived, so that it cannot be made twice and its agent knows it after a reinstall.
pub fn new_node(set: &StorageNodeSet, slot: Slot, others: &[Arc<StorageNode>]) -> StorageNode {
    let (name, namespace) = (set.name_any(), set.namespace().unwrap_or_default());
    let index = slot.index.to_string();
    let mut tag = names::tag(&[&namespace, &name, slot.worker, slot.socket, &index]);
    // A node that has migrated keeps the name that it had on this worker.
    while (others.iter()).any(|it| it.name_any().ends_with(&format!("-{tag}"))) {
        tag = names::tag(&[&tag]);
    }
    let spec = StorageNodeSpec {
        storage_node_set_ref: name.clone(),
        worker_node: slot.worker.to_owned(),
        socket_id: Some(slot.socket.to_owned()),
        node_index: Some(slot.index),
        socket_index: Some(slot.position),
        overrides: set.spec.layout.overrides(slot.worker).cloned(),
    };
    let labels = [(OWNER_LABEL, name.as_str()), (WORKER_LABEL, slot.worker)];
    let labels = labels.map(|(key, it)| (key.to_owned(), names::label_value(it)));
    let mut node = StorageNode::new(&format!("{}-{tag}", names::fit(&name, 56)), spec);
    node.metadata.namespace = Some(namespace);
    node.metadata.labels = Some(labels.into());
    node.metadata.owner_references = Some(Vec::from_iter(set.controller_owner_ref(&())));
    node
}

/// Updates or deletes each of the set's own nodes, and says why one that should go does not.
pub async fn update(
    context: &Context,
    set: &StorageNodeSet,
    nodes: &[Arc<StorageNode>],
) -> Result<Option<Cause>> {
    let (layout, mut kept) = (&set.spec.layout, None);
    for node in nodes {
        if !owns(set, node) || is_deleted(&**node) {
            continue;
        } else if node.owner_references().is_empty() {
            let owners = Vec::from_iter(set.controller_owner_ref(&()));
            let patch = json!({"metadata": {"ownerReferences": owners}});
            context.nodes.merge(node, patch).await?;
        } else if !is_deleted(set) && node.transfer().is_some() {
            continue;
        } else if !is_deleted(set) && layout.has(node.slot()) {
            removal::forget(context, node).await?;
            let overrides = layout.overrides(&node.spec.worker_node);
            if overrides != node.spec.overrides.as_ref() {
                (context.nodes.set(node, "/spec/overrides", &overrides)).await?;
            }
        } else if let Some(cause) = context.observe_deletion(node).blocker() {
            // A deletion cannot be taken back, while a slip in `workerNodes` can.
            if cause.reason == Reason::HoldsVolumes {
                removal::request(context, node).await?;
            }
            kept = Some(cause);
        } else {
            context.nodes.delete(node).await?;
        }
    }
    Ok(kept)
}

/// Edits the set to name the worker that a node has migrated to, and then ends that node's
/// transfer. Says whether it has written anything.
pub async fn follow_migration(context: &Context, set: &StorageNodeSet) -> Result<bool> {
    let nodes = context.nodes_in(set);
    let transfers: Vec<_> = nodes.iter().filter_map(|it| it.transfer()).collect();
    for node in &nodes {
        let Some(transfer) = node.transfer().filter(|it| it.arrived) else {
            continue;
        };
        if owns(set, node) {
            if has_nodes_to_migrate(set, &nodes, transfer) {
                continue;
            }
            let mut spec = set.spec.clone();
            spec.layout.replace_worker(transfer, &transfers);
            if spec != set.spec {
                // The write would drop a misspelt key, and so lift the wait for its correction.
                if unknown_fields::check(context, set).await?.is_some() {
                    continue;
                }
                context.sets.set(set, "/spec", &spec).await?;
                return Ok(true);
            }
        }
        let mut status = node.status.clone().unwrap_or_default();
        status.transfer = None;
        context.nodes.set_status(node, &status).await?;
        return Ok(true);
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use davit_policy::node_set::Transfer;

    use super::*;

    #[test]
    fn a_node_that_has_migrated_keeps_its_place_until_the_set_follows_and_its_name_for_good() {
        let [before, after] = [&["a"][..], &["b", "a"]].map(|workers| {
            let spec = json!({"clusterName": "c", "workerNodes": workers});
            StorageNodeSet::new("s", serde_json::from_value(spec).unwrap())
        });
        let transfer = Transfer {
            from: "a".to_owned(),
            to: "b".to_owned(),
            ..Transfer::default()
        };
        let mut moved = new_node(&before, before.vacancies(&[])[0], &[]).moved(&transfer);
        assert_eq!(before.vacancies(&[moved.clone().into()]), []);
        moved.status = None;
        let all = [Arc::new(moved)];
        let new = new_node(&after, after.vacancies(&all)[0], &all);
        assert_ne!(new.name_any(), all[0].name_any());
    }
}
