//! The objects that stand for a volume or snapshot, as they would be made again after a loss.

use davit_resources::{
    CLAIMED, GIVE_UP_LEG, HANDLE, KEEP_LEG, REPLACE_SECRET, Snapshot, Volume, VolumeSpec,
    VolumeStatus,
};
use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::runtime::is_deleted;
use crate::state::{Context, binding};

/// Of an object's labels, and of its annotations, so that a note fits into a request.
const MOST_BYTES: usize = 8 << 10;

pub fn of_volume(context: &Context, volume: &Volume, status: &VolumeStatus) -> Vec<Value> {
    let manifest = Volume {
        metadata: portable(&volume.metadata),
        // Workers have other NQNs in another cluster, and the drive tells the rest.
        spec: VolumeSpec {
            attachments: Default::default(),
            secret_id: None,
            secret_requests: Default::default(),
            content: None,
            from: None,
            restore: None,
            ..volume.spec.clone()
        },
        status: None,
    };
    let bound = (status.uuid).and_then(|it| binding::pv_of(context, volume, it));
    let bound = bound.map(|it| json!(reserved_for_its_claim(&it)));
    [json!(manifest)].into_iter().chain(bound).collect()
}

pub fn of_snapshot(snapshot: &Snapshot) -> Vec<Value> {
    vec![json!(Snapshot {
        metadata: portable(&snapshot.metadata),
        spec: snapshot.spec.clone(),
        status: None,
    })]
}

/// `claim` is `NAMESPACE/NAME`.
pub fn is_kept_for(pv: &PersistentVolume, claim: &str) -> bool {
    let named = pv.spec.as_ref().and_then(|it| it.claim_ref.as_ref());
    let named = named.and_then(|it| it.namespace.as_deref().zip(it.name.as_deref()));
    named == claim.split_once('/') && !is_released(pv)
}

/// Whether it or its claim has been deleted. A later claim of that name has no right to it.
fn is_released(pv: &PersistentVolume) -> bool {
    let phase = pv.status.as_ref().and_then(|it| it.phase.as_deref());
    is_deleted(pv) || matches!(phase, Some("Released" | "Failed"))
}

/// The claim that is made again has another UID.
fn reserved_for_its_claim(pv: &PersistentVolume) -> PersistentVolume {
    let mut spec = pv.spec.clone().unwrap_or_default();
    spec.claim_ref = spec.claim_ref.map(|claim| ObjectReference {
        uid: None,
        resource_version: None,
        ..claim
    });
    let mut manifest = PersistentVolume {
        metadata: portable(&pv.metadata),
        spec: Some(spec),
        status: None,
    };
    manifest.metadata.creation_timestamp = pv.creation_timestamp();
    if is_released(pv) {
        release(&mut manifest);
    }
    manifest
}

/// No claim gets it by its name, and Kubernetes does not delete it for want of one.
pub fn release(pv: &mut PersistentVolume) {
    let spec = pv.spec.get_or_insert_default();
    spec.persistent_volume_reclaim_policy = Some("Retain".to_owned());
    if let Some(claim) = &mut spec.claim_ref {
        claim.uid = Some(Uuid::nil().to_string());
    }
}

fn portable(metadata: &ObjectMeta) -> ObjectMeta {
    const TRANSIENT: [&str; 5] = [
        GIVE_UP_LEG,
        KEEP_LEG,
        REPLACE_SECRET,
        "kubectl.kubernetes.io/last-applied-configuration",
        "pv.kubernetes.io/bound-by-controller",
    ];
    let fits = |map: &_| json!(map).to_string().len() <= MOST_BYTES;
    let mut annotations = metadata.annotations.clone().unwrap_or_default();
    annotations.retain(|key, _| !TRANSIENT.contains(&key.as_str()));
    if !fits(&annotations) {
        annotations.retain(|key, _| key == HANDLE);
    }
    let mut finalizers = metadata.finalizers.clone().unwrap_or_default();
    finalizers.retain(|it| it == CLAIMED);
    ObjectMeta {
        name: metadata.name.clone(),
        namespace: metadata.namespace.clone(),
        labels: metadata.labels.clone().filter(fits),
        annotations: Some(annotations),
        finalizers: Some(finalizers),
        ..ObjectMeta::default()
    }
}
