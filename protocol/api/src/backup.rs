//! Backups in a bucket. Every request names the bucket, and no agent keeps a caller's credentials.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{HostNqn, Name, Request, Size};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Store {
    /// `s3://BUCKET` or `folder://BUCKET`, perhaps followed by `/FOLDER`. The other fields are for
    /// S3. Without a key and its secret the agent uses its own credentials, at its own endpoint.
    #[schema(value_type = String)]
    pub url: StoreUrl,
    /// The URL of a server other than Amazon's, like `https://s3.example.com`.
    pub endpoint: Option<String>,
    /// By default `us-east-1`.
    pub region: Option<String>,
    #[serde(default)]
    pub access_key_id: String,
    #[serde(default)]
    pub secret_access_key: String,
    pub session_token: Option<String>,
    /// A certificate authority for the endpoint, in PEM, besides the host's own.
    pub ca: Option<String>,
}

impl Store {
    /// With no credentials.
    pub fn at(url: StoreUrl) -> Self {
        Self {
            url,
            endpoint: None,
            region: None,
            access_key_id: String::new(),
            secret_access_key: String::new(),
            session_token: None,
            ca: None,
        }
    }
}

davit_types::redacted_debug!(Store, url);

#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct StoreUrl {
    pub kind: StoreKind,
    pub bucket: String,
    /// With no slash at either end. It may be empty.
    pub folder: String,
}

/// It displays as its URL scheme.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub enum StoreKind {
    S3,
    /// The bucket is a folder in the one that the agent's config names.
    Folder,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum InvalidStoreUrl {
    #[error("a store is `s3://BUCKET` or `folder://BUCKET`, perhaps followed by `/FOLDER`")]
    Scheme,
    #[error("a bucket's name has 3 to 63 lower-case letters, digits, '-' and '.'")]
    Bucket,
    #[error("a folder's path has up to 512 letters, digits, '-', '_', '.', '=' and '/'")]
    Folder,
}

impl FromStr for StoreUrl {
    type Err = InvalidStoreUrl;

    fn from_str(text: &str) -> Result<Self, InvalidStoreUrl> {
        let (scheme, path) = (text.trim().split_once("://")).ok_or(InvalidStoreUrl::Scheme)?;
        let kind = scheme.parse().map_err(|_| InvalidStoreUrl::Scheme)?;
        let (bucket, folder) = path.split_once('/').unwrap_or((path, ""));
        let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
        if !(3..=63).contains(&bucket.len())
            || !bucket.starts_with(plain)
            || !bucket.chars().all(|c| plain(c) || "-.".contains(c))
        {
            return Err(InvalidStoreUrl::Bucket);
        }
        let parts: Vec<_> = folder.split('/').filter(|it| !it.is_empty()).collect();
        let is_part = |part: &&str| {
            !matches!(*part, "." | "..")
                && (part.chars()).all(|c| c.is_ascii_alphanumeric() || "-_.=".contains(c))
        };
        if folder.len() > 512 || !parts.iter().all(is_part) {
            return Err(InvalidStoreUrl::Folder);
        }
        Ok(Self {
            kind,
            bucket: bucket.to_owned(),
            folder: parts.join("/"),
        })
    }
}

impl fmt::Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.kind, self.bucket)?;
        match self.folder.as_str() {
            "" => Ok(()),
            folder => write!(f, "/{folder}"),
        }
    }
}

/// 32 random bytes that wrap a volume's key in a backup, so that any host can restore it.
#[derive(Clone, PartialEq, Eq, Serialize, ToSchema)]
#[schema(value_type = Vec<u8>)]
pub struct WrappingKey(pub [u8; 32]);

/// Serde's own messages would repeat a key that has the wrong form.
impl<'de> Deserialize<'de> for WrappingKey {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let bytes = serde_json::from_value(serde_json::Value::deserialize(from)?);
        (bytes.map(Self)).map_err(|_| D::Error::custom("give a list of 32 numbers from 0 to 255"))
    }
}

