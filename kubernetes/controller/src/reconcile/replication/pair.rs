//! ReplicationPair, and how it leads to clusters and pools.

use std::sync::Arc;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{ReplicationPair, StorageCluster, StoragePool, TARGET_POOL};
use kube::{Resource, ResourceExt};
use uuid::Uuid;

use super::course::Site;
use super::{Shared, uid};
use crate::names;
use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::runner::{self, trigger_all};
use crate::state::Context;

const FINALIZER: &str = "storage.simplyblock.io/replicationpair-finalizer";

pub async fn run(shared: &Arc<Shared>) {
    let (context, pairs) = (&shared.context, &shared.pairs);
    let triggers = vec![
        trigger_all(pairs, context.clusters.changes()),
        trigger_all(pairs, context.pools.changes()),
        shared.neighbours(pairs, &shared.policies),
        shared.neighbours(pairs, &shared.ops),
    ];
    let reconcile = |pair, _| reconcile(pair, shared.clone());
    runner::run_fn(context, pairs, triggers, reconcile).await;
}

async fn reconcile(pair: Arc<ReplicationPair>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let users = (shared.policies).filter(|it| refers(it, &it.spec.pair_ref, &*pair));
    let users: Vec<_> = users.iter().map(|it| it.name_any()).collect();
    let users = davit_policy::some_of(users.iter().map(String::as_str));
    let pair = match (is_deleted(&*pair), &users) {
        (false, _) => shared.pairs.add_finalizer(&pair, FINALIZER).await?,
        (true, Some(_)) => ReplicationPair::clone(&pair),
        (true, None) => {
            shared.pairs.remove_finalizer(&pair, FINALIZER).await?;
            return Ok(Outcome::Done);
        }
    };
    let (mut status, generation) = (
        pair.status.clone().unwrap_or_default(),
        pair.metadata.generation,
    );
    let obstacle = check(&shared.context, &pair).err();
    conditions::set_unless(&mut status.conditions, generation, READY, obstacle.as_ref());
    status.ready = Some(obstacle.is_none());
    if obstacle.is_none() {
        status.backend_target_id = Some(uid(&pair));
    }
    let awaited = users.filter(|_| is_deleted(&pair));
    status.message = (awaited.map(|it| format!("its deletion waits for the policies {it}")))
        .or(obstacle.map(|it| it.message));
    status.active_ops_ref = shared.holder(&pair, status.active_ops_ref.take());
    status.observed_generation = generation;
    shared.pairs.set_status(&pair, &status).await?;
    Ok(Outcome::Done)
}

/// Neither cluster has to be up.
pub fn check(context: &Context, pair: &ReplicationPair) -> Result<(), Cause> {
    let source = cluster(context, pair, &pair.spec.source_cluster)?;
    if source.0 == target(context, pair)?.cluster {
        let why = "sourceCluster and targetCluster are the same cluster";
        return Err(Reason::InvalidSpec.because(why));
    }
    Ok(())
}

pub fn target(context: &Context, pair: &ReplicationPair) -> Result<Site, Cause> {
    let pool = pair.annotations().get(TARGET_POOL).map(|it| it.trim());
    site(context, pair, &pair.spec.target_cluster, pool)
}

/// `given` is a name in the namespace of `from`, or the UUID of a cluster that admits that namespace.
pub fn cluster(
    context: &Context,
    from: &impl Resource,
    given: &str,
) -> Result<(Uuid, Arc<StorageCluster>), Cause> {
    let id = |it: &StorageCluster| it.status.as_ref()?.uuid.as_ref()?.parse::<Uuid>().ok();
    let by_uuid = || {
        let wanted = given.trim().parse().ok()?;
        context.clusters.filter(|it| id(it) == Some(wanted)).pop()
    };
    let found = context.clusters.beside(from, given.trim()).or_else(by_uuid);
    let found = found.ok_or_else(|| {
        let why =
            format!("no StorageCluster has the UUID {given:?}, or that name in this namespace");
        Reason::ClusterNotFound.because(why)
    })?;
    let namespace = from.namespace().unwrap_or_default();
    if !admits(&found, &namespace) {
        let why = format!("the cluster {given} lacks {namespace} in `replicationNamespaces`");
        return Err(Reason::NotAllowed.because(why));
    }
    let why = || Reason::ClusterNotReady.because(format!("{given} has no UUID yet"));
    Ok((id(&found).ok_or_else(why)?, found))
}

fn admits(cluster: &StorageCluster, namespace: &str) -> bool {
    let mut listed = cluster.spec.replication_namespaces.iter();
    cluster.metadata.namespace.as_deref() == Some(namespace)
        || listed.any(|it| [namespace, "*"].contains(&it.trim()))
}

/// Without a name, the pool is the cluster's first that will do, if possible one for all workers.
pub fn site(
    context: &Context,
    from: &impl Resource,
    given: &str,
    pool: Option<&str>,
) -> Result<Site, Cause> {
    let (uuid, cluster) = cluster(context, from, given)?;
    let will_do = |it: &&Arc<StoragePool>| {
        pool.is_none_or(|name| it.name_any() == name)
            && names::agent_pool(it).is_some()
            && !is_deleted(&***it)
    };
    let mut pools = context.pools_of(&cluster);
    pools.sort_by_key(|it| !it.spec.allowed_nodes.is_empty());
    let found = pools.iter().find(will_do).ok_or_else(|| {
        let (cluster, name) = (cluster.name_any(), pool.map(|it| format!(" {it:?}")));
        let name = name.unwrap_or_default();
        let why = format!("{cluster} has no StoragePool{name} that is ready");
        Reason::PoolNotReady.because(why)
    })?;
    Ok(Site {
        namespace: cluster.namespace().unwrap_or_default(),
        cluster: uuid,
        pool: found.name_any(),
    })
}
