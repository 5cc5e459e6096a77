//! What the sidecar keeps with each image: a version (4 bytes), a count (8), a mirror's
//! snapshots in Postcard's encoding, and the rest of the record as JSON.

use uuid::Uuid;

use crate::layout::CHUNK_SIZE;
use crate::mirror::SnapshotEntry;
use crate::record::{RECORD_SLOT_SIZE, Record};
use crate::slots::{FormatError, invalid};

const VERSION: u32 = 1;

/// It fits a quarter of the smallest log that a label is given.
pub const MAX_RECORD: usize = 124 << 10;
const MAX_JSON: usize = RECORD_SLOT_SIZE;

/// A UUID, an epoch, and a size in chunks. As JSON, a mirror's list would be twice as long.
type PackedSnapshot = ([u8; 16], u64, u64);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImageRecord {
    pub record: Record,
    /// How many of the image's [losses](super::Image::losses) its clients or its mirror know of.
    pub reported_losses: u64,
}

impl ImageRecord {
    pub fn new(record: Record) -> Self {
        Self {
            record,
            reported_losses: 0,
        }
    }

    pub fn encode(&self) -> Result<Vec<u8>, FormatError> {
        let mut record = self.record.clone();
        let snapshots = snapshots_of(&mut record).map(std::mem::take);
        let pack = |SnapshotEntry(uuid, epoch, size)| match size % CHUNK_SIZE {
            0 => Ok((uuid.into_bytes(), epoch, size / CHUNK_SIZE)),
            _ => Err(FormatError::Invalid(format!(
                "a snapshot cannot have {size} bytes"
            ))),
        };
        let packed = snapshots.into_iter().flatten().map(pack);
        let packed: Vec<PackedSnapshot> = packed.collect::<Result<_, _>>()?;
        let header = (VERSION.to_le_bytes(), self.reported_losses.to_le_bytes());
        let mut bytes = postcard::to_extend(&(header, packed), Vec::new())?;
        let json = serde_json::to_vec(&record).map_err(invalid)?;
        bytes.extend(&json);
        for (needed, available) in [(json.len(), MAX_JSON), (bytes.len(), MAX_RECORD)] {
            if needed > available {
                return Err(FormatError::TooLarge { needed, available });
            }
        }
        Ok(bytes)
    }

    /// Data that format 1 had without a record has no bytes here, and gives `None`.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, FormatError> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let (version, rest) = bytes.split_first_chunk().ok_or(FormatError::Damaged)?;
        FormatError::check_version(u32::from_le_bytes(*version), VERSION)?;
        let ((losses, packed), json): ((_, Vec<PackedSnapshot>), _) =
            postcard::take_from_bytes(rest)?;
        let mut record = serde_json::from_slice(json).map_err(invalid)?;
        let unpack = |(uuid, epoch, chunks): PackedSnapshot| {
            let size = chunks.saturating_mul(CHUNK_SIZE);
            SnapshotEntry(Uuid::from_bytes(uuid), epoch, size)
        };
        if let Some(snapshots) = snapshots_of(&mut record) {
            snapshots.extend(packed.into_iter().map(unpack));
        }
        Ok(Some(Self {
            record,
            reported_losses: u64::from_le_bytes(losses),
        }))
    }
}

fn snapshots_of(record: &mut Record) -> Option<&mut Vec<SnapshotEntry>> {
    match record {
        Record::Volume(volume) => Some(&mut volume.mirror.as_mut()?.snapshots),
        Record::Arriving { record, .. } => snapshots_of(record),
        _ => None,
    }
}
