//! Between claims and volumes: the volume of a claim, and the claim of a restored volume.

use std::collections::BTreeMap;
use std::sync::Arc;

use davit_api::Size;
use davit_resources::{
    BackupRestore, Bytes, ClassParameters, StorageCluster, Volume, VolumeQos, VolumeThroughput,
};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};

use super::store::filled;
use crate::names::{self, CSI_DRIVER};
use crate::reconcile::volumes::binding;
use crate::runtime::origin;
use crate::state::Context;

/// Of the parameters of a class that are Kubernetes' own.
const RESERVED: &str = "csi.storage.k8s.io/";
const MB: i64 = 1_000_000;

type Bound = (Arc<PersistentVolume>, Arc<Volume>);

/// `None` while it is not bound.
pub fn volume_of(
    context: &Context,
    claim: &Claim,
    cluster: &StorageCluster,
) -> Result<Option<Bound>, String> {
    let Some((pv, volume)) = bound_volume(context, claim)? else {
        return Ok(None);
    };
    match context.cluster_of_volume(&volume) {
        Some(its) if its.uid() == cluster.uid() => Ok(Some((pv, volume))),
        _ => Err(format!(
            "its volume is not in the cluster {}",
            cluster.name_any()
        )),
    }
}

/// In whichever cluster.
pub fn bound_volume(context: &Context, claim: &Claim) -> Result<Option<Bound>, String> {
    let pv = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref());
    let pv = pv.and_then(|name| context.persistent_volumes.get("", name));
    // Anyone can name a PersistentVolume in a claim. Only the other direction shows a binding.
    let Some(pv) = pv.filter(|pv| {
        let bound = pv.spec.as_ref().and_then(|it| it.claim_ref.as_ref());
        bound.is_some_and(|it| it.uid == claim.metadata.uid)
    }) else {
        return Ok(None);
    };
    let volume = binding::primary_of(context, &pv)?;
    Ok(Some((pv, volume)))
}

/// That of its Volume and its PersistentVolume. `home` is the namespace of its cluster.
pub fn volume_name(restore: &BackupRestore, home: &str) -> String {
    let (uid, namespace) = (
        origin::uid(restore),
        restore.namespace().unwrap_or_default(),
    );
    match namespace == home {
        true => format!("restore-{uid}"),
        // Its owner can write any origin, and must not reach another namespace's volume by that.
        false => format!("restore-{}", names::derive(&[&namespace, &uid])),
    }
}

pub fn name(restore: &BackupRestore) -> String {
    let given = restore.spec.pvc_template.metadata.as_ref();
    let implied = || names::fit(&format!("{}-restored", restore.name_any()), 253);
    given
        .and_then(|it| filled(&it.name))
        .map_or_else(implied, Into::into)
}

/// What the template asks for, in bytes.
pub fn request(restore: &BackupRestore) -> Result<u64, String> {
    let spec = &restore.spec.pvc_template.spec;
    if spec.data_source.is_some() || spec.data_source_ref.is_some() || spec.selector.is_some() {
        return Err("the claim can have no `dataSource` or `selector`".to_owned());
    }
    let storage = spec
        .resources
        .as_ref()
        .and_then(|it| it.requests.as_ref()?.get("storage"));
    let text = &storage
        .ok_or("the claim needs `resources.requests.storage`")?
        .0;
    // To Kubernetes `m` is a thousandth, as in `1288490188800m` for 1.2Gi.
    let thousandths = text.strip_suffix('m').and_then(|it| it.parse::<u64>().ok());
    match thousandths {
        Some(count) => Ok(count.div_ceil(1000)),
        None => (text.parse().map(|Size(it)| it)).map_err(|error| format!("`storage`: {error}")),
    }
}

/// The limits that the CSI driver would give the claim's volume. An annotation can only lower one.
pub fn qos(class: &ClassParameters, annotations: &BTreeMap<String, String>) -> Option<VolumeQos> {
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

/// Without its namespace and volume. `mode` is that of the claim that was backed up.
pub fn draft(restore: &BackupRestore, class: &StorageClass, mode: Option<String>) -> Claim {
    let template = restore.spec.pvc_template.clone();
    let (given, mut spec) = (template.metadata.unwrap_or_default(), template.spec);
    spec.storage_class_name = Some(class.name_any());
    spec.volume_mode = spec.volume_mode.or(mode);
    let modes = spec.access_modes.filter(|it| !it.is_empty());
    spec.access_modes = modes.or(Some(vec!["ReadWriteOnce".to_owned()]));
    Claim {
        metadata: ObjectMeta {
            name: Some(name(restore)),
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
    let (wish, made) = (
        claim.spec.clone().unwrap_or_default(),
        volume.status.clone().unwrap_or_default(),
    );
    let mut attributes = class.parameters.clone().unwrap_or_default();
    let affinity = attributes.get("dhchap_node_label").map(|key| {
        let allowed = json!({"key": key, "operator": "In", "values": ["allowed"]});
        json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [allowed]}]}})
    });
    attributes.retain(|key, _| !key.starts_with(RESERVED));
    let is_block = wish.volume_mode.as_deref() == Some("Block");
    let pv: Value = json!({
        "metadata": {
            "name": volume.name_any(),
            "annotations": {"pv.kubernetes.io/provisioned-by": CSI_DRIVER},
        },
        "spec": {
            "accessModes": wish.access_modes,
            "capacity": {"storage": quantity(made.size.unwrap_or_default())},
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any()},
            "csi": {
                "driver": CSI_DRIVER,
                "volumeHandle": made.handle,
                "fsType": fs_type.filter(|_| !is_block),
                "volumeAttributes": attributes,
            },
            "nodeAffinity": affinity,
            "persistentVolumeReclaimPolicy": "Delete",
            "storageClassName": class.name_any(),
            "volumeAttributesClassName": wish.volume_attributes_class_name,
            "volumeMode": wish.volume_mode,
        },
    });
    serde_json::from_value(pv)
}

/// A volume's size is a whole number of MiB.
fn quantity(bytes: u64) -> String {
    format!("{}Mi", bytes >> 20)
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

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
    fn a_request_is_read_as_kubernetes_reads_it() {
        let bytes =
            |it: Value| request(&restore(json!({"spec": {"resources": {"requests": it}}}))).ok();
        assert_eq!(bytes(json!({"storage": "2Gi"})), Some(2 << 30));
        assert_eq!(bytes(json!({"storage": "5M"})), Some(5_000_000));
        assert_eq!(bytes(json!({"storage": "1500m"})), Some(2));
        assert_eq!(bytes(json!({})), None);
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
        let claim = draft(&restore(template), &class, None);
        assert_eq!(json!(claim)["metadata"]["name"], "r-restored");
        assert_eq!(json!(claim)["metadata"]["labels"]["a"], "b");
        assert_eq!(
            json!(claim.spec),
            json!({"accessModes": ["ReadWriteOnce"], "storageClassName": "gold"})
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
}
