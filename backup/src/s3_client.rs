//! Turns a caller's description of a store into a client, which uses no other credentials.

use std::sync::Arc;
use std::time::Duration;

use davit_api::backup::Store;
use davit_api::client::tls_provider;
use object_store::aws::AmazonS3Builder;
use object_store::{BackoffConfig, Certificate, ClientOptions, ObjectStore, RetryConfig};
use reqwest::Url;

use crate::{Error, REQUEST_LIMIT, Result};

/// Enough to ride out a server's hiccup. After a longer outage the caller repeats the call.
const RETRY: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(2),
        base: 2.0,
    },
    max_retries: 8,
    retry_timeout: Duration::from_secs(150),
};

pub fn connect(store: &Store) -> Result<Arc<dyn ObjectStore>> {
    // reqwest takes the process's provider. This fails only if there is one already.
    let _ = Arc::unwrap_or_clone(tls_provider()).install_default();
    let endpoint = given(&store.endpoint).map(endpoint).transpose()?;
    let is_plain = (endpoint.as_ref()).is_some_and(|url| url.scheme() == "http");
    let mut options = ClientOptions::new()
        .with_allow_http(is_plain)
        .with_no_system_certificates(is_plain)
        .with_timeout(REQUEST_LIMIT);
    for authority in given(&store.ca).map_or(Ok(Vec::new()), authorities)? {
        options = options.with_root_certificate(authority);
    }
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name(&store.url.bucket)
        .with_region(region(given(&store.region).unwrap_or("us-east-1"))?)
        .with_access_key_id(word("accessKeyId", &store.access_key_id)?)
        .with_secret_access_key(word("secretAccessKey", &store.secret_access_key)?)
        .with_client_options(options)
        .with_retry(RETRY);
    if let Some(token) = given(&store.session_token) {
        builder = builder.with_token(word("sessionToken", token)?);
    }
    if let Some(url) = &endpoint {
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
    }
    let objects = builder.build().map_err(|cause| Error::Unreachable {
        store: store.url.to_string(),
        cause: cause.to_string(),
    })?;
    Ok(Arc::new(objects))
}

/// An empty variable in a shell means the same as none.
fn given(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty())
}

fn invalid(field: &'static str, rule: &'static str) -> Error {
    Error::InvalidStore { field, rule }
}

fn word<'a>(field: &'static str, text: &'a str) -> Result<&'a str> {
    let word = text.trim_start_matches('\u{feff}').trim();
    let is_word = !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_graphic());
    let rule = "must be one word of ASCII letters, digits and punctuation";
    is_word.then_some(word).ok_or(invalid(field, rule))
}

fn region(text: &str) -> Result<&str> {
    let is_name = text.len() <= 63 && text.bytes().all(is_plain);
    let rule = "must be a name like us-east-1";
    is_name.then_some(text).ok_or(invalid("region", rule))
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

fn endpoint(text: &str) -> Result<Url> {
    let is_server = |url: &Url| {
        let bytes = url.authority().bytes().chain(url.path().bytes());
        matches!(url.scheme(), "http" | "https")
            && (url.query(), url.fragment()) == (None, None)
            && text.len() <= 512
            && bytes
                .into_iter()
                .all(|it| is_plain(it) || b".:/[]".contains(&it))
    };
    let rule = "must be a URL like https://s3.example.com or http://127.0.0.1:8333";
    (Url::parse(text).ok().filter(is_server)).ok_or(invalid("endpoint", rule))
}

fn authorities(pem: &str) -> Result<Vec<Certificate>> {
    let certificates = Certificate::from_pem_bundle(pem.as_bytes()).ok();
    (certificates.filter(|all| !all.is_empty())).ok_or(invalid("ca", "must be certificates in PEM"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flaw(change: impl FnOnce(&mut Store)) -> Option<&'static str> {
        let mut store = Store {
            url: "s3://backups".parse().unwrap(),
            endpoint: Some(" http://127.0.0.1:1/\n".into()),
            region: Some(String::new()),
            access_key_id: "key\n".into(),
            secret_access_key: "se/cr+et".into(),
            session_token: None,
            ca: None,
        };
        change(&mut store);
        match connect(&store) {
            Err(Error::InvalidStore { field, .. }) => Some(field),
            other => other.map(|_| None).unwrap(),
        }
    }

    #[test]
    fn what_could_not_go_into_a_request_is_refused_by_name() {
        assert_eq!(flaw(|_| {}), None);
        for text in [
            "127.0.0.1:1",
            "ftp://a",
            "http://u:p@a",
            "http://a?b",
            "http://a{b",
        ] {
            assert_eq!(flaw(|it| it.endpoint = Some(text.into())), Some("endpoint"));
        }
        assert_eq!(flaw(|it| it.region = Some("a/b".into())), Some("region"));
        assert_eq!(flaw(|it| it.access_key_id.clear()), Some("accessKeyId"));
        let token = Some("a\r\nb".to_owned());
        assert_eq!(flaw(|it| it.session_token = token), Some("sessionToken"));
        assert_eq!(flaw(|it| it.ca = Some("text".into())), Some("ca"));
    }
}
