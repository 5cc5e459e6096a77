//! What a witness's note still says about where data lies.

use davit_resources::{Leg, LegState};
use uuid::Uuid;

use super::Context;
use crate::agents::Summary;

/// Where the noted volume or snapshot may still be.
pub fn places(context: &Context, uuid: Uuid, note: &Summary) -> Vec<Leg> {
    let is_current = |node: &Uuid| {
        let mut legs = note.membership.iter().flat_map(|it| &it.legs);
        legs.all(|it| it.node != *node || it.state == LegState::InSync)
    };
    (note.hosts.iter())
        .filter(|place| is_current(&place.0) && !is_known_to_lack(context, uuid, place))
        .map(|(node, host)| Leg::new(host.clone(), *node, LegState::InSync))
        .filter(|leg| !context.is_abandoned(leg))
        .collect()
}

/// Whether the node is online on that host, and does not have the volume or snapshot.
pub fn is_known_to_lack(context: &Context, uuid: Uuid, (node, host): &(Uuid, String)) -> bool {
    context.agents.connected(host).is_some_and(|agent| {
        let report = agent.report();
        report.is_serving(*node)
            && !report.volumes.contains_key(&uuid)
            && !report.snapshots.contains_key(&uuid)
    })
}
