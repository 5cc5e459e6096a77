//! StoragePool: its StorageClass and its Secret. Another reconciler gives pools to the agents.

mod apply;
mod status;

use std::future::ready;
use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::StoragePool;
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::PersistentVolume;

use crate::names;
use crate::runtime::{Draft, Reconciler, Result, Trigger, is_deleted, trigger, trigger_all};
use crate::state::{Context, binding};

const FINALIZER: &str = "storage.simplyblock.io/storagepool-finalizer";

pub struct Pools(pub Arc<Context>);

impl Reconciler<StoragePool> for Pools {
    fn triggers(&self) -> Vec<Trigger<StoragePool>> {
        let (context, pools) = (&self.0, self.0.pools.clone());
        let is_restricted = |it: &StoragePool| !it.spec.allowed_nodes.is_empty();
        let workers = (context.workers.changes())
            .filter(move |_| ready(!pools.filter(is_restricted).is_empty()));
        vec![
            trigger_all(&context.pools, context.clusters.changes()),
            trigger_all(&context.pools, context.storage_classes.changes()),
            trigger_all(&context.pools, workers),
            trigger(context, context.volumes.changes(), |it, _| {
                it.pools.filter(is_deleted)
            }),
        ]
    }

    async fn reconcile(&self, pool: Arc<StoragePool>) -> Result<Outcome> {
        let context = &*self.0;
        context.storage_classes.ready().await;
        let pool = match is_deleted(&*pool) {
            false => context.pools.add_finalizer(&pool, FINALIZER).await?,
            true if is_used(context, &pool) => (*pool).clone(),
            true => {
                apply::delete(context, &pool).await?;
                context.pools.remove_finalizer(&pool, FINALIZER).await?;
                return Ok(Outcome::Done);
            }
        };
        let mut draft = Draft::new(&context.pools, pool);
        let cause = match context.find_cluster(&draft.object, &draft.object.spec.cluster_name) {
            Err(cause) => Some(cause),
            Ok(cluster) => {
                let cluster = cluster.uuid().unwrap_or_default();
                let uuid = names::pool_uuid(cluster, &draft.object).to_string();
                apply::secret(context, &draft.object, &uuid).await?;
                draft.status.uuid = Some(uuid);
                apply::class(context, &mut draft.object, cluster).await?
            }
        };
        status::store(context, draft, cause).await?;
        Ok(Outcome::Done)
    }
}

/// A volume that was replicated away is still scheduled by the label of the pool that made it.
fn is_used(context: &Context, pool: &StoragePool) -> bool {
    let label = names::pool_label(pool);
    let needs_label = |pv: &PersistentVolume| {
        let csi = pv.spec.as_ref().and_then(|it| it.csi.as_ref());
        let attributes = csi.and_then(|it| it.volume_attributes.as_ref());
        attributes.is_some_and(|it| it.get("dhchap_node_label") == Some(&label))
    };
    let pvs = context.persistent_volumes.filter(needs_label);
    let mut away = pvs.iter().flat_map(|pv| binding::volumes_of(context, pv));
    !context.volumes_in(pool).is_empty() || away.any(|it| !is_deleted(&*it))
}
