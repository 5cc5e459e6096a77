//! Gives a restored volume its PersistentVolume and its claim.

use std::sync::Arc;

use davit_policy::{Outcome, Reason};
use davit_resources::{StoragePool, Volume};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube::api::PostParams;

use super::observe::Target;
use super::{Draft, manifests};
use crate::runtime::{Error, Result};
use crate::state::{Context, storage_class};

pub fn class_of(context: &Context, pool: &StoragePool) -> Result<StorageClass, Outcome> {
    storage_class::of(context, pool).ok_or_else(|| Outcome::waiting("its pool is being made"))
}

/// Lets the API server check the template, so that a mistake shows before the copying.
pub async fn dry_run(context: &Context, claim: &Claim) -> Result {
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    match context.api_beside(claim).create(&params, claim).await {
        Err(kube::Error::Api(status)) if status.code == 422 || status.is_already_exists() => {
            Err(Outcome::failed(Reason::RestoreInvalidSpec, &status.message).into())
        }
        Err(error) => Err(blocked_if_refused(error.into())),
        Ok(_) => Ok(()),
    }
}

/// Succeeds once the claim is bound.
pub async fn bind(target: &Target<'_>, draft: &Draft<'_>, volume: &Volume) -> Result {
    let phase = |claim: &Claim| claim.status.as_ref()?.phase.clone();
    match target.claim(&draft.object) {
        Some(claim) if phase(&claim).as_deref() == Some("Bound") => return Ok(()),
        Some(_) => {}
        None => create_claim(target, draft, volume).await?,
    }
    Err(Outcome::waiting("its claim is being bound").into())
}

async fn create_claim(target: &Target<'_>, draft: &Draft<'_>, volume: &Volume) -> Result {
    let (context, restore, name) = (target.context, &draft.object, &target.volume_name);
    let pool = context.pools.beside(volume, &volume.spec.pool);
    let pool = pool.ok_or_else(|| Outcome::waiting("its pool is gone"))?;
    let class = class_of(context, &pool)?;
    let mode = draft.status.volume_mode.clone();
    let namespace = target.claim_namespace(restore);
    let mut claim = manifests::claim(restore, &class, mode, &namespace, name);
    claim.metadata.name.clone_from(&draft.status.pvc_name);
    // The PersistentVolume is reserved by name, so another's claim of that name would get it.
    if context.claims.beside(&claim, &claim.name_any()).is_some() {
        let why = format!("a claim {} has been made meanwhile", claim.name_any());
        return Err(Reason::RestoreClaimFailed.because(why).into());
    }
    let all = &context.persistent_volumes;
    if all.get("", name).is_none() {
        let fs_type = draft.status.fs_type.as_deref();
        let pv = manifests::persistent_volume(&claim, &class, volume, fs_type)?;
        all.create(&pv).await.map_err(blocked_if_refused)?;
    }
    // A claim that comes before Kubernetes has seen its volume waits for the next resync.
    let is_seen = |pv: Arc<PersistentVolume>| {
        (pv.status.as_ref()).is_some_and(|it| it.phase.as_deref() != Some("Pending"))
    };
    (all.until(|all| all.get("", name).is_some_and(is_seen))).await;
    (context.claims.create(&claim).await).map_err(blocked_if_refused)
}

/// A quota, a policy or a missing namespace may be in the way, which the user can fix.
fn blocked_if_refused(error: Error) -> Error {
    match error {
        Error::Kubernetes(kube::Error::Api(it)) if matches!(it.code, 400 | 403 | 404 | 422) => {
            Reason::RestoreClaimFailed.because(&it.message).into()
        }
        error => error,
    }
}
