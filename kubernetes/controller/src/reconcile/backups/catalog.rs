//! What the buckets hold. Callers share a listing, and a backup's record is fetched once a day.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_api::Code;
use davit_api::backup::{Backup, BackupQuery, BackupStatus, Store};
use davit_client::Method;
use davit_policy::{Cause, Reason};
use davit_resources::StorageCluster;
use serde_json::json;
use uuid::Uuid;

use super::halt::Halt;
use super::store;
use crate::agents::Agent;
use crate::runtime::sync::lock;
use crate::state::Context;

/// For this long a listing answers for a backup that it has.
const HIT_LIFE: Duration = Duration::from_secs(30);
/// Records never change, but they can be damaged.
const RECORD_LIFE: Duration = Duration::from_secs(24 * 3600);
const IDLE_LIFE: Duration = Duration::from_secs(3600);
/// As many ids as fit a request. With more unknown backups, all records are fetched.
const MOST_DESCRIBED: usize = 500;

pub type Listing = Arc<Vec<Backup>>;
type Shared = Arc<tokio::sync::Mutex<Bucket>>;

/// By the endpoint, the bucket and who asked, each with the time of its last use.
#[derive(Default)]
pub struct Catalog(Mutex<HashMap<Uuid, (Instant, Shared)>>);

#[derive(Default)]
struct Bucket {
    /// The last listing that succeeded, and when all its records were last fetched.
    known: Option<(Listing, Instant)>,
    /// When the last listing began, and how it went.
    last: Option<(Instant, Result<Listing, Cause>)>,
}

impl Catalog {
    /// The finished backups, from a listing that began after this call.
    pub async fn list(
        &self,
        context: &Context,
        cluster: &StorageCluster,
        store: &Store,
    ) -> Result<Listing, Halt> {
        let (asked, bucket) = (Instant::now(), self.bucket(store));
        let mut bucket = bucket.lock().await;
        if let Some((_, outcome)) = bucket.last.as_ref().filter(|(began, _)| *began > asked) {
            return Ok(outcome.clone()?);
        }
        let agent = store::any_agent(context, cluster, &store.url.to_string()).await?;
        let (began, outcome) = (Instant::now(), bucket.refresh(&agent, store).await);
        bucket.last = Some((began, outcome.clone()));
        Ok(outcome?)
    }

    pub async fn find(
        &self,
        context: &Context,
        cluster: &StorageCluster,
        store: &Store,
        is_it: impl Fn(&Backup) -> bool,
    ) -> Result<Option<Backup>, Halt> {
        let look = |all: Listing| all.iter().find(|it| is_it(it)).cloned();
        let last = self.bucket(store).lock().await.last.clone();
        let recent = last.filter(|(began, _)| began.elapsed() < HIT_LIFE);
        match recent.and_then(|(_, outcome)| look(outcome.ok()?)) {
            None => Ok(look(self.list(context, cluster, store).await?)),
            found => Ok(found),
        }
    }

    /// Its id may come to stand for another backup.
    pub async fn forget(&self, store: &Store, id: Uuid) {
        let bucket = self.bucket(store);
        let mut bucket = bucket.lock().await;
        bucket.last = None;
        if let Some((listing, _)) = &mut bucket.known {
            Arc::make_mut(listing).retain(|it| it.id != id);
        }
    }

    fn bucket(&self, store: &Store) -> Shared {
        let mut all = lock(&self.0);
        all.retain(|_, (used, _)| used.elapsed() < IDLE_LIFE);
        let key = crate::names::derive(&[&json!(store).to_string()]);
        let (used, bucket) = (all.entry(key)).or_insert((Instant::now(), Shared::default()));
        *used = Instant::now();
        bucket.clone()
    }
}

impl Bucket {
    async fn refresh(&mut self, agent: &Agent, store: &Store) -> Result<Listing, Cause> {
        let known = (self.known.clone()).filter(|(_, fetched)| fetched.elapsed() < RECORD_LIFE);
        let mut fresh = None;
        if let Some((known, fetched)) = known.filter(|_| !agent.is_old()) {
            fresh = update(agent, store, &known).await?.map(|it| (it, fetched));
        }
        let (listing, fetched) = match fresh {
            Some(fresh) => fresh,
            None => (ask(agent, store, None).await?, Instant::now()),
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
    let (listing, unknown) = merge(known, ask(agent, store, Some(Vec::new())).await?);
    Ok(match unknown.len() {
        0 => Some(listing),
        1..=MOST_DESCRIBED => Some(merge(&listing, ask(agent, store, Some(unknown)).await?).0),
        _ => None,
    })
}

/// Completes a listing from an earlier one. Backups that neither describes are left out, and named.
fn merge(known: &[Backup], listing: Vec<Backup>) -> (Vec<Backup>, Vec<Uuid>) {
    let is_described = |it: &Backup| !it.volume.is_empty();
    let known = known.iter().filter(|it| is_described(it));
    let known: HashMap<_, _> = known.map(|it| (it.id, it)).collect();
    let (mut merged, mut unknown) = (Vec::new(), Vec::new());
    for entry in listing {
        match known.get(&entry.id) {
            _ if is_described(&entry) || entry.status != BackupStatus::Complete => {
                merged.push(entry)
            }
            Some(&described) => merged.push(Backup {
                status: entry.status,
                ..described.clone()
            }),
            None => unknown.push(entry.id),
        }
    }
    (merged, unknown)
}

/// A bucket is made with its first backup, so a missing one is empty.
async fn ask(
    agent: &Agent,
    store: &Store,
    describe: Option<Vec<Uuid>>,
) -> Result<Vec<Backup>, Cause> {
    let query = json!(BackupQuery {
        store: store.clone(),
        volume: None,
        unfinished: false,
        describe,
    });
    let listing = agent.call_in_background(Method::POST, "/v1/backups/list", Some(&query));
    listing.await.or_else(|error| match error.code() {
        Some(Code::NoSuchBucket) => Ok(Vec::new()),
        Some(Code::StoreDenied) => Err(Reason::BackupCredentialsError.because(error)),
        _ => Err(Reason::BackupStoreError.because(error)),
    })
}

#[cfg(test)]
mod tests {
    use super::super::record::tests::stored;
    use super::*;

    #[test]
    fn only_the_records_of_new_and_unreadable_backups_are_asked_for() {
        let full = |id, status| stored(id, status, json!({"claim": "data"}));
        let bare = |id, status| Backup {
            volume: String::new(),
            ..stored(id, status, json!({}))
        };
        let known = [
            full(1, "damaged"),
            full(2, "whole"),
            bare(3, "unreadable"),
            full(4, "whole"),
        ];
        let listing = [1, 3, 5].map(|id| bare(id, "whole"));
        let listing = [&listing[..], &[full(2, "damaged")]].concat();
        let (merged, unknown) = merge(&known, listing);
        assert_eq!(merged, [full(1, "whole"), full(2, "damaged")]);
        assert_eq!(unknown, [3, 5].map(Uuid::from_u128));
    }
}
