//! A set's status: a summary of its nodes, and whose turn it is to be added.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::node::NodeState;
use davit_policy::{Cause, Reason, node_set};
use davit_resources::{CONFIGURED, NodeSummary, StorageNode, StorageNodeSet, StorageNodeSetStatus};
use kube::ResourceExt;

use crate::runtime::{Draft, READY, Result, SUPPORTED, conditions, is_deleted};
use crate::state::Context;
use crate::state::nodes::owns;

/// The status lists every node, so a burst of new volumes should not write it for each.
const DEBOUNCE: Duration = Duration::from_millis(500);

pub async fn store(
    context: &Context,
    mut draft: Draft<'_, StorageNodeSet>,
    cause: Option<Cause>,
) -> Result {
    let writing = context.status_writes.read().await;
    let nodes = context.nodes_in(&draft.object);
    describe(&mut draft.status, &draft.object, &nodes);
    let spec = &draft.object.spec;
    let cause = cause.or_else(|| not_ready(&draft.object, &nodes));
    let overrides = spec.layout.node_configs.values().map(|it| &it.settings);
    let unsupported = overrides
        .chain([&spec.settings])
        .find_map(|it| it.unsupported());
    draft.set_condition(READY, cause.as_ref());
    draft.set_condition(SUPPORTED, unsupported.as_ref());
    let old = draft.save().await?;
    drop(writing);

    let (set, new) = (&draft.object, &draft.status);
    let routine = [Reason::Waiting, Reason::NodesNotReady, Reason::Deleting];
    let kinds = match cause.is_none_or(|it| routine.contains(&it.reason)) {
        true => &[SUPPORTED][..],
        false => &[SUPPORTED, READY],
    };
    (context.warn_of(set, kinds, &old.conditions, &new.conditions)).await;
    let volumes =
        |it: &StorageNodeSetStatus| it.nodes.iter().filter_map(|it| it.volumes).sum::<i32>();
    if volumes(&old) != volumes(new) {
        tokio::time::sleep(DEBOUNCE).await;
    }
    Ok(())
}

fn describe(status: &mut StorageNodeSetStatus, set: &StorageNodeSet, nodes: &[Arc<StorageNode>]) {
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
    let waiting = nodes.iter().filter(|node| node.wants_turn());
    let waiting: Vec<_> = waiting.map(|node| &*node.spec.worker_node).collect();
    let (most, now) = (set.spec.max_parallel_node_adds, conditions::now());
    node_set::admit(&mut status.pending_node_adds, &waiting, most, now);
    status.observed_generation = set.metadata.generation;
}

fn not_ready(set: &StorageNodeSet, nodes: &[Arc<StorageNode>]) -> Option<Cause> {
    let problem = |node: &Arc<StorageNode>| {
        let all = node.status.as_ref().map_or(&[][..], |it| &it.conditions);
        let mut kinds = [CONFIGURED, READY].into_iter();
        let kind = kinds.find(|it| !conditions::is_true(all, it))?;
        let cause = conditions::find(all, kind).map_or("it is new", |it| &it.message);
        let (name, worker) = (node.name_any(), &node.spec.worker_node);
        Some(format!("{name} on {worker}: {cause}"))
    };
    let members = nodes.iter().filter(|it| !it.is_removed());
    let problems: Vec<_> = members.filter_map(problem).collect();
    if is_deleted(set) {
        let by_hand = nodes
            .iter()
            .find(|it| !owns(set, it) && !is_deleted(&***it));
        let hint = by_hand.map(|node| format!("delete StorageNode {} first", node.name_any()));
        Some(Reason::Deleting.because(hint.unwrap_or(problems.join("; "))))
    } else if nodes.is_empty() {
        Some(Reason::Waiting.because("it has no nodes"))
    } else {
        (!problems.is_empty()).then(|| Reason::NodesNotReady.because(problems.join("; ")))
    }
}

fn summary(node: &StorageNode) -> NodeSummary {
    let status = node.status.clone().unwrap_or_default();
    let resources = status.resources.unwrap_or_default();
    let ports = status.ports.unwrap_or_default();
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

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn only_so_many_workers_are_added_at_once_and_none_that_is_stuck() {
        let nodes = [
            ("a", "Refused"),
            ("b", "Queued"),
            ("c", "Queued"),
            ("d", "Queued"),
        ]
        .map(|(worker, reason)| {
            let mut node = StorageNode::new("n", Default::default());
            node.spec.worker_node = worker.to_owned();
            let all = &mut node.status.insert(Default::default()).conditions;
            conditions::set(all, None, CONFIGURED, false, reason, "");
            Arc::new(node)
        });
        let spec = json!({"clusterName": "c", "maxParallelNodeAdds": 2});
        let before = json!({"pendingNodeAdds": {"a": conditions::now(), "d": conditions::now()}});
        let mut status = from_value(before).unwrap();
        describe(
            &mut status,
            &StorageNodeSet::new("s", from_value(spec).unwrap()),
            &nodes,
        );
        assert_eq!(
            Vec::from_iter(status.pending_node_adds.into_keys()),
            ["b", "d"]
        );
    }
}
