//! A secret in a volume's record.

use serde::{Deserialize, Serialize};
use uuid::Uuid;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Secret<T> {
    /// AES-256-GCM under the host's key with this id: Base64 of the nonce and the cipher's output.
    /// The tag names the version.
    #[serde(rename = "wrapped1")]
    Wrapped { key: Uuid, ciphertext: String },
    /// As release 0.1 stored secrets. This form is only read.
    #[serde(untagged)]
    Plain(T),
}
