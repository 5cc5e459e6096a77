//! Finds the cause in an S3 server's answer, or in the lack of one.
//!
//! A caller may name any server, so only short words of an answer are passed on.

use std::error::Error;
use std::io::{self, ErrorKind};

use reqwest::StatusCode;
use reqwest::header::{DATE, HeaderMap};
use tokio_rustls::rustls::{self, CertificateError};

use crate::store_error::{Action, StoreError};

/// The text of the first element of that name.
pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    let rest = xml.split_once(&format!("<{name}>"))?.1;
    Some(rest.split_once('<')?.0.trim())
}

fn harmless(text: &str) -> Option<&str> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b" ,-.:".contains(&byte);
    ((1..=64).contains(&text.len()) && text.bytes().all(is_plain)).then_some(text)
}

/// `region` is the one that the request was signed for.
pub fn of_response(
    action: Action,
    region: &str,
    status: StatusCode,
    headers: &HeaderMap,
    body: &str,
) -> StoreError {
    let header = |name: &str| harmless(headers.get(name)?.to_str().ok()?);
    let code = element(body, "Code").and_then(harmless);
    let message = element(body, "Message").unwrap_or_default().to_lowercase();
    let true_region = header("x-amz-bucket-region").or_else(|| harmless(element(body, "Region")?));
    let true_region = true_region.filter(|it| *it != region);
    let named = || code.map_or_else(|| status.to_string(), str::to_owned);
    match (code.unwrap_or_default(), status.as_u16()) {
        ("NoSuchBucket", _) => StoreError::NoBucket,
        ("NoSuchKey", _) => StoreError::NoObject,
        ("InvalidObjectState", _) => StoreError::Archived,
        ("RequestTimeTooSkewed", _) => {
            StoreError::ClockSkew(header(DATE.as_str()).unwrap_or("not given").to_owned())
        }
        ("ExpiredToken" | "TokenRefreshRequired", _) => StoreError::ExpiredToken,
        ("InvalidToken" | "InvalidTokenId", _) => StoreError::WrongToken,
        ("InvalidAccessKeyId", _) => StoreError::WrongKey,
        ("SignatureDoesNotMatch", _) => StoreError::WrongSecret,
        (
            "SecondLevelDomainForbidden"
            | "PathStyleDomainForbidden"
            | "PathStyleRequestNotAllowed"
            | "VirtualHostDomainRequired",
            _,
        ) => StoreError::NeedsVirtualHost,
        (
            "ObjectLocked"
            | "ObjectLockedByBucketPolicy"
            | "RetentionPolicyNotMet"
            | "FileImmutable",
            _,
        ) => StoreError::Locked,
        // Amazon and MinIO tell a lock from other refusals only in words.
        ("AccessDenied" | "InvalidRequest", _)
            if message.contains("protected by object lock")
                || message.contains("worm protected") =>
        {
            StoreError::Locked
        }
        ("SlowDown" | "TooManyRequests" | "RequestLimitExceeded", _) | (_, 429) => {
            StoreError::Throttled
        }
        ("QuotaExceeded", _) | (_, 507) => StoreError::Full,
        (_, 300..=400) if let Some(region) = true_region => {
            StoreError::WrongRegion(format!("the region {region}"))
        }
        ("AuthorizationHeaderMalformed", _) if message.contains("region") => {
            StoreError::WrongRegion("another region".to_owned())
        }
        (_, 300..400) => StoreError::Redirected,
        ("RequestTimeout" | "InternalError" | "BadDigest", _) | (_, 408 | 500 | 502..) => {
            StoreError::ServerError(named())
        }
        ("AccessDenied" | "AllAccessDisabled", _) => StoreError::NoPermission(action),
        // The answer to a HEAD has no body.
        ("", 403) if action == Action::GetObject && body.is_empty() => {
            StoreError::NoPermission(action)
        }
        ("", 404) if action == Action::GetObject && body.is_empty() => StoreError::NoObject,
        ("", _) => StoreError::NotS3(named()),
        (_, 401 | 403) => StoreError::NoPermission(action),
        _ => StoreError::Rejected(named()),
    }
}

/// The error itself, and all that led to it.
pub fn causes<'a>(
    error: &'a (dyn Error + 'static),
) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| {
        // Its `source` would skip the error that it wraps.
        match error.downcast_ref::<io::Error>() {
            Some(error) => error.get_ref().map(|it| it as _),
            None => (*error).source(),
        }
    })
}

pub fn of_transport(url: &reqwest::Url, error: &reqwest::Error) -> StoreError {
    let (name, server) = (url.host_str().unwrap_or_default(), url.authority().into());
    if error.is_dns() {
        return StoreError::Unresolved(name.to_owned());
    }
    if error.is_timeout() {
        return StoreError::TimedOut(server);
    }
    if let Some(tls) = causes(error).find_map(|it| it.downcast_ref::<rustls::Error>()) {
        return of_tls(server, tls);
    }
    let mut protocol = causes(error).filter_map(|it| it.downcast_ref::<hyper::Error>());
    if protocol.any(hyper::Error::is_parse) {
        return StoreError::NotS3("it is not HTTP".to_owned());
    }
    let system = causes(error).filter_map(|it| it.downcast_ref::<io::Error>());
    match system.last().map(io::Error::kind) {
        Some(ErrorKind::ConnectionRefused) => StoreError::Refused(server),
        Some(ErrorKind::HostUnreachable | ErrorKind::NetworkUnreachable) => {
            StoreError::NoRoute(server)
        }
        _ => {
            let cause = causes(error).last().map(ToString::to_string);
            StoreError::Interrupted(server, cause.unwrap_or_default())
        }
    }
}

fn of_tls(server: String, error: &rustls::Error) -> StoreError {
    use CertificateError::{
        Expired, ExpiredContext, NotValidForName, NotValidForNameContext, NotValidYet,
        NotValidYetContext,
    };
    match error {
        rustls::Error::InvalidCertificate(cause) => match cause {
            NotValidForName | NotValidForNameContext { .. } => StoreError::WrongName(server),
            Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
                StoreError::CertificateDates(server)
            }
            CertificateError::UnknownIssuer | CertificateError::BadSignature => {
                StoreError::UnknownAuthority(server)
            }
            cause => StoreError::BadCertificate(server, cause.to_string()),
        },
        error => StoreError::Tls(server, error.to_string()),
    }
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::time::Duration;

    use super::*;

    /// The real limit is 90 seconds.
    #[tokio::test]
    async fn a_silent_server_is_a_time_out() {
        crate::s3::client::install_tls();
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = silent.local_addr().unwrap().to_string();
        let url: reqwest::Url = format!("http://{server}").parse().unwrap();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let request = client.build().unwrap().get(url.clone());
        let outcome = request.timeout(Duration::from_millis(50)).send().await;
        let error = of_transport(&url, &outcome.unwrap_err());
        assert_eq!(error, StoreError::TimedOut(server));
    }
}
