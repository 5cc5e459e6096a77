//! Which policy serves a claim that names one, and telling the claim if none does.

use std::collections::{BTreeMap, HashMap};
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{BackupPolicy, PolicyPhase, StorageCluster, Volume};
use futures_util::FutureExt;
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use kube::ResourceExt;

use super::{Shared, claim, store};
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::runner::{self, trigger};
use crate::runtime::sync::lock;
use crate::state::Context;

pub const NOT_ATTACHED: Reason = Reason::PolicyAttachFailed;
const ANNOTATIONS: [&str; 2] = ["simplyblock.io/backup-policy", "simplybk/backup-policy"];
const LOOK_AGAIN: Duration = Duration::from_secs(60);
/// Kubernetes keeps an Event for an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);

/// When each claim, by its UID, was last given each warning.
type Warned = Mutex<HashMap<(Option<String>, String), Instant>>;

pub struct Attachment {
    /// The one that the claim means, if that exists.
    pub policy: Option<Arc<BackupPolicy>>,
    /// Or why the claim is not served.
    pub volume: Result<(Arc<Volume>, Arc<StorageCluster>), String>,
}

/// The policy that a claim asks for.
pub fn named_by(annotations: &BTreeMap<String, String>) -> Option<&str> {
    let values = ANNOTATIONS.iter().filter_map(|key| annotations.get(*key));
    values.map(|it| it.trim()).find(|it| !it.is_empty())
}

/// `None` if the claim names no policy, or is not bound yet.
pub fn of(shared: &Shared, claim: &Claim) -> Option<Attachment> {
    let (context, name) = (&shared.context, named_by(claim.annotations())?);
    let volume = claim::bound_volume(context, claim).transpose()?;
    let volume = volume.map(|(_, volume)| volume);
    // A Volume lies beside its cluster, and so does a policy.
    let policy = (volume.as_ref().ok()).and_then(|it| shared.policies.beside(&**it, name));
    let policy = policy.or_else(|| shared.policies.beside(claim, name));
    let volume = volume.and_then(|volume| {
        let home = volume.namespace().unwrap_or_default();
        let lack = || format!("the namespace {home} has no BackupPolicy {name}");
        let policy = policy.as_ref().ok_or_else(lack)?;
        let cluster = serving_cluster(context, policy, &volume)?;
        let namespace = claim.namespace().unwrap_or_default();
        match allows(policy, &namespace) {
            true => Ok((volume, cluster)),
            false => Err(format!(
                "the policy's `allowedNamespaces` does not have {namespace}"
            )),
        }
    });
    Some(Attachment { policy, volume })
}

/// A volume that has failed over or migrated is backed up where it now is.
fn serving_cluster(
    context: &Context,
    policy: &BackupPolicy,
    volume: &Volume,
) -> Result<Arc<StorageCluster>, String> {
    let wanted = &policy.spec.cluster_name;
    let is_wanted = |it: &Arc<StorageCluster>| refers(policy, wanted, &**it);
    match context.cluster_of_volume(volume) {
        Some(own) if is_wanted(&own) => Ok(own),
        Some(own) if volume.spec.term > Some(0) => {
            let name = own.name_any();
            if own.metadata.namespace != policy.metadata.namespace {
                return Err(format!(
                    "its volume has moved to the cluster {name}, whose namespace needs a policy of this name"
                ));
            }
            let lack = |it: Cause| format!("its volume has moved to {name}: {}", it.message);
            store::url(&own).map_err(lack).and(Ok(own))
        }
        _ => Err(format!("its volume is not in the cluster {wanted}")),
    }
}

fn allows(policy: &BackupPolicy, namespace: &str) -> bool {
    let allowed = &policy.spec.allowed_namespaces;
    allowed.is_empty()
        || policy.metadata.namespace.as_deref() == Some(namespace)
        || allowed.iter().any(|it| it.trim() == namespace)
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let (context, warned) = (&shared.context, Arc::<Warned>::default());
    let of_policy = trigger(context, shared.policies.changes(), |context, policy| {
        let name = policy.metadata.name.as_deref();
        (context.claims).filter(|it| named_by(it.annotations()) == name)
    });
    runner::run_fn(context, &context.claims, vec![of_policy], |claim, _| {
        if named_by(claim.annotations()).is_none() || is_deleted(&*claim) {
            return ready(Ok(Outcome::Done)).boxed();
        }
        warn(claim, shared.clone(), warned.clone()).map(Ok).boxed()
    })
    .await;
}

async fn warn(claim: Arc<Claim>, shared: Arc<Shared>, warned: Arc<Warned>) -> Outcome {
    let cause = of(&shared, &claim).and_then(|it| {
        let status = it.policy.as_ref().and_then(|it| it.status.as_ref());
        let idle = status.filter(|it| it.phase != Some(PolicyPhase::Active));
        (it.volume.err()).or(idle.and_then(|it| it.message.clone()))
    });
    let is_news = |cause: &String| {
        let mut warned = lock(&warned);
        warned.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let count = warned.len();
        (warned.entry((claim.uid(), cause.clone()))).or_insert_with(Instant::now);
        warned.len() > count
    };
    if let Some(cause) = cause.filter(is_news) {
        let text = format!("no policy backs it up: {cause}");
        shared.context.warn(&*claim, NOT_ATTACHED, text).await;
    }
    Outcome::Requeue(LOOK_AGAIN)
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_present_annotation_beats_the_old_one() {
        let both: BTreeMap<_, _> =
            from_value(json!({ANNOTATIONS[0]: "a", ANNOTATIONS[1]: "b"})).unwrap();
        assert_eq!(named_by(&both), Some("a"));
        assert_eq!(
            named_by(&from_value(json!({ANNOTATIONS[1]: "b"})).unwrap()),
            Some("b")
        );
    }
}
