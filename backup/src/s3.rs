//! A bucket on an S3 server.

mod addressing;
pub mod client;
mod credentials;
mod diagnosis;
mod transport;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use davit_api::now_ms;
use futures_util::{StreamExt, stream};
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path;
use object_store::{ListResult, ObjectMeta, ObjectStore, ObjectStoreExt, PutPayload};

use crate::backend::{Backend, ObjectInfo, Tier};
use crate::store_error::{StoreError, StoreResult};

/// Intelligent-Tiering archives nothing sooner than 90 days. S3 refuses a clock that is a day off.
const EARLIEST_ARCHIVING_MS: u64 = 89 * 24 * 3600 * 1000;

pub trait S3Client: ObjectStore + PaginatedListStore {}

impl<T: ObjectStore + PaginatedListStore> S3Client for T {}

/// An extension of a listing's page: each storage class that is not the standard one, by key.
#[derive(Clone, Debug, Default)]
pub struct StorageClasses(pub Arc<HashMap<String, String>>);

pub struct S3 {
    pub client: Arc<dyn S3Client>,
    pub region: String,
}

#[async_trait::async_trait]
impl Backend for S3 {
    async fn ensure(&self, ours: String) -> StoreResult<()> {
        match self.folders(ours.clone()).await {
            Err(StoreError::NoBucket) => {}
            listed => return listed.map(drop),
        }
        // A PUT without a key is S3's CreateBucket, which must name any region but the default.
        let region = Some(&self.region).filter(|it| *it != client::DEFAULT_REGION);
        let place = region.map_or_else(String::new, |region| {
            let place = format!("<LocationConstraint>{region}</LocationConstraint>");
            format!("<CreateBucketConfiguration>{place}</CreateBucketConfiguration>")
        });
        match self.client.put(&Path::ROOT, place.into()).await {
            // The answer has no ETag, which the client takes for a failure.
            Err(_) if self.folders(ours).await.is_ok() => Ok(()),
            made => made.map(drop).map_err(StoreError::from),
        }
    }

    async fn put(&self, path: String, content: PutPayload) -> StoreResult<()> {
        self.client.put(&path.into(), content).await?;
        Ok(())
    }

    async fn get(&self, path: String) -> StoreResult<Bytes> {
        Ok(self.client.get(&path.into()).await?.bytes().await?)
    }

    async fn list(&self, folder: String) -> StoreResult<Vec<String>> {
        let mut names = Vec::new();
        let take = |page: ListResult| {
            names.extend(page.objects.iter().map(|it| below(&folder, &it.location)));
        };
        self.pages(&folder, None, take).await.map(|()| names)
    }

    async fn folders(&self, folder: String) -> StoreResult<Vec<String>> {
        let mut names = BTreeSet::new();
        let take = |page: ListResult| {
            names.extend(page.common_prefixes.iter().map(|it| below(&folder, it)));
        };
        self.pages(&folder, Some("/"), take).await?;
        Ok(names.into_iter().collect())
    }

    async fn inventory(&self, folder: String) -> StoreResult<Vec<(String, ObjectInfo)>> {
        let mut objects = Vec::new();
        let take = |mut page: ListResult| {
            let StorageClasses(classes) = page.extensions.remove().unwrap_or_default();
            for object in page.objects {
                objects.push((classes.get(object.location.as_ref()).cloned(), object));
            }
        };
        self.pages(&folder, None, take).await?;
        let (mut inventory, mut probed) = (Vec::new(), HashMap::new());
        for (class, object) in objects {
            let tier = match class.as_deref() {
                None => Tier::Online,
                Some("GLACIER" | "DEEP_ARCHIVE") => Tier::Archived,
                Some("INTELLIGENT_TIERING") if is_old(&object) => Tier::Unknown,
                Some("INTELLIGENT_TIERING") => Tier::Online,
                // One provider's ARCHIVE or COLD can be read at once, and another's cannot.
                Some(class) => match probed.get(class) {
                    Some(tier) => *tier,
                    None => match self.probe(&object).await? {
                        Some(tier) => *probed.entry(class.to_owned()).or_insert(tier),
                        None => Tier::Unknown,
                    },
                },
            };
            let size = object.size;
            inventory.push((below(&folder, &object.location), ObjectInfo { size, tier }));
        }
        Ok(inventory)
    }

    /// Fails if it is archived. Unlike a read, it leaves the object in its tier.
    async fn head(&self, path: String) -> StoreResult<()> {
        self.client.head(&path.into()).await?;
        Ok(())
    }

    async fn remove(&self, paths: Vec<String>) -> StoreResult<()> {
        let paths = stream::iter(paths).map(|path| Ok(Path::from(path)));
        let mut outcomes = self.client.delete_stream(paths.boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome.map_err(StoreError::from) {
                Ok(_) | Err(StoreError::NoObject) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl S3 {
    /// Reads a byte. `None` if the object has none.
    async fn probe(&self, object: &ObjectMeta) -> StoreResult<Option<Tier>> {
        if object.size == 0 {
            return Ok(None);
        }
        match (self.client.get_range(&object.location, 0..1).await).map_err(StoreError::from) {
            Ok(_) => Ok(Some(Tier::Online)),
            Err(StoreError::Archived) => Ok(Some(Tier::Archived)),
            Err(StoreError::NoObject) => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn pages(
        &self,
        folder: &str,
        delimiter: Option<&'static str>,
        mut take: impl FnMut(ListResult) + Send,
    ) -> StoreResult<()> {
        let (prefix, mut page_token) = (format!("{folder}/"), None);
        loop {
            let options = PaginatedListOptions {
                delimiter: delimiter.map(Into::into),
                page_token,
                ..PaginatedListOptions::default()
            };
            let page = self.client.list_paginated(Some(&prefix), options).await?;
            take(page.result);
            page_token = page.page_token.filter(|it| !it.is_empty());
            if page_token.is_none() {
                return Ok(());
            }
        }
    }
}

impl From<object_store::Error> for StoreError {
    fn from(error: object_store::Error) -> Self {
        let causes = || diagnosis::causes(&error);
        match causes().find_map(|it| it.downcast_ref::<Self>()) {
            Some(error) => error.clone(),
            None if matches!(error, object_store::Error::NotFound { .. }) => Self::NoObject,
            // The transport let the answer pass, and the library cannot read it.
            None => Self::NotS3(causes().last().map(ToString::to_string).unwrap_or_default()),
        }
    }
}

fn is_old(object: &ObjectMeta) -> bool {
    let written = u64::try_from(object.last_modified.timestamp_millis()).unwrap_or_default();
    now_ms().saturating_sub(written) > EARLIEST_ARCHIVING_MS
}

fn below(folder: &str, path: &Path) -> String {
    let rest = path.as_ref().strip_prefix(folder);
    rest.unwrap_or_default().trim_start_matches('/').to_owned()
}
