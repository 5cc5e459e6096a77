//! The few things that we ask of a bucket. Keys are those of `layout`, below the store's folder.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use davit_api::backup::{Medium, Store, StoreUrl};
use object_store::{ObjectStore, PutPayload};

use crate::files::Files;
use crate::s3::S3;
use crate::{Error, Flaw, Result, s3_client};

/// None of ours is as long, so a longer one is not even fetched.
pub(crate) const LONGEST_OBJECT: u64 = 2 << 20;

#[derive(Clone)]
pub struct Bucket {
    objects: Objects,
    url: StoreUrl,
}

#[derive(Clone)]
enum Objects {
    S3(S3),
    Files(Files),
}

/// Why a request failed, before it is put in terms of the store and the object.
#[derive(Debug)]
pub(crate) enum Fault {
    NoBucket,
    NoObject,
    TooLong,
    Denied(String),
    Failed(String),
}

pub(crate) type Outcome<T> = Result<T, Fault>;

impl Bucket {
    pub fn new(objects: Arc<dyn ObjectStore>, url: StoreUrl) -> Self {
        let objects = Objects::S3(S3(objects));
        Self { objects, url }
    }

    /// Sends nothing yet. `backup_folder` holds the buckets that are on a file system.
    pub fn connect(store: &Store, backup_folder: Option<&Path>) -> Result<Self> {
        let url = store.url.clone();
        let objects = match url.medium {
            Medium::S3 => Objects::S3(S3(s3_client::connect(store)?)),
            Medium::Folder => {
                let folder = backup_folder.ok_or(Error::NoBackupFolder)?;
                Objects::Files(Files::new(folder.join(&url.bucket)))
            }
        };
        Ok(Self { objects, url })
    }

    /// Makes the bucket, unless it exists.
    pub async fn ensure(&self, region: Option<&str>) -> Result<()> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.ensure(&self.path(""), region).await,
            // It would be made on the host's own disk whenever the file system is not mounted.
            Objects::Files(_) => Ok(()),
        };
        self.explain("", outcome)
    }

    pub(crate) async fn put(&self, key: &str, content: PutPayload) -> Result<()> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.put(&self.path(key), content).await,
            Objects::Files(files) => files.put(self.path(key), content).await,
        };
        self.explain(key, outcome)
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Bytes> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.get(&self.path(key)).await,
            Objects::Files(files) => files.get(self.path(key)).await,
        };
        self.explain(key, outcome)
    }

    /// The keys of all that is below `folder`, without that.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.list(&self.path(folder)).await,
            Objects::Files(files) => files.list(self.path(folder)).await,
        };
        self.explain(folder, outcome)
    }

    pub(crate) async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.folders(&self.path(folder)).await,
            Objects::Files(files) => files.folders(self.path(folder)).await,
        };
        self.explain(folder, outcome)
    }

    /// It is no error if one is gone already.
    pub(crate) async fn remove(&self, keys: Vec<String>) -> Result<()> {
        let paths = keys.iter().map(|key| self.path(key)).collect();
        let outcome = match &self.objects {
            Objects::S3(s3) => s3.remove(paths).await,
            Objects::Files(files) => files.remove(paths).await,
        };
        self.explain("", outcome)
    }

    pub(crate) fn flawed(&self, key: &str, flaw: Flaw) -> Error {
        let object = format!("{}/davit/{key}", self.url);
        match flaw {
            Flaw::Later(version) => Error::LaterFormat { object, version },
            flaw => Error::Damaged { object, flaw },
        }
    }

    fn path(&self, key: &str) -> String {
        let path = format!("{}/davit/{key}", self.url.folder);
        path.trim_matches('/').to_owned()
    }

    fn explain<T>(&self, key: &str, outcome: Outcome<T>) -> Result<T> {
        let store = || self.url.to_string();
        outcome.map_err(|fault| match fault {
            Fault::NoObject => self.flawed(key, Flaw::Missing),
            Fault::TooLong => self.flawed(key, Flaw::Malformed),
            Fault::NoBucket => Error::NoBucket(store()),
            Fault::Denied(cause) => Error::Denied {
                store: store(),
                cause,
            },
            Fault::Failed(cause) => Error::Unreachable {
                store: store(),
                cause,
            },
        })
    }
}
