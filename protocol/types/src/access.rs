//! Who may use a volume, and its secrets.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Implements `Debug` for a type that holds a secret. Only the named field, if any, is shown.
#[macro_export]
macro_rules! redacted_debug {
    ($type:ident $(, $field:ident)?) => {
        impl std::fmt::Debug for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.debug_tuple(stringify!($type))$(.field(&self.$field))?.finish_non_exhaustive()
            }
        }
    };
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

#[cfg(feature = "crypto")]
impl Secrets {
    /// Tells them apart, and gives away nothing of them.
    pub fn fingerprint(&self) -> String {
        let controller = self.controller.as_deref().unwrap_or_default();
        crate::crypto::fingerprint(format!("{} {controller}", self.host).as_bytes())
    }
}

/// The 64 bytes of a volume's AES-256-XTS key.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataKey(pub [[u8; 32]; 2]);

redacted_debug!(Secrets);

redacted_debug!(DataKey);
