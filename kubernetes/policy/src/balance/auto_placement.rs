//! Moves the busiest volumes' heads away from nodes whose latency is far above its baseline.

use std::collections::BTreeMap;

use jiff::Timestamp;
use uuid::Uuid;

use super::settings::{AutoPlacement, Source};
use super::{Layout, Move, ObservedVolume};
use crate::volume::Route;
use crate::{Cause, Reason, some_of};

/// Of a node's load, beyond the first volume.
const SHARE_PER_CYCLE: f64 = 0.1;

/// In percent, by node.
pub type Deviations = BTreeMap<Uuid, f64>;
/// The load on each volume, by its UUID. One that is missing is idle.
pub type Scores = BTreeMap<Uuid, f64>;

/// Stands in for latency with the `uniform` backend: how far each node's count of heads is above
/// its share by capacity.
pub fn excess_heads(layout: &Layout) -> Deviations {
    let nodes = || layout.capacities.keys().copied();
    let count = |node| layout.heads(node).count();
    let capacity: u64 = layout.capacities.values().sum();
    let mean = nodes().map(count).sum::<usize>().max(1) as f64 / capacity.max(1) as f64;
    let excess = |node| (density(layout, node, count(node)) / mean - 1.0).max(0.0) * 100.0;
    nodes().map(|node| (node, excess(node))).collect()
}

fn density(layout: &Layout, node: Uuid, heads: usize) -> f64 {
    let capacity = layout.capacities.get(&node).copied().unwrap_or_default();
    heads as f64 / capacity.max(1) as f64
}

pub struct Cycle<'a> {
    pub layout: &'a Layout,
    pub settings: &'a AutoPlacement,
    pub deviations: &'a Deviations,
    pub scores: &'a Scores,
    /// Whether a VolumeMigration can name the volume with this index.
    pub has_pv: &'a (dyn Fn(usize) -> bool + Sync),
    pub now: Timestamp,
}

