//! Gives each bound claim the ReplicationSlot that its annotation, or its class's, asks for.

use std::sync::Arc;

use davit_policy::Outcome;
use davit_policy::replication::{ClassMissing, policy_of_claim};
use davit_resources::{RECLAIM_POLICY, REPLICATION_POLICY, ReplicationSlot, ReplicationSlotSpec};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::{Resource, ResourceExt};
use serde_json::json;

use crate::names;
use crate::runtime::{
    Reconciler, Result, Trigger, is_deleted, is_owned_by, refers, trigger, trigger_namespace,
};
use crate::state::{Context, claims};

pub struct ReplicatedClaims(pub Arc<Context>);

impl Reconciler<Claim> for ReplicatedClaims {
    fn triggers(&self) -> Vec<Trigger<Claim>> {
        let context = &self.0;
        let classes = context.storage_classes.changes();
        let pvs = context.persistent_volumes.changes();
        let slots = context.replication_slots.changes();
        vec![
            trigger(context, classes, |context, class| {
                (context.claims).filter(|it| class_of(it) == class.metadata.name.as_deref())
            }),
            trigger(context, pvs, |context, pv| claims::named_by(context, pv)),
            trigger(context, slots, |context, slot| {
                context.claims.beside(&**slot, &slot.spec.pvc_ref)
            }),
            trigger_namespace(&context.claims, &context.replication_policies),
        ]
    }

    async fn reconcile(&self, claim: Arc<Claim>) -> Result<Outcome> {
        let context = &self.0;
        context.storage_classes.ready().await;
        let class = class_of(&claim).map(|name| context.storage_classes.get("", name));
        let on_class = match &class {
            Some(class) => class.as_deref().map(annotation).ok_or(ClassMissing),
            None => Ok(None),
        };
        let Ok(policy) = policy_of_claim(annotation(&*claim), on_class) else {
            return Ok(Outcome::Done);
        };
        let slots = (context.replication_slots).filter(|it| refers(it, &it.spec.pvc_ref, &*claim));
        for slot in &slots {
            update_slot(context, &claim, slot, policy).await?;
        }
        if let Some(policy) = policy.filter(|_| slots.is_empty() && !is_deleted(&*claim)) {
            create_slot(context, &claim, policy).await?;
        }
        Ok(Outcome::Done)
    }
}

fn class_of(claim: &Claim) -> Option<&str> {
    let name = claim.spec.as_ref()?.storage_class_name.as_deref();
    name.filter(|it| !it.is_empty())
}

fn annotation(object: &impl Resource) -> Option<&str> {
    Some(object.annotations().get(REPLICATION_POLICY)?)
}

fn reclaim_policy(context: &Context, claim: &Claim) -> Option<String> {
    claims::reclaim_policy(&*claims::named_pv(context, claim)?)
}

async fn update_slot(
    context: &Context,
    claim: &Claim,
    slot: &ReplicationSlot,
    policy: Option<&str>,
) -> Result {
    let slots = &context.replication_slots;
    let is_desired = policy == Some(&slot.spec.policy_ref);
    if is_deleted(slot) || !is_desired && is_owned_by(slot, claim) {
        return slots.delete(slot).await;
    }
    let (mut slot, reclaim) = (slot.clone(), reclaim_policy(context, claim));
    if reclaim.is_some() && slot.annotations().get(RECLAIM_POLICY) != reclaim.as_ref() {
        slot = slots.annotate(&slot, RECLAIM_POLICY, reclaim).await?;
    }
    // A restore from a backup drops the owner.
    if is_desired && slot.owner_references().is_empty() {
        let patch = json!({"metadata": {"ownerReferences": [claim.owner_ref(&())]}});
        slots.merge(&slot, patch).await?;
    }
    Ok(())
}

async fn create_slot(context: &Context, claim: &Claim, policy: &str) -> Result {
    let Some(handle) = claims::handle(context, claim) else {
        return Ok(());
    };
    let Some(found) = context.replication_policies.beside(claim, policy) else {
        let why = format!(
            "the claim is not replicated: its namespace has no ReplicationPolicy {policy:?}"
        );
        context.warn(claim, "ReplicationPolicyNotFound", why).await;
        return Ok(());
    };
    if is_deleted(&*found) || found.status.as_ref().and_then(|it| it.ready) != Some(true) {
        return Ok(());
    }
    let spec = ReplicationSlotSpec {
        policy_ref: policy.to_owned(),
        pvc_ref: claim.name_any(),
        volume_id: handle.to_string(),
    };
    let mut name = format!("{policy}-{}", spec.pvc_ref);
    // Names that are joined by a dash can collide.
    if context.replication_slots.beside(claim, &name).is_some() {
        name = format!("{name}-{}", names::tag(&[policy, &spec.pvc_ref]));
    }
    let mut slot = ReplicationSlot::new(&names::fit(&name, 253), spec);
    slot.metadata.namespace = claim.namespace();
    slot.owner_references_mut().extend(claim.owner_ref(&()));
    let reclaim = reclaim_policy(context, claim);
    (slot.annotations_mut()).extend(reclaim.map(|it| (RECLAIM_POLICY.to_owned(), it)));
    context.replication_slots.create(&slot).await
}
