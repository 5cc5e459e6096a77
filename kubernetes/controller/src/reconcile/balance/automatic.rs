//! Automatic placement: each cycle is measured, reported, and acted on with VolumeMigrations.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    MigrationPhase, NodeMetrics, NodeState, RebalancingMetrics, StorageCluster, Volume,
    VolumeMigration, VolumeMigrationSpec,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource, ResourceExt};

use super::choice::{self, Choice, Deviations};
use super::layout::{Layout, Move};
use super::settings::{self, Placing, Source};
use super::{is_expanding, is_in_action, is_realigning, load};
use crate::names;
use crate::reconcile::migration;
use crate::reconcile::volumes::binding;
use crate::runtime::cache::Cache;
use crate::runtime::conditions;
use crate::runtime::error::{Error, UnlessAbsent};
use crate::runtime::object::is_deleted;
use crate::runtime::step;
use crate::state::Context;

const BALANCED: &str = "Balanced";
const REBALANCER: &str = "storage.simplyblock.io/rebalancer";
const CLUSTER: &str = "storage.simplyblock.io/cluster";
const DEFERRED: Reason = Reason::Deferred;
const SOON: Duration = Duration::from_secs(1);

/// What a cycle has found. Without metrics nothing was evaluated.
struct Finding {
    verdict: Option<Cause>,
    metrics: Option<RebalancingMetrics>,
}

impl From<Cause> for Finding {
    fn from(obstacle: Cause) -> Self {
        Self {
            verdict: Some(obstacle),
            metrics: None,
        }
    }
}

pub async fn reconcile(
    cluster: Arc<StorageCluster>,
    context: Arc<Context>,
) -> Result<Outcome, Error> {
    if is_deleted(&*cluster) || cluster.uuid().is_none() {
        return Ok(Outcome::Done);
    }
    let cluster = clear_away(&context, &cluster).await?;
    let wish = match settings::placing(&cluster.spec) {
        Ok(Some(wish)) => wish,
        other => {
            report(&context, &cluster, other.err().map(Finding::from)).await?;
            return Ok(Outcome::Done);
        }
    };
    let last = metrics(&cluster).and_then(|it| it.last_evaluated_at.as_ref());
    let age = last.map_or(Duration::MAX, |it| conditions::age(it, &conditions::now()));
    if age < wish.interval {
        return Ok(Outcome::Requeue(
            (wish.interval - age).min(Duration::from_hours(1)),
        ));
    }
    if let Some(finding) = evaluate(&context, &cluster, &wish).await? {
        report(&context, &cluster, Some(finding)).await?;
    }
    Ok(Outcome::Requeue(SOON))
}

fn metrics(cluster: &StorageCluster) -> Option<&RebalancingMetrics> {
    cluster.status.as_ref()?.rebalancing_metrics.as_ref()
}

fn ours(context: &Context, cluster: &StorageCluster) -> Vec<Arc<VolumeMigration>> {
    context.migrations.filter(|it| {
        let mut owners = it.owner_references().iter();
        it.labels().contains_key(REBALANCER)
            && owners.any(|it| Some(&it.uid) == cluster.metadata.uid.as_ref())
    })
}

fn migrations(context: &Context, cluster: &StorageCluster) -> Api<VolumeMigration> {
    Api::namespaced(
        context.client.clone(),
        &cluster.namespace().unwrap_or_default(),
    )
}

/// Deletes the migrations that have ended, once their time is on record.
async fn clear_away(context: &Context, cluster: &StorageCluster) -> Result<StorageCluster, Error> {
    let ours = ours(context, cluster);
    let mut status = cluster.status.clone().unwrap_or_default();
    if let Some(latest) = ours.iter().filter_map(|it| it.creation_timestamp()).max() {
        let metrics = status.rebalancing_metrics.get_or_insert_default();
        metrics.last_migration_at = metrics.last_migration_at.take().max(Some(latest));
    }
    let cluster = context.clusters.set_status(cluster, &status).await?;
    for ended in ours
        .iter()
        .filter(|it| migration::has_ended(it) && !is_deleted(&***it))
    {
        let (name, status) = (ended.name_any(), ended.status.clone().unwrap_or_default());
        if status.phase == Some(MigrationPhase::Completed) {
            let text = format!("{} has moved", ended.spec.pv_name);
            context
                .note(&cluster, "VolumeRebalancingComplete", text)
                .await;
        } else {
            let cause = status.error_message.unwrap_or("it was aborted".to_owned());
            context
                .warn(
                    &cluster,
                    "VolumeRebalancingFailed",
                    format!("{name}: {cause}"),
                )
                .await;
        }
        let api = migrations(context, &cluster);
        api.delete(&name, &DeleteParams::default())
            .await
            .unless_absent()?;
        step::done(format_args!("deleting VolumeMigration {name}"));
        let is_gone = |cache: &Cache<_>| {
            cache
                .beside(&cluster, &name)
                .is_none_or(|it| is_deleted(&*it))
        };
        context.migrations.until(is_gone).await;
    }
    Ok(cluster)
}

