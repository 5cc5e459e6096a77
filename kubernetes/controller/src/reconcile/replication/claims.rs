//! Gives each bound claim the slot that its annotation, or its class's, asks for.

use std::sync::Arc;

use davit_policy::Outcome;
use davit_resources::{REPLICATION_POLICY, ReplicationSlot, ReplicationSlotSpec};
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::{Shared, uid};
use crate::names;
use crate::reconcile::volumes::binding;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::runner::{self, trigger};
use crate::state::Context;

/// The annotation of a slot that remembers this of its PersistentVolume, which may go first.
pub const RECLAIM_POLICY: &str = "davit.internal/reclaim-policy";

type Claim = PersistentVolumeClaim;

#[derive(Debug, PartialEq)]
enum Wish {
    Policy(String),
    None,
    /// Its class is missing, which may be for a moment.
    Unknown,
}

pub async fn run(shared: &Arc<Shared>) {
    let (context, claims) = (&shared.context, &shared.context.claims);
    let classes = &context.storage_classes;
    classes.ready().await;
    let triggers = vec![
        trigger(context, classes.changes(), |context, class| {
            (context.claims).filter(|it| class_of(it) == class.metadata.name.as_deref())
        }),
        trigger(
            context,
            context.persistent_volumes.changes(),
            |context, pv| {
                let bound = pv.spec.as_ref().and_then(|it| it.claim_ref.as_ref());
                let claim = bound.and_then(|it| {
                    context
                        .claims
                        .get(it.namespace.as_ref()?, it.name.as_ref()?)
                });
                claim.into_iter().collect()
            },
        ),
        trigger(context, shared.slots.changes(), |context, slot| {
            Vec::from_iter(context.claims.beside(&**slot, &slot.spec.pvc_ref))
        }),
        shared.neighbours(claims, &shared.policies),
    ];
    let reconcile = |claim: Arc<Claim>, _| {
        let class = class_of(&claim).map(|name| classes.get("", name));
        let wish = wish(&claim, class.as_ref().map(Option::as_deref));
        reconcile(claim, wish, shared.clone())
    };
    runner::run_fn(context, claims, triggers, reconcile).await;
}

fn class_of(claim: &Claim) -> Option<&str> {
    let name = claim.spec.as_ref()?.storage_class_name.as_deref();
    name.filter(|it| !it.is_empty())
}

/// The outer option says whether it names a class. An empty value on the claim opts out.
fn wish(claim: &Claim, class: Option<Option<&StorageClass>>) -> Wish {
    let named = match (claim.annotations().get(REPLICATION_POLICY), class) {
        (Some(own), _) => Some(own),
        (None, Some(None)) => return Wish::Unknown,
        (None, class) => (class.flatten()).and_then(|it| it.annotations().get(REPLICATION_POLICY)),
    };
    let named = named.map(|it| it.trim()).filter(|it| !it.is_empty());
    named.map_or(Wish::None, |it| Wish::Policy(it.to_owned()))
}

/// The CSI handle of its volume, if it is bound to one of ours.
pub fn handle_of(context: &Context, claim: &Claim) -> Option<String> {
    let name = claim.spec.as_ref()?.volume_name.as_ref()?;
    let pv = context.persistent_volumes.get("", name)?;
    // Anyone can name any volume in a claim.
    let is_bound = pv.spec.as_ref()?.claim_ref.as_ref()?.uid == claim.metadata.uid;
    let handle = binding::handle(&pv).ok().filter(|_| is_bound);
    handle.map(|it| it.to_string())
}

pub fn reclaim_policy(pv: &PersistentVolume) -> Option<String> {
    pv.spec.as_ref()?.persistent_volume_reclaim_policy.clone()
}

