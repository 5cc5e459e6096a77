//! The objects of one kind, kept current by a watch, and the writes that reconcilers make to them.

use std::collections::HashMap;
use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{BoxStream, StreamExt};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions};
use kube::core::Request;
use kube::core::object::HasStatus;
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::{ObjectRef, Store, store::Writer};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use crate::runtime::error::{Result, UnlessAbsent};
use crate::runtime::index::{Index, Indexes};
use crate::runtime::object::is_deleted;
use crate::runtime::step;
use crate::runtime::sync::{Fanout, lock};

/// After this a writer goes on with a stale cache, which can only make its next write fail.
const CATCH_UP_LIMIT: Duration = Duration::from_secs(5);
/// The server ends each watch after this. One that it does not end is silent, and is replaced.
const WATCH_SECONDS: u32 = 30;

pub trait Kind:
    Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static
{
}

#[derive(Clone)]
pub struct Cache<K: Kind> {
    client: Client,
    store: Store<K>,
    changes: Arc<Fanout<Arc<K>>>,
    advanced: watch::Sender<()>,
    stale: Arc<Notify>,
    indexes: Indexes<K>,
}

impl<K: Kind> Cache<K> {
    /// Returns once it is filled. The watch lasts as long as the term.
    pub async fn watch(api: Api<K>, config: watcher::Config) -> Self {
        let cache = Self::start(api, config, |_| {});
        cache.ready().await;
        cache
    }

    /// Starts to watch all namespaces. It is empty until it is [`ready`](Self::ready).
    pub fn start_all(client: &Client) -> Self {
        Self::start(Api::all(client.clone()), watcher::Config::default(), |_| {})
    }

    /// Only the objects of one name, which RBAC can grant by itself.
    pub fn start_named(client: &Client, name: &str) -> Self {
        let named = watcher::Config::default().fields(&format!("metadata.name={name}"));
        Self::start(Api::all(client.clone()), named, |_| {})
    }

    /// `trim` drops the parts that nobody reads.
    pub fn start(api: Api<K>, config: watcher::Config, trim: fn(&mut K)) -> Self {
        let mut writer = Writer::default();
        let cache = Self {
            client: api.clone().into_client(),
            store: writer.as_reader(),
            changes: Arc::default(),
            advanced: watch::Sender::new(()),
            stale: Arc::default(),
            indexes: Arc::default(),
        };
        let (this, config) = (cache.clone(), config.timeout(WATCH_SECONDS));
        tokio::spawn(async move {
            loop {
                let events = watcher::watcher(api.clone(), config.clone()).default_backoff();
                let events = events.modify(move |object| {
                    object.meta_mut().managed_fields = None;
                    trim(object);
                });
                this.follow(&mut writer, events.boxed()).await;
                tracing::warn!("the watch of {} lags; listing them anew", K::plural(&()));
            }
        });
        cache
    }

    /// Waits for the first listing.
    pub async fn ready(&self) {
        // This fails only without a writer, which the watch keeps.
        let _ = self.store.wait_until_ready().await;
    }

