//! Volumes and snapshots.
//!
//! Where one goes is written to its status before an agent is asked, and its UUID afterwards. So a
//! controller that dies in between asks the same agent again, and nothing is ever made twice.

mod absence;
mod adjusting;
mod adoption;
mod authentication;
mod copying;
pub mod counterpart;
mod creation;
pub mod departure;
mod divergence;
mod erasure;
mod history;
mod hitch;
mod ledger;
mod min_legs;
mod mirroring;
mod moving;
pub mod naming;
mod orphan_repair;
pub mod orphans;
mod placement;
mod record;
mod recruiting;
mod redundancy;
pub mod relocation;
mod secret;
mod sight;
mod snapshot;
mod snapshot_adoption;
mod snapshotting;
pub mod spread;
mod steering;
mod told;
mod unfinished;
mod volume;
pub mod wish;
pub mod witnesses;

pub use crate::actions::manifests; // TEMPORARY
pub use crate::state::binding; // TEMPORARY

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_resources::{Leg, Snapshot, StoragePool, Volume};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::agents::{Change, Subject};
use crate::reconcile::node::NodeExt;
use crate::runtime::cache::{Cache, Kind};
use crate::runtime::runner::{self, Trigger, trigger};
use crate::runtime::sync::lock;
use crate::state::Context;
use ledger::Ledger;

const FINALIZER: &str = "davit.internal/data";
/// How often something that is not as wished is looked at. A look that finds no change writes nothing.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

/// What the two reconcilers share.
struct Shared {
    context: Arc<Context>,
    snapshots: Cache<Snapshot>,
    /// Those of the controller's namespace.
    secrets: Cache<Secret>,
    ledger: Mutex<Ledger>,
    told: told::Told,
    /// Held from counting the snapshots that are being copied to naming one more.
    announcing_copy: tokio::sync::Mutex<()>,
}

pub async fn run(context: Arc<Context>) {
    let snapshots = context.snapshots.clone();
    let secrets = authentication::watch_secrets(&context).await;
    let mut changes = context.volumes.changes();
    let mut ledger = Ledger::default();
    context.volumes.all().iter().for_each(|it| ledger.note(it));
    let shared = &Arc::new(Shared {
        context: context.clone(),
        snapshots,
        secrets,
        ledger: ledger.into(),
        told: Default::default(),
        announcing_copy: Default::default(),
    });

    let forget_deleted = async {
        while let Some(volume) = changes.next().await {
            let now = context.volumes.beside(&*volume, &volume.name_any());
            if now.is_none_or(|now| now.uid() != volume.uid()) {
                lock(&shared.ledger).forget(&volume);
            }
        }
    };
    history::await_agents(&context).await;
    let volumes = runner::run_fn(
        &context,
        &context.volumes,
        volume_triggers(&context, &shared.secrets),
        |it, _| volume::reconcile(it, shared.clone()),
    );
    let snapshots = runner::run_fn(
        &context,
        &shared.snapshots,
        snapshot_triggers(shared),
        |it, _| snapshot::reconcile(it, shared.clone()),
    );
    tokio::select! {
        () = forget_deleted => {}
        () = authentication::keep_root_key(&context, &shared.secrets) => {}
        () = witnesses::keep_pruning(&context) => {}
        () = volumes => {}
        () = snapshots => {}
    }
}

