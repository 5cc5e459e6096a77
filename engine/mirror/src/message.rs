//! The messages between a head and a leg, also within one node. A message may be lost, late or out
//! of order, but never arrives twice.
//!
//! The order of variants and fields is the wire format, so additions go last.

use std::sync::Arc;

use davit_types::membership::{Membership, SnapshotId};
use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::wire;
use crate::{Extent, RegionSet};

/// Names a session or an attempt to open one, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub run: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

impl Token {
    pub(crate) fn precedes(self, other: Self) -> bool {
        self.run == other.run && self.serial < other.serial
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message<D> {
    ToLeg(ToLeg<D>),
    ToHead(ToHead<D>),
    /// The sender knows a newer membership than the receiver has shown.
    NewMembership(#[serde(with = "wire")] Arc<Membership>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToLeg<D> {
    Open {
        attempt: Token,
        #[serde(with = "wire")]
        membership: Arc<Membership>,
    },
    Renew {
        session: Token,
        #[serde(with = "wire")]
        membership: Arc<Membership>,
    },
    /// The head has stopped for good, and gives up the leases of all its earlier attempts.
    Release { after: Token },
    Call {
        session: Token,
        job: JobId,
        command: Command<D>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToHead<D> {
    Opened {
        attempt: Token,
        session: Token,
        bitmap: RegionSet,
        /// Whether the leg can have lost nothing from its drive's cache.
        clean: bool,
        size: u64,
        #[serde(with = "wire")]
        snapshots: Vec<SnapshotId>,
    },
    Renewed {
        session: Token,
        size: u64,
    },
    Replied {
        session: Token,
        job: JobId,
        /// Only a read has data.
        result: Result<Option<D>, DriveError>,
    },
    Closed {
        session: Token,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command<D> {
    Read {
        extent: Extent,
        view: View,
    },
    Write(Write<D>),
    Flush,
    /// The leg has every acknowledged write, and is clean until its host next boots.
    MarkClean,
    ClearBits(RegionSet),
    Snapshot(#[serde(with = "wire")] SnapshotId),
}

/// A trim is a write too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write<D> {
    pub extent: Extent,
    pub data: D,
    pub durable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    Live,
    Snapshot(#[serde(with = "wire")] SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum DriveError {
    #[error("the drive is full")]
    Full,
    #[error("the drive reported an error")]
    Io,
}
