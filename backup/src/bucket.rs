//! The few things that we ask of a bucket. Keys are those of `layout`, below the store's folder.

use std::error::Error as _;
use std::sync::Arc;

use bytes::Bytes;
use davit_api::backup::StoreUrl;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, RetryError};

use crate::{Error, Flaw, Result};

/// None of ours is as long, so a longer one is not even fetched.
const LONGEST_OBJECT: u64 = 2 << 20;

#[derive(Clone)]
pub struct Bucket {
    objects: Arc<dyn ObjectStore>,
    url: StoreUrl,
}

impl Bucket {
    pub fn new(objects: Arc<dyn ObjectStore>, url: StoreUrl) -> Self {
        Self { objects, url }
    }

    /// Makes the bucket, unless it exists.
    pub async fn ensure(&self, region: Option<&str>) -> Result<()> {
        let Err(Error::NoBucket(_)) = self.folders("").await else {
            return Ok(());
        };
        // A PUT without a key is S3's CreateBucket, which must name any region but the default.
        let region = region
            .map(str::trim)
            .filter(|it| !["", "us-east-1"].contains(it));
        let place = region.map_or_else(String::new, |region| {
            let place = format!("<LocationConstraint>{region}</LocationConstraint>");
            format!("<CreateBucketConfiguration>{place}</CreateBucketConfiguration>")
        });
        match self.objects.put(&Path::ROOT, place.into()).await {
            // The answer has no ETag, which the client takes for a failure.
            Err(_) if self.folders("").await.is_ok() => Ok(()),
            made => made.map(drop).map_err(|error| self.explain(&error)),
        }
    }

    pub(crate) async fn put(&self, key: &str, content: PutPayload) -> Result<()> {
        let put = self.objects.put(&self.path(key), content).await;
        put.map(drop).map_err(|error| self.explain(&error))
    }

    pub(crate) async fn get(&self, key: &str) -> Result<Bytes> {
        let failed = |error: object_store::Error| match (self.explain(&error), error) {
            (Error::Unreachable { .. }, object_store::Error::NotFound { .. }) => {
                self.flawed(key, Flaw::Missing)
            }
            (explained, _) => explained,
        };
        let object = self.objects.get(&self.path(key)).await.map_err(failed)?;
        if object.meta.size > LONGEST_OBJECT {
            return Err(self.flawed(key, Flaw::Malformed));
        }
        object.bytes().await.map_err(failed)
    }

    /// The keys of all that is below `folder`, without that.
    pub(crate) async fn list(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.path(folder);
        let keys = (self.objects.list(Some(&folder))).map_ok(|it| below(&folder, &it.location));
        let keys = keys.try_collect().await;
        keys.map_err(|error| self.explain(&error))
    }

    pub(crate) async fn folders(&self, folder: &str) -> Result<Vec<String>> {
        let folder = self.path(folder);
        let listed = self.objects.list_with_delimiter(Some(&folder)).await;
        let paths = listed.map_err(|it| self.explain(&it))?.common_prefixes;
        Ok(paths.iter().map(|it| below(&folder, it)).collect())
    }

    /// It is no error if one is gone already.
    pub(crate) async fn remove(&self, keys: Vec<String>) -> Result<()> {
        let paths: Vec<_> = keys.iter().map(|key| Ok(self.path(key))).collect();
        let mut outcomes = self.objects.delete_stream(stream::iter(paths).boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.explain(&error)),
            }
        }
        Ok(())
    }

    pub(crate) fn flawed(&self, key: &str, flaw: Flaw) -> Error {
        let object = format!("s3://{}/{}", self.url.bucket, self.path(key));
        match flaw {
            Flaw::Later(version) => Error::LaterFormat { object, version },
            flaw => Error::Damaged { object, flaw },
        }
    }

    fn path(&self, key: &str) -> Path {
        Path::from(format!("{}/davit/{key}", self.url.folder))
    }

    fn explain(&self, error: &object_store::Error) -> Error {
        let causes = || std::iter::successors(error.source(), |cause| (*cause).source());
        let answer = causes().find_map(|cause| cause.downcast_ref::<RetryError>());
        let status = answer.and_then(RetryError::status);
        let code = answer.and_then(|it| error_code(it.body()?));
        let cause = match (status, code) {
            (_, Some(code)) => code.to_owned(),
            (Some(status), None) => format!("it answers {status}"),
            (None, None) => causes()
                .last()
                .map_or(error.to_string(), |it| it.to_string()),
        };
        let store = self.url.to_string();
        match (status.map(|it| it.as_u16()), code) {
            (_, Some("NoSuchBucket")) => Error::NoBucket(store),
            (Some(401 | 403), _)
            | (_, Some("ExpiredToken" | "InvalidToken" | "AuthorizationHeaderMalformed")) => {
                Error::Denied { store, cause }
            }
            _ => Error::Unreachable { store, cause },
        }
    }
}

fn below(folder: &Path, path: &Path) -> String {
    let rest = path.as_ref().strip_prefix(folder.as_ref());
    rest.unwrap_or_default().trim_start_matches('/').to_owned()
}

/// Nothing else of an answer is passed on, since a caller may name any server.
fn error_code(body: &str) -> Option<&str> {
    let code = body.split_once("<Code>")?.1.split_once("</Code>")?.0;
    (code.len() <= 64 && code.bytes().all(|it| it.is_ascii_alphanumeric())).then_some(code)
}
