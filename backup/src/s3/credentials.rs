//! A caller's key, or the host's own credentials from the library's chain.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AwsCredential, AwsCredentialProvider};
use object_store::{BackoffConfig, Certificate, ClientOptions, RetryConfig, RetryError};

use super::diagnosis::{causes, element};
use crate::store_error::{StoreError, StoreResult};

const KEY: [&str; 2] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
const WEB_IDENTITY: [&str; 2] = ["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"];
const TASK: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";
const POD: [&str; 2] = [
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
];
const DETAILS: [&str; 6] = [
    "AWS_SESSION_TOKEN",
    "AWS_ROLE_SESSION_NAME",
    "AWS_ENDPOINT_URL_STS",
    "AWS_DEFAULT_REGION",
    "AWS_REGION",
    "AWS_METADATA_ENDPOINT",
];
/// A host outside a cloud must learn soon that it has no role.
const TIME_LIMIT: Duration = Duration::from_secs(10);
const RETRIES: usize = 2;

/// Shared by all calls, so that temporary credentials are fetched only when they run out.
static HOST: OnceLock<Credentials> = OnceLock::new();

#[derive(Clone, Debug)]
pub enum Credentials {
    Given(Arc<AwsCredential>),
    Host(Source, AwsCredentialProvider),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Environment,
    WebIdentity,
    Container,
    Instance,
}

/// Of the agent's environment. An empty one means the same as none.
pub fn variable(name: &str) -> Option<String> {
    let value = std::env::var(name).ok()?;
    Some(value.trim().to_owned()).filter(|it| !it.is_empty())
}

/// The first that is set up, in the library's order. The library would pass over one that is half
/// set up, and so use another identity than was meant.
fn source(variable: impl Fn(&str) -> Option<String>) -> StoreResult<Source> {
    let sources = [
        (Source::Environment, &KEY[..]),
        (Source::WebIdentity, &WEB_IDENTITY),
        (Source::Container, &[TASK]),
        (Source::Container, &POD),
    ];
    for (source, names) in sources {
        let find = |is_set| names.iter().find(|it| variable(it).is_some() == is_set);
        match (find(true), find(false)) {
            (Some(_), None) => return Ok(source),
            (Some(set), Some(unset)) => {
                let lack = format!("the agent has {set} without {unset}");
                return Err(StoreError::NoCredentials(lack));
            }
            (None, _) => {}
        }
    }
    match variable("AWS_EC2_METADATA_DISABLED") {
        Some(it) if it.eq_ignore_ascii_case("true") => Err(StoreError::NoCredentials(
            "AWS_EC2_METADATA_DISABLED keeps the agent from its instance role".to_owned(),
        )),
        _ => Ok(Source::Instance),
    }
}

impl Credentials {
    /// Nothing of a request goes into these, so no caller can steer where they are fetched.
    pub fn of_host(authorities: Option<&str>) -> StoreResult<Self> {
        if let Some(credentials) = HOST.get() {
            return Ok(credentials.clone());
        }
        let source = source(variable)?;
        let provider = chain(source, authorities)
            .map_err(|error| StoreError::NoCredentials(source.failure(&error)))?;
        Ok(HOST.get_or_init(|| Self::Host(source, provider)).clone())
    }

    pub async fn get(&self) -> StoreResult<Arc<AwsCredential>> {
        match self {
            Self::Given(credential) => Ok(credential.clone()),
            Self::Host(source, provider) => (provider.get_credential().await)
                .map_err(|error| StoreError::NoCredentials(source.failure(&error))),
        }
    }
}

fn chain(source: Source, authorities: Option<&str>) -> object_store::Result<AwsCredentialProvider> {
    let mut options = ClientOptions::new()
        .with_no_system_certificates(matches!(source, Source::Environment | Source::Instance))
        .with_timeout(TIME_LIMIT);
    for authority in Certificate::from_pem_bundle(authorities.unwrap_or_default().as_bytes())? {
        options = options.with_root_certificate(authority);
    }
    let mut builder = AmazonS3Builder::new()
        .with_bucket_name("unused")
        .with_client_options(options)
        .with_retry(RetryConfig {
            backoff: BackoffConfig::default(),
            max_retries: RETRIES,
            retry_timeout: TIME_LIMIT,
        });
    // Amazon's own tools have this name for it.
    if let Some(endpoint) = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
        builder = builder.with_metadata_endpoint(endpoint.trim_end_matches('/'));
    }
    for name in [&KEY[..], &WEB_IDENTITY, &[TASK], &POD, &DETAILS].concat() {
        if let Some(value) = variable(name) {
            builder = builder.with_config(name.to_ascii_lowercase().parse()?, value);
        }
    }
    Ok(builder.build()?.credentials().clone())
}

impl Source {
    /// The library's own message has the service's whole answer, which is not for the caller.
    fn failure(self, error: &object_store::Error) -> String {
        let answer = causes(error).find_map(|it| it.downcast_ref::<RetryError>());
        let code = answer.and_then(|it| element(it.body()?, "Code"));
        let cause = match (code, answer.and_then(RetryError::status)) {
            (Some(code), _) => code.to_owned(),
            (None, Some(status)) => status.to_string(),
            (None, None) => (causes(error).last().map(ToString::to_string)).unwrap_or_default(),
        };
        let source = match self {
            Self::Environment => "its environment",
            Self::WebIdentity => "its web identity",
            Self::Container => "its container's role",
            Self::Instance => "its environment or an instance role",
        };
        format!("the agent gets none from {source} ({cause})")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(set: &[&[&str]]) -> StoreResult<Source> {
        source(|name| set.concat().contains(&name).then(|| "true".to_owned()))
    }

    #[test]
    fn the_first_source_that_is_set_up_is_used_and_half_of_one_is_an_error() {
        assert_eq!(with(&[&KEY, &WEB_IDENTITY]), Ok(Source::Environment));
        assert_eq!(with(&[&WEB_IDENTITY, &POD]), Ok(Source::WebIdentity));
        assert_eq!(with(&[&[TASK]]), Ok(Source::Container));
        assert_eq!(with(&[]), Ok(Source::Instance));
        for [set, unset] in [KEY, WEB_IDENTITY, POD] {
            assert!(with(&[&[set]]).unwrap_err().to_string().contains(unset));
        }
        assert!(with(&[&["AWS_EC2_METADATA_DISABLED"]]).is_err());
    }
}
