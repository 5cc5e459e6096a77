//! The shape of a reconciler, and the loop that runs one on each object of its kind.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_policy::Outcome;
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::reflector::ObjectRef;

use super::cache::{Cache, Kind};
use super::error::Error;
use super::sync::lock;

const AT_ONCE: u16 = 64;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub trait Reconciler<K: Kind>: Send + Sync + 'static {
    /// When to reconcile again after [`Outcome::Waiting`].
    const POLL: Duration = Duration::from_secs(1);
    /// When to reconcile again after [`Outcome::Blocked`].
    const RETRY: Duration = Duration::from_secs(10);

    /// What, besides a change to the object itself, causes a reconcile.
    fn triggers(&self) -> Vec<Trigger<K>> {
        Vec::new()
    }

    /// Observes, asks the policy, and applies its answer. After an error it is called again, with
    /// growing pauses.
    fn reconcile(&self, object: Arc<K>) -> impl Future<Output = Result<Outcome, Error>> + Send;
}

pub type Trigger<K> = BoxStream<'static, ObjectRef<K>>;

/// Reconciles the objects that `affected` names for each change.
pub fn trigger<C: Send + Sync + 'static, K: Kind, T, I: IntoIterator<Item = Arc<K>>>(
    context: &Arc<C>,
    changes: impl Stream<Item = T> + Send + 'static,
    affected: impl Fn(&C, &T) -> I + Send + 'static,
) -> Trigger<K> {
    let context = context.clone();
    let keys = move |change| stream::iter(keys(affected(&context, &change)));
    changes.flat_map(keys).boxed()
}

/// Reconciles all objects, once for each burst of changes.
pub fn trigger_all<K: Kind, T: Send + 'static>(
    cache: &Cache<K>,
    changes: impl Stream<Item = T> + Send + 'static,
) -> Trigger<K> {
    let cache = cache.clone();
    let all = move |_| stream::iter(keys(cache.all()));
    changes.map(drop).ready_chunks(1024).flat_map(all).boxed()
}

/// Reconciles the objects in the namespace of each of `others` that changes.
pub fn trigger_namespace<K: Kind, O: Kind>(cache: &Cache<K>, others: &Cache<O>) -> Trigger<K> {
    trigger(
        &Arc::new(cache.clone()),
        others.changes(),
        |cache, other| cache.in_namespace(other.meta().namespace.as_deref().unwrap_or_default()),
    )
}

fn keys<K: Kind>(objects: impl IntoIterator<Item = Arc<K>>) -> Vec<ObjectRef<K>> {
    Vec::from_iter(objects.into_iter().map(|it| ObjectRef::from_obj(&*it)))
}

/// Reconciles the objects in `cache` until the term ends.
pub fn run<K: Kind, R: Reconciler<K>>(cache: &Cache<K>, reconciler: R) -> BoxFuture<'static, ()> {
    reconcile_all(cache.clone(), reconciler).boxed()
}

async fn reconcile_all<K: Kind, R: Reconciler<K>>(cache: Cache<K>, reconciler: R) {
    let mut triggers = reconciler.triggers();
    let own = cache.changes().map(|it| ObjectRef::from_obj(&*it));
    triggers.push(stream::iter(keys(cache.all())).chain(own).boxed());
    let attempt = |object: Arc<K>, shared: Arc<(R, Backoff)>| {
        async move {
            let (reconciler, backoff) = &*shared;
            let key = ObjectRef::from_obj(&*object).to_string();
            let result = reconciler.reconcile(object).await.or_else(Error::outcome);
            let pause = backoff.after(key, result.map(pause_after::<K, R>));
            Ok::<_, Infallible>(pause.map_or_else(Action::await_change, Action::requeue))
        }
        .boxed()
    };
    applier(
        attempt,
        |_, _, _| Action::await_change(),
        Arc::new((reconciler, Backoff::default())),
        cache.store(),
        stream::select_all(triggers).map(Ok::<_, Infallible>),
        Config::default().concurrency(AT_ONCE),
    )
    .for_each(|_| ready(()))
    .boxed()
    .await;
}

fn pause_after<K: Kind, R: Reconciler<K>>(outcome: Outcome) -> Option<Duration> {
    match outcome {
        Outcome::Done | Outcome::Failed(_) => None,
        Outcome::Requeue(pause) => Some(pause),
        Outcome::Waiting(_) => Some(R::POLL),
        Outcome::Blocked(_) => Some(R::RETRY),
    }
}

/// The last pause of each object whose reconciles keep failing.
#[derive(Default)]
struct Backoff(Mutex<HashMap<String, Duration>>);

impl Backoff {
    fn after(&self, object: String, result: Result<Option<Duration>, Error>) -> Option<Duration> {
        let mut pauses = lock(&self.0);
        let last = pauses.remove(&object);
        result.unwrap_or_else(|error| {
            if !error.is_race() {
                tracing::warn!(object, "{error}");
            }
            let pause = last.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
            pauses.insert(object, pause);
            Some(pause)
        })
    }
}