/// `None` while too little is known, as just after a start.
async fn evaluate(
    context: &Context,
    cluster: &StorageCluster,
    wish: &Placing,
) -> Result<Option<Finding>, Error> {
    if let Some(obstacle) = hindrance(context, cluster) {
        return Ok(Some(obstacle.into()));
    }
    let Some(layout) = Layout::of(context, cluster) else {
        return Ok(None);
    };
    let Some((deviations, blind_spot)) = deviations(context, cluster, &layout, wish) else {
        return Ok(None);
    };
    let scores = load::scores(context, &layout, wish).await;
    let now = conditions::now();
    let metrics = Some(summary(&layout, &deviations, &now));
    let scores = match scores {
        Ok(scores) => scores,
        Err(cause) => {
            let verdict = Some(Reason::NoMetrics.because(cause));
            return Ok(Some(Finding { verdict, metrics }));
        }
    };
    let choice = Choice {
        layout: &layout,
        wish,
        deviations: &deviations,
        scores: &scores,
        has_pv: &|volume: &Volume| binding::pv_name(context, volume).is_some(),
        now: &now,
    };
    let (moves, sources) = (choice.moves(), choice.sources());
    let described = moves.iter().map(|it| {
        let (from, to) = (layout.host(it.from), layout.host(it.to));
        format!("{} from {from} to {to}", it.volume.name_any())
    });
    let described = described.collect::<Vec<_>>().join(", ");
    let verdict = if moves.is_empty() {
        let hot = conditions::some_of(sources.iter().map(|it| layout.host(*it)));
        hot.map(|hot| {
            Reason::NothingToMove.because(format!("no volume of {hot} may move to a cooler node"))
        })
        .or(blind_spot)
    } else if wish.is_dry_run {
        Some(Reason::DryRun.because(format!("it would move {described}")))
    } else {
        // Before the cycle is recorded, or a controller that ends in between would lose it.
        for step in &moves {
            request(context, cluster, step).await?;
        }
        context
            .note(
                cluster,
                "VolumeRebalancingStarted",
                format!("moving {described}"),
            )
            .await;
        Some(moving())
    };
    Ok(Some(Finding { verdict, metrics }))
}

fn moving() -> Cause {
    Reason::Moving.because("its VolumeMigrations are under way")
}

fn hindrance(context: &Context, cluster: &StorageCluster) -> Option<Cause> {
    use NodeState::{Down, InRestart, InShutdown, Offline, Unreachable};
    let nodes = context.nodes_of(cluster);
    let is_away = |it| matches!(it, Offline | InShutdown | InRestart | Unreachable | Down);
    let away = nodes.iter().filter(|it| it.state().is_some_and(is_away));
    if !ours(context, cluster).is_empty() {
        Some(moving())
    } else if let Some(names) =
        conditions::some_of(away.filter_map(|it| it.metadata.name.as_deref()))
    {
        Some(DEFERRED.because(format!("not online: {names}")))
    } else if is_in_action(cluster) || is_realigning(cluster) || is_expanding(context, cluster) {
        Some(DEFERRED.because("the cluster is in an action, a realignment or an expansion"))
    } else {
        None
    }
}

/// With the reason why some may be too low. A node that cannot be measured is no source or target.
fn deviations(
    context: &Context,
    cluster: &StorageCluster,
    layout: &Layout,
    wish: &Placing,
) -> Option<(Deviations, Option<Cause>)> {
    let unmeasured = |message: String| Some(Reason::NoLatency.because(message));
    if wish.source == Source::Uniform {
        return Some((choice::crowding(layout), None));
    }
    if !matches!(settings::benchmark_interval(&cluster.spec), Ok(Some(_))) {
        let message = "nothing moves without `latencyBenchmarkEnabled`, or the `uniform` backend";
        let zeros = layout.capacities.keys().map(|it| (*it, 0.0));
        return Some((zeros.collect(), unmeasured(message.to_owned())));
    }
    let (mut all, mut blind_spot) = (Deviations::new(), None);
    for node in context.nodes_of(cluster) {
        let uuid = node.id();
        if let Some(uuid) = uuid.filter(|it| layout.capacities.contains_key(it)) {
            match context.latencies.deviation(&node)? {
                Ok(deviation) => all.extend([(uuid, deviation)]),
                Err(cause) => blind_spot = unmeasured(format!("{}: {cause}", node.name_any())),
            }
        }
    }
    Some((all, blind_spot))
}

