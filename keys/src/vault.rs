//! Wrapping by Vault's transit engine, whose keys never leave it.

mod monitor;
mod stored;

use std::path::PathBuf;
use std::sync::Mutex;
use std::time::Duration;
use std::{fs, io};

use base64::prelude::{BASE64_STANDARD, Engine};
use davit_api::keys::VaultAccess;
use davit_api::{BearerToken, Name};
use davit_client::{Client, ClientError, Credentials, RemoteError};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::error::VaultError;
use crate::wrapped::VaultWrapped;
pub use stored::StoredVault;

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_CONCURRENT_CALLS: usize = 16;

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
    Api(Client),
}

impl Vault {
    pub fn from_config(settings: VaultSettings) -> Result<Self, VaultError> {
        settings.client(None)?;
        let (mount, key) = (settings.transit_mount.clone(), settings.key.clone());
        Ok(Self::new(Source::Config(settings), mount, key))
    }

    fn from_access(access: &VaultAccess) -> Result<Self, VaultError> {
        let token = access.token.parse().map_err(VaultError::InvalidToken)?;
        let client = Client::trusting(&access.base_url, token, &access.ca).map_err(unusable)?;
        Ok(Self::new(Source::Api(client), None, None))
    }

    fn new(source: Source, mount: Option<Name>, key: Option<Name>) -> Self {
        Self {
            source,
            mount: mount.unwrap_or(Name::literal("transit")),
            key: key.unwrap_or(Name::literal("davit")),
            calls: Semaphore::new(MAX_CONCURRENT_CALLS),
            error: Mutex::default(),
        }
    }

    pub async fn encrypt(&self, plain: &[u8]) -> Result<VaultWrapped, VaultError> {
        let (mount, key) = (self.mount.clone(), self.key.clone());
        let body = json!({"plaintext": BASE64_STANDARD.encode(plain)});
        let response = self.post(&format!("{mount}/encrypt/{key}"), body).await?;
        let ciphertext = response["data"]["ciphertext"]
            .as_str()
            .ok_or(VaultError::BadResponse)?;
        Ok(VaultWrapped {
            mount,
            key,
            ciphertext: ciphertext.to_owned(),
        })
    }

    pub async fn decrypt(&self, wrapped: &VaultWrapped) -> Result<Vec<u8>, VaultError> {
        let path = format!("{}/decrypt/{}", wrapped.mount, wrapped.key);
        let body = json!({"ciphertext": wrapped.ciphertext});
        let response = self.post(&path, body).await?;
        let text = response["data"]["plaintext"].as_str();
        let plain = text.and_then(|text| BASE64_STANDARD.decode(text).ok());
        plain.ok_or(VaultError::BadResponse)
    }

    /// Wraps and unwraps, and returns the version of Vault's key.
    pub async fn probe(&self) -> Result<u32, VaultError> {
        let wrapped = self.encrypt(&[0]).await?;
        self.decrypt(&wrapped).await?;
        wrapped.version().ok_or(VaultError::BadResponse)
    }

    pub async fn rotate(&self) -> Result<u32, VaultError> {
        let path = format!("{}/keys/{}/rotate", self.mount, self.key);
        self.post(&path, json!({})).await?;
        // Wrapping shows the new version, and needs no permission to read the key's settings.
        let wrapped = self.encrypt(&[0]).await?;
        wrapped.version().ok_or(VaultError::BadResponse)
    }

    async fn post(&self, path: &str, body: Value) -> Result<Value, VaultError> {
        let path = format!("/v1/{path}");
        let call = async {
            let _permit = self.calls.acquire().await;
            let client = match &self.source {
                Source::Config(settings) => settings.client(Some(settings.token()?))?,
                Source::Api(client) => client.clone(),
            };
            let response = client.post(&path, &body).await;
            response.map_err(|error| match error {
                ClientError::UnreachableRemote { cause, .. } => VaultError::Unreachable(cause),
                _ => VaultError::BadResponse,
            })
        };
        let (status, response) = timeout(TIMEOUT, call)
            .await
            .map_err(|_| VaultError::Timeout(TIMEOUT))??;
        let mut response: serde_json::Map<_, _> =
            serde_json::from_slice(&response).unwrap_or_default();
        if status.is_success() {
            return Ok(response.into());
        }
        let errors = response.remove("errors").unwrap_or_default();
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
