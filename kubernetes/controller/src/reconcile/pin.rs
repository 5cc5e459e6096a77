//! The pins of bound claims. Each is copied to its Volume, which a migration then takes there.

use std::sync::Arc;

use davit_policy::pin::{self, APPLIED, REJECTED};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{MigrationPhase, Volume, VolumeMigration};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::{Resource, ResourceExt};
use serde_json::json;
use uuid::Uuid;

use crate::actions::relocation;
use crate::names;
use crate::runtime::{Reconciler, Result, Trigger, is_annotated, is_deleted, trigger};
use crate::state::{Context, claims};

/// On a migration: the UID of the claim that it is for.
const FOR_CLAIM: &str = "davit.internal/pinned-claim";

pub struct Pins(pub Arc<Context>);

impl Reconciler<Claim> for Pins {
    fn triggers(&self) -> Vec<Trigger<Claim>> {
        let (context, pvs) = (&self.0, self.0.persistent_volumes.changes());
        vec![
            trigger(context, context.migrations.changes(), |context, it| {
                let claims =
                    |uid| (context.claims).filter(|it| it.metadata.uid.as_ref() == Some(uid));
                it.labels().get(FOR_CLAIM).map(claims).unwrap_or_default()
            }),
            trigger(context, pvs, |context, pv| claims::named_by(context, pv)),
        ]
    }

    async fn reconcile(&self, claim: Arc<Claim>) -> Result<Outcome> {
        let claim = &*claim;
        let Some(volume) = claims::volume(&self.0, claim).filter(|_| !is_deleted(claim)) else {
            return Ok(Outcome::Done);
        };
        match (pin::of(claim.annotations()), volume) {
            (Some(pin), Ok(volume)) => self.apply(claim, &pin, &volume).await?,
            (None, Ok(volume)) => self.unpin(claim, &volume).await?,
            (Some(pin), Err(text)) => {
                (self.reject(claim, &pin, Reason::NotSimplyblockVolume.because(text))).await?;
            }
            (None, Err(_)) => self.annotate(claim, None, None).await?,
        }
        Ok(Outcome::Done)
    }
}

impl Pins {
    async fn apply(&self, claim: &Claim, pin: &str, volume: &Volume) -> Result {
        if is_annotated(claim, APPLIED, pin) && volume.pin() == pin.parse().ok() {
            return self.annotate(claim, Some(pin), Some(APPLIED)).await;
        }
        let mut own = self.abort_other_migrations(claim, Some(pin)).await?;
        if is_annotated(claim, REJECTED, pin) {
            return self.set_pin(volume, None).await;
        }
        let target = match self.target(pin, volume) {
            Ok(target) => target,
            Err(cause) => return self.reject(claim, pin, cause).await,
        };
        // The mark of an earlier pin would hold for it again if it came back meanwhile.
        if [APPLIED, REJECTED].map(|it| claim.annotations().contains_key(it)) != [false; 2] {
            return self.annotate(claim, Some(pin), None).await;
        }
        self.set_pin(volume, Some(target)).await?;
        let is_there = volume.head_node() == Some(target) && volume.active_move().is_none();
        match own.pop() {
            None if is_there => self.annotate(claim, Some(pin), Some(APPLIED)).await,
            None => self.migrate(claim, volume, target).await,
            Some(own) if is_deleted(&*own) || !own.has_ended() => Ok(()),
            Some(own) if own.phase() == Some(MigrationPhase::Completed) => {
                self.annotate(claim, Some(pin), Some(APPLIED)).await
            }
            Some(own) => {
                let text = own.error().unwrap_or("its migration was aborted");
                (self.reject(claim, pin, Reason::MigrationFailed.because(text))).await
            }
        }
    }

    async fn unpin(&self, claim: &Claim, volume: &Volume) -> Result {
        self.abort_other_migrations(claim, None).await?;
        // A Volume that a user made may have a pin of its own.
        if volume.is_claimed() || claim.annotations().contains_key(APPLIED) {
            self.set_pin(volume, None).await?;
        }
        self.annotate(claim, None, None).await
    }

    fn target(&self, pin: &str, volume: &Volume) -> Result<Uuid, Cause> {
        let cluster = self.0.cluster_of_volume(volume);
        let cluster = cluster.ok_or(Reason::NoStorageCluster.because("its cluster is gone"))?;
        let nodes = self.0.nodes_of(&cluster);
        let node = nodes.iter().find(|node| node.uuid() == Some(pin));
        node.and_then(|node| node.id()).ok_or_else(|| {
            let text = format!("the cluster {} has no node {pin:?}", cluster.name_any());
            Reason::InvalidPinTarget.because(text)
        })
    }

    async fn migrate(&self, claim: &Claim, volume: &Volume, target: Uuid) -> Result {
        let uid = claim.uid().unwrap_or_default();
        let mut new = relocation::migration(&self.0, "pvc-pin", volume, target);
        let hash = names::derive(&[&uid, &target.to_string()]).as_u64_pair().1;
        new.metadata.name = Some(format!("pvc-pin-{hash:016x}"));
        new.labels_mut().insert(FOR_CLAIM.to_owned(), uid);
        new.metadata.owner_references = Some(Vec::from_iter(volume.owner_ref(&())));
        self.0.migrations.create(&new).await?;
        let text = format!("the VolumeMigration {} moves it", new.name_any());
        self.0.note(claim, "MigrationRequested", text).await;
        Ok(())
    }

    /// Deletes the claim's migrations for other pins, and returns the rest.
    async fn abort_other_migrations(
        &self,
        claim: &Claim,
        pin: Option<&str>,
    ) -> Result<Vec<Arc<VolumeMigration>>> {
        let (all, uid) = (&self.0.migrations, claim.metadata.uid.as_ref());
        let own = all.filter(|it| it.labels().get(FOR_CLAIM) == uid);
        let (current, stale): (Vec<_>, Vec<_>) =
            (own.into_iter()).partition(|it| Some(it.spec.target_node_uuid.as_str()) == pin);
        all.delete_each(stale).await?;
        Ok(current)
    }

    async fn set_pin(&self, volume: &Volume, node: Option<Uuid>) -> Result {
        if volume.pin() != node {
            let patch = json!({"spec": {"placement": {"node": node}}});
            self.0.volumes.merge(volume, patch).await?;
        }
        Ok(())
    }

    async fn reject(&self, claim: &Claim, pin: &str, cause: Cause) -> Result {
        if !is_annotated(claim, REJECTED, pin) {
            self.annotate(claim, Some(pin), Some(REJECTED)).await?;
            self.0.warn(claim, cause.reason, cause.message).await;
        }
        Ok(())
    }

    async fn annotate(&self, claim: &Claim, pin: Option<&str>, mark: Option<&str>) -> Result {
        let changes = pin::changes(claim.annotations(), pin, mark);
        if !changes.is_empty() {
            let patch = json!({"metadata": {"annotations": changes}});
            self.0.claims.merge(claim, patch).await?;
        }
        Ok(())
    }
}
