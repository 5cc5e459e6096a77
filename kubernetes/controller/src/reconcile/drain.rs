//! Workers that are cordoned. A budget keeps each worker's nodes from being evicted until they have
//! been stopped in good order, and they start again once the worker is uncordoned.
//!
//! One reconcile takes all sets of a cluster, since they share its `maxConcurrentWorkerRestarts`.

mod budget;
mod observe;
mod phases;

use std::sync::Arc;
use std::time::Duration;

use davit_api::wire_name;
use davit_policy::drain::{self, DrainPhase};
use davit_policy::{Outcome, Time};
use davit_resources::{StorageCluster, StorageNodeSet};
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::Api;
use kube::runtime::watcher::Config;

use crate::names::BUDGET_LABEL;
use crate::runtime::{self, Cache, Reconciler, Result, Trigger, conditions, trigger_all};
use crate::state::Context;
use observe::Worker;

struct Drains {
    context: Arc<Context>,
    budgets: Cache<PodDisruptionBudget>,
}

pub async fn run(context: Arc<Context>) {
    let ours = Config::default().labels(&format!("{}={}", BUDGET_LABEL.0, BUDGET_LABEL.1));
    let budgets = Cache::watch(Api::all(context.client.clone()), ours).await;
    let clusters = context.clusters.clone();
    runtime::run(&clusters, Drains { context, budgets }).await;
}

impl Reconciler<StorageCluster> for Drains {
    const POLL: Duration = Duration::from_millis(500);

    fn triggers(&self) -> Vec<Trigger<StorageCluster>> {
        let (context, clusters) = (&self.context, &self.context.clusters);
        vec![
            trigger_all(clusters, context.workers.changes()),
            trigger_all(clusters, context.sets.changes()),
            trigger_all(clusters, context.nodes.changes()),
            trigger_all(clusters, context.pods.changes()),
            trigger_all(clusters, self.budgets.changes()),
        ]
    }

    async fn reconcile(&self, cluster: Arc<StorageCluster>) -> Result<Outcome> {
        let context = &*self.context;
        let mut workers = observe::workers(context, &cluster);
        if !context.all_agents_tried(&cluster) {
            return Ok(Outcome::Requeue(Self::POLL));
        }
        // By what is stored, so that no budget goes for a step that could be forgotten. A budget
        // that cannot be written holds no drain up.
        let guarded = budget::apply(context, &self.budgets, &cluster, &workers).await;
        for at in 0..workers.len() {
            let worker = &workers[at];
            let is_cordoned = worker.is_cordoned();
            let progress = phases::work(&cluster, worker, &workers).await;
            let (old, now) = (worker.drain.clone(), Time(conditions::now().0));
            workers[at].drain = drain::advance(old, &worker.name, is_cordoned, progress, now);
        }
        for set in context.sets_of(&cluster) {
            store(context, &set, &workers).await?;
        }
        guarded?;
        Ok(match workers.iter().any(|it| it.drain.is_some()) {
            true => Outcome::Requeue(Self::POLL),
            false => Outcome::Done,
        })
    }
}

async fn store(context: &Context, set: &StorageNodeSet, workers: &[Worker<'_>]) -> Result {
    let own = (workers.iter()).filter(|it| it.set.metadata.uid == set.metadata.uid);
    let mut status = set.status.clone().unwrap_or_default();
    let new: Vec<_> = own.filter_map(|it| it.drain.clone()).collect();
    if new == status.drain_coordination {
        return Ok(());
    }
    status.drain_coordination = new;
    context.sets.set_status(set, &status).await?;
    for drain in &status.drain_coordination {
        if set.drain_of(&drain.hostname).map(|it| it.phase) != Some(drain.phase) {
            let text = format!("{}: {}", drain.hostname, wire_name(drain.phase));
            match drain.message.as_ref() {
                Some(cause) if drain.phase == DrainPhase::Failed => {
                    (context.warn(set, "DrainFailed", format!("{text}: {cause}"))).await;
                }
                _ => context.note(set, "DrainProgressed", text).await,
            }
        }
    }
    Ok(())
}
