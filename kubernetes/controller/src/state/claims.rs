//! From a claim to its PersistentVolume and its Volume.

use std::sync::Arc;

use davit_resources::{Handle, Volume};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};

use super::{Context, binding};

/// The PersistentVolume that the claim names, whether or not the two are bound.
pub fn named_pv(context: &Context, claim: &Claim) -> Option<Arc<PersistentVolume>> {
    (context.persistent_volumes).get("", claim.spec.as_ref()?.volume_name.as_ref()?)
}

/// Anyone can name a PersistentVolume in a claim. Only the other direction shows a binding.
pub fn bound_pv(context: &Context, claim: &Claim) -> Option<Arc<PersistentVolume>> {
    let pv = named_pv(context, claim)?;
    (pv.spec.as_ref()?.claim_ref.as_ref()?.uid == claim.metadata.uid).then_some(pv)
}

/// `None` unless the claim is bound to a volume of our driver.
pub fn handle(context: &Context, claim: &Claim) -> Option<Handle> {
    binding::handle(&*bound_pv(context, claim)?).ok()
}

/// `None` while the claim is not bound.
pub fn volume(context: &Context, claim: &Claim) -> Option<Result<Arc<Volume>, String>> {
    Some(binding::primary_of(context, &*bound_pv(context, claim)?))
}

/// The claim that the PersistentVolume names, whether or not the two are bound.
pub fn named_by(context: &Context, pv: &PersistentVolume) -> Option<Arc<Claim>> {
    let claim = pv.spec.as_ref()?.claim_ref.as_ref()?;
    (context.claims).get(claim.namespace.as_ref()?, claim.name.as_ref()?)
}

pub fn reclaim_policy(pv: &PersistentVolume) -> Option<String> {
    pv.spec.as_ref()?.persistent_volume_reclaim_policy.clone()
}
