//! A cluster's status, and the Events that its changes raise.

use davit_api::{Level, wire_name};
use davit_policy::backup::KNOWN_TARGETS;
use davit_policy::cluster::action::{ActionState, ClusterAction};
use davit_policy::cluster::{ObservedCluster, identity, settings};
use davit_policy::{Cause, Reason};
use davit_resources::{HasConditions, StorageCluster, StorageClusterSpec};
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::runtime::{Draft, READY, Result, SUPPORTED, is_deleted};
use crate::state::{Context, vault};

const REDUNDANT: &str = "Redundant";
const HAS_SPACE: &str = "HasSpace";
const VAULT_READY: &str = "VaultReady";

/// `None` while too little is known of a condition, as just after a start. The stored one then stands.
type Known = Option<Option<Cause>>;

pub fn describe(context: &Context, draft: &mut Draft<StorageCluster>, observed: &ObservedCluster) {
    let (cluster, status) = (&draft.object, &mut draft.status);
    let uuid = status.uuid.insert(choose_uuid(context, cluster));
    status.nqn = Some(format!("nqn.2023-02.io.simplyblock:{uuid}"));
    let forced = status.progress.running() == Some(ClusterAction::Activate);
    let (state, not_ready) = observed.state(status.status, forced);
    let stripe = cluster.spec.stripe();
    let restarts = cluster.spec.max_concurrent_worker_restarts;
    let (data, parity) = stripe.chunks();
    status.status = Some(state);
    status.cluster_name = Some(cluster.name_any());
    status.configured = Some(true);
    status.rebalancing = Some(
        observed.redundancy.is_rebalancing()
            || cluster.is_realigning()
            || context.is_expanding(cluster),
    );
    status.storage_nodes = observed.members.len().try_into().ok();
    status.erasure_coding_scheme = Some(format!("{data}x{parity}"));
    status.max_fault_tolerance = Some(parity);
    status.fault_tolerance = observed.fault_tolerance().try_into().ok();
    status.max_concurrent_worker_restarts = Some(stripe.concurrent_restarts(restarts));
    status.observed_generation = cluster.metadata.generation;

    let deleting = is_deleted(cluster).then(|| dependents(context, cluster));
    for (kind, known) in [
        (READY, Some(deleting.flatten().or(not_ready))),
        (SUPPORTED, Some(unsupported(&cluster.spec))),
        (REDUNDANT, Some(observed.redundancy.shortage())),
        (HAS_SPACE, space_shortage(context, cluster, observed)),
        (VAULT_READY, vault_failure(context, cluster, observed)),
    ] {
        if let Some(cause) = known {
            draft.set_condition(kind, cause.as_ref());
        }
    }
}

pub async fn store(context: &Context, draft: &mut Draft<'_, StorageCluster>) -> Result {
    let old = draft.save().await?;
    let (cluster, new) = (&draft.object, &draft.status);
    let kinds = [SUPPORTED, REDUNDANT, HAS_SPACE, VAULT_READY];
    (context.warn_of(cluster, &kinds, &old.conditions, &new.conditions)).await;
    if let Some(state) = new.status.filter(|_| old.status != new.status) {
        let text = format!("the cluster is {}", wire_name(state));
        context.note(cluster, "StatusChanged", text).await;
    }
    if let (Some(_), Some(action)) = (old.progress.running(), &new.progress.action_status) {
        let text = action.message.as_deref().unwrap_or_default();
        match action.state {
            Some(ActionState::Success) => context.note(cluster, "ActionSucceeded", text).await,
            Some(ActionState::Failed) => context.warn(cluster, "ActionFailed", text).await,
            _ => {}
        }
    }
    Ok(())
}

/// What keeps the cluster from being deleted.
pub fn dependents(context: &Context, cluster: &StorageCluster) -> Option<Cause> {
    let (sets, pools) = (context.sets_of(cluster), context.pools_of(cluster));
    let sets = (sets.iter()).map(|it| format!("StorageNodeSet {}", it.name_any()));
    let pools = (pools.iter()).map(|it| format!("StoragePool {}", it.name_any()));
    let all = sets.chain(pools).collect::<Vec<_>>().join(", ");
    (!all.is_empty()).then(|| Reason::Deleting.because(format!("delete {all} first")))
}

/// Until it is activated, a cluster takes the UUID that its drives carry.
fn choose_uuid(context: &Context, cluster: &StorageCluster) -> String {
    let on_drives = || {
        let nodes = context.nodes_of(cluster);
        let reports = nodes.iter().filter_map(|it| context.node_report(it));
        let drives: Vec<_> = reports.flat_map(|it| it.drives).collect();
        let others = context.clusters.filter(|it| it.uid() != cluster.uid());
        let is_taken = |uuid: Uuid| others.iter().any(|it| it.uuid() == Some(&uuid.to_string()));
        identity::uuid_on_drives(&drives, is_taken).map(|it| it.to_string())
    };
    let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
    let derived = || names::derive(&[&context.kubernetes_uid, &namespace, &name]).to_string();
    let found = (!cluster.is_activated()).then(on_drives).flatten();
    (found.or(cluster.uuid().map(str::to_owned))).unwrap_or_else(derived)
}

