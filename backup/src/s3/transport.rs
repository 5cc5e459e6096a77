//! Addresses, signs and sends the requests that `object_store` makes, and checks the answers.
//!
//! Its own transport follows redirects with the session token, cannot send Content-MD5, takes any
//! web page for an empty listing, and drops storage classes.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::BodyExt;
use md5::{Digest, Md5};
use object_store::ClientOptions;
use object_store::aws::AwsAuthorizer;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};
use reqwest::header::HeaderValue;
use reqwest::{Method, Url};
use tokio::task::spawn_blocking;

use super::StorageClasses;
use super::addressing::{self, Addressing, Style};
use super::credentials::Credentials;
use super::diagnosis::{self, element};
use crate::backend::MAX_OBJECT_SIZE;
use crate::store_error::{Action, StoreError, StoreResult};

/// A thousand keys of the greatest length fit.
const MAX_RESPONSE_SIZE: u64 = 4 << 20;

#[derive(Debug)]
pub struct Transport {
    pub http: reqwest::Client,
    pub addressing: Addressing,
    pub region: String,
    pub credentials: Credentials,
    /// Every call begins with a listing, which settles it.
    pub style: OnceLock<Style>,
}

#[derive(Debug)]
pub struct Connector(pub HttpClient);

impl HttpConnector for Connector {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(self.0.clone())
    }
}

#[async_trait::async_trait]
impl HttpService for Transport {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let outcome = match self.style.get() {
            None if action(&request) == Action::ListBucket => self.find_style(request).await,
            style => (self.send(request, *style.unwrap_or(&Style::Path))).await,
        };
        // The kind decides whether the library tries again. Each of our requests can be repeated.
        outcome.map_err(|error| match error.is_transient() {
            true => HttpError::new(HttpErrorKind::Request, error),
            false => HttpError::new(HttpErrorKind::Unknown, error),
        })
    }
}

impl Transport {
    async fn find_style(&self, listing: HttpRequest) -> StoreResult<HttpResponse> {
        let mut failed = Vec::new();
        while let Some(style) = self.addressing.next(&failed) {
            match self.send(listing.clone(), style).await {
                Ok(response) => {
                    self.style.get_or_init(|| style);
                    return Ok(response);
                }
                Err(error) => failed.push((style, error)),
            }
        }
        let error = addressing::most_specific(&failed).unwrap_or(&StoreError::NeedsVirtualHost);
        if let Some((style, StoreError::NoBucket)) = failed.iter().find(|(_, it)| it == error) {
            // It may be made next.
            self.style.get_or_init(|| *style);
        }
        Err(error.clone())
    }

    async fn send(&self, request: HttpRequest, style: Style) -> StoreResult<HttpResponse> {
        let action = action(&request);
        let request = self.signed(request, style).await?;
        let url = request.url().clone();
        let broken = |error| diagnosis::of_transport(&url, &error);
        let mut response = self.http.execute(request).await.map_err(broken)?;
        let longest = match action {
            Action::GetObject => MAX_OBJECT_SIZE,
            _ => MAX_RESPONSE_SIZE,
        };
        let length = response.content_length().unwrap_or_default();
        if length > longest {
            return Err(StoreError::TooLong);
        }
        let mut body = Vec::with_capacity(length.try_into().unwrap_or_default());
        while let Some(part) = response.chunk().await.map_err(broken)? {
            body.extend_from_slice(&part);
            if body.len() as u64 > longest {
                return Err(StoreError::TooLong);
            }
        }
        let classes = self.check(action, &response, &body)?;
        let mut checked = HttpResponse::new(body.into());
        *checked.status_mut() = response.status();
        *checked.headers_mut() = std::mem::take(response.headers_mut());
        checked.extensions_mut().insert(classes);
        Ok(checked)
    }

