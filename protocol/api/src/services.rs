//! What a volume can have beyond its bytes: limits, access rules and keys.

use std::fmt;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::{Request, Size};

/// Per second. What is left out, or 0, has no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Limits {
    /// Reads and writes together.
    pub iops: u64,
    pub throughput: Throughput,
}

/// In bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Throughput {
    pub read: Size,
    pub write: Size,
    pub read_write: Size,
}

/// The modes for one host need exactly one in `allowedHosts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum AccessMode {
    #[default]
    ManyWriters,
    ManyReaders,
    OneWriter,
    OneReader,
}

impl AccessMode {
    pub fn new(read_only: bool, one_host: bool) -> Self {
        match (read_only, one_host) {
            (false, false) => Self::ManyWriters,
            (true, false) => Self::ManyReaders,
            (false, true) => Self::OneWriter,
            (true, true) => Self::OneReader,
        }
    }

    pub fn is_read_only(self) -> bool {
        matches!(self, Self::ManyReaders | Self::OneReader)
    }

    pub fn is_for_one_host(self) -> bool {
        matches!(self, Self::OneWriter | Self::OneReader)
    }
}

/// Who proves itself by DH-HMAC-CHAP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum Authentication {
    #[default]
    None,
    Host,
    Mutual,
}

/// DH-HMAC-CHAP secrets, as `nvme gen-dhchap-key` prints them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Secrets {
    pub host: String,
    pub controller: Option<String>,
}

impl Secrets {
    /// Tells them apart, and gives away nothing of them.
    pub fn fingerprint(&self) -> String {
        let controller = self.controller.as_deref().unwrap_or_default();
        crate::seal::fingerprint(format!("{} {controller}", self.host).as_bytes())
    }
}

/// Secrets to ask for, or `false` for none. `null` does not clear them, since programs send that
/// for what they know nothing about.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(untagged)]
pub enum Dhchap {
    Secrets(Secrets),
    /// Always `false`.
    Off(bool),
}

impl Dhchap {
    pub const OFF: Self = Self::Off(false);
}

/// Serde's own messages would repeat a secret that is in the wrong place.
impl<'de> Deserialize<'de> for Dhchap {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let shape = "give an object with the secret `host`, and perhaps `controller`, or `false`";
        match serde_json::Value::deserialize(from)? {
            serde_json::Value::Bool(false) => Ok(Self::OFF),
            value => (serde_json::from_value(value).map(Self::Secrets))
                .map_err(|_| D::Error::custom(shape)),
        }
    }
}

/// What wraps a volume's key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeyProvider {
    Folder,
    Vault,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct KeyVersion {
    pub provider: KeyProvider,
    pub version: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Rewrapped {
    /// How many volumes and snapshots.
    pub rewrapped: usize,
}

/// How an agent reaches the Vault that is to wrap its keys.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VaultAccess {
    #[serde(rename = "baseURL")]
    pub base_url: String,
    pub token: String,
    /// The authority that vouches for Vault, in PEM.
    pub ca: String,
}

impl Request for VaultAccess {
    const UNSUPPORTED: &[&str] = &[];
}

/// The 64 bytes of a volume's AES-256-XTS key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataKey(pub [[u8; 32]; 2]);

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").finish_non_exhaustive()
    }
}

impl fmt::Debug for DataKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DataKey").finish_non_exhaustive()
    }
}
