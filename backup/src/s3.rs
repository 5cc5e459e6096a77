//! A bucket on an S3 server.

use std::error::Error as _;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt, PutPayload, RetryError};

use crate::bucket::{Fault, LONGEST_OBJECT, Outcome};

#[derive(Clone)]
pub struct S3(pub Arc<dyn ObjectStore>);

impl S3 {
    /// `ours` is a folder that the credentials may list.
    pub async fn ensure(&self, ours: &str, region: Option<&str>) -> Outcome<()> {
        let Err(Fault::NoBucket) = self.folders(ours).await else {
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
        match self.0.put(&Path::ROOT, place.into()).await {
            // The answer has no ETag, which the client takes for a failure.
            Err(_) if self.folders(ours).await.is_ok() => Ok(()),
            made => made.map(drop).map_err(Fault::from),
        }
    }

    pub async fn put(&self, path: &str, content: PutPayload) -> Outcome<()> {
        self.0.put(&path.into(), content).await?;
        Ok(())
    }

    pub async fn get(&self, path: &str) -> Outcome<Bytes> {
        let failed = |error: object_store::Error| {
            let is_absent = matches!(error, object_store::Error::NotFound { .. });
            match Fault::from(error) {
                Fault::Failed(_) if is_absent => Fault::NoObject,
                fault => fault,
            }
        };
        let object = self.0.get(&path.into()).await.map_err(failed)?;
        if object.meta.size > LONGEST_OBJECT {
            return Err(Fault::TooLong);
        }
        object.bytes().await.map_err(failed)
    }

    pub async fn list(&self, folder: &str) -> Outcome<Vec<String>> {
        let folder = Path::from(folder);
        let keys = (self.0.list(Some(&folder))).map_ok(|it| below(&folder, &it.location));
        Ok(keys.try_collect().await?)
    }

    pub async fn folders(&self, folder: &str) -> Outcome<Vec<String>> {
        let folder = Path::from(folder);
        let listed = self.0.list_with_delimiter(Some(&folder)).await?;
        let paths = listed.common_prefixes.iter();
        Ok(paths.map(|it| below(&folder, it)).collect())
    }

    pub async fn remove(&self, paths: Vec<String>) -> Outcome<()> {
        let paths = stream::iter(paths).map(|path| Ok(Path::from(path)));
        let mut outcomes = self.0.delete_stream(paths.boxed());
        while let Some(outcome) = outcomes.next().await {
            match outcome {
                Ok(_) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}

impl From<object_store::Error> for Fault {
    fn from(error: object_store::Error) -> Self {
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
        match (status.map(|it| it.as_u16()), code) {
            (_, Some("NoSuchBucket")) => Self::NoBucket,
            (Some(401 | 403), _)
            | (_, Some("ExpiredToken" | "InvalidToken" | "AuthorizationHeaderMalformed")) => {
                Self::Denied(cause)
            }
            _ => Self::Failed(cause),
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
