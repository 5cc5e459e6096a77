//! The Volume, the PersistentVolume and the claim that a restore creates.

use std::collections::BTreeMap;

use davit_policy::backup::{non_blank, volume_size};
use davit_resources::{
    BackupRestore, Bytes, CLAIMED, ClassParameters, Content, Placement, StorageBackupStatus,
    StoragePool, Volume, VolumeQos, VolumeSpec, VolumeThroughput,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::json;

use crate::names::{self, CSI_DRIVER};
use crate::runtime::origin;

/// The prefix of the class parameters that are Kubernetes' own.
const RESERVED: &str = "csi.storage.k8s.io/";
const MB: i64 = 1_000_000;

pub fn volume_name(restore: &BackupRestore, cluster_namespace: &str) -> String {
    let (uid, namespace) = (origin::uid(restore), restore.namespace());
    match namespace.unwrap_or_default() {
        own if own == cluster_namespace => format!("restore-{uid}"),
        // Its owner can write any origin, and must not reach another namespace's volume by that.
        own => format!("restore-{}", names::derive(&[&own, &uid])),
    }
}

pub fn claim_name(restore: &BackupRestore) -> String {
    let given = restore.spec.pvc_template.metadata.as_ref();
    let implied = || names::fit(&format!("{}-restored", restore.name_any()), 253);
    (given.and_then(|it| non_blank(&it.name))).map_or_else(implied, Into::into)
}

/// `Err` says what is wrong with the restore's spec.
pub fn volume(
    restore: &BackupRestore,
    source: &StorageBackupStatus,
    pool: &StoragePool,
) -> Result<Volume, String> {
    let claim = &restore.spec.pvc_template.spec;
    if claim.data_source.is_some() || claim.data_source_ref.is_some() || claim.selector.is_some() {
        return Err("the claim can have no `dataSource` or `selector`".to_owned());
    }
    let request = (claim.resources.as_ref()).and_then(|it| it.requests.as_ref()?.get("storage"));
    let backup_size = source.size.unwrap_or(0).unsigned_abs();
    let size = volume_size(request.map(|it| &*it.0), backup_size)?;
    let class = &pool.spec.storage_class_parameters;
    if class.encryption && source.encryption != Some(true) {
        let name = pool.name_any();
        return Err(format!(
            "the pool {name} promises encryption, and the backup has none"
        ));
    }
    let node = non_blank(&restore.spec.target_node).map(str::parse);
    let placement = Placement {
        // Once the claim is bound, only its own annotation keeps the volume pinned.
        node: (node.transpose()).map_err(|_| "`targetNode` must be the UUID of a storage node")?,
        preferred_node: source.node_id.as_ref().and_then(|it| it.parse().ok()),
        preferred_host: None,
    };
    let template = restore.spec.pvc_template.metadata.clone();
    let name = volume_name(restore, &pool.namespace().unwrap_or_default());
    let spec = VolumeSpec {
        pool: pool.name_any(),
        size: size.into(),
        qos: qos(class, &template.unwrap_or_default().annotations),
        restore: Some(restore.name_any()),
        uuid: Some(names::derive(&[&name])),
        placement: Some(placement),
        content: Some(Content::Used),
        ..VolumeSpec::default()
    };
    let mut volume = Volume::new(&name, spec);
    volume.metadata.namespace = pool.namespace();
    volume.metadata.finalizers = Some(vec![CLAIMED.to_owned()]);
    Ok(volume)
}

/// The limits that the CSI driver would give the claim's volume. An annotation can only lower one.
fn qos(class: &ClassParameters, annotations: &BTreeMap<String, String>) -> Option<VolumeQos> {
    let limit = |name: &str, of_class: &String| {
        let given = annotations.get(&format!("simplyblock.io/qos-{name}"));
        let numbers = given.into_iter().chain([of_class]);
        let limits = numbers.filter_map(|it| it.trim().parse::<u32>().ok());
        limits.filter(|it| *it > 0).min().map(i64::from)
    };
    let rate = |name, of_class| limit(name, of_class).map(|it| Bytes::Number(it * MB));
    let throughput = VolumeThroughput {
        read: rate("r-mbps", &class.qos_r_mbytes),
        write: rate("w-mbps", &class.qos_w_mbytes),
        read_write: rate("rw-mbps", &class.qos_rw_mbytes),
    };
    let qos = VolumeQos {
        iops: limit("rw-iops", &class.qos_rw_iops),
        throughput: Some(throughput).filter(|it| *it != VolumeThroughput::default()),
    };
    Some(qos).filter(|it| *it != VolumeQos::default())
}

/// `mode` is the volume mode of the claim that was backed up.
pub fn claim(
    restore: &BackupRestore,
    class: &StorageClass,
    mode: Option<String>,
    namespace: &str,
    volume_name: &str,
) -> Claim {
    let template = restore.spec.pvc_template.clone();
    let (given, mut spec) = (template.metadata.unwrap_or_default(), template.spec);
    spec.storage_class_name = Some(class.name_any());
    spec.volume_name = Some(volume_name.to_owned());
    spec.volume_mode = spec.volume_mode.or(mode);
    let modes = spec.access_modes.filter(|it| !it.is_empty());
    spec.access_modes = modes.or(Some(vec!["ReadWriteOnce".to_owned()]));
    Claim {
        metadata: ObjectMeta {
            name: Some(claim_name(restore)),
            namespace: Some(namespace.to_owned()),
            labels: Some(given.labels),
            annotations: Some(given.annotations),
            ..ObjectMeta::default()
        },
        spec: Some(spec),
        status: None,
    }
}

/// As the provisioner would make it from the class, so that it is deleted and grown like any other.
pub fn persistent_volume(
    claim: &Claim,
    class: &StorageClass,
    volume: &Volume,
    fs_type: Option<&str>,
) -> Result<PersistentVolume, serde_json::Error> {
    let spec = claim.spec.clone().unwrap_or_default();
    let status = volume.status.clone().unwrap_or_default();
    // A volume's size is a whole number of MiB.
    let capacity = format!("{}Mi", status.size.unwrap_or_default() >> 20);
    let mut attributes = class.parameters.clone().unwrap_or_default();
    let affinity = attributes.get("dhchap_node_label").map(|key| {
        let allowed = json!({"key": key, "operator": "In", "values": ["allowed"]});
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [allowed]}]}})
    });
    attributes.retain(|key, _| !key.starts_with(RESERVED));
    let is_block = spec.volume_mode.as_deref() == Some("Block");
    serde_json::from_value(json!({
        "metadata": {
            "name": volume.name_any(),
            "annotations": {"pv.kubernetes.io/provisioned-by": CSI_DRIVER},
        },
        "spec": {
            "accessModes": spec.access_modes,
            "capacity": {"storage": capacity},
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any()},
            "csi": {
                "driver": CSI_DRIVER,
                "volumeHandle": status.handle,
                "fsType": fs_type.filter(|_| !is_block),
                "volumeAttributes": attributes,
            },
            "nodeAffinity": affinity,
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": class.name_any(),
            "volumeAttributesClassName": spec.volume_attributes_class_name,
            "volumeMode": spec.volume_mode,
        },
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value};

    use super::*;

    fn restore(claim: Value) -> BackupRestore {
        let spec = json!({"clusterName": "c", "backupRef": {"name": "b"}, "pvcTemplate": claim});
        from_value(json!({"metadata": {"name": "r", "namespace": "n", "uid": "1"}, "spec": spec}))
            .unwrap()
    }

    #[test]
    fn a_restore_in_another_namespace_cannot_name_the_volume_of_one_beside_the_cluster() {
        let restore = restore(json!({"spec": {}}));
        assert_eq!(volume_name(&restore, "n"), "restore-1");
        assert_ne!(volume_name(&restore, "storage"), "restore-1");
    }

    #[test]
    fn a_restored_claim_has_its_pools_class_and_limits_and_the_backups_file_system() {
        let class = from_value(
            json!({"metadata": {"name": "gold"}, "provisioner": "", "parameters": {
                "csi.storage.k8s.io/fstype": "xfs", "dhchap_node_label": "in-pool",
            }}),
        )
        .unwrap();
        let template =
            json!({"metadata": {"labels": {"a": "b"}}, "spec": {"storageClassName": "other"}});
        let claim = claim(&restore(template), &class, None, "n", "v");
        assert_eq!(json!(claim)["metadata"]["name"], "r-restored");
        assert_eq!(json!(claim)["metadata"]["labels"]["a"], "b");
        assert_eq!(
            json!(claim.spec),
            json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "gold", "volumeName": "v"})
        );
        let mut volume = Volume::new("restore-1", Default::default());
        volume.status = from_value(json!({"handle": "h", "size": 1 << 30})).unwrap();
        let pv = json!(
            persistent_volume(&claim, &class, &volume, Some("ext4"))
                .unwrap()
                .spec
        );
        assert_eq!(
            pv["csi"],
            json!({
                "driver": CSI_DRIVER, "volumeHandle": "h", "fsType": "ext4",
                "volumeAttributes": {"dhchap_node_label": "in-pool"},
            })
        );
        assert!(pv["nodeAffinity"].to_string().contains("in-pool"));

        let limits = from_value(json!({"qosRwIops": "500", "qosRMbytes": "2"})).unwrap();
        let annotations = from_value(
            json!({"simplyblock.io/qos-rw-iops": "900", "simplyblock.io/qos-r-mbps": "1"}),
        )
        .unwrap();
        assert_eq!(
            json!(qos(&limits, &annotations)),
            json!({"iops": 500, "throughput": {"read": 1_000_000}})
        );
    }

    fn volume_for(storage: &str, node: &str, encrypts: bool) -> Result<Volume, String> {
        let claim = json!({"spec": {"resources": {"requests": {"storage": storage}}}});
        let restore = json!({"clusterName": "c", "backupRef": {"name": "b"}, "targetNode": node, "pvcTemplate": claim});
        let pool = json!({"clusterName": "c", "storageClassParameters": {"encryption": encrypts}});
        volume(
            &BackupRestore::new("r", from_value(restore).unwrap()),
            &from_value(json!({"size": 2 << 20, "encryption": false})).unwrap(),
            &StoragePool::new("p", from_value(pool).unwrap()),
        )
    }

    #[test]
    fn a_restored_volume_counts_as_used_and_is_never_less_than_was_asked_for() {
        assert_eq!(
            volume_for("2Mi", "", false).unwrap().content(),
            Content::Used
        );
        assert!(
            volume_for("1Mi", "", false)
                .unwrap_err()
                .contains("at least")
        );
        assert!(
            volume_for("2Mi", "host1", false)
                .unwrap_err()
                .contains("targetNode")
        );
        assert!(
            volume_for("2Mi", "", true)
                .unwrap_err()
                .contains("encryption")
        );
    }
}
