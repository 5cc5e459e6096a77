//! How a replication policy leads to its pair, and a pair to its clusters and pools.

use std::sync::Arc;

use davit_policy::replication::{Location, Schedule, interval};
use davit_policy::{Cause, Reason};
use davit_resources::{
    ReplicationPair, ReplicationPolicy, StorageCluster, StoragePool, TARGET_POOL,
};
use kube::{Resource, ResourceExt};
use uuid::Uuid;

use super::Context;
use crate::names;
use crate::runtime::is_deleted;

pub fn pair_of(
    context: &Context,
    policy: &ReplicationPolicy,
) -> Result<Arc<ReplicationPair>, Cause> {
    let pair = (context.replication_pairs).require(policy, &policy.spec.pair_ref);
    pair.map_err(|why| Reason::PairNotFound.because(why))
}

pub fn schedule(context: &Context, policy: &ReplicationPolicy) -> Result<Schedule, Cause> {
    let (interval, pair) = (interval(&policy.spec.interval)?, pair_of(context, policy)?);
    check_pair(context, &pair).map_err(|it| Reason::PairNotReady.because(it.message))?;
    let retention = policy.spec.snapshot_retention;
    Schedule::new(interval, retention)
}

/// Neither cluster has to be up.
pub fn check_pair(context: &Context, pair: &ReplicationPair) -> Result<(), Cause> {
    let (source, _) = cluster(context, pair, &pair.spec.source_cluster)?;
    if source == target_location(context, pair)?.cluster {
        let why = "sourceCluster and targetCluster are the same cluster";
        return Err(Reason::InvalidSpec.because(why));
    }
    Ok(())
}

pub fn target_location(context: &Context, pair: &ReplicationPair) -> Result<Location, Cause> {
    let pool = pair.annotations().get(TARGET_POOL).map(|it| it.trim());
    location(context, pair, &pair.spec.target_cluster, pool)
}

/// `given` is a name in the namespace of `from`, or the UUID of a cluster that admits that namespace.
pub fn cluster(
    context: &Context,
    from: &impl Resource,
    given: &str,
) -> Result<(Uuid, Arc<StorageCluster>), Cause> {
    let id = |it: &StorageCluster| it.uuid()?.parse::<Uuid>().ok();
    let by_uuid = || {
        let wanted = given.trim().parse().ok()?;
        context.clusters.filter(|it| id(it) == Some(wanted)).pop()
    };
    let Some(found) = context.clusters.beside(from, given.trim()).or_else(by_uuid) else {
        let why =
            format!("no StorageCluster has the UUID {given:?}, or that name in this namespace");
        return Err(Reason::ClusterNotFound.because(why));
    };
    let namespace = from.namespace().unwrap_or_default();
    let is_listed = |it: &String| [&namespace, "*"].contains(&it.trim());
    if found.metadata.namespace.as_ref() != Some(&namespace)
        && !found.spec.replication_namespaces.iter().any(is_listed)
    {
        let why = format!("the cluster {given} lacks {namespace} in `replicationNamespaces`");
        return Err(Reason::NotAllowed.because(why));
    }
    let not_ready = || Reason::ClusterNotReady.because(format!("{given} has no UUID yet"));
    Ok((id(&found).ok_or_else(not_ready)?, found))
}

/// Without a name, the pool is the cluster's first that is ready, if possible one for all workers.
pub fn location(
    context: &Context,
    from: &impl Resource,
    given: &str,
    pool: Option<&str>,
) -> Result<Location, Cause> {
    let (uuid, cluster) = cluster(context, from, given)?;
    let is_usable = |it: &Arc<StoragePool>| {
        pool.is_none_or(|name| it.name_any() == name)
            && names::agent_pool(it).is_some()
            && !is_deleted(&**it)
    };
    let pools = context.pools_of(&cluster).into_iter().filter(is_usable);
    let Some(found) = pools.min_by_key(|it| !it.spec.allowed_nodes.is_empty()) else {
        let name = pool.map(|it| format!(" {it:?}")).unwrap_or_default();
        let why = format!(
            "{} has no StoragePool{name} that is ready",
            cluster.name_any()
        );
        return Err(Reason::PoolNotReady.because(why));
    };
    Ok(Location {
        namespace: cluster.namespace().unwrap_or_default(),
        cluster: uuid,
        pool: found.name_any(),
    })
}

/// `named` is the `activeOpsRef` of a pair or policy. A lock whose operation has ended or is gone is free.
pub fn lock_holder(
    context: &Context,
    locked: &impl Resource,
    named: Option<String>,
) -> Option<String> {
    named.filter(|name| {
        (context.replication_ops.beside(locked, name)).is_some_and(|it| !it.has_ended())
    })
}
