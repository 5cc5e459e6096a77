//! The requests that a bucket must serve. Keys are those of `layout`, below the store's folder.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use davit_api::backup::{Store, StoreKind, StoreUrl};
use object_store::PutPayload;

use crate::files::Files;
use crate::listing::ObjectInfo;
use crate::s3::{self, S3, S3Client};
use crate::store_error::{StoreError, StoreResult};
use crate::{Error, ObjectError, Result};

#[derive(Clone)]
pub struct Bucket {
    objects: Objects,
    url: StoreUrl,
    region: Option<String>,
}

#[derive(Clone)]
enum Objects {
    S3(S3),
    Files(Files),
}

impl Bucket {
    pub fn new(client: Arc<dyn S3Client>, url: StoreUrl) -> Self {
        Self {
            objects: Objects::S3(S3(client)),
            url,
            region: None,
        }
    }

    /// Sends nothing yet. `backup_folder` holds the buckets that are on a file system.
    pub fn connect(store: &Store, backup_folder: Option<&Path>) -> Result<Self> {
        let url = store.url.clone();
        let (objects, region) = match url.kind {
            StoreKind::S3 => {
                let (client, region) = s3::client::connect(store)?;
                (Objects::S3(S3(client)), Some(region))
            }
            StoreKind::Folder => {
                let folder = backup_folder.ok_or(Error::NoBackupFolder)?;
                (Objects::Files(Files::new(folder.join(&url.bucket))), None)
            }
        };
        Ok(Self {
            objects,
            url,
            region,
        })
    }

    /// Makes the bucket, unless it exists.
    pub async fn ensure(&self) -> Result<()> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.ensure(&self.path(""), self.region.as_deref()).await,
            // It would be made on the host's own disk whenever the file system is not mounted.
            Objects::Files(_) => Ok(()),
        };
        self.explain(outcome)
    }

    pub(crate) async fn put(&self, key: &str, content: PutPayload) -> Result<()> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.put(&self.path(key), content).await,
            Objects::Files(files) => files.put(self.path(key), content).await,
        };
        self.explain(outcome)
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Bytes> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.get(&self.path(key)).await,
            Objects::Files(files) => files.get(self.path(key)).await,
        };
        self.explain_read(key, outcome)
    }

    /// Fails as `get` would if the object is missing or archived.
    pub(crate) async fn head(&self, key: &str) -> Result<()> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.head(&self.path(key)).await,
            Objects::Files(files) => files.get(self.path(key)).await.map(drop),
        };
        self.explain_read(key, outcome)
    }

    /// The objects in `folder`, by their names.
    pub(crate) async fn inventory(&self, folder: &str) -> Result<Vec<(String, ObjectInfo)>> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.inventory(&self.path(folder)).await,
            Objects::Files(files) => files.inventory(self.path(folder)).await,
        };
        self.explain(outcome)
    }

    /// The keys of all that is below `folder`, without that.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.list(&self.path(folder)).await,
            Objects::Files(files) => files.list(self.path(folder)).await,
        };
        self.explain(outcome)
    }

    pub(crate) async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.folders(&self.path(folder)).await,
            Objects::Files(files) => files.folders(self.path(folder)).await,
        };
        self.explain(outcome)
    }

    /// It is no error if one is gone already.
    pub(crate) async fn remove(&self, keys: Vec<String>) -> Result<()> {
        let paths = keys.iter().map(|key| self.path(key)).collect();
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.remove(paths).await,
            Objects::Files(files) => files.remove(paths).await,
        };
        self.explain(outcome)
    }

    pub(crate) fn object_error(&self, key: &str, cause: ObjectError) -> Error {
        let object = self.name(key);
        match cause {
            ObjectError::Later(version) => Error::LaterFormat { object, version },
            cause => Error::Damaged { object, cause },
        }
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
            Err(StoreError::TooLong) => Err(self.object_error(key, ObjectError::Malformed)),
            Err(StoreError::Archived) => Err(Error::Archived(self.name(key))),
            outcome => self.explain(outcome),
        }
    }

    fn explain<T>(&self, outcome: StoreResult<T>) -> Result<T> {
        outcome.map_err(|error| Error::of_store(&self.url, error))
    }
}
