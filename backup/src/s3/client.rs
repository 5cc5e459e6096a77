//! Turns a caller's description of a store into a client.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use davit_api::backup::Store;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::client::HttpClient;
use object_store::{BackoffConfig, RetryConfig};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Url};
use tokio_rustls::rustls::crypto;

use super::S3;
use super::addressing::Addressing;
use super::credentials::{Credentials, variable};
use super::transport::{Connector, Transport};
use crate::{Error, REQUEST_LIMIT, Result, StoreError};

pub const DEFAULT_REGION: &str = "us-east-1";
const REGION_RULE: &str = "must be a name like us-east-1";
const CONNECT_LIMIT: Duration = Duration::from_secs(5);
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

/// Whom a client talks to, and as whom.
struct Access {
    /// `None` is Amazon's.
    endpoint: Option<Url>,
    region: String,
    authorities: Option<String>,
    credentials: Credentials,
}

pub fn connect(store: &Store) -> Result<S3> {
    install_tls();
    let failed = |cause: String| Error::of_store(&store.url, StoreError::Failed(cause));
    let parts = [&store.access_key_id, &store.secret_access_key];
    let access = match parts.iter().all(|it| it.trim().is_empty()) {
        true => as_host(store)?,
        false => as_caller(store)?,
    };
    let region = access.region;
    let amazon = || endpoint(&format!("https://s3.{region}.amazonaws.com"));
    let may_guess =
        access.endpoint.is_some() && matches!(access.credentials, Credentials::Given(_));
    let endpoint = access.endpoint.map_or_else(amazon, Ok)?;
    let authorities = (access.authorities.as_deref()).map_or(Ok(Vec::new()), authorities)?;
    let http = reqwest::Client::builder()
        .user_agent("davit")
        .http1_only()
        .redirect(Policy::none())
        .connect_timeout(CONNECT_LIMIT)
        .timeout(REQUEST_LIMIT);
    let http = match endpoint.scheme() {
        // Loading the host's authorities costs time and memory.
        "http" => http.tls_certs_only([]),
        _ => http.tls_certs_merge(authorities),
    };
    let transport = Transport {
        http: http.build().map_err(|it| failed(it.to_string()))?,
        addressing: Addressing {
            endpoint,
            bucket: store.url.bucket.clone(),
            may_guess,
        },
        region: region.clone(),
        credentials: access.credentials,
        style: OnceLock::new(),
    };
    // The transport addresses and signs. With a key given, the library never looks for one.
    let client = AmazonS3Builder::new()
        .with_bucket_name(&store.url.bucket)
        .with_endpoint("http://bucket.invalid")
        .with_virtual_hosted_style_request(true)
        .with_access_key_id("unused")
        .with_secret_access_key("unused")
        .with_skip_signature(true)
        .with_http_connector(Connector(HttpClient::new(transport)))
        .with_retry(RETRY)
        .build();
    let client = Arc::new(client.map_err(|it| failed(it.to_string()))?);
    Ok(S3 { client, region })
}

/// reqwest takes the process's provider. This fails only if there is one already.
#[allow(deprecated, reason = "ring is the provider of all our programs")]
pub(super) fn install_tls() {
    let _ = crypto::ring::default_provider().install_default();
}

fn as_caller(store: &Store) -> Result<Access> {
    let token = given(&store.session_token).map(|it| word("sessionToken", it));
    Ok(Access {
        endpoint: given(&store.endpoint).map(endpoint).transpose()?,
        region: region(given(&store.region).unwrap_or(DEFAULT_REGION))?.to_owned(),
        authorities: given(&store.ca).map(str::to_owned),
        credentials: Credentials::Given(Arc::new(AwsCredential {
            key_id: word("accessKeyId", &store.access_key_id)?.to_owned(),
            secret_key: word("secretAccessKey", &store.secret_access_key)?.to_owned(),
            token: token.transpose()?.map(str::to_owned),
        })),
    })
}

/// A server that gets a signed request can replay it, and learns the session token. So the host's
/// credentials go only to the server that the agent's environment names, under its authorities.
fn as_host(store: &Store) -> Result<Access> {
    if given(&store.session_token).is_some() {
        return Err(invalid("sessionToken", "needs `accessKeyId` too"));
    }
    let lacking = |cause| Error::of_store(&store.url, StoreError::NoCredentials(cause));
    let own = variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL"));
    let own = (own.as_deref().map(endpoint).transpose())
        .map_err(|_| lacking("the agent's AWS_ENDPOINT_URL is no server's URL".to_owned()))?;
    let asked = given(&store.endpoint).map(endpoint).transpose()?;
    if asked.is_some() && asked != own {
        let own = own.map_or("Amazon".to_owned(), String::from);
        return Err(Error::ForeignEndpoint(own));
    }
    let usual = variable("AWS_REGION").or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = region((given(&store.region).or(usual.as_deref())).unwrap_or(DEFAULT_REGION))?;
    // It becomes part of a host name, where `s3` or `s3-...` would lead to a stranger's bucket.
    if own.is_none() && region.to_ascii_lowercase().starts_with("s3") {
        return Err(invalid("region", REGION_RULE));
    }
    let authorities = variable("AWS_CA_BUNDLE").map(std::fs::read_to_string);
    let authorities = (authorities.transpose())
        .map_err(|cause| lacking(format!("the agent cannot read its AWS_CA_BUNDLE: {cause}")))?;
    Ok(Access {
        endpoint: own,
        region: region.to_owned(),
        credentials: Credentials::of_host(authorities.as_deref())
            .map_err(|error| Error::of_store(&store.url, error))?,
        authorities,
    })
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
    is_name
        .then_some(text)
        .ok_or(invalid("region", REGION_RULE))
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

    fn invalid_field(change: impl FnOnce(&mut Store)) -> Option<&'static str> {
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
        assert_eq!(invalid_field(|_| {}), None);
        for text in [
            "127.0.0.1:1",
            "ftp://a",
            "http://u:p@a",
            "http://a?b",
            "http://a{b",
        ] {
            assert_eq!(
                invalid_field(|it| it.endpoint = Some(text.into())),
                Some("endpoint")
            );
        }
        assert_eq!(
            invalid_field(|it| it.region = Some("a/b".into())),
            Some("region")
        );
        assert_eq!(
            invalid_field(|it| it.access_key_id.clear()),
            Some("accessKeyId")
        );
        let token = Some("a\r\nb".to_owned());
        assert_eq!(
            invalid_field(|it| it.session_token = token),
            Some("sessionToken")
        );
        assert_eq!(invalid_field(|it| it.ca = Some("text".into())), Some("ca"));
    }
}