async fn reconcile(claim: Arc<Claim>, wish: Wish, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let (context, name, done) = (&shared.context, claim.name_any(), Outcome::Done);
    let slots = (shared.slots)
        .filter(|it| it.spec.pvc_ref == name && it.metadata.namespace == claim.metadata.namespace);
    let policy = match wish {
        Wish::Unknown => return Ok(done),
        Wish::None => None,
        Wish::Policy(name) => Some(name),
    };
    let pv = claim.spec.as_ref().and_then(|it| it.volume_name.as_ref());
    let pv = pv.and_then(|it| context.persistent_volumes.get("", it));
    let reclaim = pv.and_then(|it| reclaim_policy(&it));
    for slot in &slots {
        let is_ours = (slot.owner_references().iter()).any(|it| it.uid == uid(&*claim));
        if is_ours && Some(&slot.spec.policy_ref) != policy.as_ref() {
            shared.slots.delete(slot).await?;
        }
        if is_deleted(&**slot) || is_ours && Some(&slot.spec.policy_ref) != policy.as_ref() {
            continue;
        }
        let mut slot = ReplicationSlot::clone(slot);
        if reclaim.is_some() && slot.annotations().get(RECLAIM_POLICY) != reclaim.as_ref() {
            let patch = json!({"metadata": {"annotations": {RECLAIM_POLICY: reclaim}}});
            slot = shared.slots.merge(&slot, patch).await?;
        }
        // A restore from a backup drops the owner.
        let is_wished = Some(&slot.spec.policy_ref) == policy.as_ref();
        if is_wished && slot.owner_references().is_empty() {
            let owners = Vec::from_iter(claim.owner_ref(&()));
            let patch = json!({"metadata": {"ownerReferences": owners}});
            shared.slots.merge(&slot, patch).await?;
        }
    }
    let (Some(policy), Some(handle)) = (policy, handle_of(context, &claim)) else {
        return Ok(done);
    };
    if !slots.is_empty() || is_deleted(&*claim) {
        return Ok(done);
    }
    let Some(found) = shared.policies.beside(&*claim, &policy) else {
        let why =
            format!("it is not replicated: its namespace has no ReplicationPolicy {policy:?}");
        context
            .warn(&*claim, "ReplicationPolicyNotFound", why)
            .await;
        return Ok(done);
    };
    if is_deleted(&*found) || found.status.as_ref().and_then(|it| it.ready) != Some(true) {
        return Ok(done);
    }
    let mut slot_name = format!("{policy}-{name}");
    // Names joined by a dash can meet.
    if shared.slots.beside(&*claim, &slot_name).is_some() {
        slot_name = format!("{slot_name}-{}", names::tag(&[&policy, &name]));
    }
    let spec = ReplicationSlotSpec {
        policy_ref: policy,
        pvc_ref: name,
        volume_id: handle,
    };
    let mut slot = ReplicationSlot::new(&names::fit(&slot_name, 253), spec);
    slot.metadata.namespace = claim.namespace();
    let owner = claim.owner_ref(&()).into_iter();
    slot.metadata.owner_references = Some(owner.collect());
    (slot.annotations_mut()).extend(reclaim.map(|it| (RECLAIM_POLICY.to_owned(), it)));
    shared.slots.create(&slot).await?;
    Ok(done)
}

#[cfg(test)]
mod tests {
    use serde_json::from_value;

    use super::*;

    #[test]
    fn the_claims_annotation_wins_and_a_missing_class_decides_nothing() {
        let metadata = |value: Option<&str>| json!({"annotations": value.map(|it| json!({REPLICATION_POLICY: it}))});
        let claim = |value| from_value::<Claim>(json!({"metadata": metadata(value)})).unwrap();
        let class = json!({"metadata": metadata(Some("wide")), "provisioner": "p"});
        let class = from_value(class).unwrap();
        let (annotated, policy) = (Some(Some(&class)), |it: &str| Wish::Policy(it.to_owned()));
        assert_eq!(wish(&claim(None), annotated), policy("wide"));
        assert_eq!(wish(&claim(Some("own")), annotated), policy("own"));
        assert_eq!(wish(&claim(Some(" ")), annotated), Wish::None);
        assert_eq!(wish(&claim(None), None), Wish::None);
        assert_eq!(wish(&claim(None), Some(None)), Wish::Unknown);
    }
}
