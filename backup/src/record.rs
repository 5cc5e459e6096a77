//! Records say which backups there are. Each is a line of JSON, and a line with its checksum.

use std::collections::BTreeMap;

use davit_api::MAX_VOLUME_SIZE;
use davit_api::backup::{Backup, BackupStatus};
use davit_api::chunks::CHUNK_SIZE;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::layout::{Attempt, ObjectId, Stage};
use crate::table::Root;
use crate::{Bucket, Error, ObjectError, Result, object};

/// The one that is written. All earlier ones are read.
pub const FORMAT: u32 = 2;

/// What a backup is of.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupMetadata {
    pub volume: Uuid,
    pub volume_name: String,
    pub snapshot: Uuid,
    pub node: Uuid,
    pub size: u64,
    /// When the snapshot was taken, in seconds since 1970.
    pub created: u64,
    /// An encrypted volume's key, in each of its wrappings.
    pub wrapped_keys: Vec<String>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Begun {
    #[serde(rename = "subject")]
    pub metadata: BackupMetadata,
    /// Until this attempt ends, all that this backup has must stay.
    pub parent: Option<Uuid>,
    /// Whether the node's next backup of the volume may carry it on.
    pub open_to_next: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Done {
    /// That of the record, and so of the tables.
    #[serde(skip)]
    pub format: u32,
    /// One more than that of the backup before. In format 1 it is 0.
    #[serde(default)]
    pub sequence: u64,
    #[serde(rename = "subject")]
    pub metadata: BackupMetadata,
    pub parent: Option<Uuid>,
    pub root: ObjectId,
    pub used: u64,
    pub sent: u64,
    pub finished_ms: u64,
}

#[derive(Serialize)]
pub struct Gone {}

/// Its name says which object is bad.
#[derive(Serialize)]
pub struct Mark {}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    record: T,
}

impl BackupMetadata {
    pub(crate) fn describe(self, id: Uuid, status: BackupStatus) -> Backup {
        Backup {
            id,
            status,
            volume: self.volume_name,
            volume_uuid: self.volume,
            snapshot: self.snapshot,
            node: self.node,
            parent: None,
            size: self.size,
            used: 0,
            sent: 0,
            encryption: !self.wrapped_keys.is_empty(),
            created: self.created,
            finished_ms: None,
            labels: self.labels,
        }
    }
}

impl Done {
    pub fn root(&self) -> Root {
        Root {
            volume: self.metadata.volume,
            size: self.metadata.size,
            format: self.format,
            object: self.root,
        }
    }

    pub fn describe(&self, id: Uuid) -> Backup {
        Backup {
            parent: self.parent,
            used: self.used,
            sent: self.sent,
            finished_ms: Some(self.finished_ms),
            ..self.metadata.clone().describe(id, BackupStatus::Complete)
        }
    }
}

fn encode(record: impl Serialize) -> String {
    let format = FORMAT;
    let line = serde_json::json!(Versioned { format, record }).to_string();
    format!("{line}\n{}\n", hex::encode(object::digest(line.as_bytes())))
}

/// Gives the format too.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<(u32, T), ObjectError> {
    let text = str::from_utf8(bytes).map_err(|_| ObjectError::Checksum)?;
    let (line, checksum) = text.split_once('\n').ok_or(ObjectError::Checksum)?;
    if checksum.trim_end() != hex::encode(object::digest(line.as_bytes())) {
        return Err(ObjectError::Checksum);
    }
    let malformed = |_| ObjectError::Malformed;
    let Versioned { format, record } = serde_json::from_str(line).map_err(malformed)?;
    match format {
        1..=FORMAT => Ok((format, serde_json::from_value(record).map_err(malformed)?)),
        _ => Err(ObjectError::Later(format)),
    }
}

impl Bucket {
    pub(crate) async fn put_record(&self, key: &str, record: impl Serialize) -> Result<()> {
        self.put(key, encode(record).into()).await
    }

    async fn get_record<T: DeserializeOwned>(&self, key: &str) -> Result<(u32, T)> {
        decode(&self.get(key).await?).map_err(|cause| self.object_error(key, cause))
    }

    pub(crate) async fn begun(&self, attempt: Attempt) -> Result<Begun> {
        let (_, begun) = self.get_record(&attempt.key(Stage::Begun)).await?;
        Ok(begun)
    }

    pub(crate) async fn done(&self, attempt: Attempt) -> Result<Done> {
        let key = attempt.key(Stage::Done);
        let (format, done) = self.get_record(&key).await?;
        let done = Done { format, ..done };
        let BackupMetadata { volume, size, .. } = done.metadata;
        let is_size = size <= MAX_VOLUME_SIZE && size.is_multiple_of(CHUNK_SIZE as u64);
        match is_size && volume == attempt.volume {
            true => Ok(done),
            false => Err(self.malformed(&key)),
        }
    }

    /// A record that was listed a moment ago, and is missing now, has been deleted.
    pub(crate) async fn listed_done(&self, attempt: Attempt) -> Result<Done> {
        match self.done(attempt).await {
            Err(error) if error.is_missing_object() => Err(Error::Deleted(attempt.id)),
            read => read,
        }
    }
}
