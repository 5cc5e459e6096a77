//! Which volumes automatic placement moves, and where. Nothing here looks beyond its arguments.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_resources::Volume;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use uuid::Uuid;

use super::layout::{Layout, Move, legs, pin};
use super::load::Scores;
use super::settings::{Placing, Source};
use crate::reconcile::volumes::relocation;
use crate::runtime::conditions;

/// Of a node's load, beyond the first volume.
const SHARE_PER_CYCLE: f64 = 0.1;

/// In percent, by node.
pub type Deviations = BTreeMap<Uuid, f64>;

pub fn heads(layout: &Layout, node: Uuid) -> impl Iterator<Item = &Arc<Volume>> {
    (layout.volumes.iter()).filter(move |it| relocation::head(it) == Some(node))
}

/// How far each node's count of heads is above its share by capacity.
pub fn crowding(layout: &Layout) -> Deviations {
    let nodes = || layout.capacities.keys().copied();
    let count = |node| heads(layout, node).count();
    let capacity: u64 = layout.capacities.values().sum();
    let mean = nodes().map(count).sum::<usize>().max(1) as f64 / capacity.max(1) as f64;
    let excess = |node| (density(layout, node, count(node)) / mean - 1.0).max(0.0) * 100.0;
    nodes().map(|node| (node, excess(node))).collect()
}

fn density(layout: &Layout, node: Uuid, heads: usize) -> f64 {
    heads as f64
        / layout
            .capacities
            .get(&node)
            .copied()
            .unwrap_or_default()
            .max(1) as f64
}

pub struct Choice<'a> {
    pub layout: &'a Layout,
    pub wish: &'a Placing,
    pub deviations: &'a Deviations,
    pub scores: &'a Scores,
    /// Whether a VolumeMigration can name the volume.
    pub has_pv: &'a (dyn Fn(&Volume) -> bool + Sync),
    pub now: &'a Time,
}

impl Choice<'_> {
    /// The hottest first.
    pub fn sources(&self) -> Vec<Uuid> {
        let mut hot = Vec::from_iter(self.deviations.iter());
        hot.retain(|(_, it)| **it >= self.wish.threshold && **it > 0.0);
        hot.sort_by(|a, b| b.1.total_cmp(a.1));
        (hot.into_iter().take(self.wish.candidates).map(|it| *it.0)).collect()
    }

    /// All from one node.
    pub fn moves(&self) -> Vec<Move> {
        let mut each = self
            .sources()
            .into_iter()
            .map(|source| self.relieve(source));
        each.find(|moves| !moves.is_empty()).unwrap_or_default()
    }

    fn relieve(&self, from: Uuid) -> Vec<Move> {
        let mut eligible =
            Vec::from_iter(heads(self.layout, from).filter(|it| self.is_eligible(it)));
        eligible.sort_by(|a, b| self.score(b).total_cmp(&self.score(a)));
        let budget = SHARE_PER_CYCLE * eligible.iter().map(|it| self.score(it)).sum::<f64>();
        let (mut moves, mut total) = (Vec::new(), 0.0);
        for volume in eligible {
            let score = self.score(volume);
            let fits = moves.is_empty() || score > 0.0 && total + score <= budget;
            if !fits || moves.len() >= self.wish.most_moves {
                break;
            }
            if let Some(to) = self.target(volume, from, &moves) {
                total += score;
                let volume = volume.clone();
                moves.push(Move {
                    volume,
                    from,
                    to,
                    lead: true,
                });
            }
        }
        moves
    }

    fn score(&self, volume: &Volume) -> f64 {
        let uuid = volume.status.as_ref().and_then(|it| it.uuid);
        uuid.and_then(|it| self.scores.get(&it))
            .copied()
            .unwrap_or_default()
    }

    fn is_eligible(&self, volume: &Volume) -> bool {
        let has_rested = relocation::latest(volume)
            .is_none_or(|it| conditions::age(&Time(it.since.0), self.now) >= self.wish.cool_down);
        pin(volume).is_none()
            && self.layout.is_settled(volume)
            && has_rested
            && (self.has_pv)(volume)
    }

    /// The coolest node that can become its head. Of equals, the one with the fewest for its size.
    fn target(&self, volume: &Volume, from: Uuid, chosen: &[Move]) -> Option<Uuid> {
        let (layout, heat) = (self.layout, |node: &Uuid| {
            self.deviations.get(node).copied()
        });
        let after = |node: Uuid| {
            let arriving = chosen.iter().filter(|it| it.to == node).count();
            density(layout, node, heads(layout, node).count() + arriving + 1)
        };
        let (source, left) = (heat(&from)?, heads(layout, from).count() - chosen.len());
        // Where only counts decide, a move that merely swaps them would be repeated for ever.
        let helps =
            |node| self.wish.source != Source::Uniform || after(node) < density(layout, from, left);
        let able = legs(volume).chain(layout.destinations(volume, from));
        let cool = able
            .filter_map(|node| Some((heat(&node)?, node)))
            .filter(|&(heat, node)| {
                heat < source && source - heat >= self.wish.least_difference && helps(node)
            });
        let best = cool.min_by(|a, b| a.0.total_cmp(&b.0).then(after(a.1).total_cmp(&after(b.1))));
        Some(best?.1)
    }
}

