//! When a node may be stopped for a restart that nobody waits for: a recycle, an edit, an upgrade.

use davit_resources::StorageNode;
use uuid::Uuid;

use super::survey;
use crate::reconcile::node::{serves, stopping};
use crate::reconcile::volumes::spread;
use crate::state::Context;

/// Says what is in the way, and must be asked again within seconds until the node has stopped.
/// Callers take turns, so that two nodes do not begin to leave at once.
pub fn obstacle(context: &Context, node: &StorageNode) -> Option<String> {
    let uuid = node.id()?;
    let cluster = context.cluster_of(node)?;
    if !node.state().is_some_and(serves) {
        return None;
    }
    let volumes = spread::volumes_on(context, uuid);
    let shares_a_mirror = |other: &Uuid| {
        let mut legs = volumes
            .iter()
            .flat_map(|it| &it.status)
            .flat_map(|it| &it.legs);
        *other != uuid && legs.any(|leg| leg.node == *other)
    };
    let roster = survey::roster(context, &cluster);
    for member in &roster.members {
        let Some(other) = member.uuid.parse().ok().filter(shares_a_mirror) else {
            continue;
        };
        if roster.is_behind(member) && !context.departures.has(uuid) {
            return Some(format!("waiting for the legs on {} to resync", member.name));
        }
        if context.departures.has(other) && !context.departures.has(uuid) {
            return Some(format!("waiting for {} to restart", member.name));
        }
    }
    stopping::obstacle(context, node)
}
