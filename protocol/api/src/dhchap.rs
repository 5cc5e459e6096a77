//! DH-HMAC-CHAP secrets. No message here repeats what it was given.

use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use utoipa::ToSchema;

use crate::Secrets;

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

/// A secret in the form of `nvme gen-dhchap-key`, with a valid checksum.
#[derive(Clone, PartialEq, Eq)]
pub struct DhchapSecret(String);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidSecret {
    #[error("a secret reads DHHC-1:00:BASE64: as `nvme gen-dhchap-key` prints it")]
    Form,
    #[error("the secret's length does not fit its hash; copy all of it")]
    Length,
    #[error("the secret's checksum is wrong; copy it again")]
    Checksum,
}

impl DhchapSecret {
    /// The key must be random.
    pub fn from_key(key: [u8; 32]) -> Self {
        let bytes = [&key[..], &crc32fast::hash(&key).to_le_bytes()].concat();
        Self(format!("DHHC-1:00:{}:", BASE64_STANDARD.encode(bytes)))
    }

    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl FromStr for DhchapSecret {
    type Err = InvalidSecret;

    fn from_str(text: &str) -> Result<Self, InvalidSecret> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let text = text.strip_suffix(':').unwrap_or(text);
        let parts = text
            .strip_prefix("DHHC-1:")
            .and_then(|rest| rest.split_once(':'));
        let (hash, encoded) = parts.ok_or(InvalidSecret::Form)?;
        let lengths: &[usize] = match hash {
            "00" => &[32, 48, 64],
            "01" => &[32],
            "02" => &[48],
            "03" => &[64],
            _ => return Err(InvalidSecret::Form),
        };
        let bytes = BASE64_STANDARD
            .decode(encoded)
            .map_err(|_| InvalidSecret::Form)?;
        let parts = bytes
            .split_last_chunk()
            .filter(|(key, _)| lengths.contains(&key.len()));
        let (key, checksum) = parts.ok_or(InvalidSecret::Length)?;
        if crc32fast::hash(key) != u32::from_le_bytes(*checksum) {
            return Err(InvalidSecret::Checksum);
        }
        Ok(Self(format!("{text}:")))
    }
}

davit_types::redacted_debug!(DhchapSecret);
