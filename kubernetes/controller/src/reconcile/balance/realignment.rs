//! Moving legs and heads until failure domains and affinity hold.
//!
//! A run lasts while the condition `Aligned` has the reason `Realigning`. It keeps no list: each
//! look chooses from the volumes as they are.

use std::sync::Arc;

use davit_policy::{Cause, Reason};
use davit_resources::{RelocationPhase, StorageCluster, StorageClusterStatus, Volume};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use serde_json::json;

use super::layout::{Layout, Move, legs};
use super::settings::{self, Realigning};
use super::{home, is_in_action};
use crate::reconcile::volumes::{relocation, spread};
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::state::Context;

pub const BY: &str = "realignment";
const ALIGNED: &str = "Aligned";
const REALIGNING: Reason = Reason::Realigning;
const TRIGGER: &str = "simplyblock.io/trigger-realignment";
const MOVES_AT_ONCE: usize = 4;

pub fn is_running(cluster: &StorageCluster) -> bool {
    let mut all = cluster.status.iter().flat_map(|it| &it.conditions);
    all.any(|it| it.type_ == ALIGNED && it.reason == REALIGNING)
}

/// No run can become due by the mere passing of time.
pub fn is_at_rest(cluster: &StorageCluster) -> bool {
    cluster.status.as_ref().is_some_and(|status| {
        let mut all = status.conditions.iter();
        all.any(|it| it.type_ == ALIGNED && it.status == "True")
            && status.volume_move_generation.unwrap_or_default()
                <= status.realigned_generation.unwrap_or_default()
    })
}

pub async fn advance(
    context: &Context,
    cluster: &StorageCluster,
    layout: &mut Layout,
) -> Result<StorageCluster, Error> {
    let (mut status, now) = (
        cluster.status.clone().unwrap_or_default(),
        conditions::now(),
    );
    let wish = settings::realigning(&cluster.spec).ok().flatten();
    let is_triggered = (cluster.annotations().get(TRIGGER)).is_some_and(|it| !it.is_empty());
    let was_running = is_running(cluster);
    let movers = || {
        layout
            .volumes
            .iter()
            .filter_map(|it| relocation::underway(it))
    };
    let underway = movers().filter(|it| it.by == BY).count();
    let since = status
        .last_data_realignment_at
        .clone()
        .filter(|_| was_running);
    let mut steps = plan(layout, since.as_ref());
    let starts = !was_running
        && !is_in_action(cluster)
        && movers().next().is_none()
        && wish.is_some_and(|wish| is_triggered || is_due(wish, &status, steps.len(), &now));
    if starts {
        status.realigned_generation = Some(status.volume_move_generation.unwrap_or_default());
        status.last_data_realignment_at = Some(now);
    }
    // The trigger is taken off before the run may end, or it would start another.
    let goes_on = underway > 0 || wish.is_some() && (is_triggered || !steps.is_empty());
    let runs = starts || was_running && goes_on;
    let verdict = match runs {
        true => Some(REALIGNING.because("legs and heads are being moved")),
        false => misfits(layout),
    };
    conditions::set_unless(
        &mut status.conditions,
        cluster.metadata.generation,
        ALIGNED,
        verdict.as_ref(),
    );
    let mut stored = context.clusters.set_status(cluster, &status).await?;
    if starts {
        let text = format!("volumes to move: {}", steps.len());
        context
            .note(cluster, "DataRealignmentTriggered", text)
            .await;
    } else if let Some(left) = verdict.filter(|_| was_running && !runs) {
        context
            .warn(cluster, "DataRealignmentFailed", left.message)
            .await;
    }
    if runs && is_triggered {
        let patch = json!({"metadata": {"annotations": {TRIGGER: null}}});
        stored = context.clusters.merge(&stored, patch).await?;
    }
    if runs && wish.is_some() && !is_in_action(cluster) {
        steps.truncate(MOVES_AT_ONCE.saturating_sub(underway));
        for step in &steps {
            layout.begin(context, BY, step).await?;
        }
    }
    Ok(stored)
}

/// A volume that a failover has displaced counts like one that was migrated.
fn is_due(wish: Realigning, status: &StorageClusterStatus, displaced: usize, now: &Time) -> bool {
    let [moved, realigned] =
        [status.volume_move_generation, status.realigned_generation].map(Option::unwrap_or_default);
    let outstanding = moved
        .saturating_sub(realigned)
        .max(displaced.try_into().unwrap_or(i64::MAX));
    let last = status.last_data_realignment_at.as_ref();
    outstanding >= wish.min_moves && last.is_none_or(|it| conditions::age(it, now) >= wish.interval)
}

/// The next move of each volume that needs one. What has failed in a run is left to the next.
fn plan(layout: &Layout, run: Option<&Time>) -> Vec<Move> {
    let has_failed = |volume: &Volume| {
        relocation::latest(volume).is_some_and(|it| {
            it.by == BY
                && it.phase != RelocationPhase::Done
                && run.is_some_and(|run| it.since.0 >= run.0)
        })
    };
    let ready = (layout.volumes.iter()).filter(|it| layout.is_settled(it) && !has_failed(it));
    (ready.filter_map(|it| homeward(layout, it).or_else(|| apart(layout, it)))).collect()
}