impl Cycle<'_> {
    /// All are from one node. It fails if some node is hot and nothing can move.
    pub fn moves(&self) -> Result<Vec<Move>, Cause> {
        let sources = self.hot_nodes();
        let mut each = sources.iter().map(|source| self.relieve(*source));
        let hosts = some_of(sources.iter().map(|it| self.layout.host(*it)));
        match (each.find(|moves| !moves.is_empty()), hosts) {
            (None, Some(hot)) => Err(Reason::NothingToMove
                .because(format!("no volume of {hot} may move to a cooler node"))),
            (moves, _) => Ok(moves.unwrap_or_default()),
        }
    }

    /// The hottest first.
    fn hot_nodes(&self) -> Vec<Uuid> {
        let mut hot = Vec::from_iter(self.deviations.iter());
        hot.retain(|(_, it)| **it >= self.settings.threshold && **it > 0.0);
        hot.sort_by(|a, b| b.1.total_cmp(a.1));
        hot.truncate(self.settings.candidates);
        hot.into_iter().map(|it| *it.0).collect()
    }

    fn relieve(&self, from: Uuid) -> Vec<Move> {
        let mut eligible = Vec::from_iter(self.layout.heads(from));
        eligible.retain(|(index, it)| self.is_eligible(it) && (self.has_pv)(*index));
        eligible.sort_by(|a, b| self.score(b.1).total_cmp(&self.score(a.1)));
        let budget = SHARE_PER_CYCLE * eligible.iter().map(|it| self.score(it.1)).sum::<f64>();
        let (mut moves, mut total) = (Vec::new(), 0.0);
        for (volume, it) in eligible {
            let score = self.score(it);
            let fits = moves.is_empty() || score > 0.0 && total + score <= budget;
            if !fits || moves.len() >= self.settings.max_moves {
                break;
            }
            if let Some(to) = self.destination(it, from, &moves) {
                total += score;
                let lead = true;
                moves.push((volume, Route { from, to, lead }));
            }
        }
        moves
    }

    fn score(&self, volume: &ObservedVolume) -> f64 {
        self.scores.get(&volume.uuid).copied().unwrap_or_default()
    }

    fn is_eligible(&self, volume: &ObservedVolume) -> bool {
        let latest = volume.latest_move.as_ref();
        volume.pin.is_none()
            && self.layout.can_move(volume)
            && latest.is_none_or(|it| it.since.age(self.now) >= self.settings.cool_down)
    }

    /// The coolest node that can become its head. Of equals, the one with the fewest for its size.
    fn destination(&self, volume: &ObservedVolume, from: Uuid, chosen: &[Move]) -> Option<Uuid> {
        let (layout, settings) = (self.layout, self.settings);
        let heat = |node: Uuid| self.deviations.get(&node).copied();
        let after = |node: Uuid| {
            let arriving = chosen.iter().filter(|(_, it)| it.to == node).count();
            density(layout, node, layout.heads(node).count() + arriving + 1)
        };
        let (source, left) = (heat(from)?, layout.heads(from).count() - chosen.len());
        // Where only counts decide, a move that merely swaps them would be repeated for ever.
        let helps =
            |node| settings.source != Source::Uniform || after(node) < density(layout, from, left);
        let able = volume.nodes().chain(layout.destinations(volume, from));
        let cool = (able.filter_map(|node| Some((heat(node)?, node)))).filter(|&(heat, node)| {
            heat < source && source - heat >= settings.min_difference && helps(node)
        });
        let best = cool.min_by(|a, b| a.0.total_cmp(&b.0).then(after(a.1).total_cmp(&after(b.1))));
        Some(best?.1)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::super::layout::tests::{at, id, layout, move_head};
    use super::super::settings::Settings;
    use super::*;

    /// Gives each volume with its destination, a minute after the start of time. `v9` has no PV.
    fn chosen(
        layout: &Layout,
        mut given: Value,
        heat: &[f64],
        scores: &[f64],
    ) -> Vec<(usize, u128)> {
        (given["enabled"], given["prometheusURL"]) = (json!(true), json!("unused"));
        let settings = Settings {
            migration: None,
            auto_placement: Some(&serde_json::from_value(given).unwrap()),
        };
        let numbered = |all: &[f64]| all.iter().enumerate().map(|(i, it)| (id(i), *it)).collect();
        let cycle = Cycle {
            layout,
            settings: &settings.auto_placement().unwrap().unwrap(),
            deviations: &numbered(heat),
            scores: &numbered(scores),
            has_pv: &|index| index != 9,
            now: at(60),
        };
        let moves = cycle.moves().unwrap_or_default();
        moves
            .iter()
            .map(|(volume, it)| (*volume, it.to.as_u128()))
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
        let count = |given, score| chosen(&layout, given, &[90.0, 0.0], &[score; 31]).len();
        assert_eq!(count(json!({}), 1.0), 3);
        assert_eq!(count(json!({"maxVolumeMigrationsPerCycle": 2}), 1.0), 2);
        assert_eq!(count(json!({}), 0.0), 1);
    }

    #[test]
    fn pins_and_recent_moves_keep_a_volume_and_the_next_candidate_is_tried() {
        let mut layout = layout(&[0, 1, 2], &[&[0], &[2], &[1]]);
        layout.volumes[0].pin = Some(id(0));
        layout.carry_out("x", move_head(1, 2, 0));
        let with = |given| chosen(&layout, given, &[200.0, 100.0, 0.0], &[9.0, 5.0, 1.0]);
        assert_eq!(with(json!({})), [(2, 2)]);
        assert_eq!(with(json!({"storageNodeCandidateCount": 1})), []);
        assert_eq!(with(json!({"defaultCoolDownSeconds": 60})), [(1, 2)]);
    }

    #[test]
    fn uniform_evens_counts_out_and_then_rests() {
        let moves = |volumes: &[&[usize]]| {
            let layout = layout(&[0, 1, 2], volumes);
            let heat = Vec::from_iter(excess_heads(&layout).into_values());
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
