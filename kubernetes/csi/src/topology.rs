//! Where a worker is, and from where a volume can be used.

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use tonic::{Result, Status};

use crate::Map;
use crate::parameters::Parameters;
use crate::wire::TopologyRequirement;

const ZONE: &str = "topology.kubernetes.io/zone";
const REGION: &str = "topology.kubernetes.io/region";
const HOSTNAME: &str = "topology.simplyblock.io/hostname";
const PREFIXES: [&str; 2] = ["simplyblock.io/pool.", "simplyblock.io/storage-node-uuid."];
const MAX_LABEL_LENGTH: usize = 63;

pub fn of_worker(worker: &Node) -> Map {
    let mut segments = worker.labels().clone();
    segments.retain(|key, _| {
        key == ZONE || key == REGION || PREFIXES.iter().any(|it| key.starts_with(it))
    });
    if segments.is_empty() {
        let name: String = worker.name_any().chars().take(MAX_LABEL_LENGTH).collect();
        let name = name.trim_end_matches(['-', '.']);
        segments.insert(HOSTNAME.to_owned(), name.to_owned());
    }
    segments
}

/// The cluster for a new volume, and the labels that a worker needs to use it.
pub fn select_cluster(class: Parameters, wanted: &TopologyRequirement) -> Result<(String, Map)> {
    let allowed = class
        .text("dhchap_node_label")
        .map(|label| (label.to_owned(), "allowed".to_owned()));
    let mut segments = Map::from_iter(allowed);
    if let Some(cluster) = class.text("cluster_id") {
        return Ok((cluster.to_owned(), segments));
    }
    let mut maps = Vec::new();
    for (parameter, label) in [("zone_cluster_map", ZONE), ("region_cluster_map", REGION)] {
        let clusters = class
            .text(parameter)
            .map(serde_json::from_str::<Map>)
            .transpose();
        let clusters = clusters.map_err(|error| {
            Status::invalid_argument(format!("{parameter} must be a JSON object: {error}"))
        })?;
        maps.extend(clusters.map(|clusters| (label, clusters)));
    }
    if maps.is_empty() {
        return Err(Status::invalid_argument(
            "cluster_id, zone_cluster_map or region_cluster_map is required",
        ));
    }
    for topology in wanted.preferred.iter().chain(&wanted.requisite) {
        for (label, clusters) in &maps {
            let place = topology.segments.get(*label);
            if let Some((place, cluster)) = place.and_then(|it| clusters.get_key_value(it)) {
                segments.insert((*label).to_owned(), place.clone());
                return Ok((cluster.trim().to_owned(), segments));
            }
        }
    }
    Err(Status::resource_exhausted(
        "the class names no cluster for this zone or region",
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::wire::Topology;

    #[test]
    fn a_worker_without_a_place_is_known_by_its_name() {
        let segments = |labels| {
            json!(of_worker(
                &from_value(json!({"metadata": {"name": "w1", "labels": labels}})).unwrap()
            ))
        };
        assert_eq!(segments(json!({"other": "x"})), json!({HOSTNAME: "w1"}));
        let placed = json!({ZONE: "a", "simplyblock.io/pool.davit.local.gold": "allowed"});
        assert_eq!(segments(placed.clone()), placed);
    }

    #[test]
    fn the_preferred_place_picks_the_cluster_and_its_zone_beats_its_region() {
        let class =
            json!({"zone_cluster_map": r#"{"a": "1"}"#, "region_cluster_map": r#"{"north": "2"}"#});
        let class: Map = from_value(class).unwrap();
        let select_cluster = |zone, region| {
            let segments = from_value(json!({ZONE: zone, REGION: region})).unwrap();
            let wanted = TopologyRequirement {
                preferred: vec![Topology { segments }],
                requisite: Vec::new(),
            };
            json!(select_cluster(Parameters(&class), &wanted).ok())
        };
        assert_eq!(select_cluster("a", "north"), json!(["1", {ZONE: "a"}]));
        assert_eq!(
            select_cluster("b", "north"),
            json!(["2", {REGION: "north"}])
        );
        assert_eq!(select_cluster("b", "south"), json!(null));
    }
}