fn homeward(layout: &Layout, volume: &Arc<Volume>) -> Option<Move> {
    let head = relocation::head(volume)?;
    let to = home::of(volume, layout.has_affinity).filter(|it| *it != head)?;
    let mut givers = [head].into_iter().chain(legs(volume));
    let from = match legs(volume).any(|leg| leg == to) {
        true => head,
        false => givers.find(|leg| layout.destinations(volume, *leg).contains(&to))?,
    };
    let volume = volume.clone();
    Some(Move {
        volume,
        from,
        to,
        lead: true,
    })
}

/// Of legs that share a domain, one that is not the head's goes.
fn apart(layout: &Layout, volume: &Arc<Volume>) -> Option<Move> {
    let head = relocation::head(volume)?;
    let mut crowded = crowded(layout, volume).filter(|leg| *leg != head);
    crowded.find_map(|from| {
        // Two others may still share a domain afterwards, and then it is their turn.
        let to = *layout.destinations(volume, from).first()?;
        let volume = volume.clone();
        Some(Move {
            volume,
            from,
            to,
            lead: false,
        })
    })
}

fn crowded(layout: &Layout, volume: &Volume) -> impl Iterator<Item = uuid::Uuid> {
    legs(volume).filter(move |leg| {
        let others: Vec<_> = legs(volume).filter(|it| it != leg).collect();
        (layout.site(*leg)).is_some_and(|site| !spread::fits(&layout.sites, site, &others))
    })
}

/// A volume that is moving has a leg too many, and is judged afterwards.
fn misfits(layout: &Layout) -> Option<Cause> {
    let named = |is_wrong: &dyn Fn(&Volume) -> bool, wrong: &str| {
        let all = layout
            .volumes
            .iter()
            .filter(|it| relocation::underway(it).is_none() && is_wrong(it));
        let names = conditions::some_of(all.filter_map(|it| it.metadata.name.as_deref()))?;
        Some(format!("{wrong}: {names}"))
    };
    let is_away = |volume: &Volume| {
        let home = home::of(volume, layout.has_affinity).filter(|it| layout.site(*it).is_some());
        home.is_some() && home != relocation::head(volume)
    };
    let notes = [
        named(
            &|it| crowded(layout, it).next().is_some(),
            "two legs share a failure domain",
        ),
        named(&is_away, "the head is not on its own node"),
    ];
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    (!notes.is_empty()).then(|| Reason::Misaligned.because(notes.join("; ")))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use k8s_openapi::jiff::Timestamp;

    use super::super::layout::tests::{id, layout};
    use super::*;

    /// Gives the number of moves.
    fn settle(layout: &mut Layout) -> usize {
        (0..20)
            .find(|_| {
                let step = plan(layout, None).pop();
                step.inspect(|step| layout.carry_out(BY, step)).is_none()
            })
            .unwrap()
    }

    #[test]
    fn legs_part_until_no_two_share_a_domain_and_the_head_stays() {
        let mut layout = layout(&[0, 0, 0, 1, 1, 2], &[&[1, 0, 2]]);
        assert!(misfits(&layout).is_some());
        assert_eq!(settle(&mut layout), 2);
        assert_eq!(misfits(&layout), None);
        assert_eq!(relocation::head(&layout.volumes[0]), Some(id(1)));
    }

    #[test]
    fn what_cannot_be_mended_is_named_and_left_alone() {
        let mut layout = layout(&[0, 0, 0], &[&[0, 1]]);
        assert_eq!(settle(&mut layout), 0);
        assert_eq!(
            misfits(&layout).unwrap().message,
            "two legs share a failure domain: v0"
        );
    }

    #[test]
    fn a_head_goes_home_and_takes_the_leg_of_that_domain_along() {
        let mut layout = layout(&[0, 1, 1], &[&[0, 1], &[0, 1]]);
        layout.has_affinity = true;
        home::tests::set(layout.edit(0), 1);
        home::tests::set(layout.edit(1), 2);
        assert_eq!(settle(&mut layout), 2);
        assert_eq!(misfits(&layout), None);
        assert_eq!(Vec::from_iter(legs(&layout.volumes[1])), [id(0), id(2)]);
    }

    #[test]
    fn a_volume_is_left_alone_while_a_node_of_it_is_unwell_or_after_a_failure_in_this_run() {
        let mut layout = layout(&[0, 0, 1], &[&[0, 1]]);
        let mut unwell = layout.clone();
        unwell.capacities.remove(&id(1));
        assert!(plan(&unwell, None).is_empty());

        let mut step = plan(&layout, None).remove(0);
        step.to = id(1);
        layout.carry_out(BY, &step);
        let status = layout.edit(0).status.as_mut().unwrap();
        status.relocation.as_mut().unwrap().phase = RelocationPhase::Failed;
        let run = |second| {
            plan(
                &layout,
                Some(&Time(Timestamp::from_second(second).unwrap())),
            )
        };
        assert_eq!((run(0).len(), run(1).len()), (0, 1));
    }

    #[test]
    fn a_run_needs_enough_moves_and_its_interval() {
        let wish = Realigning {
            interval: Duration::from_secs(10),
            min_moves: 2,
        };
        let at = |second| Time(Timestamp::from_second(second).unwrap());
        let due = |moved, displaced, now| {
            let status = StorageClusterStatus {
                volume_move_generation: Some(moved),
                realigned_generation: Some(5),
                last_data_realignment_at: Some(at(0)),
                ..StorageClusterStatus::default()
            };
            is_due(wish, &status, displaced, &at(now))
        };
        assert!(due(7, 0, 10) && due(5, 2, 10));
        assert!(!due(6, 1, 10) && !due(7, 2, 9));
    }
}
