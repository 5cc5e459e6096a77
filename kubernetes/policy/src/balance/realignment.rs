//! Moves legs and heads until failure domains and affinity hold.
//!
//! A run keeps no list of moves. Each decision chooses from the volumes as they are then.

use jiff::Timestamp;
use uuid::Uuid;

use super::settings::Realignment;
use super::{Layout, Move, ObservedVolume, REALIGNMENT};
use crate::volume::{Relocation, RelocationPhase, Route};
use crate::{Cause, Reason, Time, placement, some_of};

const MOVES_AT_ONCE: usize = 4;

#[derive(Clone, Copy, Default)]
pub struct ObservedRun {
    pub is_running: bool,
    /// A user has asked for a run.
    pub is_triggered: bool,
    /// Nodes are about to stop, so no move may begin.
    pub is_in_action: bool,
    pub started: Option<Time>,
    /// The migrations that have completed since the last run started.
    pub migrations: i64,
}

pub struct Plan {
    pub starts: bool,
    pub runs: bool,
    /// How many volumes need a move.
    pub displaced: usize,
    /// Why the cluster is not aligned.
    pub cause: Option<Cause>,
    /// Those to begin now.
    pub moves: Vec<Move>,
}

/// Without `settings`, realignment is off, and only the moves under way are waited for.
pub fn plan(
    layout: &Layout,
    settings: Option<Realignment>,
    run: ObservedRun,
    now: Timestamp,
) -> Plan {
    let is_own = |it: &&Relocation| it.by == REALIGNMENT;
    let active = layout.active_moves().filter(is_own).count();
    let mut moves = needed_moves(layout, run.started.filter(|_| run.is_running));
    let displaced = moves.len();
    let starts = !run.is_running
        && !run.is_in_action
        && layout.active_moves().next().is_none()
        && settings.is_some_and(|it| run.is_triggered || is_due(it, run, displaced, now));
    // The trigger is taken off before the run may end, or it would start another.
    let goes_on = active > 0 || settings.is_some() && (run.is_triggered || displaced > 0);
    let runs = starts || run.is_running && goes_on;
    if !runs || settings.is_none() || run.is_in_action {
        moves.clear();
    }
    moves.truncate(MOVES_AT_ONCE.saturating_sub(active));
    let cause = match runs {
        true => Some(Reason::Realigning.because("legs and heads are being moved")),
        false => misalignment(layout),
    };
    Plan {
        starts,
        runs,
        displaced,
        cause,
        moves,
    }
}

/// A volume that a failover has displaced counts like one that was migrated.
fn is_due(settings: Realignment, run: ObservedRun, displaced: usize, now: Timestamp) -> bool {
    let moves = run.migrations.max(displaced.try_into().unwrap_or(i64::MAX));
    let age = run.started.map(|it| it.age(now));
    moves >= settings.min_moves && age.is_none_or(|it| it >= settings.interval)
}

/// The next move of each volume that needs one. What has failed in a run is left to the next.
fn needed_moves(layout: &Layout, run: Option<Time>) -> Vec<Move> {
    let has_failed = |volume: &ObservedVolume| {
        volume.latest_move.as_ref().is_some_and(|it| {
            it.by == REALIGNMENT
                && it.phase != RelocationPhase::Done
                && run.is_some_and(|run| it.since >= run)
        })
    };
    let volumes = layout.volumes.iter().enumerate();
    let movable = volumes.filter(|(_, it)| layout.can_move(it) && !has_failed(it));
    let route = |it| move_home(layout, it).or_else(|| move_apart(layout, it));
    let moves = movable.filter_map(|(index, it)| Some((index, route(it)?)));
    moves.collect()
}

fn move_home(layout: &Layout, volume: &ObservedVolume) -> Option<Route> {
    let head = volume.head?;
    let to = volume.home(layout.has_affinity).filter(|it| *it != head)?;
    let mut sources = [head].into_iter().chain(volume.nodes());
    let from = match volume.nodes().any(|leg| leg == to) {
        true => head,
        false => sources.find(|leg| layout.destinations(volume, *leg).contains(&to))?,
    };
    let lead = true;
    Some(Route { from, to, lead })
}

/// Of legs that share a domain, one that is not the head's moves. Two others may still share a
/// domain afterwards, and then it is their turn.
fn move_apart(layout: &Layout, volume: &ObservedVolume) -> Option<Route> {
    let head = volume.head?;
    let mut sources = sharing_a_domain(layout, volume).filter(|leg| *leg != head);
    sources.find_map(|from| {
        let (to, lead) = (*layout.destinations(volume, from).first()?, false);
        Some(Route { from, to, lead })
    })
}

