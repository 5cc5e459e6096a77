//! Replication between clusters.
//!
//! A slot keeps a standby Volume in the target cluster, with its volume's UUID and key, and has the
//! agents ship snapshots to it. `course` decides each step and `slot` takes it. An operation only
//! takes the locks, and collects what its slots make of it.

mod claims;
mod course;
mod delivery;
mod detach;
mod locks;
pub mod metrics;
pub mod ops;
mod pair;
pub mod policy;
mod recovery;
mod scene;
mod shapes;
mod slot;
mod summary;

use std::sync::Arc;

use davit_resources::{ReplicationOps, ReplicationPair, ReplicationPolicy, ReplicationSlot};
use kube::{Resource, ResourceExt};

use crate::runtime::cache::{Cache, Kind};
use crate::runtime::runner::{Trigger, trigger};
use crate::state::Context;
use metrics::Metrics;

/// On a slot's Volumes and Snapshots. Its value is the UID of the slot that made them.
const SLOT_LABEL: &str = "davit.internal/replication-slot";

/// What the reconcilers share.
struct Shared {
    context: Arc<Context>,
    pairs: Cache<ReplicationPair>,
    policies: Cache<ReplicationPolicy>,
    slots: Cache<ReplicationSlot>,
    ops: Cache<ReplicationOps>,
}

pub async fn run(context: Arc<Context>, metrics: Metrics) {
    let (pairs, policies, slots, ops) = tokio::join!(
        async {
            context.replication_pairs.ready().await;
            context.replication_pairs.clone()
        },
        async {
            context.replication_policies.ready().await;
            context.replication_policies.clone()
        },
        async {
            context.replication_slots.ready().await;
            context.replication_slots.clone()
        },
        async {
            context.replication_ops.ready().await;
            context.replication_ops.clone()
        },
    );
    let shared = &Arc::new(Shared {
        context,
        pairs,
        policies,
        slots,
        ops,
    });
    metrics.show(shared.clone());
    tokio::select! {
        () = pair::run(shared) => {}
        () = policy::run(shared) => {}
        () = claims::run(shared) => {}
        () = slot::run(shared) => {}
        () = ops::run(shared) => {}
    }
}

impl Shared {
    /// Wakes the objects of `cache` in the namespace of each of `others` that changes.
    fn neighbours<K: Kind, O: Kind>(&self, cache: &Cache<K>, others: &Cache<O>) -> Trigger<K> {
        let cache = cache.clone();
        trigger(&self.context, others.changes(), move |_, other| {
            cache.in_namespace(&other.namespace().unwrap_or_default())
        })
    }
}

fn uid(object: &impl Resource) -> String {
    object.meta().uid.clone().unwrap_or_default()
}

/// The value of [`SLOT_LABEL`] on what belongs to this slot.
fn label(slot: &ReplicationSlot) -> String {
    let shipping = slot.status.as_ref().and_then(|it| it.shipping.as_ref());
    (shipping.and_then(|it| it.label.clone())).unwrap_or_else(|| uid(slot))
}
