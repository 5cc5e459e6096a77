//! StoragePool: its StorageClass and its secrets. `hosts` gives it to agents and labels workers.

pub mod class;

use std::future::ready;
use std::sync::Arc;

use davit_api::{DhchapSecret, Limits, Secrets, Size, Throughput};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{PoolQosStatus, REPLICATION_POLICY, StoragePool, StoragePoolSpec};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::{PersistentVolume, Secret};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use crate::names;
use crate::reconcile::volumes::binding;
use crate::runtime::cache::Cache;
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::{Error, UnlessAbsent};
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::runtime::secrets;
use crate::state::{Context, everywhere};

const FINALIZER: &str = "storage.simplyblock.io/storagepool-finalizer";
const HOST_KEY: &str = "dhchap-secret";
const CONTROLLER_KEY: &str = "dhchap-ctrl-secret";
/// A class that came back without its replication policy would have its claims' standbys deleted.
const POLICY_OF_CLASS: &str = "davit.internal/replication-policy-of-class";
const WORKERS_KNOWN: &str = "WorkersKnown";

pub async fn run(context: Arc<Context>) {
    let classes: Cache<StorageClass> = everywhere(&context.client).await;
    let pools = context.pools.clone();
    let restricted = (context.workers.changes()).filter(move |_| {
        ready(
            pools
                .all()
                .iter()
                .any(|it| !it.spec.allowed_nodes.is_empty()),
        )
    });
    let triggers = vec![
        trigger_all(&context.pools, context.clusters.changes()),
        trigger_all(&context.pools, classes.changes()),
        trigger_all(&context.pools, restricted),
        trigger(&context, context.volumes.changes(), |context, _| {
            context.pools.filter(is_deleted)
        }),
    ];
    let reconcile = move |pool, context| reconcile(pool, context, classes.clone());
    runner::run_fn(&context, &context.pools, triggers, reconcile).await;
}

/// For the pool as a whole.
pub fn limits(spec: &StoragePoolSpec) -> Limits {
    let qos = spec.qos.clone().unwrap_or_default();
    let throughput = qos.throughput.unwrap_or_default();
    let rate = |value: Option<i32>| u64::try_from(value.unwrap_or(0)).unwrap_or(0);
    let mebibytes = |value| Size(rate(value) << 20);
    Limits {
        iops: rate(qos.iops),
        throughput: Throughput {
            read: mebibytes(throughput.read),
            write: mebibytes(throughput.write),
            read_write: mebibytes(throughput.read_write),
        },
    }
}

/// Its claims are then bound to its `allowedNodes` by topology.
fn binds_claims_to_workers(pool: &StoragePool) -> bool {
    pool.spec.dhchap && !pool.spec.allowed_nodes.is_empty()
}

pub fn name_of_secret(pool: &StoragePool) -> String {
    let uuid = names::agent_pool(pool).map(|it| it.to_string());
    secret_name(&uuid.unwrap_or_default())
}

/// In the form in which an agent stores them.
pub fn secrets_in(secret: &Secret) -> Option<Secrets> {
    let entry = |key| {
        let parsed: DhchapSecret = secrets::text(secret, key)?.parse().ok()?;
        Some(parsed.expose().to_owned())
    };
    Some(Secrets {
        host: entry(HOST_KEY)?,
        controller: Some(entry(CONTROLLER_KEY)?),
    })
}

/// `None` until it and its cluster are ready.
pub fn storage_class(context: &Context, pool: &StoragePool) -> Option<StorageClass> {
    let cluster = context.clusters.beside(pool, &pool.spec.cluster_name)?;
    names::agent_pool(pool)?;
    Some(class::wanted(pool, cluster.uuid()?))
}

fn home(context: &Context) -> Api<Secret> {
    Api::namespaced(context.client.clone(), &context.options.namespace)
}

fn secret_name(pool_uuid: &str) -> String {
    format!("davit-pool-{pool_uuid}")
}

