//! What, besides a change to the Volume itself, causes a reconcile.

use std::collections::{BTreeSet, HashMap};
use std::future::ready;
use std::sync::Arc;

use davit_resources::Volume;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::agents::{Change, Subject};
use crate::runtime::{Cache, Trigger, trigger};
use crate::state::{Context, binding};

pub fn all(context: &Arc<Context>, secrets: &Cache<Secret>) -> Vec<Trigger<Volume>> {
    // A worker's NQN changes only with its UID.
    let mut uids = HashMap::new();
    let new_workers = (context.workers.changes())
        .filter(move |it| ready(uids.insert(it.name_any(), it.uid()) != Some(it.uid())));
    // A node matters when it moves, goes, or begins or ceases to stop.
    let (nodes, mut known) = (context.nodes.clone(), HashMap::new());
    let changed_nodes = context.nodes.changes().filter(move |node| {
        let now = nodes.beside(&**node, &node.name_any());
        let now = now.map(|it| (it.spec.worker_node.clone(), it.is_stopping()));
        ready(known.insert((node.namespace(), node.name_any()), now.clone()) != Some(now))
    });
    let pvs = context.persistent_volumes.changes();
    vec![
        trigger(context, context.agents.changes(), affected_by),
        trigger(context, pvs, |context, pv| binding::volumes_of(context, pv)),
        trigger(context, context.pools.changes(), |context, pool| {
            context.volumes_in(pool)
        }),
        trigger(context, secrets.changes(), |context, _| {
            (context.volumes).filter(|it| it.status.iter().any(|it| !it.allowed_hosts.is_empty()))
        }),
        trigger(context, changed_nodes, |context, node| {
            node.id().map_or(Vec::new(), |it| context.volumes_on(it))
        }),
        trigger(context, new_workers, |context, worker| {
            let pools =
                (context.pools).filter(|it| it.spec.allowed_nodes.contains(&worker.name_any()));
            Vec::from_iter(pools.iter().flat_map(|it| context.volumes_in(it)))
        }),
    ]
}

fn affected_by(context: &Context, change: &Change) -> Vec<Arc<Volume>> {
    match &change.subject {
        Subject::Volume(name) => context.volumes_named(name),
        Subject::Connection => {
            let mut all = context.index.volumes_by_host.get(&change.worker);
            all.extend(witnessed_by(context, &change.worker).unwrap_or_default());
            all
        }
        _ => Vec::new(),
    }
}

/// The volumes that an agent which has just been reached knows of, or may be needed for as a witness.
fn witnessed_by(context: &Context, worker: &str) -> Option<Vec<Arc<Volume>>> {
    /// With more hosts, a volume has its witnesses without this one.
    const FEW: usize = 8;
    let agent = context.agents.connected(worker)?;
    let node = context.nodes_on(worker).pop()?;
    if (context.cluster_of(&node)).is_none_or(|it| context.workers_of(&it).len() <= FEW) {
        let namespace = node.namespace().unwrap_or_default();
        return Some(context.volumes.in_namespace(&namespace));
    }
    let report = agent.report();
    let held = report.volumes.values().map(|it| it.name.clone());
    let noted = report.notes.iter().map(|(_, it)| it.name.clone());
    let names: BTreeSet<_> = held.chain(noted).collect();
    drop(report);
    let volumes = names.iter().flat_map(|it| context.volumes_named(it));
    Some(volumes.collect())
}
