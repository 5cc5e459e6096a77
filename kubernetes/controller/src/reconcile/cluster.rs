//! StorageCluster.

mod action;
mod identity;
mod recycle;
mod redundancy;
pub mod rolling;
pub mod settings;
mod state;
mod survey;

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use davit_api::wire_name;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    ActionState, ClusterAction, ClusterState, StorageCluster, StorageClusterStatus,
};
use futures_util::StreamExt;
use futures_util::future::join_all;
use kube::ResourceExt;
use serde_json::json;

use crate::agents::{CommandState, Subject};
use crate::reconcile::{node_set, workloads};
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger_all};
use crate::state::Context;
use crate::state::vault::VAULT_READY;
use action::{Command, Outcomes};
pub use identity::is_activated;
use redundancy::REDUNDANT;
pub use settings::{stripe, thresholds};
use state::{Member, Roster};
use survey::HAS_SPACE;

const FINALIZER: &str = "storage.simplyblock.io/cluster-finalizer";
/// For deadlines and pods. All else that an action waits for wakes it.
const ACTION_POLL: Duration = Duration::from_secs(2);

pub async fn run(context: Arc<Context>) {
    let reports = context.agents.changes().filter(|change| {
        use Subject::{Pool, Snapshot, Volume};
        ready(!matches!(
            change.subject,
            Volume(_) | Snapshot { .. } | Pool
        ))
    });
    let (mut seen, volumes) = (HashMap::new(), context.volumes.clone());
    let legs = context.volumes.changes().filter(move |volume| {
        let (key, essence) = (volume.uid(), redundancy::essence(volume));
        if volumes.beside(&**volume, &volume.name_any()).is_none() {
            seen.remove(&key);
            return ready(true);
        }
        ready(seen.insert(key, essence.clone()) != Some(essence))
    });
    let clusters = &context.clusters;
    let triggers = vec![
        trigger_all(clusters, reports),
        trigger_all(clusters, legs),
        trigger_all(clusters, context.nodes.changes()),
        trigger_all(clusters, context.sets.changes()),
        trigger_all(clusters, context.pools.changes()),
        trigger_all(clusters, context.vault_secrets.changes()),
    ];
    runner::run_fn(&context, clusters, triggers, reconcile).await;
}

pub fn uuid(cluster: &StorageCluster) -> Option<&str> {
    cluster.status.as_ref()?.uuid.as_deref()
}

async fn reconcile(cluster: Arc<StorageCluster>, context: Arc<Context>) -> Result<Outcome, Error> {
    let cluster = match is_deleted(&*cluster) {
        false => context.clusters.add_finalizer(&cluster, FINALIZER).await?,
        true if dependents(&context, &cluster).is_some() => (*cluster).clone(),
        true => {
            (context.clusters.remove_finalizer(&cluster, FINALIZER)).await?;
            return Ok(Outcome::Done);
        }
    };
    let writing = context.status_writes.read().await;
    let (mut roster, now) = (survey::roster(&context, &cluster), conditions::now());
    let mut status = cluster.status.clone().unwrap_or_default();
    action::begin(&cluster, &mut status, &roster, &now);
    action::expire(&cluster, &mut status, &now);
    describe(&context, &cluster, &roster, &mut status);
    // Stored first, so that no order goes out for a step that could be forgotten.
    let cluster = store(&context, &cluster, &status).await?;
    drop(writing);
    let cluster = store_receipt(&context, cluster, &status).await?;
    if action::running(&status).is_none() {
        return Ok(Outcome::Done);
    }
    if let Some(member) = recycle::leaving(&status, &mut roster)
        && let Some(node) = context.nodes.beside(&cluster, &member.name)
    {
        member.held = rolling::obstacle(&context, &node);
    }
    let outcomes = send(&context, &cluster, &status, &roster).await?;
    action::advance(&cluster, &mut status, &roster, &outcomes, &now);
    if action::running(&status).is_some() || may_end_action(&context, &cluster).await {
        store(&context, &cluster, &status).await?;
    }
    Ok(Outcome::Requeue(ACTION_POLL))
}

async fn store_receipt(
    context: &Context,
    cluster: StorageCluster,
    status: &StorageClusterStatus,
) -> Result<StorageCluster, Error> {
    let receipt = action::receipt(&cluster, status);
    if receipt.as_ref() == cluster.annotations().get(action::RECEIPT) {
        return Ok(cluster);
    }
    let patch = json!({"metadata": {"annotations": {action::RECEIPT: receipt}}});
    context.clusters.merge(&cluster, patch).await
}

/// Whoever sees an action end reads the status of the cluster, its sets or its nodes next.
async fn may_end_action(context: &Context, cluster: &StorageCluster) -> bool {
    let _no_writes = context.status_writes.write().await;
    let nodes = context.nodes_of(cluster);
    is_current(context, cluster) && nodes.iter().all(|it| node_set::is_current_on(context, it))
}

/// Whether its stored state is what its nodes and volumes add up to now.
pub fn is_current(context: &Context, cluster: &StorageCluster) -> bool {
    let stored = cluster.status.clone().unwrap_or_default();
    let (roster, mut now) = (survey::roster(context, cluster), stored.clone());
    describe(context, cluster, &roster, &mut now);
    now.status == stored.status
}

