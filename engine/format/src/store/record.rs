//! What the sidecar keeps with each image: a version (4 bytes), a count (8), and JSON.

use crate::record::{RECORD_SLOT_SIZE, Record};
use crate::slots::{FormatError, invalid};

const VERSION: u32 = 1;

pub const MAX_RECORD: usize = RECORD_SLOT_SIZE;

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
        let mut bytes = [
            &VERSION.to_le_bytes()[..],
            &self.reported_losses.to_le_bytes(),
        ]
        .concat();
        serde_json::to_writer(&mut bytes, &self.record).map_err(invalid)?;
        match bytes.len() {
            ..=MAX_RECORD => Ok(bytes),
            needed => Err(FormatError::TooLarge {
                needed,
                available: MAX_RECORD,
            }),
        }
    }

    /// Data that format 1 had without a record has no bytes here, and gives `None`.
    pub fn decode(bytes: &[u8]) -> Result<Option<Self>, FormatError> {
        if bytes.is_empty() {
            return Ok(None);
        }
        let (version, rest) = bytes.split_first_chunk().ok_or(FormatError::Damaged)?;
        FormatError::check_version(u32::from_le_bytes(*version), VERSION)?;
        let (losses, json) = rest.split_first_chunk().ok_or(FormatError::Damaged)?;
        Ok(Some(Self {
            record: serde_json::from_slice(json).map_err(invalid)?,
            reported_losses: u64::from_le_bytes(*losses),
        }))
    }
}
