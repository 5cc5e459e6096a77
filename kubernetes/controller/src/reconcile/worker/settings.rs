//! What a cluster and its pools ask of each agent.

use std::collections::BTreeMap;
use std::time::Duration;

use davit_api::{Drive, DriveStatus, Limits, Name, PoolSpec};
use davit_client::routes;
use davit_policy::{Outcome, qos};
use davit_resources::StorageCluster;
use uuid::Uuid;

use crate::agents::{Agent, Report, Subject};
use crate::names;
use crate::runtime::{Result, UnlessAbsent};
use crate::state::{Context, vault};

const VAULT_RETRY: Duration = Duration::from_secs(10);

pub async fn apply(context: &Context, agent: &Agent, cluster: &StorageCluster) -> Result<Outcome> {
    apply_pools(agent, &pools(context, agent, cluster)).await?;
    apply_thresholds(agent, cluster).await?;
    label_drives(context, agent, cluster).await;
    Ok(apply_vault(context, agent, cluster).await)
}

/// So that the cluster finds its UUID again if Kubernetes is lost. A sidecar that is too old for
/// this is asked again once it has been replaced.
async fn label_drives(context: &Context, agent: &Agent, cluster: &StorageCluster) {
    let uuid = cluster.uuid().and_then(|it| it.parse().ok());
    let Some(uuid) = uuid.filter(|_| cluster.is_activated()) else {
        return;
    };
    let lacks_it = |it: &Drive| it.status == DriveStatus::Online && it.cluster != Some(uuid);
    let is_labelled = |it: &davit_api::Node| !it.drives.iter().any(lacks_it);
    let nodes = context.nodes_on(&agent.worker);
    let reports = nodes.iter().filter_map(|it| context.node_report(it));
    for name in Vec::from_iter(reports.filter(|it| !is_labelled(it)).map(|it| it.name)) {
        match (agent.send(routes::label_drives(&name, uuid).ignore_response())).await {
            Ok(_) => (agent.until(|it| it.nodes.get(&name).is_none_or(is_labelled))).await,
            Err(error) => tracing::warn!(node = %name, "cannot label its drives: {error}"),
        }
    }
}

/// The sum of the volumes' sizes is bounded for the whole cluster, where volumes are placed.
async fn apply_thresholds(agent: &Agent, cluster: &StorageCluster) -> Result {
    let mut desired = cluster.spec.thresholds();
    desired.warning_threshold.provisioned_capacity = 0;
    desired.critical_threshold.provisioned_capacity = 0;
    let has_them = |report: &Report| {
        report.thresholds.warning_threshold == desired.warning_threshold
            && report.thresholds.critical_threshold == desired.critical_threshold
    };
    if !has_them(&agent.report()) {
        let put = routes::put_thresholds(&desired).ignore_response();
        agent.send(put).await?;
        agent.until(has_them).await;
    }
    Ok(())
}

/// Each pool of the cluster, with this agent's share of its limits.
fn pools(context: &Context, agent: &Agent, cluster: &StorageCluster) -> BTreeMap<Name, Limits> {
    let count = |agent: &Agent, name: &Name| agent.report().pools.get(name).map(|it| it.volumes);
    let total = |name: &Name| {
        let workers = context.workers_of(cluster);
        let agents = workers.iter().filter_map(|it| context.agents.get(it));
        agents.filter_map(|agent| count(&agent, name)).sum()
    };
    let pools = context.pools_of(cluster);
    let each = pools.iter().filter_map(|pool| {
        let (name, mut limits) = (names::agent_pool(pool)?, pool.spec.limits());
        if limits != Limits::default() {
            limits = qos::share(limits, count(agent, &name).unwrap_or(0), total(&name));
        }
        Some((name, limits))
    });
    each.collect()
}

async fn apply_pools(agent: &Agent, desired: &BTreeMap<Name, Limits>) -> Result {
    let present = agent.report().pools.clone();
    for (name, &qos) in desired {
        if present.get(name).is_none_or(|pool| pool.qos != qos) {
            let spec = PoolSpec {
                qos,
                ..PoolSpec::default()
            };
            let put = routes::put_pool(name, &spec).ignore_response();
            agent.send(put).await?;
            (agent.until(|it| it.pools.get(name).is_some_and(|it| it.qos == qos))).await;
        }
    }
    for (name, pool) in present {
        let is_ours = name.as_str().parse::<Uuid>().is_ok();
        if is_ours && pool.volumes == 0 && !desired.contains_key(&name) {
            (agent.send(routes::delete_pool(&name)).await).unless_absent()?;
        }
    }
    Ok(())
}

async fn apply_vault(context: &Context, agent: &Agent, cluster: &StorageCluster) -> Outcome {
    let Some(Ok(access)) = vault::access(context, cluster) else {
        return Outcome::Done;
    };
    let digest = vault::digest(&access);
    if agent.report().vault == Some((digest, Ok(()))) {
        return Outcome::Done;
    }
    let call = routes::use_vault(&access).ignore_response();
    let result = match vault::check_address(&access.base_url).await {
        Ok(()) => (agent.send(call).await.map(drop)).map_err(|it| it.to_string()),
        Err(refusal) => Err(refusal.to_string()),
    };
    let outcome = (result.as_ref()).map_or(Outcome::Requeue(VAULT_RETRY), |()| Outcome::Done);
    agent.report().vault = Some((digest, result));
    agent.announce(Subject::Vault);
    outcome
}
