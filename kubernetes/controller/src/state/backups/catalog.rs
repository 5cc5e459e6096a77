//! What the buckets hold. Callers share a listing, and a backup's record is fetched once a day.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_api::Code;
use davit_api::backup::{Backup, BackupQuery, Store};
use davit_client::routes;
use davit_policy::backup::merge;
use davit_policy::{Cause, Reason};
use davit_resources::StorageCluster;
use serde_json::json;
use uuid::Uuid;

use super::store;
use crate::agents::Agent;
use crate::names;
use crate::runtime::{Result, lock};
use crate::state::Context;

/// For this long a listing answers for a backup that it has.
const HIT_TTL: Duration = Duration::from_secs(30);
/// Records never change, but they can be damaged.
const RECORD_TTL: Duration = Duration::from_secs(24 * 3600);
const IDLE_TTL: Duration = Duration::from_secs(3600);
/// As many ids as fit a request. With more unknown backups, all records are fetched.
const MAX_DESCRIBED: usize = 500;

type Listing = Arc<Vec<Backup>>;
type BucketLock = Arc<tokio::sync::Mutex<Bucket>>;

/// By the endpoint, the bucket and the credentials, each with the time of its last use.
#[derive(Default)]
pub struct Catalog(Mutex<HashMap<Uuid, (Instant, BucketLock)>>);

#[derive(Default)]
struct Bucket {
    /// The last listing that succeeded, and when all its records were last fetched.
    known: Option<(Listing, Instant)>,
    /// When the last listing began, and its result.
    last: Option<(Instant, Result<Listing, Cause>)>,
}

/// The finished backups, from a listing that began after this call.
pub async fn list(context: &Context, cluster: &StorageCluster, store: &Store) -> Result<Listing> {
    let (asked, bucket) = (Instant::now(), bucket(context, store));
    let mut bucket = bucket.lock().await;
    if let Some((_, result)) = bucket.last.as_ref().filter(|(began, _)| *began > asked) {
        return Ok(result.clone()?);
    }
    let agent = store::answering_agent(context, cluster, &store.url.to_string()).await?;
    let (began, result) = (Instant::now(), bucket.refresh(&agent, store).await);
    bucket.last = Some((began, result.clone()));
    Ok(result?)
}

pub async fn find(
    context: &Context,
    cluster: &StorageCluster,
    store: &Store,
    matches: impl Fn(&Backup) -> bool,
) -> Result<Option<Backup>> {
    let search = |all: Listing| all.iter().find(|it| matches(it)).cloned();
    let last = bucket(context, store).lock().await.last.clone();
    let recent = last.filter(|(began, _)| began.elapsed() < HIT_TTL);
    match recent.and_then(|(_, result)| search(result.ok()?)) {
        None => Ok(search(list(context, cluster, store).await?)),
        found => Ok(found),
    }
}

/// The id of a deleted backup may come to stand for another.
pub async fn forget(context: &Context, store: &Store, id: Uuid) {
    let bucket = bucket(context, store);
    let mut bucket = bucket.lock().await;
    bucket.last = None;
    if let Some((listing, _)) = &mut bucket.known {
        Arc::make_mut(listing).retain(|it| it.id != id);
    }
}

fn bucket(context: &Context, store: &Store) -> BucketLock {
    let mut all = lock(&context.backup_catalog.0);
    all.retain(|_, (used, _)| used.elapsed() < IDLE_TTL);
    let key = names::derive(&[&json!(store).to_string()]);
    let (used, bucket) = (all.entry(key)).or_insert((Instant::now(), Arc::default()));
    *used = Instant::now();
    bucket.clone()
}

impl Bucket {
    async fn refresh(&mut self, agent: &Agent, store: &Store) -> Result<Listing, Cause> {
        let known = (self.known.clone()).filter(|(_, fetched)| fetched.elapsed() < RECORD_TTL);
        let (listing, fetched) = if let Some((known, fetched)) = known.filter(|_| !agent.is_old())
            && let Some(updated) = update(agent, store, &known).await?
        {
            (updated, fetched)
        } else {
            (fetch(agent, store, None).await?, Instant::now())
        };
        Ok(self.known.insert((Arc::new(listing), fetched)).0.clone())
    }
}

/// `None` if too many backups are new.
async fn update(
    agent: &Agent,
    store: &Store,
    known: &[Backup],
) -> Result<Option<Vec<Backup>>, Cause> {
    let (listing, unknown) = merge(known, fetch(agent, store, Some(Vec::new())).await?);
    Ok(match unknown.len() {
        0 => Some(listing),
        1..=MAX_DESCRIBED => Some(merge(&listing, fetch(agent, store, Some(unknown)).await?).0),
        _ => None,
    })
}

/// A bucket is created with its first backup, so a missing one is empty.
async fn fetch(
    agent: &Agent,
    store: &Store,
    describe: Option<Vec<Uuid>>,
) -> Result<Vec<Backup>, Cause> {
    let call = routes::list_backups(&BackupQuery {
        store: store.clone(),
        volume: None,
        unfinished: false,
        describe,
    });
    let listing = agent.send_in_background(call).await;
    listing.or_else(|error| match error.code() {
        Some(Code::NoSuchBucket) => Ok(Vec::new()),
        Some(Code::StoreDenied) => Err(Reason::BackupCredentialsError.because(error)),
        _ => Err(Reason::BackupStoreError.because(error)),
    })
}
