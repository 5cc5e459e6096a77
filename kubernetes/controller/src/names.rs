//! What things are called. Clusters that are running depend on every name here.

use davit_api::Name;
use davit_resources::{NAME_ON_AGENT, StorageNode, StorageNodeSet, StoragePool};
use k8s_openapi::api::core::v1::Node;
use kube::{Resource, ResourceExt};
use ring::digest::{Context, SHA256, digest};
use uuid::{Builder, Uuid};

/// Its Lease, its Service and its webhook's configuration.
pub const CONTROLLER: &str = "davit-controller";
pub const AUTHORITY_SECRET: &str = "davit-ca";
pub const AGENT_SECRET: &str = "simplyblock-storage-node-api-tls";
pub const AGENT_TLS_NAME: &str = "davit-agent";
pub const VAULT_SECRET: &str = "davit-vault";
pub const CSI_DRIVER: &str = "csi.simplyblock.io";

/// On the pods and DaemonSets that the controller makes. Its value is [`CONTROLLER`].
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
/// On StorageNodes.
pub const WORKER_LABEL: &str = "storage.simplyblock.io/worker";
/// On the StorageNodes that a set has made. Its value is the [`label_value`] of the set's name.
pub const OWNER_LABEL: &str = "storage.simplyblock.io/storagenodeset";
/// On workers. Its value is the [`label_value`] of the set's name.
pub const SET_LABEL: &str = "io.simplyblock.storagenodeset";
pub const SET_NAMESPACE_LABEL: &str = "davit.internal/set-namespace";

/// The value of the label `app` on the agents' pods.
pub const AGENT_APP: &str = "storage-node";
/// The label of the workers' PodDisruptionBudgets, with its value.
pub const BUDGET_LABEL: (&str, &str) = ("simplyblock.io/managed-by", "drain-coordinator");

/// An annotation: the [`fingerprint`] of what an object was made from, which the API server's
/// defaults do not change.
pub const MADE_FROM: &str = "davit.internal/made-from";
/// On a pod whose launcher has answered: the [`fingerprint`] of all that was last found to fit it.
pub const PREPARED_FOR: &str = "davit.internal/prepared-for";

const LONGEST_LABEL: usize = 63;
const LONGEST_ON_AGENT: usize = 63;
/// How many characters of a longer name are kept before its hash.
const KEPT_ON_AGENT: usize = 30;

/// The same parts always give the same UUID.
pub fn derive(parts: &[&str]) -> Uuid {
    let mut digest = Context::new(&SHA256);
    for part in parts {
        digest.update(part.as_bytes());
        digest.update(&[0]);
    }
    let bytes = digest.finish().as_ref().first_chunk().copied();
    Builder::from_random_bytes(bytes.unwrap_or_default()).into_uuid()
}

pub fn fingerprint(value: &serde_json::Value) -> String {
    let hash = digest(&SHA256, value.to_string().as_bytes());
    hex::encode(&hash.as_ref()[..8])
}

/// Six characters of base 36.
pub fn tag(parts: &[&str]) -> String {
    let number = derive(parts).as_u128();
    let digit = |place| char::from_digit((number / 36_u128.pow(place) % 36) as u32, 36);
    (0..6).filter_map(digit).collect()
}

/// Cuts a name that is too long, and keeps it apart from others that start alike.
pub fn fit(name: &str, longest: usize) -> String {
    if name.len() <= longest {
        return name.to_owned();
    }
    let start = &name[..name.floor_char_boundary(longest - 7)];
    format!("{}-{}", start.trim_end_matches(['.', '-']), tag(&[name]))
}

pub fn label_value(name: &str) -> String {
    fit(name, LONGEST_LABEL)
}

/// What its agent calls it.
pub fn agent_node(node: &StorageNode) -> Name {
    // An object's name has only characters that an agent's may have.
    (label_value(&node.name_any()).parse()).unwrap_or_else(|_| Name::literal("node"))
}

