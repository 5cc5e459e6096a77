//! Reading, changing and awaiting objects. Nothing is cached, so no decision rests on an old copy.

use std::fmt::Debug;
use std::time::Duration;

use davit_resources::{CLAIMED, Snapshot, Volume, VolumeStatus, not_ready};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Node;
use kube::api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams};
use kube::runtime::wait::await_condition;
use kube::{Api, Client, Resource, ResourceExt};
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tonic::{Code, Result, Status};
use uuid::Uuid;

use crate::codes::refusal;
use crate::id_of;

const RECONCILE_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_NAME_LENGTH: usize = 128;

pub trait Kind:
    Resource<DynamicType = (), Scope = NamespaceResourceScope>
    + Clone
    + Debug
    + Serialize
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
    /// It is the copy of a replicated volume that no handle means.
    fn is_standby_copy(&self) -> bool {
        false
    }
}

impl Kind for Volume {
    fn is_standby_copy(&self) -> bool {
        self.is_standby()
    }
}

impl Kind for Snapshot {}

#[derive(Clone)]
pub struct Objects(pub Client);

impl Objects {
    pub async fn connect() -> Result<Self, kube::Error> {
        Client::try_default().await.map(Self)
    }

    pub fn workers(&self) -> Api<Node> {
        Api::all(self.0.clone())
    }

    pub async fn worker(&self, name: &str) -> Result<Node> {
        let worker = self.workers().get_opt(name).await.map_err(kube_error)?;
        worker.ok_or_else(|| Status::not_found(format!("there is no worker {name}")))
    }

    pub async fn find<K: Kind>(&self, handle: &str) -> Result<Option<K>> {
        let Some(id) = id_of(handle) else {
            return Ok(None);
        };
        let (standbys, mut found): (Vec<K>, _) = self
            .copies(id)
            .await?
            .into_iter()
            .partition(K::is_standby_copy);
        if found.len() > 1 {
            return Err(Status::failed_precondition(format!(
                "several objects have the UUID {id}"
            )));
        }
        let is_kept = |it: &K| it.meta().deletion_timestamp.is_none();
        if found.is_empty() && standbys.iter().any(is_kept) {
            return Err(switching());
        }
        Ok(found.pop())
    }

    /// A replicated volume has one in each of two clusters.
    pub async fn copies<K: Kind>(&self, id: Uuid) -> Result<Vec<K>> {
        self.list(&format!("status.uuid={id}")).await
    }

    /// In all namespaces, by a field selector.
    pub async fn list<K: Kind>(&self, fields: &str) -> Result<Vec<K>> {
        let wanted = ListParams::default().fields(fields);
        let found = Api::<K>::all(self.0.clone()).list(&wanted).await;
        Ok(found.map_err(kube_error)?.items)
    }

    /// What `pick` makes of each object of a kind. It reads them by pages, since they may be many.
    pub async fn scan<K, T>(&self, pick: impl Fn(K) -> Option<T>) -> Result<Vec<T>>
    where
        K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned,
    {
        let api = Api::<K>::all(self.0.clone());
        let (mut page, mut picked) = (ListParams::default().limit(500), Vec::new());
        loop {
            let list = api.list(&page).await.map_err(kube_error)?;
            picked.extend(list.items.into_iter().filter_map(&pick));
            page.continue_token = list.metadata.continue_.filter(|it| !it.is_empty());
            if page.continue_token.is_none() {
                return Ok(picked);
            }
        }
    }

    pub async fn get<K: Kind>(&self, handle: &str) -> Result<K> {
        let missing = || Status::not_found(format!("there is no {} {handle}", K::kind(&())));
        self.find(handle).await?.ok_or_else(missing)
    }

