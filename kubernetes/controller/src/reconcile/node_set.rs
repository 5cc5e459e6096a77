//! StorageNodeSet: it makes and deletes StorageNodes, follows those that migrate, and sums them up.

mod nodes;
mod status;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::Outcome;
use davit_resources::StorageNodeSet;

use crate::runtime::{Draft, Reconciler, Result, Trigger, is_deleted, trigger, trigger_all};
use crate::state::Context;

const FINALIZER: &str = "storage.simplyblock.io/storagenodeset-finalizer";

pub struct NodeSets(pub Arc<Context>);

impl Reconciler<StorageNodeSet> for NodeSets {
    fn triggers(&self) -> Vec<Trigger<StorageNodeSet>> {
        let context = &self.0;
        vec![
            trigger(context, context.nodes.changes(), |context, node| {
                context.set_of(node)
            }),
            trigger_all(&context.sets, context.clusters.changes()),
            trigger_all(&context.sets, context.ops.changes()),
        ]
    }

    async fn reconcile(&self, set: Arc<StorageNodeSet>) -> Result<Outcome> {
        let context = &*self.0;
        let has_nodes = !context.nodes_in(&set).is_empty();
        let Some(set) = context.sets.protect(&set, FINALIZER, has_nodes).await? else {
            return Ok(Outcome::Done);
        };
        if nodes::follow_migration(context, &set).await? {
            return Ok(Outcome::Requeue(Duration::ZERO));
        }
        let no_cluster = context.find_cluster(&set, &set.spec.cluster_name).err();
        let present = context.nodes_in(&set);
        let kept = nodes::update(context, &set, &present).await?;
        if no_cluster.is_none() && !is_deleted(&set) {
            for slot in set.vacancies(&present) {
                (context.nodes.create(&nodes::new_node(&set, slot, &present))).await?;
            }
        }
        status::store(context, Draft::new(&context.sets, set), no_cluster.or(kept)).await?;
        Ok(Outcome::Done)
    }
}
