//! StorageNodeSet: it makes and prunes StorageNodes, and sums them up.

pub mod layout;
pub mod spelling;
mod succession;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    NodeState, NodeSummary, StorageNode, StorageNodeSet, StorageNodeSetSpec, StorageNodeSetStatus,
};
use kube::api::{DeleteParams, PostParams};
use kube::{Api, ResourceExt};

use crate::reconcile::node::{self, CONFIGURED, transfer};
use crate::reconcile::node_ops;
use crate::runtime::conditions::{self, READY, SUPPORTED};
use crate::runtime::error::{Error, UnlessAbsent};
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::runtime::step;
use crate::state::Context;
pub use layout::{per_socket, sockets, vacancies, wants};
pub use succession::awaits_others;

const FINALIZER: &str = "storage.simplyblock.io/storagenodeset-finalizer";
/// The status lists every node, so a burst of new volumes should not write it for each.
const PAUSE: Duration = Duration::from_millis(500);

pub async fn run(context: Arc<Context>) {
    let triggers = vec![
        trigger(&context, context.nodes.changes(), |context, node| {
            Vec::from_iter(context.set_of(node))
        }),
        trigger_all(&context.sets, context.clusters.changes()),
        trigger_all(&context.sets, context.ops.changes()),
    ];
    runner::run_fn(&context, &context.sets, triggers, reconcile).await;
}

pub fn owns(set: &StorageNodeSet, node: &StorageNode) -> bool {
    let owners = node.owner_references();
    // A restore from a backup drops the owner, and keeps the labels.
    let was_restored = || {
        let label = node.labels().get("storage.simplyblock.io/storagenodeset");
        owners.is_empty()
            && !is_deleted(set)
            && label == Some(&crate::names::label_value(&set.name_any()))
            && wants(set, node)
    };
    (owners.iter()).any(|owner| Some(&owner.uid) == set.metadata.uid.as_ref()) || was_restored()
}

/// Whether the node's status is current, and so is what its set says of it.
pub fn is_current_on(context: &Context, node: &StorageNode) -> bool {
    let gist = |it: &NodeSummary| (it.uuid.clone(), it.status, it.health);
    let lists_it = |set: Arc<StorageNodeSet>| {
        let mut listed = set.status.iter().flat_map(|it| &it.nodes);
        listed.any(|it| gist(it) == gist(&summary(node)))
    };
    node::is_current(context, node) && context.set_of(node).is_none_or(lists_it)
}

async fn reconcile(set: Arc<StorageNodeSet>, context: Arc<Context>) -> Result<Outcome, Error> {
    let set = match is_deleted(&*set) {
        false => context.sets.add_finalizer(&set, FINALIZER).await?,
        true if !context.nodes_in(&set).is_empty() => (*set).clone(),
        true => {
            context.sets.remove_finalizer(&set, FINALIZER).await?;
            return Ok(Outcome::Done);
        }
    };
    if succession::follow(&context, &set).await? {
        return Ok(Outcome::Requeue(Duration::ZERO));
    }
    let cluster = context.find_cluster(&set, &set.spec.cluster_name);
    let kept = shape(&context, &set, cluster.is_ok()).await?;
    let writing = context.status_writes.read().await;
    let nodes = context.nodes_in(&set);
    let old = set.status.clone().unwrap_or_default();
    let new = describe(&set, &nodes, cluster.err().or(kept));
    context.sets.set_status(&set, &new).await?;
    drop(writing);
    (context.warn_of(&set, &[SUPPORTED], &old.conditions, &new.conditions)).await;
    if let Some(news) = conditions::changed(&old.conditions, &new.conditions, READY)
        && !["Ready", "Waiting", "NodesNotReady", "Deleting"].contains(&news.reason.as_str())
    {
        context.warn(&set, &news.reason, &news.message).await;
    }
    let counts = |status: &StorageNodeSetStatus| -> i32 {
        status.nodes.iter().filter_map(|it| it.volumes).sum()
    };
    if counts(&old) != counts(&new) {
        tokio::time::sleep(PAUSE).await;
    }
    Ok(Outcome::Done)
}

/// Makes, amends and deletes the set's nodes, and says why one that should go does not.
async fn shape(
    context: &Context,
    set: &StorageNodeSet,
    may_grow: bool,
) -> Result<Option<Cause>, Error> {
    let namespace = set.namespace().unwrap_or_default();
    let api = Api::<StorageNode>::namespaced(context.client.clone(), &namespace);
    let (nodes, wanted, mut kept) = (context.nodes_in(set), layout::wanted(set), None);
    for node in nodes
        .iter()
        .filter(|it| owns(set, it) && !is_deleted(&***it))
    {
        let (name, place) = (node.name_any(), layout::place(&node.spec));
        let spec = wanted.iter().find(|spec| layout::place(spec) == place);
        match (spec, node::irreplaceable(context, node)) {
            _ if node.owner_references().is_empty() => {
                let owners = Vec::from_iter(kube::Resource::controller_owner_ref(set, &()));
                let patch = serde_json::json!({"metadata": {"ownerReferences": owners}});
                context.nodes.merge(node, patch).await?;
            }
            _ if transfer::of(node).is_some() && !is_deleted(set) => {}
            (Some(spec), _) if !is_deleted(set) => {
                node_ops::forget_removal(context, node).await?;
                if spec.overrides != node.spec.overrides {
                    context
                        .nodes
                        .set(node, "/spec/overrides", &spec.overrides)
                        .await?;
                }
            }
            // A deletion cannot be taken back, while a slip in `workerNodes` can.
            (_, Some(obstacle)) => {
                if obstacle.reason == node::HOLDS_VOLUMES {
                    node_ops::request_removal(context, node).await?;
                }
                kept = Some(obstacle);
            }
            (_, None) => {
                (api.delete(&name, &DeleteParams::default()).await).unless_absent()?;
                step::done(format_args!("deleting StorageNode {name}"));
            }
        }
    }
    if may_grow && !is_deleted(set) {
        let mut last = None;
        for spec in vacancies(set, &nodes) {
            let node = layout::new_node(set, spec, &nodes);
            let name = api.create(&PostParams::default(), &node).await?.name_any();
            step::done(format_args!("making StorageNode {name}"));
            last = Some(name);
        }
        if let Some(name) = last {
            (context
                .nodes
                .until(|nodes| nodes.beside(set, &name).is_some()))
            .await;
        }
    }
    Ok(kept)
}

