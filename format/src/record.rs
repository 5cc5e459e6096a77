//! The entries of a drive's record table.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Slotted;

pub const RECORD_SLOT_SIZE: usize = 16 << 10;

/// The block size of new volumes. Every drive can serve it, so a volume can move to any drive.
pub const BLOCK_SIZE: u32 = 4096;

/// The blob attribute that holds the 16 bytes of a leg's volume UUID.
pub const LEG_ATTRIBUTE: &CStr = c"davit.volume";

/// A slot has room for much more than today's fields. Unknown ones are refused, so a release
/// never serves a volume whose cipher, limits or parent it would ignore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Record {
    Volume(VolumeRecord),
    /// The volume is gone for its users, and its blob may still have to be deleted.
    Deleting {
        uuid: Uuid,
    },
    Free,
}

impl Record {
    /// What the record is about.
    pub fn uuid(&self) -> Option<Uuid> {
        match self {
            Self::Volume(VolumeRecord { uuid, .. }) | Self::Deleting { uuid } => Some(*uuid),
            Self::Free => None,
        }
    }
}

impl Slotted for Record {
    const MAGIC: [u8; 8] = *b"DAVITREC";
    const SLOT_SIZE: usize = RECORD_SLOT_SIZE;
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct VolumeRecord {
    /// Also the namespace's UUID and NGUID.
    pub uuid: Uuid,
    pub name: String,
    pub nqn: String,
    pub serial: String,
    pub nsid: u32,
    pub size: u64,
    pub block_size: u32,
    /// Seconds since 1970.
    pub created: u64,
    pub stripe: Stripe,
    pub epoch: u64,
    /// The node that serves clients.
    pub head: Uuid,
    pub legs: Vec<Leg>,
    pub allowed_hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stripe {
    pub data: u8,
    pub parity: u8,
}

impl Stripe {
    pub const SINGLE: Self = Self { data: 1, parity: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leg {
    pub node: Uuid,
    pub state: LegState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LegState {
    InSync,
    Syncing,
    Out,
}
