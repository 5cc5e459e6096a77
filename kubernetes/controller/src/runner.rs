//! Runs a reconciler on each object of a kind, whenever it or something that it depends on changes.

use std::collections::HashMap;
use std::convert::Infallible;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, Stream, StreamExt};
pub use kube::runtime::controller::Action;
use kube::runtime::controller::{Config, applier};
use kube::runtime::reflector::ObjectRef;

use crate::cache::{Cache, Kind};
use crate::context::Context;
use crate::error::Error;
use crate::sync::lock;

const AT_ONCE: u16 = 64;
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub type Trigger<K> = BoxStream<'static, ObjectRef<K>>;

/// Wakes the objects that `concerned` names for each change.
pub fn trigger<K: Kind, T>(
    context: &Arc<Context>,
    changes: impl Stream<Item = T> + Send + 'static,
    concerned: impl Fn(&Context, &T) -> Vec<Arc<K>> + Send + 'static,
) -> Trigger<K> {
    let context = context.clone();
    let keys = move |change| stream::iter(keys(&concerned(&context, &change)));
    changes.flat_map(keys).boxed()
}

/// Wakes all objects, once for each burst of changes.
pub fn trigger_all<K: Kind, T: Send + 'static>(
    cache: &Cache<K>,
    changes: impl Stream<Item = T> + Send + 'static,
) -> Trigger<K> {
    let cache = cache.clone();
    let all = move |_| stream::iter(keys(&cache.all()));
    changes.map(drop).ready_chunks(1024).flat_map(all).boxed()
}

fn keys<K: Kind>(objects: &[Arc<K>]) -> Vec<ObjectRef<K>> {
    objects
        .iter()
        .map(|it| ObjectRef::from_obj(&**it))
        .collect()
}

pub async fn run<K: Kind, F>(
    context: &Arc<Context>,
    cache: &Cache<K>,
    mut triggers: Vec<Trigger<K>>,
    reconcile: impl Fn(Arc<K>, Arc<Context>) -> F + Send,
) where
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    let own = cache.changes().map(|it| ObjectRef::from_obj(&*it));
    triggers.push(stream::iter(keys(&cache.all())).chain(own).boxed());
    let retries = Arc::new(Retries::default());
    let attempt = move |object: Arc<K>, context| {
        let (key, retries) = (ObjectRef::from_obj(&*object).to_string(), retries.clone());
        let outcome = reconcile(object, context);
        (outcome.map(move |outcome| Ok::<_, Infallible>(retries.judge(key, outcome)))).boxed()
    };
    applier(
        attempt,
        |_, _, _| Action::await_change(),
        context.clone(),
        cache.store(),
        stream::select_all(triggers).map(Ok::<_, Infallible>),
        Config::default().concurrency(AT_ONCE),
    )
    .for_each(|_| ready(()))
    .boxed()
    .await;
}

/// The last pause of each object that keeps failing.
#[derive(Default)]
struct Retries(Mutex<HashMap<String, Duration>>);

impl Retries {
    fn judge(&self, object: String, outcome: Result<Action, Error>) -> Action {
        let mut pauses = lock(&self.0);
        let last = pauses.remove(&object);
        outcome.unwrap_or_else(|error| {
            if !error.is_race() {
                tracing::warn!(object, "{error}");
            }
            let pause = last.map_or(FIRST_RETRY, |last| LONGEST_RETRY.min(last * 2));
            pauses.insert(object, pause);
            Action::requeue(pause)
        })
    }
}
