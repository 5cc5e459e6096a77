//! Realigns a StorageCluster's volumes, and gives new nodes their share of them.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::balance::realignment::{self, ObservedRun};
use davit_policy::balance::{Layout, REALIGNMENT, expansion};
use davit_policy::{Outcome, Time};
use davit_resources::{ALIGNED, StorageCluster, Volume};
use kube::ResourceExt;
use tokio::time::sleep;

use crate::actions::relocation;
use crate::runtime::{Draft, Reconciler, Result, Trigger, conditions, is_deleted, trigger_all};
use crate::state::Context;
use crate::state::layout::{HOME, REBALANCED, observe};

const TRIGGER: &str = "simplyblock.io/trigger-realignment";
/// Lets a burst of changes be read as one.
const DEBOUNCE: Duration = Duration::from_millis(200);
/// For intervals, and for room on a node, which announces nothing.
const BUSY_POLL: Duration = Duration::from_secs(5);
/// A reconcile costs time for every volume, so an aligned cluster relies on its triggers.
const IDLE_POLL: Duration = Duration::from_mins(10);

pub struct Alignment(pub Arc<Context>);

impl Reconciler<StorageCluster> for Alignment {
    fn triggers(&self) -> Vec<Trigger<StorageCluster>> {
        vec![
            trigger_all(&self.0.clusters, self.0.volumes.changes()),
            trigger_all(&self.0.clusters, self.0.nodes.changes()),
            trigger_all(&self.0.clusters, self.0.sets.changes()),
        ]
    }

    async fn reconcile(&self, cluster: Arc<StorageCluster>) -> Result<Outcome> {
        let context = &*self.0;
        if is_deleted(&*cluster) || cluster.uuid().is_none() {
            return Ok(Outcome::Done);
        }
        record_homes(context, &cluster).await?;
        let Some((layout, objects)) = context.layout(&cluster) else {
            return Ok(Outcome::Requeue(DEBOUNCE));
        };
        let cluster = realign(context, &cluster, &layout, &objects).await?;
        if !cluster.is_realigning() && !cluster.is_in_action() {
            expand(context, &cluster, layout, objects).await?;
        }
        sleep(DEBOUNCE).await;
        let is_idle = is_aligned(&cluster) && !context.is_expanding(&cluster);
        let pause = if is_idle { IDLE_POLL } else { BUSY_POLL };
        Ok(Outcome::Requeue(pause))
    }
}

async fn record_homes(context: &Context, cluster: &StorageCluster) -> Result {
    for volume in context.volumes_of(cluster) {
        let observed = observe(&volume);
        let home = observed.home(cluster.spec.enable_node_affinity == Some(true));
        if home != observed.recorded_home && !is_deleted(&*volume) {
            context.volumes.annotate(&volume, HOME, home).await?;
        }
    }
    Ok(())
}

/// Returns the cluster as it is stored afterwards.
async fn realign(
    context: &Context,
    cluster: &StorageCluster,
    layout: &Layout,
    objects: &[Arc<Volume>],
) -> Result<StorageCluster> {
    let mut draft = Draft::new(&context.clusters, cluster.clone());
    let now = conditions::now();
    let run = ObservedRun {
        is_running: cluster.is_realigning(),
        is_triggered: (cluster.annotations().get(TRIGGER)).is_some_and(|it| !it.is_empty()),
        is_in_action: cluster.is_in_action(),
        started: (draft.status.last_data_realignment_at.as_ref()).map(|it| Time(it.0)),
        migrations: migrations_since_run(cluster),
    };
    let settings = cluster.spec.balance().realignment().ok().flatten();
    let plan = realignment::plan(layout, settings, run, now.0);

    if plan.starts {
        draft.status.realigned_generation = draft.status.volume_move_generation.or(Some(0));
        draft.status.last_data_realignment_at = Some(now);
    }
    draft.set_condition(ALIGNED, plan.cause.as_ref());
    draft.save().await?;
    if plan.starts {
        let text = format!("volumes to move: {}", plan.displaced);
        (context.note(cluster, "DataRealignmentTriggered", text)).await;
    } else if let Some(left) = plan.cause.filter(|_| run.is_running && !plan.runs) {
        (context.warn(cluster, "DataRealignmentFailed", left.message)).await;
    }
    if plan.runs && run.is_triggered {
        draft.annotate(TRIGGER, None).await?;
    }
    for (index, route) in plan.moves {
        relocation::begin(context, &objects[index], REALIGNMENT, route).await?;
    }
    Ok(draft.object)
}

async fn expand(
    context: &Context,
    cluster: &StorageCluster,
    mut layout: Layout,
    mut objects: Vec<Arc<Volume>>,
) -> Result {
    for node in context.new_nodes(cluster) {
        let Some(to) = node.id() else { continue };
        let now = conditions::now();
        match expansion::next_step(&layout, to, now.0) {
            expansion::Step::Move((index, route)) => {
                let volume = &mut objects[index];
                relocation::begin(context, volume, "expansion", route).await?;
                // The choice for the next node must know of this move.
                if let Some(moving) = context.volumes.beside(cluster, &volume.name_any()) {
                    (layout.volumes[index], *volume) = (observe(&moving), moving);
                }
            }
            expansion::Step::Wait => {}
            expansion::Step::Done => {
                context.nodes.annotate(&node, REBALANCED, now).await?;
                (context.note(&*node, "Rebalanced", "it has its share of the legs")).await;
            }
        }
    }
    Ok(())
}

fn migrations_since_run(cluster: &StorageCluster) -> i64 {
    cluster.status.as_ref().map_or(0, |it| {
        let moved = it.volume_move_generation.unwrap_or_default();
        moved.saturating_sub(it.realigned_generation.unwrap_or_default())
    })
}

/// No run can become due by the mere passing of time.
fn is_aligned(cluster: &StorageCluster) -> bool {
    (cluster.status.as_ref()).is_some_and(|it| conditions::is_true(&it.conditions, ALIGNED))
        && migrations_since_run(cluster) <= 0
}
