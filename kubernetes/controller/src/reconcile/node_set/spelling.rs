use super::layout;
use crate::reconcile::node::transfer;
use crate::runtime::error::Error;
use crate::state::Context;
pub use crate::state::unknown_fields::{check, outdated};
use davit_policy::Cause;
use davit_resources::{StorageNode, StorageNodeSet};
/// Why the node's drives cannot be chosen by these objects yet.
pub async fn obstacle(
    context: &Context,
    set: &StorageNodeSet,
    node: &StorageNode,
) -> Result<Option<Cause>, Error> {
    // Its copy of `nodeConfigs` may date from before a key was corrected.
    let is_behind = super::owns(set, node)
        && transfer::of(node).is_none()
        && (layout::wanted(set).iter()).any(|it| {
            layout::place(it) == layout::place(&node.spec) && it.overrides != node.spec.overrides
        });
    match check(context, set).await? {
        None if is_behind => Ok(Some(outdated())),
        None => check(context, node).await,
        obstacle => Ok(obstacle),
    }
}
