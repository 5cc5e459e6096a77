//! Objects that are deleted along with their namespace, their CRD or their owner.
//!
//! Nobody has asked for their data to go, so it stays on the drives.

use std::time::Duration;

use davit_resources::{CLAIMED, crd};
use k8s_openapi::api::core::v1::Namespace;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{ApiResource, DynamicObject, ListParams, Patch, PatchParams};
use kube::core::GroupVersionKind;
use kube::{Api, Client, Resource, ResourceExt};
use serde_json::{Value, json};

use crate::runtime::{Cache, Kind, Result, UnlessAbsent, conditions, crd_name, is_deleted};
use crate::state::Context;

/// The annotation by which a Volume or Snapshot that has an owner has its data deleted like any other.
const ERASE_WITH_OWNER: &str = "davit.internal/erase-with-owner";
/// The annotation that stands in for the finalizer [`CLAIMED`] while Davit is not installed.
const WAS_CLAIMED: &str = "davit.internal/was-claimed";

/// What is being deleted around an object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Namespace,
    Crd,
}

/// It asks the API server, since a cache could show the object's deletion before its cause.
pub async fn scope<K: Kind>(context: &Context, object: &K) -> Result<Option<Scope>> {
    if !is_deleted(object) {
        return Ok(None);
    }
    let crd = crd_name::<K>();
    let (client, namespace) = (&context.client, object.namespace().unwrap_or_default());
    Ok(if is_going::<Namespace>(client, &namespace).await? {
        Some(Scope::Namespace)
    } else if is_going::<CustomResourceDefinition>(client, &crd).await? {
        Some(Scope::Crd)
    } else {
        None
    })
}

async fn is_going<K: Kind>(client: &Client, name: &str) -> Result<bool> {
    let found = Api::<K>::all(client.clone()).get_metadata_opt(name).await?;
    Ok(found.is_none_or(|it| it.metadata.deletion_timestamp.is_some()))
}

pub fn time_since_deletion(object: &impl Resource) -> Duration {
    let since = object.meta().deletion_timestamp.as_ref();
    since.map_or(Duration::ZERO, |it| conditions::age(it, &conditions::now()))
}

/// The first step of reconciling a Volume or Snapshot. Says whether the reconcile ends here.
pub async fn protect_data<K: Kind>(
    context: &Context,
    cache: &Cache<K>,
    object: &K,
) -> Result<bool> {
    if !is_deleted(object) {
        return restore_claim(cache, object).await;
    }
    let why = match scope(context, object).await? {
        Some(Scope::Namespace) => "its namespace is being deleted".to_owned(),
        Some(Scope::Crd) => "its CRD is being deleted".to_owned(),
        None if is_kept_from_owner(object) => {
            format!("it has an owner, and lacks the annotation {ERASE_WITH_OWNER}=true")
        }
        None => return Ok(false),
    };
    if has_our_finalizers(object) {
        let note = format!("{why}, so its data stays on the drives");
        context.warn(object, "DataKept", note).await;
        release(cache, object).await?;
    }
    Ok(true)
}

/// Kubernetes does not say whether a user or the garbage collector has deleted an object.
fn is_kept_from_owner(object: &impl Resource) -> bool {
    // A backup's own snapshot is only its working copy.
    let mut owners = object.owner_references().iter();
    owners.any(|it| it.kind != "StorageBackup" || !is_ours(&it.api_version))
        && object.annotations().get(ERASE_WITH_OWNER).map(|it| &**it) != Some("true")
        && !is_claimed(object)
}

async fn restore_claim<K: Kind>(cache: &Cache<K>, object: &K) -> Result<bool> {
    if !object.annotations().contains_key(WAS_CLAIMED) {
        return Ok(false);
    }
    let object = cache.add_finalizer(object, CLAIMED).await?;
    cache.annotate(&object, WAS_CLAIMED, Value::Null).await?;
    Ok(true)
}

pub async fn release<K: Kind>(cache: &Cache<K>, object: &K) -> Result<K> {
    cache.merge(object, without_our_finalizers(object)).await
}

/// For uninstalling, after which nobody would remove them. A new installation puts them back.
pub async fn remove_all_finalizers(client: &Client) -> Result {
    for crd in crd::all() {
        let text = |pointer| crd.0.pointer(pointer).and_then(Value::as_str);
        let [group, version, plural] =
            ["/spec/group", "/spec/versions/0/name", "/spec/names/plural"]
                .map(|it| text(it).unwrap_or_default());
        let kind = GroupVersionKind::gvk(group, version, crd.kind());
        let kind = ApiResource::from_gvk_with_plural(&kind, plural);
        let all = Api::<DynamicObject>::all_with(client.clone(), &kind);
        let all = all.list(&ListParams::default()).await.unless_absent()?;
        for object in all.into_iter().flatten().filter(has_our_finalizers) {
            let mut patch = without_our_finalizers(&object);
            patch["metadata"]["resourceVersion"] = json!(object.resource_version());
            if is_claimed(&object) {
                patch["metadata"]["annotations"] = json!({WAS_CLAIMED: "true"});
            }
            let (namespace, name) = (object.namespace().unwrap_or_default(), object.name_any());
            let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &kind);
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            api.patch(&name, &params, &patch).await.unless_absent()?;
        }
    }
    Ok(())
}

/// Of a finalizer or an API version.
fn is_ours(name: &str) -> bool {
    name.starts_with("storage.simplyblock.io/") || name.starts_with("davit.internal/")
}

fn is_claimed(object: &impl Resource) -> bool {
    object.finalizers().iter().any(|it| it == CLAIMED)
}

pub fn has_our_finalizers(object: &impl Resource) -> bool {
    object.finalizers().iter().any(|it| is_ours(it))
}

fn without_our_finalizers(object: &impl Resource) -> Value {
    let others = object.finalizers().iter().filter(|it| !is_ours(it));
    json!({"metadata": {"finalizers": Vec::from_iter(others)}})
}