/// A volume that was replicated away is still scheduled by the label of the pool that made it.
fn is_used(context: &Context, pool: &StoragePool) -> bool {
    let label = names::pool_label(pool);
    let needs_label = |pv: &PersistentVolume| {
        let csi = pv.spec.as_ref().and_then(|it| it.csi.as_ref());
        let attributes = csi.and_then(|it| it.volume_attributes.as_ref());
        attributes.is_some_and(|it| it.get("dhchap_node_label") == Some(&label))
            && (binding::volumes_of(context, pv).iter()).any(|it| !is_deleted(&**it))
    };
    (context.volumes.all().iter()).any(|it| refers(&**it, &it.spec.pool, pool))
        || !context.persistent_volumes.filter(needs_label).is_empty()
}

async fn reconcile(
    pool: Arc<StoragePool>,
    context: Arc<Context>,
    classes: Cache<StorageClass>,
) -> Result<Outcome, Error> {
    let mut pool = match is_deleted(&*pool) {
        false => context.pools.add_finalizer(&pool, FINALIZER).await?,
        true if is_used(&context, &pool) => (*pool).clone(),
        true => return remove(&context, &classes, &pool).await,
    };
    let (old, generation) = (
        pool.status.clone().unwrap_or_default(),
        pool.metadata.generation,
    );
    let mut status = old.clone();
    let obstacle = match context.find_cluster(&pool, &pool.spec.cluster_name) {
        Err(obstacle) => Some(obstacle),
        Ok(cluster) => {
            let cluster = cluster.uuid().unwrap_or_default();
            let uuid = (status.uuid).insert(names::pool_uuid(cluster, &pool).to_string());
            provide(&context, &classes, &mut pool, cluster, uuid).await?
        }
    };
    let obstacle = obstacle.or_else(|| misfit(&pool));
    let word = match &obstacle {
        None => "active",
        Some(it) if it.reason == Reason::InvalidClusterReference => it.reason.as_ref(),
        Some(_) => "inactive",
    };
    status.status = Some(word.to_owned());
    status.observed_generation = generation;
    status.qos = pool.spec.qos.clone().map(|qos| PoolQosStatus {
        host: None,
        iops: qos.iops,
        throughput: qos.throughput,
    });
    let listed = pool
        .spec
        .allowed_nodes
        .iter()
        .map(|it| it.trim().to_owned());
    let unknown: Vec<_>;
    (status.allowed_nodes, unknown) = listed.partition(|it| context.workers.get("", it).is_some());
    let unknown = (!unknown.is_empty())
        .then(|| Reason::WorkerNodeNotFound.because(format!("no Node is named {unknown:?}")));
    let waiting = obstacle
        .as_ref()
        .is_some_and(|it| it.reason == Reason::Waiting);
    for (kind, obstacle) in [
        (READY, obstacle),
        (SUPPORTED, unsupported(&pool.spec)),
        (WORKERS_KNOWN, unknown),
    ] {
        conditions::set_unless(&mut status.conditions, generation, kind, obstacle.as_ref());
    }
    context.pools.set_status(&pool, &status).await?;
    let kinds = &[READY, SUPPORTED, WORKERS_KNOWN][waiting.into()..];
    (context.warn_of(&pool, kinds, &old.conditions, &status.conditions)).await;
    Ok(Outcome::Done)
}

fn misfit(pool: &StoragePool) -> Option<Cause> {
    if is_deleted(pool) {
        return Some(
            Reason::Deleting
                .because("delete its Volumes first, also those that have moved to another cluster"),
        );
    }
    let sizes = [
        ("capacityLimit", &pool.spec.capacity_limit),
        ("logicalVolumeMaxSize", &pool.spec.logical_volume_max_size),
    ];
    sizes.into_iter().find_map(|(field, text)| {
        let error = text
            .as_ref()
            .filter(|it| !it.trim().is_empty())?
            .parse::<Size>()
            .err()?;
        Some(Reason::InvalidConfig.because(format!("`{field}`: {error}")))
    })
}

