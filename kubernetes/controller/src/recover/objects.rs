//! The objects for what a cluster's agents hold: from their notes, or else from the drives alone.
//! Nothing here looks beyond its arguments.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use davit_api::witness::Note;
use davit_api::{self as api};
use davit_resources::{
    CLAIMED, HANDLE, Handle, NAME_ON_AGENT, Snapshot, SnapshotSpec, Volume, VolumeQos, VolumeSpec,
    VolumeThroughput,
};
use k8s_openapi::api::core::v1::{
    CSIPersistentVolumeSource, PersistentVolume, PersistentVolumeSpec,
};
use k8s_openapi::api::storage::v1::StorageClass;
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::actions::manifests;
use crate::names::{self, CSI_DRIVER};
use crate::state::binding;

#[derive(Default)]
pub struct Inventory {
    pub cluster: Uuid,
    pub namespace: String,
    pub pools: Vec<Pool>,
    pub volumes: BTreeMap<Uuid, api::Volume>,
    pub snapshots: BTreeMap<Uuid, api::Snapshot>,
    pub notes: BTreeMap<Uuid, Note>,
}

pub struct Pool {
    pub name: String,
    pub uuid: String,
    pub class: StorageClass,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("no StoragePool has the UUID {0}; apply its pool under the old name")]
pub struct UnknownPool(String);

type Objects = (Volume, Option<PersistentVolume>);

impl Inventory {
    pub fn volumes(&self) -> impl Iterator<Item = (Uuid, Result<Objects, UnknownPool>)> {
        let uuids = BTreeSet::from_iter(self.volumes.keys().chain(self.notes.keys()).copied());
        uuids.into_iter().filter_map(|uuid| {
            let noted = self.noted::<Volume>(uuid).map(Ok);
            let volume = noted.or_else(|| self.volume_on_drive(self.volumes.get(&uuid)?))?;
            let with_pv = |volume| {
                let pv = self.persistent_volume(uuid, &volume);
                (volume, pv)
            };
            Some((uuid, volume.map(with_pv)))
        })
    }

    pub fn snapshots(&self) -> impl Iterator<Item = (Uuid, Snapshot)> {
        let uuids = BTreeSet::from_iter(self.snapshots.keys().chain(self.notes.keys()).copied());
        uuids.into_iter().filter_map(|uuid| {
            let on_drive = || self.snapshot_on_drive(self.snapshots.get(&uuid)?);
            Some((uuid, self.noted(uuid).or_else(on_drive)?))
        })
    }

    /// A host is trusted only with the objects of its own cluster.
    fn noted<K: Resource<DynamicType = ()> + DeserializeOwned>(&self, uuid: Uuid) -> Option<K> {
        let mut all = self.notes.get(&uuid)?.manifests.iter();
        let found = all.find(|it| it["kind"] == *K::kind(&()))?;
        let object: K = serde_json::from_value(found.clone()).ok()?;
        let namespace = object.namespace();
        namespace
            .is_none_or(|it| it == self.namespace)
            .then_some(object)
    }

    /// Nothing for a volume that no Volume has made, such as one that is being received.
    fn volume_on_drive(&self, found: &api::Volume) -> Option<Result<Volume, UnknownPool>> {
        let mut metadata = self.metadata(&found.name, found.uuid, found.pool.clone())?;
        let wanted = found.pool.clone()?;
        let named = self.pools.iter().find(|it| it.uuid == wanted);
        // Drives of release 0.1.0 do not name their cluster, so their pools' UUIDs may be lost.
        let Some(pool) = named.or(self.pools.first().filter(|_| self.pools.len() == 1)) else {
            return Some(Err(UnknownPool(wanted)));
        };
        let is_claimed = found.name.starts_with("pvc-");
        metadata.finalizers = is_claimed.then(|| vec![CLAIMED.to_owned()]);
        let rate = |api::Size(rate)| (rate > 0).then(|| rate.into());
        let qos = VolumeQos {
            iops: found.qos.iops.try_into().ok(),
            throughput: Some(VolumeThroughput {
                read: rate(found.qos.throughput.read),
                write: rate(found.qos.throughput.write),
                read_write: rate(found.qos.throughput.read_write),
            }),
        };
        let spec = VolumeSpec {
            pool: pool.name.clone(),
            size: found.size.into(),
            allowed_hosts: if is_claimed {
                Vec::new()
            } else {
                found.allowed_hosts.clone()
            },
            qos: (found.qos != Default::default()).then_some(qos),
            standby: found.replica.standby.then_some(true),
            spare_ids: found.replica.spare_ids.then_some(true),
            ..VolumeSpec::default()
        };
        let status = None;
        Some(Ok(Volume {
            metadata,
            spec,
            status,
        }))
    }

    /// A mirror's legs know a snapshot only by its UUID.
    fn snapshot_on_drive(&self, found: &api::Snapshot) -> Option<Snapshot> {
        let of_volume = self.metadata(&found.volume, found.volume_uuid, None)?;
        let pool = self
            .volumes
            .get(&found.volume_uuid)
            .and_then(|it| it.pool.clone());
        let unnamed = format!("recovered-{}.{}", found.uuid, self.namespace);
        let has_name = found.name.ends_with(&format!(".{}", self.namespace));
        let name = if has_name { &found.name } else { &unnamed };
        Some(Snapshot {
            metadata: self.metadata(name, found.uuid, pool)?,
            spec: SnapshotSpec {
                volume: of_volume.name?,
            },
            status: None,
        })
    }