pub fn daemon_set_name(set: &StorageNodeSet) -> String {
    format!("simplyblock-storage-node-ds-{}", fit(&set.name_any(), 200))
}

pub fn pod_name(node: &StorageNode) -> String {
    format!("davit-node-{}", fit(&node.name_any(), 200))
}

/// That of the StorageNodeOps which empties a node that must go.
pub fn removal(node: &StorageNode) -> String {
    format!("{}-remove", fit(&node.name_any(), 240))
}

/// What agents call it.
pub fn agent_pool(pool: &StoragePool) -> Option<Name> {
    pool.status.as_ref()?.uuid.as_ref()?.parse().ok()
}

/// What agents call a volume or snapshot. It follows from the object's name alone, so an object
/// that is made again after Kubernetes was lost finds its data.
pub fn on_agent(object: &impl Resource) -> String {
    // A shortened name cannot be turned back, so an object that is rebuilt from a drive carries it.
    let given = object.annotations().get(NAME_ON_AGENT);
    if let Some(name) = given.filter(|it| is_shortened(it)) {
        return name.clone();
    }
    shorten(format!(
        "{}.{}",
        object.name_any(),
        object.namespace().unwrap_or_default()
    ))
}

/// No object's name has an underscore.
pub fn is_shortened(name: &str) -> bool {
    name.len() == LONGEST_ON_AGENT
        && name.find('_') == Some(KEPT_ON_AGENT)
        && name.parse::<Name>().is_ok()
}

fn shorten(name: String) -> String {
    if name.len() <= LONGEST_ON_AGENT {
        return name;
    }
    let hash = digest(&SHA256, name.as_bytes());
    let digits = hex::encode(&hash.as_ref()[..16]);
    let start: String = name.chars().take(KEPT_ON_AGENT).collect();
    format!("{start}_{digits}")
}

pub fn pool_uuid(cluster_uuid: &str, pool: &StoragePool) -> Uuid {
    derive(&[cluster_uuid, &pool.name_any()])
}

pub fn host_nqn(worker: &Node) -> String {
    davit_resources::host_nqn(&worker.uid().unwrap_or_default())
}

pub fn storage_class(pool: &StoragePool) -> String {
    fit(&format!("simplyblock-{}", pool_path(pool).join("-")), 253)
}

/// On the workers that may use the pool.
pub fn pool_label(pool: &StoragePool) -> String {
    let name = label_value(&format!("pool.{}", pool_path(pool).join(".")));
    format!("simplyblock.io/{name}")
}

/// Its namespace, its cluster and its own name.
pub fn pool_path(pool: &StoragePool) -> [String; 3] {
    let namespace = pool.namespace().unwrap_or_default();
    [namespace, pool.spec.cluster_name.clone(), pool.name_any()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_as_they_are_on_released_drives() {
        assert_eq!(shorten("v1.davit".to_owned()), "v1.davit");
        let long = shorten(format!("{}.davit", "a".repeat(60)));
        assert_eq!(
            long,
            format!("{}_1d1c2fff29fdff264a31dd89f1569ea6", "a".repeat(30))
        );
        assert!(long.parse::<Name>().is_ok() && is_shortened(&long));
    }

    #[test]
    fn derived_names_never_change() {
        assert_eq!(
            derive(&["a", "b"]).to_string(),
            "8fb20ef6-3ced-4145-bc2e-983ffe597d1d"
        );
        assert_eq!(tag(&["a", "b"]), "hfvwit");
        assert_ne!(derive(&["a", "b"]), derive(&["ab", ""]));
    }

    #[test]
    fn long_names_fit_a_label_and_stay_apart() {
        let [one, two] = ["1", "2"].map(|end| label_value(&("a.".repeat(40) + end)));
        assert!(
            one != two && one.len() <= 63 && !one.contains(".-"),
            "{one}"
        );
    }
}