    async fn signed(
        &self,
        mut request: HttpRequest,
        style: Style,
    ) -> StoreResult<reqwest::Request> {
        let base = self
            .addressing
            .base(style)
            .ok_or(StoreError::NeedsVirtualHost)?;
        let path = request.uri().path().trim_end_matches('/');
        let mut url = Url::parse(&format!("{base}{path}")).map_err(failed)?;
        url.set_query(request.uri().query());
        *request.uri_mut() = url.as_str().parse().map_err(failed)?;

        let has_body = request.body().content_length() > 0;
        let mut sha256 = None;
        if has_body {
            let parts = request.body().clone().into_data_stream();
            let parts: Vec<_> = parts.try_collect().await.map_err(failed)?;
            let (sha, md5) = (spawn_blocking(move || digests(&parts)).await).map_err(failed)?;
            // Object Lock needs a checksum, and this is the one that every server knows.
            let md5 = HeaderValue::try_from(md5).map_err(failed)?;
            request.headers_mut().insert("content-md5", md5);
            request.headers_mut().remove("x-amz-checksum-sha256");
            sha256 = Some(sha);
        }
        let credential = self.credentials.get().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region)
            .try_authorize(&mut request, sha256.as_ref().map(AsRef::as_ref))
            .map_err(failed)?;

        let (parts, body) = request.into_parts();
        let mut signed = reqwest::Request::new(parts.method, url);
        *signed.headers_mut() = parts.headers;
        *signed.body_mut() = has_body.then(|| reqwest::Body::wrap(body));
        Ok(signed)
    }

    fn check(
        &self,
        action: Action,
        response: &reqwest::Response,
        body: &[u8],
    ) -> StoreResult<StorageClasses> {
        let (status, headers) = (response.status(), response.headers());
        let refusal = |text| diagnosis::of_response(action, &self.region, status, headers, text);
        if action == Action::GetObject && status.is_success() {
            return match headers.contains_key("x-amz-archive-status") && body.is_empty() {
                true => Err(StoreError::Archived),
                false => Ok(StorageClasses::default()),
            };
        }
        let text = &*String::from_utf8_lossy(body);
        if !status.is_success() {
            return Err(refusal(text));
        }
        match action {
            Action::ListBucket => self.check_listing(text),
            // The answer to a deletion has an error for each key that stays.
            _ => (text.split("<Error>").skip(1).map(refusal))
                .find(|error| *error != StoreError::NoObject)
                .map_or(Ok(StorageClasses::default()), Err),
        }
    }

    /// A listing that lacks objects would make garbage collection remove what they need.
    fn check_listing(&self, xml: &str) -> StoreResult<StorageClasses> {
        let is_ours = element(xml, "Name").is_none_or(|it| it == self.addressing.bucket);
        if !(xml.contains("<ListBucketResult") && is_ours) {
            return Err(StoreError::NotS3("no listing of the bucket".to_owned()));
        }
        let goes_on = element(xml, "NextContinuationToken").is_some_and(|it| !it.is_empty());
        if element(xml, "IsTruncated") == Some("true") && !goes_on {
            return Err(StoreError::ListingCut);
        }
        let classes = xml.split("<Contents>").skip(1).filter_map(|object| {
            let class = element(object, "StorageClass").filter(|it| *it != "STANDARD")?;
            Some((element(object, "Key")?.to_owned(), class.to_owned()))
        });
        Ok(StorageClasses(Arc::new(HashMap::from_iter(classes))))
    }
}

fn action(request: &HttpRequest) -> Action {
    let is_bucket = request.uri().path() == "/";
    match *request.method() {
        Method::PUT if is_bucket => Action::CreateBucket,
        Method::PUT => Action::PutObject,
        Method::POST | Method::DELETE => Action::DeleteObject,
        _ if is_bucket => Action::ListBucket,
        _ => Action::GetObject,
    }
}

/// The SHA-256, and the MD5 in Base64.
fn digests(parts: &[Bytes]) -> (ring::digest::Digest, String) {
    let mut sha256 = ring::digest::Context::new(&ring::digest::SHA256);
    let mut md5 = Md5::new();
    for part in parts {
        sha256.update(part);
        md5.update(part);
    }
    (sha256.finish(), BASE64_STANDARD.encode(md5.finalize()))
}

fn failed(error: impl ToString) -> StoreError {
    StoreError::Failed(error.to_string())
}
