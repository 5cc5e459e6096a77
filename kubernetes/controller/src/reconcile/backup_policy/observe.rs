//! The volumes that a policy serves, and its backups of each.

use std::sync::Arc;

use davit_policy::backup::{AttachedVolume, non_blank};
use davit_policy::{Cause, Reason};
use davit_resources::{BackupPolicy, ClaimRef, StorageBackup};
use kube::ResourceExt;

use crate::names;
use crate::runtime::is_deleted;
use crate::state::Context;
use crate::state::backups::attachment::{self, Attachment};

/// The label of the backups that a policy makes. It counts, verifies and prunes no others. The label
/// outlasts the policy's UID and status.
pub const POLICY_LABEL: &str = "storage.simplyblock.io/backup-policy";

pub struct ServedVolume {
    pub status: AttachedVolume,
    /// The name of the cluster that has the volume now.
    pub cluster: String,
    pub backups: Vec<Arc<StorageBackup>>,
}

/// Also returns why some claims that name the policy are not served.
pub fn volumes(context: &Context, policy: &BackupPolicy) -> (Vec<ServedVolume>, Option<Cause>) {
    let label = names::label_value(&policy.name_any());
    let mut backups = context.backups.filter(|it| {
        it.metadata.namespace == policy.metadata.namespace
            && it.labels().get(POLICY_LABEL) == Some(&label)
            && !is_deleted(it)
    });
    backups.sort_by_key(|it| it.name_any());
    let mut claims = attachment::claims_naming(context, policy);
    claims.sort_by_key(|it| (it.namespace(), it.name_any()));
    let (mut served, mut refused) = (Vec::new(), Vec::new());
    for claim in claims {
        let (pvc_namespace, pvc_name) = (claim.namespace().unwrap_or_default(), claim.name_any());
        let is_ours = |it: &Attachment| it.policy.as_ref().and_then(|it| it.uid()) == policy.uid();
        match (attachment::of(context, &claim).filter(is_ours)).map(|it| it.volume) {
            Some(Err(why)) => refused.push(format!("claim {pvc_namespace}/{pvc_name}: {why}")),
            Some(Ok((volume, cluster))) if let Some(uuid) = volume.uuid() => {
                let mut stored = policy.status.iter().flat_map(|it| &it.attached_lvols);
                let stored = stored.find(|it| it.lvol_id.parse() == Ok(uuid));
                let status = AttachedVolume {
                    pvc_name,
                    pvc_namespace,
                    lvol_id: uuid.to_string(),
                    ..stored.cloned().unwrap_or_default()
                };
                served.push(ServedVolume {
                    backups: (backups.iter().filter(|it| is_of(it, &status)).cloned()).collect(),
                    cluster: cluster.name_any(),
                    status,
                });
            }
            _ => {}
        }
    }
    let refused = davit_policy::some_of(refused.iter().map(String::as_str));
    let cause = refused.map(|it| Reason::PolicyAttachFailed.because(it));
    (served, cause)
}

/// Until a backup has found its volume, its claim tells.
fn is_of(backup: &StorageBackup, volume: &AttachedVolume) -> bool {
    let names_it = |it: &ClaimRef| {
        it.name.trim() == volume.pvc_name
            && non_blank(&it.namespace).or(backup.metadata.namespace.as_deref())
                == Some(&volume.pvc_namespace)
    };
    match backup.volume_uuid() {
        // A claim can choose its volume's UUID, and so take one that another namespace has used.
        Some(uuid) => {
            let namespace = (backup.status.as_ref()).and_then(|it| it.pvc_namespace.as_ref());
            uuid == volume.lvol_id && namespace == Some(&volume.pvc_namespace)
        }
        None => !backup.is_preexisting() && backup.spec.pvc_ref.as_ref().is_some_and(names_it),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn a_volume_of_another_namespace_does_not_get_the_backups_of_its_uuid() {
        let status = json!({"lvolID": "u", "pvcNamespace": "shop"});
        let backup = json!({"metadata": {}, "spec": {"clusterName": "c"}, "status": status});
        let backup: StorageBackup = from_value(backup).unwrap();
        for (namespace, is_its) in [("shop", true), ("blog", false)] {
            let volume = json!({"pvcName": "data", "pvcNamespace": namespace, "lvolID": "u"});
            assert_eq!(is_of(&backup, &from_value(volume).unwrap()), is_its);
        }
    }
}
