//! A StorageCluster's automatic placement. Each cycle measures, makes VolumeMigrations and reports.

mod load;
mod migrations;
mod prometheus;
mod status;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::balance::Layout;
use davit_policy::balance::auto_placement::{Cycle, Deviations, excess_heads};
use davit_policy::balance::settings::{AutoPlacement, Source};
use davit_policy::{Cause, Outcome, Reason, some_of};
use davit_resources::{NodeState, StorageCluster};
use kube::ResourceExt;

use crate::runtime::{Reconciler, Result, Trigger, conditions, is_deleted, trigger_all};
use crate::state::{Context, binding};
use status::Evaluation;

pub struct AutoPlacer(pub Arc<Context>);

impl Reconciler<StorageCluster> for AutoPlacer {
    fn triggers(&self) -> Vec<Trigger<StorageCluster>> {
        vec![trigger_all(&self.0.clusters, self.0.migrations.changes())]
    }

    async fn reconcile(&self, cluster: Arc<StorageCluster>) -> Result<Outcome> {
        let context = &*self.0;
        if is_deleted(&*cluster) || cluster.uuid().is_none() {
            return Ok(Outcome::Done);
        }
        let cluster = migrations::delete_ended(context, &cluster).await?;
        let settings = match cluster.spec.balance().auto_placement() {
            Ok(Some(settings)) => settings,
            other => {
                status::store(context, &cluster, other.err().map(Evaluation::from)).await?;
                return Ok(Outcome::Done);
            }
        };
        let last = status::metrics(&cluster).and_then(|it| it.last_evaluated_at.as_ref());
        let age = last.map_or(Duration::MAX, |it| conditions::age(it, &conditions::now()));
        if age < settings.interval {
            let left = settings.interval - age;
            return Ok(Outcome::Requeue(left.min(Duration::from_hours(1))));
        }
        let evaluation = evaluate(context, &cluster, &settings).await?;
        status::store(context, &cluster, Some(evaluation)).await?;
        Ok(Outcome::Requeue(Self::POLL))
    }
}

async fn evaluate(
    context: &Context,
    cluster: &StorageCluster,
    settings: &AutoPlacement,
) -> Result<Evaluation> {
    if let Some(cause) = deferral(context, cluster) {
        return Ok(cause.into());
    }
    let unknown = || Outcome::waiting("not every node has been heard or measured yet");
    let (layout, objects) = context.layout(cluster).ok_or_else(unknown)?;
    let (deviations, unmeasured) =
        deviations(context, cluster, &layout, settings).ok_or_else(unknown)?;
    let scores = load::scores(context, &layout, settings).await;
    let scores = scores.map_err(|it| Reason::NoMetrics.because(it));
    let now = conditions::now();
    let metrics = Some(status::summarize(&layout, &deviations, &now));

    let moves = scores.and_then(|scores| {
        let cycle = Cycle {
            layout: &layout,
            settings,
            deviations: &deviations,
            scores: &scores,
            has_pv: &|index| binding::pv_name(context, &objects[index]).is_some(),
            now: now.0,
        };
        cycle.moves()
    });
    let described = moves.iter().flatten().map(|(index, it)| {
        let (from, to) = (layout.host(it.from), layout.host(it.to));
        format!("{} from {from} to {to}", layout.volumes[*index].name)
    });
    let described = described.collect::<Vec<_>>().join(", ");
    let cause = match moves {
        Err(cause) => Some(cause),
        Ok(moves) if moves.is_empty() => unmeasured,
        Ok(_) if settings.is_dry_run => {
            Some(Reason::DryRun.because(format!("it would move {described}")))
        }
        Ok(moves) => {
            // Before the cycle is recorded, or a controller that ends in between would lose it.
            for (index, route) in moves {
                migrations::create(context, cluster, &objects[index], route.to).await?;
            }
            let text = format!("moving {described}");
            (context.note(cluster, "VolumeRebalancingStarted", text)).await;
            Some(moving())
        }
    };
    Ok(Evaluation { cause, metrics })
}

fn moving() -> Cause {
    Reason::Moving.because("its VolumeMigrations are under way")
}

fn deferral(context: &Context, cluster: &StorageCluster) -> Option<Cause> {
    use NodeState::{Down, InRestart, InShutdown, Offline, Unreachable};
    let nodes = context.nodes_of(cluster);
    let is_away = |it| matches!(it, Offline | InShutdown | InRestart | Unreachable | Down);
    let away = nodes.iter().filter(|it| it.state().is_some_and(is_away));
    if !migrations::of(context, cluster).is_empty() {
        Some(moving())
    } else if let Some(names) = some_of(away.filter_map(|it| it.metadata.name.as_deref())) {
        Some(Reason::Deferred.because(format!("not online: {names}")))
    } else if cluster.is_in_action() || cluster.is_realigning() || context.is_expanding(cluster) {
        Some(Reason::Deferred.because("the cluster is in an action, a realignment or an expansion"))
    } else {
        None
    }
}

/// With the reason why some may be too low. No volume moves from or to a node that is not measured.
fn deviations(
    context: &Context,
    cluster: &StorageCluster,
    layout: &Layout,
    settings: &AutoPlacement,
) -> Option<(Deviations, Option<Cause>)> {
    if settings.source == Source::Uniform {
        return Some((excess_heads(layout), None));
    }
    if !matches!(cluster.spec.balance().benchmark_interval(), Ok(Some(_))) {
        let message = "nothing moves without `latencyBenchmarkEnabled`, or the `uniform` backend";
        let zeros = layout.capacities.keys().map(|it| (*it, 0.0));
        return Some((zeros.collect(), Some(Reason::NoLatency.because(message))));
    }
    let (mut all, mut unmeasured) = (Deviations::new(), None);
    for node in context.nodes_of(cluster) {
        if let Some(uuid) = node.id().filter(|it| layout.capacities.contains_key(it)) {
            match context.latency_deviation(&node)? {
                Ok(deviation) => all.extend([(uuid, deviation)]),
                Err(cause) => unmeasured = Some(format!("{}: {cause}", node.name_any())),
            }
        }
    }
    Some((all, unmeasured.map(|it| Reason::NoLatency.because(it))))
}
