//! What goes with a slot that is deleted. Its standby does only while that is a spare copy.

use std::sync::Arc;

use davit_api::{self as api, VolumeStatus};
use davit_client::Method;
use davit_policy::Outcome;
use davit_resources::{Shipping, Stance, Volume};
use k8s_openapi::api::core::v1::PersistentVolume;
use kube::ResourceExt;

use super::claims::{self, RECLAIM_POLICY};
use super::course::{Rest, Role};
use super::slot::{FINALIZER, Pass, WATCH};
use super::{SLOT_LABEL, label, shapes};
use crate::actions::teardown;
use crate::reconcile::volumes::binding;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;

impl Pass<'_> {
    /// It does not wait for the erasure, as a cluster may be down.
    pub async fn detach(mut self) -> Result<Outcome, Error> {
        if !self.slot.finalizers().iter().any(|it| it == FINALIZER) {
            return Ok(Outcome::Done);
        }
        self.save(&Rest::Busy).await?;
        if let Some(mut shipping) = self.status.shipping.clone() {
            if !self.has_heard_the_agents(&shipping) {
                return Ok(Outcome::Requeue(WATCH));
            }
            shipping.switch = None;
            match self.reason_to_keep(&shipping).await? {
                Some(why) => self.keep_standby(&shipping, why).await?,
                None => self.delete_standby(&shipping).await?,
            }
        }
        (self.shared.slots.remove_finalizer(&self.slot, FINALIZER)).await?;
        Ok(Outcome::Done)
    }

    fn has_heard_the_agents(&self, shipping: &Shipping) -> bool {
        let both = [Role::Primary, Role::Standby].map(|role| self.volume(shipping, role));
        let mut clusters =
            (both.iter().flatten()).filter_map(|it| self.context.cluster_of_volume(it));
        clusters.all(|it| self.context.all_agents_tried(&it))
    }

    async fn reason_to_keep(&self, shipping: &Shipping) -> Result<Option<&'static str>, Error> {
        if teardown::scope(self.context, &self.slot).await?.is_some() {
            return Ok(Some("the slot's namespace or CRD is being deleted"));
        }
        if self.is_reclaimed(shipping) {
            return Ok(None);
        }
        let (primary, standby) = tokio::join!(
            self.ask_head(shipping, Role::Primary),
            self.ask_head(shipping, Role::Standby)
        );
        let is_newer = |it: &api::Volume| it.replica.term > shipping.term.unwrap_or(0);
        let stays = (self.volume(shipping, Role::Primary)).is_some_and(|it| !is_deleted(&*it));
        let serves = |it: &api::Volume| {
            it.status == VolumeStatus::Online
                && it.mirror.as_ref().is_none_or(|it| it.activity.serving)
        };
        let has_standby =
            (self.volume(shipping, Role::Standby)).is_some_and(|it| !is_deleted(&*it));
        let is_made = |it: Arc<Volume>| it.status.as_ref().is_some_and(|it| it.uuid.is_some());
        let is_silent =
            standby.is_none() && self.volume(shipping, Role::Standby).is_some_and(is_made);
        Ok(if primary.iter().chain(&standby).any(is_newer) {
            Some("the copies have swapped roles since the slot's status was written")
        } else if !stays || !primary.as_ref().is_some_and(serves) {
            Some("the primary is not online, so this may be the last copy")
        } else if is_silent && has_standby {
            Some("it does not answer, and so cannot show that it is the older copy")
        } else if shipping.stance == Stance::FailedOver && has_standby {
            Some("it is the old source, which may have writes that were never shipped")
        } else {
            None
        })
    }

    /// Whether the claim is deleted, and its PersistentVolume asks for the data to go with it.
    fn is_reclaimed(&self, shipping: &Shipping) -> bool {
        let claim = (self.context.claims).beside(&self.slot, &self.slot.spec.pvc_ref);
        let is_its = |pv: &PersistentVolume| binding::uuid_in(pv) == Some(shipping.uuid);
        let policy = match self.context.persistent_volumes.filter(is_its).pop() {
            Some(pv) => claims::reclaim_policy(&pv),
            // It goes once the primary is erased, which may be before this slot's turn.
            None if self.volume(shipping, Role::Primary).is_none() => {
                self.slot.annotations().get(RECLAIM_POLICY).cloned()
            }
            None => None,
        };
        claim.is_none_or(|it| is_deleted(&*it)) && policy.as_deref() == Some("Delete")
    }

    /// A Volume's status can be seconds behind a host's death.
    async fn ask_head(&self, shipping: &Shipping, role: Role) -> Option<api::Volume> {
        let head = self.head(shipping, role).ok()?;
        if !head.answers().await {
            return None;
        }
        let path = format!("/v1/volumes/{}", shipping.uuid);
        head.call(Method::GET, &path, None).await.ok()
    }

    /// A later slot of the claim takes it and its snapshots over.
    async fn keep_standby(&self, shipping: &Shipping, why: &str) -> Result<(), Error> {
        self.shape(shipping).await?;
        // Either may yet turn out to be the primary, so no selector may take it for a leftover.
        for role in [Role::Primary, Role::Standby] {
            if let Some(copy) = self.volume(shipping, role) {
                self.reshape(&copy, &shapes::unlabelled(&copy)).await?;
            }
        }
        let selector = format!("{SLOT_LABEL}={}", label(&self.slot));
        let name = shipping.standby.as_ref().map_or("", |it| &it.name);
        let note = format!(
            "the standby {name} stays, because {why}; so do the snapshots with the label {selector}"
        );
        self.context.warn(&self.slot, "StandbyKept", note).await;
        Ok(())
    }

    async fn delete_standby(&self, shipping: &Shipping) -> Result<(), Error> {
        if let Some(primary) = self.volume(shipping, Role::Primary) {
            self.reshape(&primary, &shapes::alone(&primary)).await?;
        }
        self.sweep(None).await?;
        let note = "its standby and its snapshots are being deleted";
        self.context.note(&self.slot, "Detached", note).await;
        Ok(())
    }
}
