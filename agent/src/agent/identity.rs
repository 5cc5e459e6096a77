//! The UUIDs that callers may choose for new volumes.

use std::sync::Arc;

use davit_api::{Code, Problem};
use uuid::Uuid;

use crate::node::Node;

/// Snapshots refer to a volume that is gone, and would take the new one for it.
pub fn require_unknown(uuid: Uuid, nodes: &[Arc<Node>]) -> Result<(), Problem> {
    let is_known =
        nodes.iter().any(|node| {
            let state = node.state();
            let mut snapshots = state.snapshots.values();
            state.catalog.contains_key(&uuid)
                || snapshots.any(|it| it.uuid == uuid || it.volume == uuid)
                || state.catalog.values().map(|it| &it.desired).any(|it| {
                    it.services.origin == Some(uuid) || Uuid::try_parse(&it.name) == Ok(uuid)
                })
        });
    if is_known {
        return Err(Code::InvalidField.because(format!(
            "`uuid` {uuid} is taken on this host; choose another"
        )));
    }
    Ok(())
}