fn volume_triggers(context: &Arc<Context>, secrets: &Cache<Secret>) -> Vec<Trigger<Volume>> {
    // A worker's NQN changes only with its UID.
    let mut uids = HashMap::new();
    let new_workers = context.workers.changes().filter(move |worker| {
        ready(uids.insert(worker.name_any(), worker.uid()) != Some(worker.uid()))
    });
    let (nodes, mut hosts) = (context.nodes.clone(), HashMap::new());
    let moved_nodes = context.nodes.changes().filter(move |node| {
        let now = nodes
            .beside(&**node, &node.name_any())
            .map(|it| it.spec.worker_node.clone());
        let key = (node.namespace(), node.name_any());
        ready(hosts.insert(key, now.clone()) != Some(now))
    });
    vec![
        trigger(
            context,
            context.agents.changes(),
            |context, change| match &change.subject {
                Subject::Volume(name) => context.volumes_named(name),
                _ => on_relinked(&context.volumes, change, |it| {
                    Some(&it.status.as_ref()?.legs)
                }),
            },
        ),
        trigger(context, context.agents.changes(), witnesses::concerned),
        trigger(
            context,
            context.persistent_volumes.changes(),
            |context, pv| binding::volumes_of(context, pv),
        ),
        trigger(context, context.pools.changes(), |context, pool| {
            of_pool(context, pool)
        }),
        trigger(context, secrets.changes(), |context, _| {
            context.volumes.filter(|it| {
                it.status
                    .as_ref()
                    .is_some_and(|it| !it.allowed_hosts.is_empty())
            })
        }),
        trigger(context, context.departures.news(), |context, node| {
            spread::volumes_on(context, *node)
        }),
        trigger(context, moved_nodes, |context, node| {
            let uuid = node.id();
            uuid.map(|it| spread::volumes_on(context, it))
                .unwrap_or_default()
        }),
        trigger(context, new_workers, |context, worker| {
            let pools = context
                .pools
                .filter(|it| it.spec.allowed_nodes.contains(&worker.name_any()));
            pools
                .iter()
                .flat_map(|pool| of_pool(context, pool))
                .collect()
        }),
    ]
}

fn snapshot_triggers(shared: &Shared) -> Vec<Trigger<Snapshot>> {
    let (context, all) = (&shared.context, shared.snapshots.clone());
    let orphaned = trigger(
        context,
        context.volumes.changes(),
        move |context, volume| {
            let (name, now) = (
                volume.name_any(),
                context.volumes.beside(&**volume, &volume.name_any()),
            );
            match now.is_some_and(|it| it.uid() == volume.uid()) {
                true => Vec::new(),
                false => {
                    all.filter(|it| it.spec.volume == name && it.namespace() == volume.namespace())
                }
            }
        },
    );
    let all = shared.snapshots.clone();
    let on_node = trigger(context, context.nodes.changes(), move |context, node| {
        all.filter(|it| {
            let mut legs = it.status.iter().flat_map(|it| &it.legs);
            legs.any(|leg| Some(leg.node) == node.id()) && !orphans::has_volume(context, it)
        })
    });
    vec![snapshot_trigger(shared), orphaned, on_node]
}

fn snapshot_trigger(shared: &Shared) -> Trigger<Snapshot> {
    let (context, snapshots) = (&shared.context, shared.snapshots.clone());
    trigger(
        context,
        context.agents.changes(),
        move |context, change| match &change.subject {
            Subject::Snapshot { name, .. } => match name.parse().ok() {
                None => context.snapshots_named(name),
                uuid => snapshots.filter(|it| it.status.as_ref().is_some_and(|it| it.uuid == uuid)),
            },
            _ => on_relinked(&snapshots, change, |it| Some(&it.status.as_ref()?.legs)),
        },
    )
}

fn on_relinked<K: Kind>(
    cache: &Cache<K>,
    change: &Change,
    legs: fn(&K) -> Option<&Vec<Leg>>,
) -> Vec<Arc<K>> {
    if change.subject != Subject::Link {
        return Vec::new();
    }
    cache.filter(|it| {
        legs(it)
            .into_iter()
            .flatten()
            .any(|leg| leg.host == change.worker)
    })
}

fn of_pool(context: &Context, pool: &StoragePool) -> Vec<Arc<Volume>> {
    let name = pool.name_any();
    context
        .volumes
        .filter(|it| it.spec.pool == name && it.metadata.namespace == pool.metadata.namespace)
}
