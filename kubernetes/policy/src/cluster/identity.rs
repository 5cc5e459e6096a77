//! A cluster's UUID, which names its handles, pools and bucket. Its drives carry it, so a cluster
//! that is made again on the same drives is the same cluster.

use std::collections::BTreeMap;

use davit_api::Drive;
use uuid::Uuid;

/// The UUID with the most volumes, and then the most drives, that no other cluster has.
pub fn uuid_on_drives(drives: &[Drive], is_taken: impl Fn(Uuid) -> bool) -> Option<Uuid> {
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
        assert_eq!(uuid_on_drives(&drives, |_| false), Some(b));
        assert_eq!(uuid_on_drives(&drives, |it| it == b), Some(a));
        assert_eq!(uuid_on_drives(&drives[3..], |_| false), None);
    }
}