davit_types::redacted_debug!(WrappingKey);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupSpec {
    pub store: Store,
    pub volume: Name,
    /// By default one is taken, and deleted afterwards.
    pub snapshot: Option<Name>,
    /// With one, the call can be repeated, on one host at a time. It is the task's id too.
    pub id: Option<Uuid>,
    /// Compress with zstd.
    #[serde(default)]
    pub compress: bool,
    /// Share no object with an earlier backup.
    #[serde(default)]
    pub full: bool,
    /// Make an S3 bucket if it is missing.
    #[serde(default)]
    pub create_bucket: bool,
    /// Besides the host's own.
    pub wrapping_key: Option<WrappingKey>,
    /// Kept with the backup, for the caller's own use.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BackupQuery {
    pub store: Store,
    /// Only backups of the volume with this name or UUID.
    pub volume: Option<Name>,
    /// List backups that are being made or deleted, in place of the others.
    #[serde(default)]
    pub unfinished: bool,
    /// Fetch the records of only these backups. Others may be listed with just their ids and status.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub describe: Option<Vec<Uuid>>,
}

/// Where to find the backup that the path names.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schema(as = InStore)]
pub struct BackupLocation {
    pub store: Store,
    /// The id of the task. A call that repeats it joins that task while it runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task_id: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct RestoreSpec {
    pub store: Store,
    /// The new volume's name, which the volume gets once the restore is complete.
    pub name: Name,
    /// By default the backup's size, which is also the minimum.
    pub size: Option<Size>,
    pub node: Option<Name>,
    pub pool: Option<Name>,
    /// The new volume's UUID, and the task's id.
    pub uuid: Option<Uuid>,
    #[serde(default)]
    pub allowed_hosts: Vec<HostNqn>,
    /// One that the backup was made with, in place of the host's own.
    pub wrapping_key: Option<WrappingKey>,
}

impl Request for BackupSpec {}

impl Request for BackupQuery {}

impl Request for BackupLocation {}

impl Request for RestoreSpec {}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Backup {
    pub id: Uuid,
    pub status: BackupStatus,
    pub volume: String,
    pub volume_uuid: Uuid,
    pub snapshot: Uuid,
    /// The node that it was read from.
    pub node: Uuid,
    /// The backup that it was compared with. It does not need that one to stay.
    pub parent: Option<Uuid>,
    /// The volume's size.
    pub size: u64,
    /// The bytes that a restore writes.
    pub used: u64,
    /// The bytes that its last attempt uploaded.
    pub sent: u64,
    pub encryption: bool,
    /// When its snapshot was taken, in seconds since 1970.
    pub created: u64,
    /// Milliseconds since 1970.
    pub finished_ms: Option<u64>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum BackupStatus {
    #[serde(rename = "whole")]
    Complete,
    /// An object that it needs was found missing or damaged.
    Damaged,
    /// It is being made, or was interrupted.
    Unfinished,
    /// It is deleted, but its space is not yet free.
    Deleting,
    /// A record of it is missing, damaged, archived, or of a later release. Only its ids may be known.
    Unreadable,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_is_read_as_people_type_it() {
        for (typed, clean) in [
            ("s3://backups", "s3://backups"),
            (" S3://backups/\n", "s3://backups"),
            ("Folder://backups/a/", "folder://backups/a"),
            ("s3://my.backups//Site_1/a/", "s3://my.backups/Site_1/a"),
        ] {
            assert_eq!(typed.parse::<StoreUrl>().unwrap().to_string(), clean);
        }
        for (typed, error) in [
            ("backups", InvalidStoreUrl::Scheme),
            ("https://backups", InvalidStoreUrl::Scheme),
            ("s3://", InvalidStoreUrl::Bucket),
            ("s3://Backups", InvalidStoreUrl::Bucket),
            ("s3://user@backups", InvalidStoreUrl::Bucket),
            ("s3://backups/../other", InvalidStoreUrl::Folder),
            ("s3://backups/a?b", InvalidStoreUrl::Folder),
        ] {
            assert_eq!(typed.parse::<StoreUrl>(), Err(error), "{typed}");
        }
    }
}
