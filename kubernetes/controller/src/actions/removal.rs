//! The `remove` operation that a node gets when it must go and still holds volumes.

use std::sync::Arc;

use davit_policy::node_ops::NodeAction;
use davit_resources::{StorageNode, StorageNodeOps, StorageNodeOpsSpec};
use kube::{Resource, ResourceExt};

use crate::names;
use crate::runtime::{Result, is_deleted};
use crate::state::Context;

/// The UID of the node, whose name may be given again.
const ASKED_FOR: &str = "davit.internal/asked-for";

fn find(context: &Context, node: &StorageNode) -> Option<Arc<StorageNodeOps>> {
    context.ops.beside(node, &names::removal(node))
}

fn is_for(ops: &StorageNodeOps, node: &StorageNode) -> bool {
    ops.annotations().get(ASKED_FOR) == node.metadata.uid.as_ref()
}

/// The set asks for as long as the node must go, so there is no moment that could be missed.
pub fn is_requested(ops: &StorageNodeOps) -> bool {
    ops.annotations().contains_key(ASKED_FOR)
}

/// One that has failed stays to be read, and deleting it asks again.
pub async fn request(context: &Context, node: &StorageNode) -> Result {
    let Some(set) = context.set_of(node).filter(|set| !is_deleted(&**set)) else {
        return Ok(());
    };
    match find(context, node) {
        Some(old) if old.has_ended() && !is_for(&old, node) => {
            return context.ops.delete(&old).await;
        }
        Some(_) => return Ok(()),
        None => {}
    }
    let spec = StorageNodeOpsSpec {
        storage_node_ref: node.name_any(),
        action: NodeAction::Remove,
        ..StorageNodeOpsSpec::default()
    };
    let mut ops = StorageNodeOps::new(&names::removal(node), spec);
    ops.metadata.namespace = node.namespace();
    ops.metadata.owner_references = Some(Vec::from_iter(set.owner_ref(&())));
    let asked_for = node.uid().map(|uid| (ASKED_FOR.to_owned(), uid));
    ops.annotations_mut().extend(asked_for);
    context.ops.create(&ops).await
}

/// For a node that is wanted, so that it can be asked for anew.
pub async fn forget(context: &Context, node: &StorageNode) -> Result {
    match find(context, node) {
        Some(old) if old.has_ended() && is_for(&old, node) => context.ops.delete(&old).await,
        _ => Ok(()),
    }
}

/// Its worker is back in the set.
pub fn is_withdrawn(context: &Context, ops: &StorageNodeOps, node: &StorageNode) -> bool {
    let is_wanted = (context.set_of(node)).is_some_and(|set| set.spec.layout.has(node.slot()));
    is_for(ops, node) && is_wanted && !is_deleted(node)
}