#[cfg(test)]
mod tests {
    use davit_resources::Placement;
    use k8s_openapi::jiff::Timestamp;
    use serde_json::{Value, json};

    use super::super::layout::tests::{id, layout};
    use super::super::settings::{self, tests::spec};
    use super::*;

    /// Gives each volume with its target, a minute after the start of time. `v9` has no PV.
    fn chosen(layout: &Layout, mut wish: Value, heat: &[f64], scores: &[f64]) -> Vec<(u128, u128)> {
        (wish["enabled"], wish["prometheusURL"]) = (json!(true), json!("unused"));
        let wish = settings::placing(&spec(json!({"volumeAutoPlacement": wish})));
        let numbered = |all: &[f64]| all.iter().enumerate().map(|(i, it)| (id(i), *it)).collect();
        let choice = Choice {
            layout,
            wish: &wish.unwrap().unwrap(),
            deviations: &numbered(heat),
            scores: &numbered(scores),
            has_pv: &|it| it.metadata.name.as_deref() != Some("v9"),
            now: &Time(Timestamp::from_second(60).unwrap()),
        };
        let uuid = |it: &Move| it.volume.status.as_ref().unwrap().uuid.unwrap();
        (choice
            .moves()
            .iter()
            .map(|it| (uuid(it).as_u128(), it.to.as_u128())))
        .collect()
    }

    #[test]
    fn the_busiest_volume_goes_to_the_coolest_node_past_both_bounds() {
        let layout = layout(&[0, 1, 2], &[&[0, 1], &[0, 1]]);
        let with = |heat: &[f64]| chosen(&layout, json!({}), heat, &[1.0, 5.0]);
        assert_eq!(with(&[80.0, 9.0, 8.0]), [(1, 2)]);
        assert_eq!(with(&[80.0, 60.0, 61.0]), [(1, 1)]);
        assert_eq!(with(&[79.0, 0.0, 0.0]), []);
        assert_eq!(with(&[80.0, 61.0, 61.0]), []);
    }

    #[test]
    fn no_target_breaks_a_failure_domain() {
        let layout = layout(&[0, 1, 1], &[&[0, 1]]);
        assert_eq!(
            chosen(&layout, json!({}), &[90.0, 50.0, 0.0], &[]),
            [(0, 1)]
        );
    }

    #[test]
    fn a_cycle_moves_a_tenth_of_the_load_and_no_more_volumes_than_allowed() {
        let layout = layout(&[0, 1], &[&[0][..]; 31]);
        let count = |wish, score| chosen(&layout, wish, &[90.0, 0.0], &[score; 31]).len();
        assert_eq!(count(json!({}), 1.0), 3);
        assert_eq!(count(json!({"maxVolumeMigrationsPerCycle": 2}), 1.0), 2);
        assert_eq!(count(json!({}), 0.0), 1);
    }

    #[test]
    fn pins_and_recent_moves_keep_a_volume_and_the_next_candidate_is_tried() {
        let mut layout = layout(&[0, 1, 2], &[&[0], &[2], &[1]]);
        layout.edit(0).spec.placement = Some(Placement {
            node: Some(id(0)),
            ..Placement::default()
        });
        let volume = layout.volumes[1].clone();
        layout.carry_out(
            "x",
            &Move {
                volume,
                from: id(2),
                to: id(0),
                lead: true,
            },
        );
        let with = |wish| chosen(&layout, wish, &[200.0, 100.0, 0.0], &[9.0, 5.0, 1.0]);
        assert_eq!(with(json!({})), [(2, 2)]);
        assert_eq!(with(json!({"storageNodeCandidateCount": 1})), []);
        assert_eq!(with(json!({"defaultCoolDownSeconds": 60})), [(1, 2)]);
    }

    #[test]
    fn uniform_evens_counts_out_and_then_rests() {
        let moves = |volumes: &[&[usize]]| {
            let layout = layout(&[0, 1, 2], volumes);
            let heat = Vec::from_iter(crowding(&layout).into_values());
            chosen(
                &layout,
                json!({"metricsBackend": "uniform"}),
                &heat,
                &[1.0; 3],
            )
        };
        assert_eq!(moves(&[&[0], &[0], &[1]]), [(0, 2)]);
        assert_eq!(moves(&[&[0]]), []);
        assert_eq!(moves(&[&[0], &[1], &[2]]), []);
    }
}
