//! What a cluster and its pools ask of each agent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use davit_api::witness::ClusterLabel;
use davit_api::{Drive, DriveStatus, Limits, Name, PoolSpec, Size, Throughput};
use davit_client::Method;
use davit_policy::Outcome;
use davit_resources::StorageCluster;
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::agents::{Agent, Subject};
use crate::names;
use crate::reconcile::cluster;
use crate::runtime::error::{Error, UnlessAbsent};
use crate::state::Context;
use crate::state::vault;

/// Agents take no less.
const LEAST_THROUGHPUT: u64 = 64 << 10;
const VAULT_RETRY: Duration = Duration::from_secs(10);

pub async fn deliver(
    context: &Context,
    agent: &Agent,
    cluster: &StorageCluster,
) -> Result<Outcome, Error> {
    deliver_pools(agent, &pools(context, agent, cluster)).await?;
    deliver_thresholds(agent, cluster).await?;
    label_drives(context, agent, cluster).await;
    Ok(match deliver_vault(context, agent, cluster).await {
        true => Outcome::Done,
        false => Outcome::Requeue(VAULT_RETRY),
    })
}

async fn put(agent: &Agent, path: &str, body: Value) -> Result<(), Error> {
    let IgnoredAny = agent.call(Method::PUT, path, Some(&body)).await?;
    Ok(())
}

/// So that the cluster finds its UUID again if Kubernetes is lost. A sidecar that is too old for
/// this is asked again once it has been replaced.
async fn label_drives(context: &Context, agent: &Agent, cluster: &StorageCluster) {
    let uuid = cluster.uuid().and_then(|it| it.parse().ok());
    let Some(uuid) = uuid.filter(|_| cluster.is_activated()) else {
        return;
    };
    let lacks_it = |it: &Drive| it.status == DriveStatus::Online && it.cluster != Some(uuid);
    for object in context.nodes_on(&agent.worker) {
        let found = context.node_report(&object);
        if let Some(found) = found.filter(|it| it.drives.iter().any(lacks_it)) {
            let path = format!("/v1/nodes/{}/cluster", found.name);
            match put(agent, &path, json!(ClusterLabel { uuid })).await {
                Ok(()) => {
                    let shows = |it: &davit_api::Node| !it.drives.iter().any(lacks_it);
                    (agent.until(|it| it.nodes.get(&found.name).is_none_or(shows))).await;
                }
                Err(error) => {
                    tracing::warn!(node = %found.name, "cannot label its drives: {error}")
                }
            }
        }
    }
}

/// The sum of the volumes' sizes is bounded for the whole cluster, where volumes are placed.
async fn deliver_thresholds(agent: &Agent, cluster: &StorageCluster) -> Result<(), Error> {
    let mut wanted = cluster::thresholds(&cluster.spec);
    wanted.warning_threshold.provisioned_capacity = 0;
    wanted.critical_threshold.provisioned_capacity = 0;
    let has_them = |report: &crate::agents::Report| {
        report.thresholds.warning_threshold == wanted.warning_threshold
            && report.thresholds.critical_threshold == wanted.critical_threshold
    };
    if !has_them(&agent.report()) {
        put(agent, "/v1/thresholds", json!(wanted)).await?;
        agent.until(has_them).await;
    }
    Ok(())
}

/// Each pool of the cluster, with this agent's share of its limits.
fn pools(context: &Context, agent: &Agent, cluster: &StorageCluster) -> BTreeMap<Name, Limits> {
    let count = |agent: &Agent, name: &Name| agent.report().pools.get(name).map(|it| it.volumes);
    let total = |name: &Name| {
        let nodes = context.nodes_of(cluster);
        let workers: BTreeSet<_> = nodes.iter().map(|it| &it.spec.worker_node).collect();
        let agents = workers.iter().filter_map(|it| context.agents.get(it));
        agents.filter_map(|agent| count(&agent, name)).sum()
    };
    let pools = context.pools_of(cluster);
    let each = pools.iter().filter_map(|pool| {
        let (name, mut limits) = (names::agent_pool(pool)?, pool.spec.limits());
        if limits != Limits::default() {
            limits = share(limits, count(agent, &name).unwrap_or(0), total(&name));
        }
        Some((name, limits))
    });
    each.collect()
}

/// The part for a host with `here` of `all` volumes. One with none is ready for its first.
fn share(limits: Limits, here: usize, all: usize) -> Limits {
    let (here, all) = if here == 0 { (1, all + 1) } else { (here, all) };
    let part = |rate: u64, least: u64| match rate {
        0 => 0,
        _ => least.max(rate.saturating_mul(here as u64) / all.max(here) as u64),
    };
    let bytes = |Size(rate)| Size(part(rate, LEAST_THROUGHPUT));
    Limits {
        iops: part(limits.iops, 1),
        throughput: Throughput {
            read: bytes(limits.throughput.read),
            write: bytes(limits.throughput.write),
            read_write: bytes(limits.throughput.read_write),
        },
    }
}

async fn deliver_pools(agent: &Agent, wanted: &BTreeMap<Name, Limits>) -> Result<(), Error> {
    let present = agent.report().pools.clone();
    for (name, &qos) in wanted {
        if present.get(name).is_none_or(|pool| pool.qos != qos) {
            let spec = PoolSpec {
                qos,
                ..PoolSpec::default()
            };
            put(agent, &format!("/v1/pools/{name}"), json!(spec)).await?;
            (agent.until(|it| it.pools.get(name).is_some_and(|it| it.qos == qos))).await;
        }
    }
    for (name, pool) in present {
        let is_ours = name.as_str().parse::<Uuid>().is_ok();
        if is_ours && pool.volumes == 0 && !wanted.contains_key(&name) {
            let path = format!("/v1/pools/{name}");
            (agent.call::<()>(Method::DELETE, &path, None).await).unless_absent()?;
        }
    }
    Ok(())
}

/// Says whether nothing is left to try.
async fn deliver_vault(context: &Context, agent: &Agent, cluster: &StorageCluster) -> bool {
    let Some(Ok(access)) = vault::access(context, cluster) else {
        return true;
    };
    let digest = vault::digest(&access);
    if agent.report().vault == Some((digest, Ok(()))) {
        return true;
    }
    let outcome = match vault::check_address(&access.base_url).await {
        Ok(()) => (put(agent, "/v1/keys/vault", json!(access)).await).map_err(|it| it.to_string()),
        Err(refusal) => Err(refusal.to_string()),
    };
    let done = outcome.is_ok();
    agent.report().vault = Some((digest, outcome));
    agent.announce(Subject::Vault);
    done
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_follow_the_volumes_and_never_lift_a_limit() {
        let mut limits = Limits::default();
        (limits.iops, limits.throughput.read) = (900, Size(1 << 20));
        let iops = [(2, 3), (1, 3), (0, 2), (0, 0), (1, 5000)]
            .map(|(here, all)| share(limits, here, all).iops);
        assert_eq!(iops, [600, 300, 300, 900, 1]);
        let Throughput { read, write, .. } = share(limits, 1, 100).throughput;
        assert_eq!([read.0, write.0], [LEAST_THROUGHPUT, 0]);
    }
}