fn dependents(context: &Context, cluster: &StorageCluster) -> Option<Cause> {
    let (sets, pools) = (context.sets_of(cluster), context.pools_of(cluster));
    let sets = sets
        .iter()
        .map(|it| format!("StorageNodeSet {}", it.name_any()));
    let pools = pools
        .iter()
        .map(|it| format!("StoragePool {}", it.name_any()));
    let all: Vec<_> = sets.chain(pools).collect();
    (!all.is_empty()).then(|| Reason::Deleting.because(format!("delete {} first", all.join(", "))))
}

fn describe(
    context: &Context,
    cluster: &StorageCluster,
    roster: &Roster,
    status: &mut StorageClusterStatus,
) {
    let (spec, generation) = (&cluster.spec, cluster.metadata.generation);
    let uuid = status.uuid.insert(identity::choose_uuid(context, cluster));
    status.nqn = Some(format!("nqn.2023-02.io.simplyblock:{uuid}"));
    let (data, parity) = stripe(spec);
    let hosts = settings::legs(spec);
    let forced = action::running(status) == Some(ClusterAction::Activate);
    let (state, trouble) = match settings::unservable(spec) {
        None => roster.state(status.status, hosts, forced),
        obstacle => (ClusterState::Unready, obstacle),
    };
    status.status = Some(state);
    status.cluster_name = Some(cluster.name_any());
    status.configured = Some(true);
    status.rebalancing = Some(
        roster.redundancy.is_rebalancing()
            || cluster.is_realigning()
            || context.is_expanding(cluster),
    );
    status.storage_nodes = roster.members.len().try_into().ok();
    status.erasure_coding_scheme = Some(format!("{data}x{parity}"));
    status.max_fault_tolerance = Some(parity);
    status.fault_tolerance = roster.fault_tolerance(hosts).try_into().ok();
    status.max_concurrent_worker_restarts = Some(settings::concurrent_restarts(spec));
    status.observed_generation = generation;

    let deleting = is_deleted(cluster).then(|| dependents(context, cluster));
    let verdicts = [
        (READY, Some(deleting.flatten().or(trouble))),
        (SUPPORTED, Some(settings::unsupported(spec))),
        (REDUNDANT, Some(roster.redundancy.obstacle())),
        (HAS_SPACE, survey::space(context, cluster, roster)),
        (VAULT_READY, survey::vault(context, cluster, roster)),
    ];
    for (kind, verdict) in verdicts {
        if let Some(obstacle) = verdict {
            conditions::set_unless(&mut status.conditions, generation, kind, obstacle.as_ref());
        }
    }
}

async fn store(
    context: &Context,
    cluster: &StorageCluster,
    new: &StorageClusterStatus,
) -> Result<StorageCluster, Error> {
    let stored = context.clusters.set_status(cluster, new).await?;
    let old = cluster.status.clone().unwrap_or_default();
    let kinds = [SUPPORTED, REDUNDANT, HAS_SPACE, VAULT_READY];
    (context.warn_of(cluster, &kinds, &old.conditions, &new.conditions)).await;
    if let Some(state) = new.status.filter(|_| old.status != new.status) {
        let text = format!("the cluster is {}", wire_name(state));
        context.note(cluster, "StatusChanged", text).await;
    }
    if let Some(ended) = (new.action_status.as_ref()).filter(|_| action::running(&old).is_some()) {
        let text = ended.message.as_deref().unwrap_or_default();
        match ended.state {
            Some(ActionState::Success) => context.note(cluster, "ActionSucceeded", text).await,
            Some(ActionState::Failed) => context.warn(cluster, "ActionFailed", text).await,
            _ => {}
        }
    }
    Ok(stored)
}

async fn send(
    context: &Context,
    cluster: &StorageCluster,
    status: &StorageClusterStatus,
    roster: &Roster,
) -> Result<Outcomes, Error> {
    let stored = status.action_status.clone().unwrap_or_default();
    let generation = stored.observed_generation.unwrap_or_default();
    let run = format!("{}/{generation}", cluster.uid().unwrap_or_default());
    let since = stored.updated_at.unwrap_or_else(conditions::now).0;
    let one = async |(member, command): (&Member, Command)| {
        let Some(node) = context.nodes.beside(cluster, &member.name) else {
            return Ok(None);
        };
        let outcome = match (command, context.set_of(&node)) {
            (Command::Node(order), _) => context.agents.command(&node, order, &run).await,
            (Command::RefreshAgent, Some(set)) if !context.options.external_agents => {
                match workloads::refresh_agent(context, &set, &member.worker, since).await? {
                    true => Some(CommandState::Done),
                    false => Some(CommandState::Running),
                }
            }
            (Command::RefreshAgent, _) => Some(CommandState::Done),
        };
        Ok(outcome.map(|outcome| (member.name.clone(), outcome)))
    };
    let mut calls = Vec::new();
    for order in action::orders(status, roster) {
        calls.push(one(order));
    }
    let answers = join_all(calls).await;
    answers.into_iter().filter_map(Result::transpose).collect()
}
