//! Which BackupPolicy serves a claim that names one.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_resources::{BackupPolicy, StorageCluster, Volume};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;

use crate::runtime::refers;
use crate::state::{Context, claims};

const ANNOTATIONS: [&str; 2] = ["simplyblock.io/backup-policy", "simplybk/backup-policy"];

pub struct Attachment {
    /// The policy that the claim means, if that exists.
    pub policy: Option<Arc<BackupPolicy>>,
    /// `Err` says why the claim is not served.
    pub volume: Result<(Arc<Volume>, Arc<StorageCluster>), String>,
}

pub fn policy_name(annotations: &BTreeMap<String, String>) -> Option<&str> {
    let values = ANNOTATIONS.iter().filter_map(|key| annotations.get(*key));
    values.map(|it| it.trim()).find(|it| !it.is_empty())
}

pub fn claims_naming(context: &Context, policy: &BackupPolicy) -> Vec<Arc<Claim>> {
    (context.claims).filter(|it| policy_name(it.annotations()) == policy.metadata.name.as_deref())
}

/// `None` if the claim names no policy, or is not bound yet.
pub fn of(context: &Context, claim: &Claim) -> Option<Attachment> {
    let (name, policies) = (policy_name(claim.annotations())?, &context.backup_policies);
    let volume = claims::volume(context, claim)?;
    // A Volume lies beside its cluster, and so does a policy.
    let policy = (volume.as_ref().ok()).and_then(|it| policies.beside(&**it, name));
    let policy = policy.or_else(|| policies.beside(claim, name));
    let volume = volume.and_then(|volume| {
        let Some(policy) = &policy else {
            let namespace = volume.namespace().unwrap_or_default();
            return Err(format!(
                "the namespace {namespace} has no BackupPolicy {name}"
            ));
        };
        let cluster = serving_cluster(context, policy, &volume)?;
        let namespace = claim.namespace().unwrap_or_default();
        let refusal = || format!("the policy's `allowedNamespaces` does not have {namespace}");
        (policy.allows(&namespace).then_some((volume, cluster))).ok_or_else(refusal)
    });
    Some(Attachment { policy, volume })
}

/// A volume that has failed over or migrated is backed up where it now is.
fn serving_cluster(
    context: &Context,
    policy: &BackupPolicy,
    volume: &Volume,
) -> Result<Arc<StorageCluster>, String> {
    let named = &policy.spec.cluster_name;
    match context.cluster_of_volume(volume) {
        Some(own) if refers(policy, named, &*own) => Ok(own),
        Some(own) if volume.spec.term > Some(0) => {
            let name = own.name_any();
            if own.metadata.namespace != policy.metadata.namespace {
                return Err(format!(
                    "its volume has moved to the cluster {name}, whose namespace needs a policy of this name"
                ));
            }
            let url = own.backup_url();
            (url.and(Ok(own)))
                .map_err(|it| format!("its volume has moved to {name}: {}", it.message))
        }
        _ => Err(format!("its volume is not in the cluster {named}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_present_annotation_beats_the_old_one() {
        let both: BTreeMap<_, _> =
            from_value(json!({ANNOTATIONS[0]: "a", ANNOTATIONS[1]: "b"})).unwrap();
        assert_eq!(policy_name(&both), Some("a"));
        assert_eq!(
            policy_name(&from_value(json!({ANNOTATIONS[1]: "b"})).unwrap()),
            Some("b")
        );
    }
}
