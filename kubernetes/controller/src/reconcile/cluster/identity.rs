//! A cluster's UUID, which names its handles, pools and bucket. Its drives carry it.

use std::collections::BTreeMap;

use davit_api::Drive;
use davit_resources::{ClusterState, StorageCluster};
use kube::ResourceExt;
use uuid::Uuid;

use crate::names;
use crate::state::Context;

/// From then on its UUID stays as it is.
pub fn is_activated(cluster: &StorageCluster) -> bool {
    let state = cluster.status.as_ref().and_then(|it| it.status);
    state.is_some_and(|it| it != ClusterState::Unready)
}

/// A cluster that is made again on the same drives is the same cluster.
pub fn choose_uuid(context: &Context, cluster: &StorageCluster) -> String {
    let present = super::uuid(cluster).map(str::to_owned);
    let labelled = || {
        let nodes = context.nodes_of(cluster);
        let reports = nodes.iter().filter_map(|it| context.node_report(it));
        let drives: Vec<_> = reports.flat_map(|it| it.drives).collect();
        let is_taken = |uuid: Uuid| {
            let has_it = |it: &StorageCluster| {
                it.uid() != cluster.uid() && super::uuid(it) == Some(&uuid.to_string())
            };
            !context.clusters.filter(has_it).is_empty()
        };
        commonest(&drives, is_taken).map(|it| it.to_string())
    };
    let (name, namespace) = (cluster.name_any(), cluster.namespace().unwrap_or_default());
    let derived = || names::derive(&[&context.site, &namespace, &name]).to_string();
    let found = (!is_activated(cluster)).then(labelled).flatten();
    found.or(present).unwrap_or_else(derived)
}

/// By volumes, and then by drives.
fn commonest(drives: &[Drive], is_taken: impl Fn(Uuid) -> bool) -> Option<Uuid> {
    let mut counts = BTreeMap::<Uuid, (usize, usize)>::new();
    for drive in drives {
        if let Some(cluster) = drive.cluster {
            let (volumes, drives) = counts.entry(cluster).or_default();
            (*volumes, *drives) = (*volumes + drive.volumes, *drives + 1);
        }
    }
    counts.retain(|uuid, _| !is_taken(*uuid));
    let most = counts.into_iter().max_by_key(|(_, count)| *count);
    most.map(|(uuid, _)| uuid)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_drives_with_the_data_decide_unless_another_cluster_has_their_uuid() {
        let [a, b] = [1, 2].map(Uuid::from_u128);
        let drives =
            [(Some(a), 0), (Some(a), 0), (Some(b), 1), (None, 9)].map(|(cluster, volumes)| {
                let drive = json!({
                    "id": a, "driver": "kernel", "status": "online", "size": 1, "provisioned": 0,
                    "cluster": cluster, "volumes": volumes,
                });
                serde_json::from_value(drive).unwrap()
            });
        assert_eq!(commonest(&drives, |_| false), Some(b));
        assert_eq!(commonest(&drives, |it| it == b), Some(a));
        assert_eq!(commonest(&drives[3..], |_| false), None);
    }
}