fn space_shortage(
    context: &Context,
    cluster: &StorageCluster,
    observed: &ObservedCluster,
) -> Known {
    let mut fullest = Level::Normal;
    for worker in observed.members.iter().map(|it| &it.worker) {
        if let Some(agent) = context.followed(worker) {
            let report = Some(agent.report()).filter(|it| !it.is_pending())?;
            fullest = fullest.max(report.thresholds.capacity_level);
        }
    }
    let (bounds, usage) = (cluster.spec.thresholds(), context.usage(cluster));
    Some(settings::space_shortage(bounds, usage, fullest))
}

fn vault_failure(context: &Context, cluster: &StorageCluster, observed: &ObservedCluster) -> Known {
    if let Err(cause) = vault::access(context, cluster)? {
        return Some(Some(cause));
    }
    let on = |worker: &String| vault::on_worker(context, cluster, worker);
    let members: Vec<_> = observed.members.iter().map(|it| on(&it.worker)).collect();
    let is_known = !members.is_empty() && members.iter().all(Option::is_some);
    let all = members.into_iter().chain(observed.awaited.iter().map(on));
    let stored = (cluster.status.as_ref()).and_then(|it| it.condition(VAULT_READY));
    match all.flatten().find_map(Result::err) {
        None if !is_known => {
            let waiting = Reason::Waiting.because("not every agent has its settings yet");
            stored.is_none().then_some(Some(waiting))
        }
        failure => Some(failure),
    }
}

fn unsupported(spec: &StorageClusterSpec) -> Option<Cause> {
    let moving = spec.volume_migration_settings.as_ref();
    let image = moving.and_then(|it| it.rebalancer_image.as_deref());
    let backup = spec.backup.as_ref();
    let fabric_type = spec.fabric_type.as_deref();
    let ignored = [
        (
            settings::fabrics(fabric_type).iter().any(|it| it != "tcp"),
            "the only `fabricType` is tcp",
        ),
        (
            backup.is_some_and(|it| it.local_testing == Some(true)),
            "`localTesting` has no effect: a local S3 server is used like any other",
        ),
        (
            backup.is_some_and(|it| it.store_kind().is_none()),
            KNOWN_TARGETS,
        ),
        (
            image.is_some_and(|it| !it.is_empty()),
            "`rebalancerImage` has no effect: agents validate and measure, and there are no Jobs",
        ),
    ];
    let errors = spec.balance().errors();
    let errors: Vec<_> = errors.iter().map(|it| (true, it.as_str())).collect();
    let unservable = settings::unservable(spec.stripe(), fabric_type);
    davit_policy::unsupported(&[&unservable[..], &ignored, &errors].concat())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn spec(mut fields: Value) -> StorageClusterSpec {
        (fields["vcpuCount"], fields["maxSubsystemCount"]) = (json!(1), json!(10));
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn redundancy_and_rdma_are_never_silently_left_out() {
        let plain = json!({"parityChunks": 0});
        for (data, parity, is_served) in [
            (1, 1, true),
            (1, 2, true),
            (1, 3, false),
            (1, -1, false),
            (2, 1, false),
        ] {
            let stripe = json!({"stripe": {"dataChunks": data, "parityChunks": parity}});
            assert_eq!(spec(stripe).unservable().is_none(), is_served);
        }
        assert!(
            spec(json!({"stripe": plain, "fabricType": "rdma"}))
                .unservable()
                .is_some()
        );
        let both = spec(json!({"stripe": plain, "fabricType": "RDMA, TCP"}));
        assert!(both.unservable().is_none() && unsupported(&both).is_some());
        assert!(unsupported(&spec(json!({"stripe": plain, "fabricType": "tcp"}))).is_none());
    }

    #[test]
    fn each_field_without_effect_is_named() {
        let cause = |mut spec: Value| {
            let required = json!({"vcpuCount": 1, "maxSubsystemCount": 1});
            spec.as_object_mut()
                .unwrap()
                .extend(required.as_object().unwrap().clone());
            unsupported(&serde_json::from_value(spec).unwrap())
        };
        assert_eq!(cause(json!({})), None);
        for (field, spec) in [
            (
                "localTesting",
                json!({"backup": {"credentialsSecretRef": {"name": "s"}, "localTesting": true}}),
            ),
            ("fabricType", json!({"fabricType": "rdma"})),
            ("fabricType", json!({"fabricType": "tcp,rdma"})),
            ("dataChunks", json!({"stripe": {"dataChunks": 2}})),
            (
                "rebalancerImage",
                json!({"volumeMigrationSettings": {"rebalancerImage": "i"}}),
            ),
        ] {
            assert!(cause(spec).unwrap().message.contains(field), "{field}");
        }
    }
}
