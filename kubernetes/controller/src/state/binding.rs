//! How PersistentVolumes and Volumes lead to each other.
//!
//! Only the UUID in a handle counts, since after a failover another cluster serves the volume.
//! The driver names both objects alike, and a pair of one name comes first.

use std::sync::Arc;

use davit_resources::{Handle, Volume};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use uuid::Uuid;

use super::index::handle_text;
pub use super::index::uuid_in;
use crate::names::CSI_DRIVER;
use crate::state::Context;

pub fn handle(pv: &PersistentVolume) -> Result<Handle, String> {
    let name = pv.name_any();
    let text = handle_text(pv).ok_or_else(|| format!("{name} is not a volume of {CSI_DRIVER}"))?;
    (text.parse()).map_err(|_| format!("the handle {text:?} of {name} is malformed"))
}

/// A standby has only the one that was made for it.
pub fn pv_of(context: &Context, volume: &Volume, uuid: Uuid) -> Option<Arc<PersistentVolume>> {
    let (name, mut all) = (volume.name_any(), context.index.pvs_by_uuid.get(&uuid));
    all.retain(|pv| !volume.is_standby() || pv.name_any() == name);
    (all.into_iter()).min_by_key(|pv| (pv.name_any() != name, pv.name_any()))
}

/// That of the PersistentVolume which it serves now.
pub fn pv_name(context: &Context, volume: &Volume) -> Option<String> {
    let uuid = volume.uuid().filter(|_| !volume.is_standby())?;
    Some(pv_of(context, volume, uuid)?.name_any())
}

/// The primary, and its standby if it is replicated.
pub fn volumes_of(context: &Context, pv: &PersistentVolume) -> Vec<Arc<Volume>> {
    let Some(uuid) = uuid_in(pv) else {
        return Vec::new();
    };
    let is_its = |it: &Volume| it.uuid() == Some(uuid);
    let clusters = context.clusters.all().into_iter();
    let mut named = clusters.filter_map(|it| context.volumes.beside(&*it, &pv.name_any()));
    let named = named.find(|it| is_its(it));
    let other = named.as_ref().and_then(|it| context.counterpart(it));
    let both = Vec::from_iter(named.into_iter().chain(other));
    match both.iter().any(|it| is_its(it) && !it.is_standby()) {
        true => both,
        false => context.volumes_with_uuid(uuid),
    }
}

pub fn primary_of(context: &Context, pv: &PersistentVolume) -> Result<Arc<Volume>, String> {
    let handle = handle(pv)?;
    let mut all = volumes_of(context, pv);
    all.retain(|it| it.uuid() == Some(handle.id) && !it.is_standby());
    // After a restore, the older copy may still think that it is primary.
    let found = all.into_iter().max_by_key(|it| it.spec.term);
    found.ok_or_else(|| format!("no Volume has the handle {handle}"))
}