pub fn unsupported(spec: &StoragePoolSpec) -> Option<Cause> {
    let given = &spec.storage_class_parameters;
    let is_set = |text: &Option<String>| text.as_ref().is_some_and(|it| !it.is_empty());
    conditions::unsupported(&[
        (
            !["", "tcp"].contains(&&*given.fabric.trim().to_ascii_lowercase()),
            "the only `fabric` is tcp",
        ),
        (
            !["", "0", "1"].contains(&given.max_namespace_per_subsys.trim()),
            "`maxNamespacePerSubsys` has no effect: each volume has its own subsystem",
        ),
        (
            is_set(&spec.action) || is_set(&spec.status),
            "`action` and `status` have no effect",
        ),
    ])
}

/// Makes the Secret and the StorageClass.
async fn provide(
    context: &Context,
    classes: &Cache<StorageClass>,
    pool: &mut StoragePool,
    cluster_uuid: &str,
    uuid: &str,
) -> Result<Option<Cause>, Error> {
    let secret = secret_name(uuid);
    if pool.spec.dhchap {
        let fresh = || -> Result<_, Error> {
            let key = generate(&SystemRandom::new()).map_err(|_| Error::NoRandomness)?;
            Ok(DhchapSecret::from_key(key.expose()).expose().to_owned())
        };
        let entries = || Ok(vec![(HOST_KEY, fresh()?), (CONTROLLER_KEY, fresh()?)]);
        secrets::get_or_create(&home(context), &secret, entries).await?;
    }
    let mut wanted = class::wanted(pool, cluster_uuid);
    let (api, name) = (Api::all(context.client.clone()), wanted.name_any());
    let present = classes.get("", &name);
    if let Some(present) = &present {
        if !class::belongs(present, pool) {
            let message = format!("the StorageClass {name} exists, and is not this pool's");
            return Ok(Some(Reason::ClassTaken.because(message)));
        }
        let policy = present.annotations().get(REPLICATION_POLICY);
        if policy != pool.annotations().get(POLICY_OF_CLASS) {
            let patch = json!({"metadata": {"annotations": {POLICY_OF_CLASS: policy}}});
            *pool = context.pools.merge(pool, patch).await?;
        }
    }
    match present {
        Some(present) if class::is_same(&present, &wanted) => return Ok(None),
        Some(present) => {
            wanted.annotations_mut().clone_from(present.annotations());
            (api.delete(&name, &DeleteParams::default()).await).unless_absent()?;
        }
        None => {
            let policy = pool.annotations().get(POLICY_OF_CLASS).cloned();
            (wanted.annotations_mut()).extend(policy.map(|it| (REPLICATION_POLICY.to_owned(), it)));
        }
    }
    let uid = api.create(&PostParams::default(), &wanted).await?.uid();
    (classes.until(|it| it.get("", &name).is_some_and(|it| it.uid() == uid))).await;
    Ok(None)
}

async fn remove(
    context: &Context,
    classes: &Cache<StorageClass>,
    pool: &StoragePool,
) -> Result<Outcome, Error> {
    let (name, params) = (names::storage_class(pool), DeleteParams::default());
    if (classes.get("", &name)).is_some_and(|it| class::belongs(&it, pool)) {
        let api = Api::<StorageClass>::all(context.client.clone());
        api.delete(&name, &params).await.unless_absent()?;
    }
    if let Some(uuid) = names::agent_pool(pool).filter(|_| pool.spec.dhchap) {
        (home(context)
            .delete(&secret_name(uuid.as_str()), &params)
            .await)
            .unless_absent()?;
    }
    context.pools.remove_finalizer(pool, FINALIZER).await?;
    Ok(Outcome::Done)
}
