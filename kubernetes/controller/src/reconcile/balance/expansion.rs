//! Giving the nodes of an expansion their share of the legs, once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_resources::{ClusterAction, RelocationPhase, StorageCluster, StorageNode, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;
use uuid::Uuid;

use super::layout::{Layout, Move, legs};
use super::{home, is_in_action, settings};
use crate::reconcile::volumes::relocation;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::state::Context;

const BY: &str = "expansion";
/// On a node that has had its share.
const REBALANCED: &str = "davit.internal/rebalanced";
/// Each failed move costs minutes, and others may succeed.
const AFTER_FAILURE: Duration = Duration::from_hours(1);

pub fn is_due(context: &Context, cluster: &StorageCluster) -> bool {
    newcomers(context, cluster).iter().any(|it| it.is_healthy())
}

fn newcomers(context: &Context, cluster: &StorageCluster) -> Vec<Arc<StorageNode>> {
    let is_marked = |node: &StorageNode| {
        let own = node.spec.overrides.as_ref();
        cluster.spec.action == Some(ClusterAction::Expand)
            || (context.set_of(node)).is_some_and(|set| set.expands(own))
    };
    let mut nodes = context.nodes_of(cluster);
    nodes.retain(|node| {
        settings::allows_moves(&cluster.spec)
            && node.uuid().is_some()
            && !is_deleted(&**node)
            && !node.annotations().contains_key(REBALANCED)
            && is_marked(node)
    });
    nodes
}

/// Each new node takes one leg at a time.
pub async fn advance(
    context: &Context,
    cluster: &StorageCluster,
    layout: &mut Layout,
) -> Result<(), Error> {
    if is_in_action(cluster) {
        return Ok(());
    }
    for node in newcomers(context, cluster) {
        let uuid = node.id();
        let Some(to) = uuid.filter(|it| layout.capacities.contains_key(it)) else {
            continue;
        };
        let mut underway = layout
            .volumes
            .iter()
            .filter_map(|it| relocation::underway(it));
        if underway.any(|it| it.to == to) {
            continue;
        }
        let now = conditions::now();
        match choose(layout, to, &now) {
            Next::Move(step) => layout.begin(context, BY, &step).await?,
            Next::Wait => {}
            Next::Done => {
                let patch = json!({"metadata": {"annotations": {REBALANCED: now}}});
                context.nodes.merge(&node, patch).await?;
                context
                    .note(&*node, "Rebalanced", "it has its share of the legs")
                    .await;
            }
        }
    }
    Ok(())
}

enum Next {
    Move(Move),
    /// A volume that should move cannot yet.
    Wait,
    Done,
}

/// A leg of the fullest node, if `to` is then still emptier than that was. So the moves end.
fn choose(layout: &Layout, to: Uuid, now: &Time) -> Next {
    let promised = promised(layout);
    let share = |node: Uuid, more: u64| {
        let capacity = u128::from(*layout.capacities.get(&node)?).max(1);
        let bytes = promised.get(&node).copied().unwrap_or_default() + u128::from(more);
        Some(bytes * 1_000_000_000 / capacity)
    };
    let has_failed = |volume: &Volume| {
        relocation::latest(volume).is_some_and(|it| {
            it.phase == RelocationPhase::Failed
                && conditions::age(&Time(it.since.0), now) < AFTER_FAILURE
        })
    };
    let volumes = layout.volumes.iter().filter(|it| !has_failed(it));
    let possible = volumes.flat_map(|volume| legs(volume).map(move |from| (volume, from)));
    let helpful = possible.filter(|(volume, from)| {
        share(to, size(volume)) < share(*from, 0)
            && !is_bound(volume, *from)
            && layout.destinations(volume, *from).contains(&to)
    });
    match helpful.max_by_key(|(it, from)| (layout.is_settled(it), share(*from, 0), size(it))) {
        None => Next::Done,
        Some((volume, _)) if !layout.is_settled(volume) => Next::Wait,
        Some((volume, from)) => Next::Move(Move {
            volume: volume.clone(),
            from,
            to,
            lead: relocation::head(volume) == Some(from),
        }),
    }
}

/// A pin or a pod holds it there. The cluster's affinity does not, or single legs would never move.
fn is_bound(volume: &Volume, node: Uuid) -> bool {
    home::of(volume, false) == Some(node)
}

/// The sizes of each node's legs, once the moves that are under way have ended.
fn promised(layout: &Layout) -> BTreeMap<Uuid, u128> {
    let mut sums = BTreeMap::new();
    for volume in &layout.volumes {
        let moving = relocation::underway(volume);
        let staying = legs(volume)
            .filter(|leg| moving.is_none_or(|it| it.from != Some(*leg) && it.to != *leg));
        for node in staying.chain(moving.map(|it| it.to)) {
            *sums.entry(node).or_default() += u128::from(size(volume));
        }
    }
    sums
}

fn size(volume: &Volume) -> u64 {
    volume
        .status
        .as_ref()
        .and_then(|it| it.size)
        .unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use davit_resources::Placement;

    use super::super::layout::tests::{id, layout};
    use super::*;

    /// Gives each node's count of legs.
    fn fill(layout: &mut Layout, to: usize) -> Vec<u128> {
        while let Next::Move(step) = choose(layout, id(to), &conditions::now()) {
            layout.carry_out(BY, &step);
        }
        promised(layout).values().map(|it| it / 10).collect()
    }

    #[test]
    fn a_new_node_gets_its_share_by_capacity() {
        let mirrors = [&[0, 1][..]; 6];
        assert_eq!(fill(&mut layout(&[0, 1, 2], &mirrors), 2), [4, 4, 4]);
        let mut large = layout(&[0, 1, 2], &mirrors);
        large.capacities.insert(id(2), 200);
        assert_eq!(fill(&mut large, 2), [3, 3, 6]);
    }

    #[test]
    fn domains_and_pins_hold() {
        let mirrors = [&[0, 1][..]; 6];
        assert_eq!(fill(&mut layout(&[0, 1, 1], &mirrors), 2), [6, 3, 3]);
        let mut pinned = layout(&[0, 1, 0], &mirrors);
        for index in 0..5 {
            pinned.edit(index).spec.placement = Some(Placement {
                node: Some(id(0)),
                ..Placement::default()
            });
        }
        assert_eq!(fill(&mut pinned, 2), [5, 6, 1]);
    }

    #[test]
    fn it_waits_for_volumes_that_are_not_whole() {
        let mut layout = layout(&[0, 1, 2], &[&[0, 1][..]; 2]);
        layout.capacities.remove(&id(1));
        assert!(matches!(
            choose(&layout, id(2), &conditions::now()),
            Next::Wait
        ));
    }
}
