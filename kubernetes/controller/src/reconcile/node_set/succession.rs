//! A set follows its nodes to the workers that they have migrated to.

use std::sync::Arc;

use davit_resources::{StorageNode, StorageNodeSet, StorageNodeSetSpec, Transfer};

use super::{owns, spelling};
use crate::reconcile::node::transfer;
use crate::runtime::error::Error;
use crate::state::Context;

/// Says whether it has written anything.
pub async fn follow(context: &Context, set: &StorageNodeSet) -> Result<bool, Error> {
    let nodes = context.nodes_in(set);
    for node in &nodes {
        let Some(transfer) = transfer::of(node).filter(|it| it.arrived) else {
            continue;
        };
        if owns(set, node) {
            if awaits_others(set, &nodes, transfer) {
                continue;
            }
            let spec = switched(set.spec.clone(), &nodes, transfer);
            if spec != set.spec {
                // The write would drop a misspelt key, and so lift the wait for its correction.
                if spelling::check(context, set).await?.is_some() {
                    continue;
                }
                context.sets.set(set, "/spec", &spec).await?;
                return Ok(true);
            }
        }
        let mut status = node.status.clone().unwrap_or_default();
        status.transfer = None;
        context.nodes.set_status(node, &status).await?;
        return Ok(true);
    }
    Ok(false)
}

/// A set lists workers, so it switches once the last of a worker's nodes has left.
pub fn awaits_others(
    set: &StorageNodeSet,
    nodes: &[Arc<StorageNode>],
    transfer: &Transfer,
) -> bool {
    let stays = |it: &StorageNode| it.spec.worker_node == transfer.from && !it.is_removed();
    nodes.iter().any(|it| owns(set, it) && stays(it))
}

fn switched(
    mut spec: StorageNodeSetSpec,
    nodes: &[Arc<StorageNode>],
    Transfer { from, to, .. }: &Transfer,
) -> StorageNodeSetSpec {
    let Some(at) = spec.worker_nodes.iter().position(|it| it.trim() == from) else {
        if !spec.worker_nodes.contains(to) {
            spec.worker_nodes.push(to.clone());
        }
        return spec;
    };
    let old = spec.worker_nodes.remove(at);
    if !spec.worker_nodes.contains(to) {
        spec.worker_nodes.insert(at, to.clone());
    }
    if let Some(domain) = spec.node_failure_domains.remove(from) {
        (spec.node_failure_domains.entry(to.clone())).or_insert(domain);
    }
    if let Some(config) = spec.node_configs.remove(&old) {
        spec.node_configs.insert(to.clone(), config);
    }
    let transfers = nodes.iter().filter_map(|it| transfer::of(it));
    for address in (transfers.filter(|it| it.to == *to)).flat_map(|it| &it.pcie_allow_list) {
        let allowed = &mut (spec.node_configs.entry(to.clone()).or_default()).pcie_allow_list;
        if !allowed.contains(address) {
            allowed.push(address.clone());
        }
    }
    spec
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn the_target_takes_the_sources_place_settings_and_domain_and_its_new_drives() {
        let spec = |mut fields: Value| {
            fields["clusterName"] = json!("c");
            serde_json::from_value::<StorageNodeSetSpec>(fields).unwrap()
        };
        let transfer = Transfer {
            from: "a".to_owned(),
            to: "c".to_owned(),
            pcie_allow_list: vec!["1".to_owned(), "2".to_owned()],
            ..Transfer::default()
        };
        let node = transfer::moved(&StorageNode::new("n", Default::default()), &transfer);
        let before = spec(json!({
            "workerNodes": ["a", "b"],
            "nodeFailureDomains": {"a": 1, "b": 2},
            "nodeConfigs": {"a": {"pcieAllowList": ["1"], "ubuntuHost": true}},
        }));
        let after = spec(json!({
            "workerNodes": ["c", "b"],
            "nodeFailureDomains": {"c": 1, "b": 2},
            "nodeConfigs": {"c": {"pcieAllowList": ["1", "2"], "ubuntuHost": true}},
        }));
        let nodes = [Arc::new(node)];
        assert_eq!(switched(before, &nodes, &transfer), after);
        assert_eq!(switched(after.clone(), &nodes, &transfer), after);
    }
}
