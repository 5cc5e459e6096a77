//! Giving a restored volume its PersistentVolume and its claim.

use std::sync::Arc;

use davit_policy::Reason;
use davit_resources::{StorageBackupStatus, StoragePool, Volume};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::PostParams;
use kube::{Api, ResourceExt};

use super::super::claim;
use super::super::halt::{Halt, failed, held, waiting};
use super::{INVALID, Pass};
use crate::runtime::error::Error;

const NO_CLAIM: Reason = Reason::RestoreClaimFailed;

impl Pass<'_> {
    /// Lets the API server judge the template, so that a mistake shows before the copying.
    pub(super) async fn try_claim(
        &self,
        pool: &StoragePool,
        source: &StorageBackupStatus,
        namespace: &str,
    ) -> Result<Claim, Halt> {
        let claim = self.draft_claim(&self.class(pool)?, source.volume_mode.clone(), namespace);
        let api = Api::<Claim>::namespaced(self.context.client.clone(), namespace);
        let trial = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        match api.create(&trial, &claim).await {
            Err(kube::Error::Api(status)) if status.code == 422 || status.is_already_exists() => {
                Err(failed(INVALID, &status.message))
            }
            Err(error) => Err(refusal(error.into())),
            Ok(_) => Ok(claim),
        }
    }

    /// Succeeds once the claim is bound.
    pub(super) async fn bind(&mut self, volume: &Volume) -> Result<(), Halt> {
        let context = self.context;
        self.status.pv_name = Some(volume.name_any());
        if let Some(claim) = self.claim() {
            let phase = claim.status.as_ref().and_then(|it| it.phase.as_deref());
            return match phase {
                Some("Bound") => Ok(()),
                _ => Err(waiting("its claim is being bound")),
            };
        }
        let pool = context.pools.beside(volume, &volume.spec.pool);
        let class = self.class(&*pool.ok_or_else(|| waiting("its pool is gone"))?)?;
        let mut claim = self.draft_claim(
            &class,
            self.status.volume_mode.clone(),
            self.claim_namespace(),
        );
        claim.metadata.name.clone_from(&self.status.pvc_name);
        // The PersistentVolume is reserved by name, so another's claim of that name would get it.
        if context.claims.beside(&claim, &claim.name_any()).is_some() {
            let message = format!("a claim {} has been made meanwhile", claim.name_any());
            return Err(held(NO_CLAIM, message));
        }
        if context
            .persistent_volumes
            .get("", &volume.name_any())
            .is_none()
        {
            let pv =
                claim::persistent_volume(&claim, &class, volume, self.status.fs_type.as_deref());
            let pv = pv.map_err(Error::from)?;
            (context.persistent_volumes.create(&pv).await).map_err(refusal)?;
        }
        // A claim that comes before Kubernetes has seen its volume waits for the next resync.
        let is_seen = |pv: Arc<PersistentVolume>| {
            pv.status
                .as_ref()
                .is_some_and(|it| it.phase.as_deref() != Some("Pending"))
        };
        let name = volume.name_any();
        (context
            .persistent_volumes
            .until(|all| all.get("", &name).is_some_and(is_seen)))
        .await;
        context.claims.create(&claim).await.map_err(refusal)?;
        Err(waiting("its claim is being bound"))
    }

    pub(super) async fn unbind(&self) -> Result<(), Error> {
        let all = &self.context.persistent_volumes;
        match all.get("", &self.volume_name()) {
            Some(pv) => all.delete(&pv).await,
            None => Ok(()),
        }
    }

    /// The one that has its PersistentVolume.
    pub(super) fn claim(&self) -> Option<Arc<Claim>> {
        let claim =
            (self.context.claims).get(self.claim_namespace(), self.status.pvc_name.as_ref()?)?;
        (volume_of(&claim) == Some(&self.volume_name())).then_some(claim)
    }

    /// The status of a restore in another namespace than its cluster's is not trusted with this.
    fn claim_namespace(&self) -> &str {
        let own = self
            .restore
            .metadata
            .namespace
            .as_deref()
            .unwrap_or_default();
        let chosen = self.status.pvc_namespace.as_deref();
        chosen.filter(|_| own == self.home).unwrap_or(own)
    }

    fn draft_claim(&self, class: &StorageClass, mode: Option<String>, namespace: &str) -> Claim {
        let mut claim = claim::draft(&self.restore, class, mode);
        claim.metadata.namespace = Some(namespace.to_owned());
        claim.spec.get_or_insert_default().volume_name = Some(self.volume_name());
        claim
    }

    fn class(&self, pool: &StoragePool) -> Result<StorageClass, Halt> {
        crate::state::storage_class::of(self.context, pool)
            .ok_or_else(|| waiting("its pool is being made"))
    }
}

pub(super) fn volume_of(claim: &Claim) -> Option<&String> {
    claim.spec.as_ref()?.volume_name.as_ref()
}

/// A quota, a policy or a missing namespace may be in the way, which the user can mend.
fn refusal(error: Error) -> Halt {
    match &error {
        Error::Kubernetes(kube::Error::Api(status))
            if matches!(status.code, 400 | 403 | 404 | 422) =>
        {
            held(NO_CLAIM, &status.message)
        }
        _ => error.into(),
    }
}
