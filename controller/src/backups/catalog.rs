//! What the buckets hold. A listing is shared, since many objects may ask at once.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use davit_api::Code;
use davit_api::backup::{Backup, BackupQuery, Store};
use davit_api::client::Method;
use serde_json::json;
use uuid::Uuid;

use super::halt::{Halt, held};
use crate::agents::Agent;
use crate::sync::lock;

/// For this long a listing answers for a backup that it has, and for one that it lacks.
const HIT_LIFE: Duration = Duration::from_secs(30);
const MISS_LIFE: Duration = Duration::from_secs(1);

type Listing = Arc<Vec<Backup>>;

/// By the endpoint, the bucket and who asked.
#[derive(Default)]
pub struct Catalog(Mutex<HashMap<String, (Instant, Listing)>>);

impl Catalog {
    /// A bucket is made with its first backup, so a missing one is empty.
    pub async fn list(&self, agent: &Agent, store: &Store) -> Result<Listing, Halt> {
        let query = json!(BackupQuery {
            store: store.clone(),
            volume: None,
            unfinished: false,
        });
        let asked = Instant::now();
        let listing: Listing = match agent
            .call(Method::POST, "/v1/backups/list", Some(&query))
            .await
        {
            Ok(all) => Arc::new(all),
            Err(error) => match error.code() {
                Some(Code::NoSuchBucket) => Arc::default(),
                Some(Code::StoreDenied) => return Err(held("BackupCredentialsError", error)),
                _ => return Err(held("BackupStoreError", error)),
            },
        };
        let mut known = lock(&self.0);
        known.retain(|_, (at, _)| at.elapsed() < HIT_LIFE);
        known.insert(key(store), (asked, listing.clone()));
        Ok(listing)
    }

    pub async fn find(
        &self,
        agent: &Agent,
        store: &Store,
        id: Uuid,
    ) -> Result<Option<Backup>, Halt> {
        let look = |all: &Listing| all.iter().find(|it| it.id == id).cloned();
        let known = lock(&self.0).get(&key(store)).cloned();
        match known.map(|(at, all)| (at.elapsed(), look(&all))) {
            Some((age, found @ Some(_))) if age < HIT_LIFE => Ok(found),
            Some((age, None)) if age < MISS_LIFE => Ok(None),
            _ => Ok(look(&self.list(agent, store).await?)),
        }
    }

    pub fn forget(&self, store: &Store) {
        lock(&self.0).remove(&key(store));
    }
}

fn key(store: &Store) -> String {
    crate::names::derive(&[&json!(store).to_string()]).to_string()
}