fn describe(
    set: &StorageNodeSet,
    nodes: &[Arc<StorageNode>],
    obstacle: Option<Cause>,
) -> StorageNodeSetStatus {
    let (mut status, generation) = (
        set.status.clone().unwrap_or_default(),
        set.metadata.generation,
    );
    let count = |state| nodes.iter().filter(|it| it.state() == Some(state)).count();
    let count = |state| count(state).try_into().ok();
    status.total_nodes = nodes.len().try_into().ok();
    status.online_nodes = count(NodeState::Online);
    status.offline_nodes = count(NodeState::Offline);
    status.suspended_nodes = count(NodeState::Suspended);
    status.creating_nodes = count(NodeState::InCreation);
    status.removed_nodes = count(NodeState::Removed);
    status.nodes = nodes.iter().map(|node| summary(node)).collect();
    let baselines = nodes.iter().map(|it| it.status.clone()?.latency_metrics);
    status.latency_metrics = baselines.flatten().collect();
    let (most, now) = (set.spec.max_parallel_node_adds, conditions::now());
    status.pending_node_adds = layout::admit(status.pending_node_adds, nodes, most, &now);
    status.observed_generation = generation;

    let trouble = obstacle.or_else(|| trouble(set, nodes));
    conditions::set_unless(&mut status.conditions, generation, READY, trouble.as_ref());
    let unused = unsupported(&set.spec);
    conditions::set_unless(
        &mut status.conditions,
        generation,
        SUPPORTED,
        unused.as_ref(),
    );
    status
}

pub fn unsupported(spec: &StorageNodeSetSpec) -> Option<Cause> {
    let mut configs = spec.node_configs.values();
    proxy_image(&spec.spdk_proxy_image)
        .or_else(|| configs.find_map(|it| proxy_image(&it.spdk_proxy_image)))
}

pub fn proxy_image(image: &Option<String>) -> Option<Cause> {
    let is_set = image.as_ref().is_some_and(|it| !it.is_empty());
    conditions::unsupported(&[(is_set, "`spdkProxyImage` has no effect: there is no proxy")])
}

fn trouble(set: &StorageNodeSet, nodes: &[Arc<StorageNode>]) -> Option<Cause> {
    let complaint = |node: &Arc<StorageNode>| {
        let all = node.status.as_ref().map_or(&[][..], |it| &it.conditions);
        let kind = [CONFIGURED, READY]
            .into_iter()
            .find(|it| !conditions::is_true(all, it))?;
        let cause = conditions::find(all, kind).map_or("it is new", |it| &it.message);
        Some(format!(
            "{} on {}: {cause}",
            node.name_any(),
            node.spec.worker_node
        ))
    };
    let members = nodes.iter().filter(|it| !it.is_removed());
    let complaints: Vec<_> = members.filter_map(complaint).collect();
    if is_deleted(set) {
        let by_hand = nodes
            .iter()
            .find(|it| !owns(set, it) && !is_deleted(&***it));
        let order = by_hand.map(|node| format!("delete StorageNode {} first", node.name_any()));
        Some(Reason::Deleting.because(order.unwrap_or(complaints.join("; "))))
    } else if nodes.is_empty() {
        Some(Reason::Waiting.because("it has no nodes"))
    } else {
        (!complaints.is_empty()).then(|| Reason::NodesNotReady.because(complaints.join("; ")))
    }
}

fn summary(node: &StorageNode) -> NodeSummary {
    let status = node.status.clone().unwrap_or_default();
    let (resources, ports) = (
        status.resources.unwrap_or_default(),
        status.ports.unwrap_or_default(),
    );
    NodeSummary {
        uuid: status.uuid,
        health: status.health,
        status: status.status,
        cpu: resources.cpu,
        memory: resources.memory,
        volumes: resources.volumes,
        rpc_port: ports.rpc,
        lvol_port: ports.lvol,
        nvmf_port: ports.nvmeof,
        devices: resources.devices,
        uptime: status.uptime,
        hostname: Some(node.spec.worker_node.clone()),
        mgmt_ip: ports.management,
        posted_at: status.posted_at,
        failure_domain: status.failure_domain,
    }
}