fn summary(layout: &Layout, deviations: &Deviations, now: &Time) -> RebalancingMetrics {
    let rounded = |percent: f64| (percent * 10.0).round() / 10.0;
    let mut ranked = Vec::from_iter(deviations);
    ranked.sort_by(|a, b| a.1.total_cmp(b.1));
    let highest = rounded(ranked.last().map_or(0.0, |it| *it.1));
    let each = deviations.iter().map(|(node, deviation)| NodeMetrics {
        node_uuid: node.to_string(),
        latency_deviation_pct: rounded(*deviation),
        volume_count: choice::heads(layout, *node)
            .count()
            .try_into()
            .unwrap_or(i64::MAX),
        last_updated: now.clone(),
    });
    RebalancingMetrics {
        avg_deviation_pct: rounded(deviations.values().sum::<f64>() / ranked.len().max(1) as f64)
            .abs(),
        max_deviation_pct: highest,
        hottest_node_uuid: ranked.last().map(|it| it.0.to_string()).unwrap_or_default(),
        coolest_node_uuid: ranked
            .first()
            .map(|it| it.0.to_string())
            .unwrap_or_default(),
        imbalance_percent: highest,
        last_evaluated_at: Some(now.clone()),
        last_migration_at: None,
        node_metrics: each.collect(),
    }
}

async fn request(context: &Context, cluster: &StorageCluster, step: &Move) -> Result<(), Error> {
    let uuid = step.volume.status.as_ref().and_then(|it| it.uuid);
    let Some((uuid, pv_name)) = uuid.zip(binding::pv_name(context, &step.volume)) else {
        return Ok(());
    };
    let spec = VolumeMigrationSpec {
        pv_name,
        target_node_uuid: step.to.to_string(),
        ..VolumeMigrationSpec::default()
    };
    let name = format!("rebalance-{uuid}");
    let mut wish = VolumeMigration::new(&name, spec);
    let labels = [
        (REBALANCER, "true".to_owned()),
        (CLUSTER, names::label_value(&cluster.name_any())),
    ];
    wish.metadata.labels = Some(labels.map(|(key, it)| (key.to_owned(), it)).into());
    wish.metadata.owner_references = Some(Vec::from_iter(cluster.controller_owner_ref(&())));
    migrations(context, cluster)
        .create(&PostParams::default(), &wish)
        .await?;
    step::done(format_args!("making VolumeMigration {name}"));
    (context
        .migrations
        .until(|it| it.beside(cluster, &name).is_some()))
    .await;
    Ok(())
}

/// Without a finding it is off, and what it has reported goes.
async fn report(
    context: &Context,
    cluster: &StorageCluster,
    finding: Option<Finding>,
) -> Result<(), Error> {
    // Measuring takes seconds, in which others write the status too.
    let Some(now) = context.clusters.beside(cluster, &cluster.name_any()) else {
        return Ok(());
    };
    let old = now.status.clone().unwrap_or_default();
    let mut new = old.clone();
    match finding {
        Some(Finding {
            verdict,
            metrics: found,
        }) => {
            let generation = cluster.metadata.generation;
            conditions::set_unless(&mut new.conditions, generation, BALANCED, verdict.as_ref());
            if let Some(mut found) = found {
                found.last_migration_at = metrics(&now).and_then(|it| it.last_migration_at.clone());
                new.rebalancing_metrics = Some(found);
            }
        }
        None => {
            new.conditions.retain(|it| it.type_ != BALANCED);
            new.rebalancing_metrics
                .take_if(|_| ours(context, cluster).is_empty());
        }
    }
    context.clusters.set_status(&now, &new).await?;
    match conditions::changed(&old.conditions, &new.conditions, BALANCED) {
        Some(it) if it.reason == DEFERRED => {
            context
                .note(cluster, "VolumeRebalancingDeferred", &it.message)
                .await
        }
        Some(it) if it.reason == Reason::NoMetrics => {
            context
                .warn(cluster, "VolumeRebalancingFailed", &it.message)
                .await
        }
        _ => {}
    }
    Ok(())
}
