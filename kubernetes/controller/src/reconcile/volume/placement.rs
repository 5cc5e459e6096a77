//! Observing the room in a pool and on its nodes, and keeping the ledger of what is promised.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use davit_policy::placement::{Candidate, Ledger, Quota, VolumeKey};
use davit_policy::volume::size;
use davit_policy::{Cause, Reason};
use davit_resources::{StorageCluster, StoragePool, Volume};
use futures_util::StreamExt;
use kube::ResourceExt;
use uuid::Uuid;

use super::Draft;
use crate::names;
use crate::runtime::{is_deleted, lock};
use crate::state::Context;

/// The ledger of the volumes that there are, and the task that takes out those which go.
pub fn start_ledger(context: &Context) -> (Arc<Mutex<Ledger>>, impl Future<Output = ()>) {
    let (ledger, mut changes) = (Arc::<Mutex<Ledger>>::default(), context.volumes.changes());
    (context.volumes.all().iter()).for_each(|it| update_ledger(&ledger, it));
    (ledger.clone(), async move {
        while let Some(volume) = changes.next().await {
            if !context.volumes.contains(&volume) {
                lock(&ledger).release(&key(&volume));
            }
        }
    })
}

pub fn update_ledger(ledger: &Mutex<Ledger>, volume: &Volume) {
    lock(ledger).update(&key(volume), volume.status.as_deref());
}

/// The node is not asked for this volume again for a while.
pub fn record_refusal(draft: &Draft, node: Uuid, cause: Cause) {
    lock(draft.ledger).record_refusal(&key(&draft.object), node, cause, Instant::now());
}

pub fn key(volume: &Volume) -> VolumeKey {
    let uid = volume.uid().unwrap_or_default();
    let namespace = volume.namespace().unwrap_or_default();
    let pool = (namespace, volume.spec.pool.clone());
    VolumeKey { uid, pool }
}

/// What the pool has left, and the nodes of the cluster that can be reached.
pub fn observe(
    draft: &Draft,
    ledger: &Ledger,
    pool: &StoragePool,
    cluster: &StorageCluster,
) -> Result<(Quota, Vec<Candidate>), Cause> {
    let context = draft.context;
    let volume = key(&draft.object);
    let critical = cluster.spec.thresholds().critical_threshold;
    let quota = Quota {
        pool_limit: size::pool_bound(pool.spec.capacity_limit.as_deref())?,
        pool_taken: ledger.taken_from_pool_of(&volume),
        critical_provisioned_percent: critical.provisioned_capacity,
        parity: cluster.spec.legs() as u64 - 1,
    };
    let pool = names::agent_pool(pool);
    let candidates = context.nodes_of(cluster).into_iter().filter_map(|object| {
        let host = &object.spec.worker_node;
        let agent = (context.agents.connected(host))
            .filter(|_| !draft.status.has_unfinished_leg_on(host))?;
        let is_staying =
            object.id().is_some_and(|it| !context.is_stopping(it)) && !is_deleted(&*object);
        let report = agent.report();
        let node = report.nodes.get(&names::agent_node(&object))?;
        let mut candidate = Candidate::new(host, node, ledger.load(node.uuid), critical.capacity);
        let not_ready = (!is_staying || !report.pools.contains_key(pool.as_ref()?)).then(|| {
            Reason::NoCapacity.because(format!("the node on {host} is joining or leaving the pool"))
        });
        let refusal = || ledger.refusal(&volume, node.uuid, Instant::now());
        candidate.excluded = candidate.excluded.or(not_ready).or_else(refusal);
        Some(candidate)
    });
    Ok((quota, candidates.collect()))
}
