//! Wrapping by Vault's transit engine, whose keys never leave it.

mod upkeep;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_api::keys::VaultAccess;
use davit_api::{BearerToken, InvalidToken, Name};
use davit_client::{Client, ClientError, Credentials, Method, RemoteError};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

const ANSWER_LIMIT: Duration = Duration::from_secs(5);
const CALLS_AT_ONCE: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VaultSettings {
    #[serde(rename = "baseURL")]
    base_url: String,
    /// Read at each call, so that the token can be replaced.
    pub token_file: PathBuf,
    pub ca: Option<PathBuf>,
    transit_mount: Option<Name>,
    key: Option<Name>,
}

pub struct Vault {
    source: Source,
    mount: Name,
    key: Name,
    calls: Semaphore,
    error: Mutex<Option<String>>,
}

enum Source {
    Config(VaultSettings),
    Given(Client),
}

pub struct Sealed {
    pub mount: Name,
    pub key: Name,
    pub ciphertext: String,
}

#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("Vault's `baseURL` is https://HOST:PORT with a `ca`, or http://127.0.0.1:PORT")]
    Address,
    #[error("cannot use Vault's `ca`: {0}")]
    Authority(RemoteError),
    #[error("cannot read Vault's token from {0}: {1}")]
    Token(PathBuf, io::Error),
    #[error("cannot use Vault's token: {0}")]
    GivenToken(InvalidToken),
    #[error("cannot reach Vault: {0}")]
    Unreachable(io::Error),
    #[error("Vault did not answer within {ANSWER_LIMIT:?}")]
    Silent,
    #[error("Vault answered {0}: {1}")]
    Refused(u16, String),
    #[error("Vault's answer is not understood; check `baseURL`")]
    Misunderstood,
}

impl Sealed {
    pub fn version(&self) -> Option<u32> {
        let (version, _) = self.ciphertext.strip_prefix("vault:v")?.split_once(':')?;
        version.parse().ok()
    }
}

impl Vault {
    pub fn new(settings: VaultSettings) -> Result<Self, VaultError> {
        let or = |given: &Option<Name>, default| given.clone().unwrap_or(Name::literal(default));
        let vault = Self {
            mount: or(&settings.transit_mount, "transit"),
            key: or(&settings.key, "davit"),
            calls: Semaphore::new(CALLS_AT_ONCE),
            error: Mutex::default(),
            source: Source::Config(settings.clone()),
        };
        settings.client(None)?;
        Ok(vault)
    }

    pub fn given(access: VaultAccess) -> Result<Self, VaultError> {
        let token = access.token.parse().map_err(VaultError::GivenToken)?;
        let client = Client::trusting(&access.base_url, token, &access.ca).map_err(unusable)?;
        Ok(Self {
            source: Source::Given(client),
            error: Mutex::default(),
            mount: Name::literal("transit"),
            key: Name::literal("davit"),
            calls: Semaphore::new(CALLS_AT_ONCE),
        })
    }

    pub async fn seal(&self, plain: &[u8]) -> Result<Sealed, VaultError> {
        let (mount, key) = (self.mount.clone(), self.key.clone());
        let body = json!({"plaintext": BASE64_STANDARD.encode(plain)});
        let answer = self.post(&format!("{mount}/encrypt/{key}"), body).await?;
        let ciphertext = answer["data"]["ciphertext"]
            .as_str()
            .ok_or(VaultError::Misunderstood)?;
        Ok(Sealed {
            mount,
            key,
            ciphertext: ciphertext.to_owned(),
        })
    }

    pub async fn open(&self, sealed: &Sealed) -> Result<Vec<u8>, VaultError> {
        let path = format!("{}/decrypt/{}", sealed.mount, sealed.key);
        let answer = self
            .post(&path, json!({"ciphertext": sealed.ciphertext}))
            .await?;
        let plain = answer["data"]["plaintext"]
            .as_str()
            .and_then(|text| BASE64_STANDARD.decode(text).ok());
        plain.ok_or(VaultError::Misunderstood)
    }

    /// Wraps and unwraps, and gives the version of Vault's key.
    pub async fn probe(&self) -> Result<u32, VaultError> {
        let sealed = self.seal(&[0]).await?;
        self.open(&sealed).await?;
        sealed.version().ok_or(VaultError::Misunderstood)
    }

    pub async fn rotate(&self) -> Result<u32, VaultError> {
        self.post(
            &format!("{}/keys/{}/rotate", self.mount, self.key),
            json!({}),
        )
        .await?;
        // This tells the version without the right to read the key's settings.
        self.seal(&[0])
            .await?
            .version()
            .ok_or(VaultError::Misunderstood)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, VaultError> {
        let path = format!("/v1/{path}");
        let call = async {
            let _permit = self.calls.acquire().await;
            let client = match &self.source {
                Source::Config(settings) => settings.client(Some(settings.token()?))?,
                Source::Given(client) => client.clone(),
            };
            let answer = client.exchange(Method::POST, &path, Some(&body)).await;
            answer.map_err(|error| match error {
                ClientError::UnreachableRemote { cause, .. } => VaultError::Unreachable(cause),
                _ => VaultError::Misunderstood,
            })
        };
        let (status, answer) = timeout(ANSWER_LIMIT, call)
            .await
            .map_err(|_| VaultError::Silent)??;
        let mut answer: serde_json::Map<_, _> = serde_json::from_slice(&answer).unwrap_or_default();
        if status.is_success() {
            return Ok(answer.into());
        }
        let errors = answer.remove("errors").unwrap_or_default();
        Err(VaultError::Refused(status.as_u16(), errors.to_string()))
    }
}

impl VaultSettings {
    fn token(&self) -> Result<BearerToken, VaultError> {
        let path = &self.token_file;
        let read = || fs::read_to_string(path)?.parse().map_err(io::Error::other);
        read().map_err(|error| VaultError::Token(path.clone(), error))
    }

    fn client(&self, token: Option<BearerToken>) -> Result<Client, VaultError> {
        let credentials = Credentials {
            token,
            ca: self.ca.clone(),
            certificate_and_key: None,
        };
        Client::remote(&self.base_url, credentials).map_err(unusable)
    }
}

fn unusable(error: RemoteError) -> VaultError {
    match error {
        RemoteError::Pem(..) | RemoteError::Unusable(..) => VaultError::Authority(error),
        _ => VaultError::Address,
    }
}