    fn metadata(&self, on_agent: &str, id: Uuid, pool: Option<String>) -> Option<ObjectMeta> {
        let cluster = self.cluster;
        let handle = Handle { cluster, pool, id };
        let mut annotations = BTreeMap::from([(HANDLE.to_owned(), handle.to_string())]);
        let name = if names::is_shortened(on_agent) {
            annotations.insert(NAME_ON_AGENT.to_owned(), on_agent.to_owned());
            format!("recovered-{id}")
        } else {
            on_agent
                .strip_suffix(&format!(".{}", self.namespace))?
                .to_owned()
        };
        Some(ObjectMeta {
            name: Some(name),
            namespace: Some(self.namespace.clone()),
            annotations: Some(annotations),
            ..ObjectMeta::default()
        })
    }

    fn persistent_volume(&self, uuid: Uuid, volume: &Volume) -> Option<PersistentVolume> {
        // Any other source would let a host have its say over the others' files.
        let is_its = |pv: &PersistentVolume| binding::uuid_in(pv) == Some(uuid);
        let is_claimed = volume.is_claimed() && !volume.is_standby();
        let unreserved = || self.unreserved(volume).filter(|_| is_claimed);
        self.noted(uuid).filter(is_its).or_else(unreserved)
    }

    /// Its claim is not known. Its class does not exist, so no claim gets its data by chance.
    fn unreserved(&self, volume: &Volume) -> Option<PersistentVolume> {
        let pool = self.pools.iter().find(|it| it.name == volume.spec.pool)?;
        let mut attributes = pool.class.parameters.clone().unwrap_or_default();
        let fs_type = attributes.get("csi.storage.k8s.io/fstype").cloned();
        attributes.retain(|key, _| !key.starts_with("csi.storage.k8s.io/"));
        let size = Quantity(volume.spec.size.parse().ok()?.0.to_string());
        let spec = PersistentVolumeSpec {
            access_modes: Some(vec!["ReadWriteOnce".to_owned()]),
            capacity: Some([("storage".to_owned(), size)].into()),
            persistent_volume_reclaim_policy: Some("Retain".to_owned()),
            storage_class_name: Some("davit-recovered".to_owned()),
            csi: Some(CSIPersistentVolumeSource {
                driver: CSI_DRIVER.to_owned(),
                volume_handle: volume.annotations().get(HANDLE)?.clone(),
                fs_type,
                volume_attributes: Some(attributes),
                ..CSIPersistentVolumeSource::default()
            }),
            ..PersistentVolumeSpec::default()
        };
        Some(PersistentVolume {
            metadata: ObjectMeta {
                name: Some(volume.name_any()),
                ..ObjectMeta::default()
            },
            spec: Some(spec),
            status: None,
        })
    }
}

/// The witnesses may have missed that a claim was deleted. One of the same name came later.
pub fn reserve_each_claim_once(mut all: Vec<&mut PersistentVolume>) {
    all.sort_by_key(|it| Reverse(it.creation_timestamp()));
    let mut claims = BTreeSet::new();
    for pv in all {
        let claim = pv.spec.as_ref().and_then(|it| it.claim_ref.clone());
        if claim.is_some_and(|it| it.uid.is_none() && !claims.insert((it.namespace, it.name))) {
            manifests::release(pv);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn of_two_volumes_for_one_claim_the_older_is_released_and_retained() {
        let [mut old, mut new] = ["2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"].map(|time| {
            let claim = json!({"namespace": "app", "name": "data"});
            let spec = json!({"claimRef": claim, "persistentVolumeReclaimPolicy": "Delete"});
            let pv = json!({"metadata": {"creationTimestamp": time}, "spec": spec});
            serde_json::from_value::<PersistentVolume>(pv).unwrap()
        });
        let before = new.clone();
        reserve_each_claim_once(vec![&mut old, &mut new]);
        assert_eq!(new, before);
        let spec = old.spec.unwrap();
        assert!(spec.claim_ref.unwrap().uid.is_some());
        assert_eq!(spec.persistent_volume_reclaim_policy.unwrap(), "Retain");
    }

    #[test]
    fn a_note_brings_back_only_its_own_volume_in_its_own_namespace() {
        let uuid = Uuid::from_u128(7);
        let recovered = |namespace: &str, source: serde_json::Value| {
            let manifests = json!([
                {"kind": "Volume", "metadata": {"name": "v", "namespace": namespace}, "spec": {"pool": "p", "size": "1Mi"}},
                {"kind": "PersistentVolume", "metadata": {"name": "pv"}, "spec": source},
            ]);
            let note = json!({"name": "v.davit", "hosts": {}, "manifests": manifests});
            let inventory = Inventory {
                namespace: "davit".to_owned(),
                notes: [(uuid, serde_json::from_value(note).unwrap())].into(),
                ..Inventory::default()
            };
            let found = inventory.volumes().next();
            found.map(|(_, objects)| objects.unwrap().1.is_some())
        };
        let csi = |id: Uuid| json!({"csi": {"driver": CSI_DRIVER, "volumeHandle": format!("{uuid}:{id}")}});
        assert_eq!(recovered("davit", csi(uuid)), Some(true));
        assert_eq!(recovered("davit", csi(Uuid::max())), Some(false));
        assert_eq!(
            recovered("davit", json!({"hostPath": {"path": "/"}})),
            Some(false)
        );
        assert_eq!(recovered("other", csi(uuid)), None);
    }
}