    /// An index that stays as current as the cache. `keys` must depend on the object alone.
    pub fn index<Key: Eq + Hash + Send + 'static>(
        &self,
        keys: fn(&K) -> Vec<Key>,
    ) -> Index<K, Key> {
        Index::new(&self.indexes, || self.all(), keys)
    }

    /// Ends when the cache is found stale, but never cuts a listing short.
    async fn follow(
        &self,
        writer: &mut Writer<K>,
        mut events: BoxStream<'_, watcher::Result<Event<K>>>,
    ) {
        let mut is_listed = false;
        loop {
            let event = tokio::select! {
                Some(event) = events.next() => event,
                () = self.stale.notified(), if is_listed => return,
                else => return,
            };
            match event {
                Ok(event) => {
                    is_listed = !matches!(event, Event::Init | Event::InitApply(_));
                    self.apply(writer, event);
                }
                // Objects of the other kinds wait for us while the CRDs are being deleted.
                Err(watcher::Error::InitialListFailed(kube::Error::Api(status)))
                    if status.is_not_found() && self.lacks_its_crd().await =>
                {
                    self.apply(writer, Event::Init);
                    self.apply(writer, Event::InitDone);
                }
                Err(error) => tracing::warn!(%error, "cannot watch {}", K::plural(&())),
            }
        }
    }

    async fn lacks_its_crd(&self) -> bool {
        let all = Api::<CustomResourceDefinition>::all(self.client.clone());
        matches!(all.get_metadata_opt(&crd_name::<K>()).await, Ok(None))
    }

    fn apply(&self, writer: &mut Writer<K>, event: Event<K>) {
        let indexes = lock(&self.indexes);
        let reindex = |old: Option<&Arc<K>>, new: Option<&Arc<K>>| {
            indexes.iter().for_each(|update| update(old, new))
        };
        match &event {
            Event::Apply(object) | Event::Delete(object) => {
                let key = ObjectRef::from_obj(object);
                let old = self.store.get(&key);
                writer.apply_watcher_event(&event);
                let new = self.store.get(&key);
                reindex(old.as_ref(), new.as_ref());
                self.changes
                    .send(&new.unwrap_or_else(|| object.clone().into()));
            }
            Event::InitDone => {
                let old = self.all();
                writer.apply_watcher_event(&event);
                let new = self.all();
                old.iter().for_each(|it| reindex(Some(it), None));
                new.iter().for_each(|it| reindex(None, Some(it)));
                self.announce_difference(old);
            }
            Event::Init | Event::InitApply(_) => return writer.apply_watcher_event(&event),
        }
        drop(indexes);
        self.advanced.send_replace(());
    }

    /// A new listing does not say what changed or went while the watch was broken.
    fn announce_difference(&self, before: Vec<Arc<K>>) {
        let mut gone: HashMap<_, _> = before.into_iter().map(|it| (it.uid(), it)).collect();
        for object in self.all() {
            let old = gone.remove(&object.uid());
            if old.is_none_or(|old| old.resource_version() != object.resource_version()) {
                self.changes.send(&object);
            }
        }
        gone.values().for_each(|object| self.changes.send(object));
    }

    /// A kind without namespaces takes `""`.
    pub fn get(&self, namespace: &str, name: &str) -> Option<Arc<K>> {
        let mut key = ObjectRef::new(name);
        key.namespace = Some(namespace.to_owned()).filter(|it| !it.is_empty());
        self.store.get(&key)
    }

    /// The object of that name in the namespace of `other`.
    pub fn beside(&self, other: &impl Resource, name: &str) -> Option<Arc<K>> {
        self.get(other.meta().namespace.as_deref()?, name)
    }

    /// Like [`Self::beside`]. `Err` is the message for the user.
    pub fn require(&self, other: &impl Resource, name: &str) -> Result<Arc<K>, String> {
        let missing = || format!("this namespace has no {} {name:?}", K::kind(&()));
        self.beside(other, name).ok_or_else(missing)
    }

    /// That very object, and no successor of the same name.
    pub fn contains(&self, object: &K) -> bool {
        (self.store.get(&ObjectRef::from_obj(object))).is_some_and(|it| it.uid() == object.uid())
    }

    pub fn all(&self) -> Vec<Arc<K>> {
        self.store.state()
    }

    /// `wanted` runs under the cache's lock, so it must not read an [`Index`]: that can deadlock.
    pub fn filter(&self, wanted: impl Fn(&K) -> bool) -> Vec<Arc<K>> {
        self.store.state_filter(wanted)
    }

    pub fn in_namespace(&self, namespace: &str) -> Vec<Arc<K>> {
        self.filter(|object| object.meta().namespace.as_deref() == Some(namespace))
    }

    pub fn store(&self) -> Store<K> {
        self.store.clone()
    }

    /// Each object that is made, changed or deleted from now on, once the cache shows that.
    pub fn changes(&self) -> BoxStream<'static, Arc<K>> {
        self.changes.listen()
    }

    /// Waits a bounded time for the cache to show a write. If it does not, it is listed anew.
    pub async fn until(&self, shows: impl Fn(&Self) -> bool) {
        let mut advanced = self.advanced.subscribe();
        let shown = timeout(CATCH_UP_LIMIT, advanced.wait_for(|()| shows(self)));
        if shown.await.is_err() {
            self.stale.notify_waiters();
        }
    }

    /// Like all writes here, it gives the object as it is afterwards, fails if someone else changed
    /// it first, and does nothing if there is nothing to change.
    pub async fn set_status(&self, object: &K, status: &K::Status) -> Result<K>
    where
        K: HasStatus,
        K::Status: Serialize + PartialEq,
    {
        if object.status() == Some(status) {
            return Ok(object.clone());
        }
        self.set(object, "/status", status).await
    }

    /// Replaces the whole field at a JSON pointer.
    pub async fn set(&self, object: &K, path: &str, value: &impl Serialize) -> Result<K> {
        let patch = serde_json::from_value(json!([
            {"op": "replace", "path": "/metadata/resourceVersion", "value": object.resource_version()},
            {"op": "add", "path": path, "value": value},
        ]))?;
        let part = if path == "/status" { path } else { "" };
        self.write(object, part, Patch::Json(patch)).await
    }

    pub async fn add_finalizer(&self, object: &K, name: &str) -> Result<K> {
        if object.finalizers().iter().any(|it| it == name) {
            return Ok(object.clone());
        }
        let all = [object.finalizers(), &[name.to_owned()]].concat();
        self.merge(object, json!({"metadata": {"finalizers": all}}))
            .await
    }

    pub async fn remove_finalizer(&self, object: &K, name: &str) -> Result<K> {
        let rest: Vec<_> = (object.finalizers().iter().filter(|it| *it != name)).collect();
        if rest.len() == object.finalizers().len() {
            return Ok(object.clone());
        }
        self.merge(object, json!({"metadata": {"finalizers": rest}}))
            .await
    }

    /// Keeps a deleted object for as long as it is in use. Returns `None` once it has let it go.
    pub async fn protect(&self, object: &K, finalizer: &str, is_in_use: bool) -> Result<Option<K>> {
        match is_deleted(object) {
            false => self.add_finalizer(object, finalizer).await.map(Some),
            true if is_in_use => Ok(Some(object.clone())),
            true => self.remove_finalizer(object, finalizer).await.map(|_| None),
        }
    }

    /// A value of `None` removes the annotation.
    pub async fn annotate(&self, object: &K, key: &str, value: impl Serialize) -> Result<K> {
        let patch = json!({"metadata": {"annotations": {key: value}}});
        self.merge(object, patch).await
    }

    /// Applies a JSON merge patch.
    pub async fn merge(&self, object: &K, mut patch: Value) -> Result<K> {
        patch["metadata"]["resourceVersion"] = json!(object.resource_version());
        self.write(object, "", Patch::Merge(patch)).await
    }

    pub async fn create(&self, object: &K) -> Result
    where
        K: Serialize,
    {
        let (name, body) = (object.name_any(), serde_json::to_vec(object)?);
        let request = collection(object).create(&PostParams::default(), body);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let _: K = self.client.request(request).await?;
        step::done(format_args!("making {} {name}", K::kind(&())));
        let key = ObjectRef::from_obj(object);
        self.until(|cache| cache.store.get(&key).is_some()).await;
        Ok(())
    }

    /// That very object, and no successor of the same name.
    pub async fn delete(&self, object: &K) -> Result {
        if is_deleted(object) {
            return Ok(());
        }
        let (name, uid) = (object.name_any(), object.uid());
        let params = DeleteParams::default().preconditions(Preconditions {
            uid: uid.clone(),
            resource_version: None,
        });
        let request = collection(object).delete(&name, &params);
        let request = request.map_err(kube::Error::BuildRequest)?;
        self.client.request_text(request).await.unless_absent()?;
        step::done(format_args!("deleting {} {name}", K::kind(&())));
        let key = ObjectRef::from_obj(object);
        let is_gone = |it: Arc<K>| it.uid() != uid || is_deleted(&*it);
        self.until(|cache| cache.store.get(&key).is_none_or(is_gone))
            .await;
        Ok(())
    }

    /// One after another, until one fails.
    pub async fn delete_each(&self, objects: impl IntoIterator<Item = Arc<K>>) -> Result {
        for object in objects {
            self.delete(&object).await?;
        }
        Ok(())
    }

    async fn write(&self, object: &K, part: &str, patch: Patch<Value>) -> Result<K> {
        let path = collection(object);
        let (name, params) = (object.name_any(), PatchParams::default());
        let request = match part.strip_prefix('/') {
            Some(part) => path.patch_subresource(part, &name, &params, &patch),
            None => path.patch(&name, &params, &patch),
        };
        let request = request.map_err(kube::Error::BuildRequest)?;
        let (key, old) = (ObjectRef::from_obj(object), object.resource_version());
        let has_moved_on =
            |it: &Self| it.store.get(&key).and_then(|it| it.resource_version()) != old;
        let written: K = match self.client.request(request).await {
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                self.until(has_moved_on).await;
                return Err(kube::Error::Api(status).into());
            }
            outcome => outcome?,
        };
        step::done(format_args!("writing {} {name}{part}", K::kind(&())));
        // Otherwise the next reconcile could act on what this write has just overtaken.
        // An object that goes with its last finalizer is given back with its old version.
        if written.resource_version() != old
            || is_deleted(&written) && written.finalizers().is_empty()
        {
            self.until(has_moved_on).await;
        }
        Ok(written)
    }
}

pub fn crd_name<K: Kind>() -> String {
    format!("{}.{}", K::plural(&()), K::group(&()))
}

fn collection<K: Kind>(object: &K) -> Request {
    Request::new(K::url_path(&(), object.meta().namespace.as_deref()))
}
