//! What must hold before a node is stopped on purpose. Ask again every two seconds until it has.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::NodeStatus;
use davit_resources::{LegState, StorageNode, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use super::report;
use crate::reconcile::volumes::{departure, relocation, spread, wish};
use crate::runtime::object::is_deleted;
use crate::runtime::sync::lock;
use crate::state::Context;

const REMINDER: Duration = Duration::from_secs(1);

/// Two nodes that left at once could each end up with a last leg, and wait for each other.
static TAKING_TURN: Mutex<()> = Mutex::new(());

/// True also while its agent cannot be asked.
pub fn may_serve(context: &Context, node: &StorageNode) -> bool {
    let serves = |status| matches!(status, NodeStatus::Online | NodeStatus::Suspended);
    context.agents.connected(&node.spec.worker_node).is_none()
        || report(context, node).is_some_and(|it| serves(it.status))
}

/// A node that is down has nothing to hand over.
pub fn obstacle(context: &Context, node: &StorageNode) -> Option<String> {
    may_serve(context, node).then(|| hand_over(context, node))?
}

/// Says what is in the way until the records of its mirrors do without it.
pub fn hand_over(context: &Context, node: &StorageNode) -> Option<String> {
    leave(context, node, &mirrors(context, node))
}

/// Mirrors whose every leg goes, as with a whole set, have nobody to hand over to.
pub fn before_deletion(context: &Context, node: &StorageNode) -> Option<String> {
    let is_going =
        |it: &StorageNode| is_deleted(it) || context.set_of(it).is_none_or(|set| is_deleted(&*set));
    let staying = context.nodes.filter(|it| !is_going(it));
    let staying: Vec<_> = staying.iter().filter_map(|it| it.id()).collect();
    let mut mirrors = mirrors(context, node);
    mirrors.retain(|volume| {
        let mut legs = volume.status.iter().flat_map(|it| &it.legs);
        legs.any(|leg| staying.contains(&leg.node))
    });
    (!mirrors.is_empty() && may_serve(context, node)).then(|| leave(context, node, &mirrors))?
}

/// Keeps its legs from returning while `stop` is under way.
pub async fn during<T>(context: &Context, node: &StorageNode, stop: impl Future<Output = T>) -> T {
    let mut stop = std::pin::pin!(stop);
    loop {
        match tokio::time::timeout(REMINDER, &mut stop).await {
            Ok(outcome) => return outcome,
            Err(_) => drop(obstacle(context, node)),
        }
    }
}

/// In a cluster with parity, also those that are down to one leg.
fn mirrors(context: &Context, node: &StorageNode) -> Vec<Arc<Volume>> {
    let has_parity = (context.cluster_of(node)).is_some_and(|it| wish::legs(&it.spec) > 1);
    let mut all = (node.id()).map_or_else(Vec::new, |id| spread::volumes_on(context, id));
    all.retain(|it| has_parity || it.status.as_ref().is_some_and(|it| it.legs.len() > 1));
    all.sort_by_key(|it| it.name_any());
    all
}

/// A node that cannot stop yet is not asked to leave, so its other mirrors stay whole meanwhile.
fn leave(context: &Context, node: &StorageNode, mirrors: &[Arc<Volume>]) -> Option<String> {
    let (uuid, _taking_turn) = (node.id()?, lock(&TAKING_TURN));
    let is_leaving = |other| context.departures.has(other);
    if let Some(volume) = mirrors.iter().find(|it| is_last(it, uuid, is_leaving)) {
        let name = volume.name_any();
        return Some(format!("it has the last leg of {name} that is in sync"));
    }
    let waiting = departure::clear_to_stop(context, node);
    waiting.filter(|_| mirrors.iter().any(|it| relies_on(it, uuid)))
}

/// Whether the volume is lost without the node and all that are leaving.
pub fn is_last(volume: &Volume, node: Uuid, is_leaving: impl Fn(Uuid) -> bool) -> bool {
    let legs = volume.status.iter().flat_map(|it| &it.legs);
    let mut in_sync = legs.filter(|leg| leg.state == LegState::InSync);
    in_sync.clone().any(|leg| leg.node == node)
        && in_sync.all(|leg| leg.node == node || is_leaving(leg.node))
}

fn relies_on(volume: &Volume, node: Uuid) -> bool {
    let mut legs = volume.status.iter().flat_map(|it| &it.legs);
    relocation::head(volume) == Some(node)
        || legs.any(|leg| leg.node == node && leg.state != LegState::Out)
}

/// The volumes whose leg on the node is yet to catch up, by name.
pub fn lagging(context: &Context, node: Uuid) -> Vec<String> {
    let lags = |volume: &Volume| {
        let status = volume.status.iter();
        let mut legs = status.flat_map(|it| it.legs.iter().chain(&it.arriving));
        legs.any(|leg| leg.node == node && leg.state != LegState::InSync)
    };
    let mut volumes = context.volumes.filter(lags);
    volumes.sort_by_key(|it| it.name_any());
    volumes.iter().map(|it| it.name_any()).collect()
}

#[cfg(test)]
mod tests {
    use LegState::{InSync, Out, Syncing};
    use davit_resources::{Leg, VolumeStatus};

    use super::*;

    #[test]
    fn a_leg_is_the_last_unless_another_is_in_sync_and_stays() {
        let is_last = |states: &[LegState], leaving| {
            let leg = |(at, state): (_, &_)| Leg::new(String::new(), Uuid::from_u128(at), *state);
            let mut volume = Volume::new("v", Default::default());
            volume.status = Some(VolumeStatus {
                mirror: davit_resources::MirrorStatus {
                    legs: (0..).zip(states).map(leg).collect(),
                    ..Default::default()
                },
                ..VolumeStatus::default()
            });
            is_last(&volume, Uuid::nil(), |it| it.as_u128() == leaving)
        };
        assert!(!is_last(&[InSync, InSync], 0));
        assert!(is_last(&[InSync, InSync], 1));
        assert!(!is_last(&[InSync, InSync, InSync], 1));
        assert!(is_last(&[InSync, Syncing, Out], 9));
        assert!(!is_last(&[Out, InSync], 1));
    }
}