fn sharing_a_domain(layout: &Layout, volume: &ObservedVolume) -> impl Iterator<Item = Uuid> {
    volume.nodes().filter(move |leg| {
        let others: Vec<_> = volume.nodes().filter(|it| it != leg).collect();
        (layout.site(*leg)).is_some_and(|site| !placement::fits(&layout.sites, site, &others))
    })
}

/// A volume that is moving has a leg too many, and is judged afterwards.
fn misalignment(layout: &Layout) -> Option<Cause> {
    let describe = |is_wrong: &dyn Fn(&ObservedVolume) -> bool, fault: &str| {
        let all = (layout.volumes.iter()).filter(|it| it.active_move().is_none() && is_wrong(it));
        Some(format!("{fault}: {}", some_of(all.map(|it| &*it.name))?))
    };
    let shares = |it: &ObservedVolume| sharing_a_domain(layout, it).next().is_some();
    let is_away = |it: &ObservedVolume| {
        let home = it.home(layout.has_affinity);
        home.is_some_and(|node| layout.site(node).is_some()) && home != it.head
    };
    let faults = [
        describe(&shares, "two legs share a failure domain"),
        describe(&is_away, "the head is not on its own node"),
    ];
    let faults: Vec<_> = faults.into_iter().flatten().collect();
    (!faults.is_empty()).then(|| Reason::Misaligned.because(faults.join("; ")))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::layout::tests::{at, id, layout};
    use super::*;

    /// Gives the number of moves.
    fn realign(layout: &mut Layout) -> usize {
        let is_done = |_: &usize| {
            let step = needed_moves(layout, None).pop();
            step.inspect(|step| layout.carry_out(REALIGNMENT, *step))
                .is_none()
        };
        (0..20).find(is_done).unwrap()
    }

    #[test]
    fn legs_part_until_no_two_share_a_domain_and_the_head_stays() {
        let mut layout = layout(&[0, 0, 0, 1, 1, 2], &[&[1, 0, 2]]);
        assert!(misalignment(&layout).is_some());
        assert_eq!(realign(&mut layout), 2);
        assert_eq!(misalignment(&layout), None);
        assert_eq!(layout.volumes[0].head, Some(id(1)));
    }

    #[test]
    fn what_cannot_be_aligned_is_named_and_left_alone() {
        let mut layout = layout(&[0, 0, 0], &[&[0, 1]]);
        assert_eq!(realign(&mut layout), 0);
        let message = misalignment(&layout).unwrap().message;
        assert_eq!(message, "two legs share a failure domain: v0");
    }

    #[test]
    fn a_head_goes_home_and_takes_the_leg_of_that_domain_along() {
        let mut layout = layout(&[0, 1, 1], &[&[0, 1], &[0, 1]]);
        layout.has_affinity = true;
        layout.volumes[0].recorded_home = Some(id(1));
        layout.volumes[1].recorded_home = Some(id(2));
        assert_eq!(realign(&mut layout), 2);
        assert_eq!(misalignment(&layout), None);
        assert_eq!(Vec::from_iter(layout.volumes[1].nodes()), [id(0), id(2)]);
    }

    #[test]
    fn a_volume_is_left_alone_while_a_node_of_it_is_unhealthy_or_after_a_failure_in_this_run() {
        let mut layout = layout(&[0, 0, 1], &[&[0, 1]]);
        let mut unhealthy = layout.clone();
        unhealthy.capacities.remove(&id(1));
        assert!(needed_moves(&unhealthy, None).is_empty());

        let mut step = needed_moves(&layout, None).remove(0);
        step.1.to = id(1);
        layout.carry_out(REALIGNMENT, step);
        layout.volumes[0].latest_move.as_mut().unwrap().phase = RelocationPhase::Failed;
        let run = |second| needed_moves(&layout, Some(Time(at(second)))).len();
        assert_eq!((run(0), run(1)), (0, 1));
    }

    #[test]
    fn a_run_needs_enough_moves_and_its_interval() {
        let settings = Realignment {
            interval: Duration::from_secs(10),
            min_moves: 2,
        };
        let due = |migrations, displaced, now| {
            let run = ObservedRun {
                started: Some(Time(at(0))),
                migrations,
                ..ObservedRun::default()
            };
            is_due(settings, run, displaced, at(now))
        };
        assert!(due(2, 0, 10) && due(0, 2, 10));
        assert!(!due(1, 1, 10) && !due(2, 2, 9));
    }
}
