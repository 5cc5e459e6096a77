//! The requests that a bucket must serve. Keys are those of `layout`, below the store's folder.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use davit_api::backup::{Store, StoreKind, StoreUrl};
use object_store::PutPayload;

use crate::backend::{Backend, ObjectInfo};
use crate::files::Files;
use crate::s3::{self, S3, S3Client};
use crate::store_error::{StoreError, StoreResult};
use crate::{Error, ObjectError, Result};

#[derive(Clone)]
pub struct Bucket {
    backend: Arc<dyn Backend>,
    url: StoreUrl,
}

impl Bucket {
    pub fn new(client: Arc<dyn S3Client>, url: StoreUrl) -> Self {
        let region = s3::client::DEFAULT_REGION.to_owned();
        let backend = Arc::new(S3 { client, region });
        Self { backend, url }
    }

    /// Sends nothing yet. `backup_folder` holds the buckets that are on a file system.
    pub fn connect(store: &Store, backup_folder: Option<&Path>) -> Result<Self> {
        let url = store.url.clone();
        let backend: Arc<dyn Backend> = match url.kind {
            StoreKind::S3 => Arc::new(s3::client::connect(store)?),
            StoreKind::Folder => {
                let folder = backup_folder.ok_or(Error::NoBackupFolder)?;
                Arc::new(Files::new(folder.join(&url.bucket)))
            }
        };
        Ok(Self { backend, url })
    }

    /// Makes the bucket, unless it exists.
    pub async fn ensure(&self) -> Result<()> {
        self.explain(self.backend.ensure(self.path("")).await)
    }

    pub(crate) async fn put(&self, key: &str, content: PutPayload) -> Result<()> {
        self.explain(self.backend.put(self.path(key), content).await)
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Bytes> {
        self.explain_read(key, self.backend.get(self.path(key)).await)
    }

    /// Fails as `get` would if the object is missing or archived.
    pub(crate) async fn head(&self, key: &str) -> Result<()> {
        self.explain_read(key, self.backend.head(self.path(key)).await)
    }

    /// The objects in `folder`, by their names.
    pub(crate) async fn inventory(&self, folder: &str) -> Result<Vec<(String, ObjectInfo)>> {
        self.explain(self.backend.inventory(self.path(folder)).await)
    }

    /// The keys of all that is below `folder`, without that.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.explain(self.backend.list(self.path(folder)).await)
    }

    pub(crate) async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        self.explain(self.backend.folders(self.path(folder)).await)
    }

    /// It is no error if one is gone already.
    pub(crate) async fn remove(&self, keys: Vec<String>) -> Result<()> {
        let paths = keys.iter().map(|key| self.path(key)).collect();
        self.explain(self.backend.remove(paths).await)
    }

    pub(crate) fn object_error(&self, key: &str, cause: ObjectError) -> Error {
        let object = self.name(key);
        match cause {
            ObjectError::Later(version) => Error::LaterFormat { object, version },
            cause => Error::Damaged { object, cause },
        }
    }

    pub(crate) fn malformed(&self, key: &str) -> Error {
        self.object_error(key, ObjectError::Malformed)
    }

    fn path(&self, key: &str) -> String {
        let path = format!("{}/davit/{key}", self.url.folder);
        path.trim_matches('/').to_owned()
    }

    fn name(&self, key: &str) -> String {
        format!("{}/davit/{key}", self.url)
    }

    fn explain_read<T>(&self, key: &str, outcome: StoreResult<T>) -> Result<T> {
        match outcome {
            Err(StoreError::NoObject) => Err(self.object_error(key, ObjectError::Missing)),
            Err(StoreError::TooLong) => Err(self.malformed(key)),
            Err(StoreError::Archived) => Err(Error::Archived(self.name(key))),
            outcome => self.explain(outcome),
        }
    }

    fn explain<T>(&self, outcome: StoreResult<T>) -> Result<T> {
        outcome.map_err(|error| Error::of_store(&self.url, error))
    }
}