    /// Gives the one that exists, whatever its spec.
    pub async fn create<K: Kind>(&self, desired: &K) -> Result<K> {
        let api = self.api(desired);
        let object = match api.create(&PostParams::default(), desired).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {
                api.get(&desired.name_any()).await
            }
            created => created,
        };
        let object = object.map_err(kube_error)?;
        if object.meta().deletion_timestamp.is_some() {
            return Err(Status::aborted(format!(
                "{} is still being deleted",
                desired.name_any()
            )));
        }
        Ok(object)
    }

    /// Merges what `change` makes of the newest copy, unless that is null.
    pub async fn update<K: Kind>(
        &self,
        mut object: K,
        change: impl Fn(&K) -> Result<Value>,
    ) -> Result<K> {
        let (api, name, uid) = (self.api(&object), object.name_any(), object.uid());
        while object.uid() == uid {
            if object.is_standby_copy() {
                return Err(switching());
            }
            let mut patch = change(&object)?;
            if patch.is_null() {
                return Ok(object);
            }
            patch["metadata"]["resourceVersion"] = json!(object.resource_version());
            match api
                .patch(&name, &PatchParams::default(), &Patch::Merge(patch))
                .await
            {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                patched => return patched.map_err(kube_error),
            }
            object = api.get(&name).await.map_err(kube_error)?;
        }
        Err(Status::aborted(format!("{name} has been replaced")))
    }

    /// The object once `is_done` holds, or `None` once it is gone.
    pub async fn wait<K: Kind>(
        &self,
        object: &K,
        is_done: impl Fn(&K) -> bool,
    ) -> Result<Option<K>> {
        if is_done(object) {
            return Ok(Some(object.clone()));
        }
        let (name, uid) = (object.name_any(), object.uid());
        let is_over = |now: Option<&K>| now.is_none_or(|now| now.uid() != uid || is_done(now));
        let waiting = await_condition(self.api(object), &name, is_over);
        match tokio::time::timeout(RECONCILE_TIMEOUT, waiting).await {
            Ok(Ok(now)) => Ok(now.filter(|now| now.uid() == uid)),
            Ok(Err(error)) => Err(Status::unavailable(error.to_string())),
            Err(_) => Err(Status::deadline_exceeded(format!(
                "the controller has not dealt with {name}; is it running?"
            ))),
        }
    }

    /// Gives up our claim on the object, deletes it, and waits until its data is gone.
    pub async fn delete<K: Kind>(
        &self,
        object: K,
        may_go: impl Fn(&K) -> Result<()>,
    ) -> Result<()> {
        let unclaim = |object: &K| {
            may_go(object)?;
            let others: Vec<_> = object
                .finalizers()
                .iter()
                .filter(|it| *it != CLAIMED)
                .collect();
            Ok(json!({"metadata": {"finalizers": others}}))
        };
        let deletion = async {
            let object = self.update(object, unclaim).await?;
            let only_this = DeleteParams::default().preconditions(kube::api::Preconditions {
                uid: object.uid(),
                resource_version: None,
            });
            self.api(&object)
                .delete(&object.name_any(), &only_this)
                .await
                .map_err(kube_error)?;
            self.wait(&object, |_| false).await
        };
        match deletion.await {
            Err(status) if status.code() != Code::NotFound => Err(status),
            _ => Ok(()),
        }
    }

    fn api<K: Kind>(&self, object: &K) -> Api<K> {
        Api::namespaced(self.0.clone(), &object.namespace().unwrap_or_default())
    }
}

/// The volume once the controller has dealt with this copy's spec, for better or worse.
pub async fn reconciled(objects: &Objects, volume: &Volume) -> Result<Volume> {
    let is_observed =
        |now: &Volume| status_of(now).observed_generation >= volume.metadata.generation;
    let reconciled = objects.wait(volume, is_observed).await?;
    reconciled.ok_or_else(|| Status::aborted("the volume has been deleted meanwhile"))
}

/// Why the controller has not done what the volume's spec asks.
pub fn not_ready_error(volume: &Volume) -> Status {
    let changed = || Status::aborted("the volume has been changed meanwhile");
    not_ready(&status_of(volume).conditions).map_or_else(changed, refusal)
}

pub fn status_of(volume: &Volume) -> VolumeStatus {
    volume.status.clone().unwrap_or_default()
}

/// For a new object. A CSI name may hold any text, and one that Kubernetes would refuse is hashed.
pub fn metadata(name: &str, namespace: Option<String>) -> ObjectMeta {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let fits = name.len() <= MAX_NAME_LENGTH
        && name.starts_with(is_plain)
        && name.ends_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-');
    let hashed = || {
        let hash = digest(&SHA256, name.as_bytes());
        format!("csi.{}", hex::encode(&hash.as_ref()[..16]))
    };
    ObjectMeta {
        name: Some(if fits { name.to_owned() } else { hashed() }),
        namespace,
        finalizers: Some(vec![CLAIMED.to_owned()]),
        ..ObjectMeta::default()
    }
}

fn switching() -> Status {
    Status::unavailable("every copy of the volume stands by; see its ReplicationSlot")
}

/// Kubernetes' sidecars take `Unavailable` to mean that the work may still be going on.
pub fn kube_error(error: kube::Error) -> Status {
    match error {
        kube::Error::Api(status) if status.code == 404 => Status::not_found(&status.message),
        kube::Error::Api(status) if status.code == 422 => Status::invalid_argument(&status.message),
        other => Status::unavailable(format!("Kubernetes: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_differ_stay_apart() {
        let name = |text: &str| metadata(text, None).name.unwrap();
        assert_eq!(name("pvc-1"), "pvc-1");
        assert_eq!(name("abc/"), name("abc/"));
        assert_ne!(name("PVC-1"), name("Pvc-1"));
        assert_ne!(name(&name("A")), name("A"));
    }
}
