//! Makes and deletes a pool's Secret and StorageClass.

use davit_policy::{Cause, Reason};
use davit_resources::{REPLICATION_POLICY, StoragePool};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};

use crate::names;
use crate::runtime::{Result, UnlessAbsent, secrets};
use crate::state::{Context, pool_secret, storage_class};

/// A class that came back without its replication policy would have its claims' standbys deleted.
const POLICY_OF_CLASS: &str = "davit.internal/replication-policy-of-class";

fn secrets_api(context: &Context) -> Api<Secret> {
    Api::namespaced(context.client.clone(), &context.options.namespace)
}

pub async fn secret(context: &Context, pool: &StoragePool, uuid: &str) -> Result {
    if pool.spec.dhchap {
        let name = pool_secret::name(uuid);
        secrets::get_or_create(&secrets_api(context), &name, pool_secret::generate).await?;
    }
    Ok(())
}

/// Returns the cause for which the class cannot be made.
pub async fn class(
    context: &Context,
    pool: &mut StoragePool,
    cluster_uuid: &str,
) -> Result<Option<Cause>> {
    let classes = &context.storage_classes;
    let mut desired = storage_class::desired(pool, cluster_uuid);
    let (api, name) = (Api::all(context.client.clone()), desired.name_any());
    if let Some(present) = classes.get("", &name) {
        if !storage_class::belongs(&present, pool) {
            let message = format!("the StorageClass {name} exists, and is not this pool's");
            return Ok(Some(Reason::ClassTaken.because(message)));
        }
        let policy = present.annotations().get(REPLICATION_POLICY);
        if policy != pool.annotations().get(POLICY_OF_CLASS) {
            *pool = (context.pools.annotate(pool, POLICY_OF_CLASS, policy)).await?;
        }
        // These two fields cannot be changed in place.
        if present.parameters == desired.parameters
            && present.allowed_topologies == desired.allowed_topologies
        {
            return Ok(None);
        }
        desired.annotations_mut().clone_from(present.annotations());
        (api.delete(&name, &DeleteParams::default()).await).unless_absent()?;
    } else if let Some(policy) = pool.annotations().get(POLICY_OF_CLASS) {
        (desired.annotations_mut()).insert(REPLICATION_POLICY.to_owned(), policy.clone());
    }
    let uid = api.create(&PostParams::default(), &desired).await?.uid();
    (classes.until(|it| it.get("", &name).is_some_and(|it| it.uid() == uid))).await;
    Ok(None)
}

pub async fn delete(context: &Context, pool: &StoragePool) -> Result {
    let (name, params) = (names::storage_class(pool), DeleteParams::default());
    if (context.storage_classes.get("", &name)).is_some_and(|it| storage_class::belongs(&it, pool))
    {
        let api = Api::<StorageClass>::all(context.client.clone());
        api.delete(&name, &params).await.unless_absent()?;
    }
    if let Some(uuid) = names::agent_pool(pool).filter(|_| pool.spec.dhchap) {
        let (api, name) = (secrets_api(context), pool_secret::name(uuid.as_str()));
        api.delete(&name, &params).await.unless_absent()?;
    }
    Ok(())
}
