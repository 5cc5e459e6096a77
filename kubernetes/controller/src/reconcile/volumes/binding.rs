//! How PersistentVolumes and Volumes lead to each other.
//!
//! Only the UUID in a handle counts, since after a failover another cluster serves the volume.
//! The driver names both objects alike, which spares most lookups the search.

use std::sync::Arc;

use davit_resources::{Handle, Volume};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;
use uuid::Uuid;

use super::counterpart;
use crate::names::CSI_DRIVER;
use crate::state::Context;

pub fn handle(pv: &PersistentVolume) -> Result<Handle, String> {
    let name = pv.name_any();
    let text = handle_text(pv).ok_or_else(|| format!("{name} is not a volume of {CSI_DRIVER}"))?;
    (text.parse()).map_err(|_| format!("the handle {text:?} of {name} is malformed"))
}

pub fn uuid_in(pv: &PersistentVolume) -> Option<Uuid> {
    Some(handle_text(pv)?.parse::<Handle>().ok()?.id)
}

/// A standby has only the one that was made for it.
pub fn pv_of(context: &Context, volume: &Volume, uuid: Uuid) -> Option<Arc<PersistentVolume>> {
    let all = &context.persistent_volumes;
    let named = all.get("", &volume.name_any());
    let search = || {
        let end = uuid.to_string();
        let found = all.filter(|pv| handle_text(pv).is_some_and(|it| it.ends_with(&end)));
        found.into_iter().min_by_key(|pv| pv.name_any())
    };
    match named.filter(|pv| uuid_in(pv) == Some(uuid)) {
        None if !volume.is_standby() => search(),
        named => named,
    }
}

/// That of the PersistentVolume which it serves now.
pub fn pv_name(context: &Context, volume: &Volume) -> Option<String> {
    let uuid = uuid_of(volume).filter(|_| !volume.is_standby())?;
    Some(pv_of(context, volume, uuid)?.name_any())
}

/// The primary, and its standby if it is replicated.
pub fn volumes_of(context: &Context, pv: &PersistentVolume) -> Vec<Arc<Volume>> {
    let Some(uuid) = uuid_in(pv) else {
        return Vec::new();
    };
    let is_its = |it: &Volume| uuid_of(it) == Some(uuid);
    let clusters = context.clusters.all().into_iter();
    let mut named = clusters.filter_map(|it| context.volumes.beside(&*it, &pv.name_any()));
    let named = named.find(|it| is_its(it));
    let other = named.as_ref().and_then(|it| counterpart::of(context, it));
    let both = Vec::from_iter(named.into_iter().chain(other));
    match both.iter().any(|it| is_its(it) && !it.is_standby()) {
        true => both,
        false => context.volumes.filter(is_its),
    }
}

pub fn primary_of(context: &Context, pv: &PersistentVolume) -> Result<Arc<Volume>, String> {
    let handle = handle(pv)?;
    let mut all = volumes_of(context, pv);
    all.retain(|it| uuid_of(it) == Some(handle.id) && !it.is_standby());
    // After a restore, the older copy may still think that it is primary.
    let found = all.into_iter().max_by_key(|it| it.spec.term);
    found.ok_or_else(|| format!("no Volume has the handle {handle}"))
}

fn handle_text(pv: &PersistentVolume) -> Option<&str> {
    let source = pv.spec.as_ref()?.csi.as_ref()?;
    (source.driver == CSI_DRIVER).then_some(&source.volume_handle)
}

fn uuid_of(volume: &Volume) -> Option<Uuid> {
    volume.status.as_ref()?.uuid
}
