//! What a head and a leg tell each other, on one node too. A message may be lost, late or out of
//! order, but never arrives twice.
//!
//! The order of variants and fields is the wire format, so additions go last.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::{Extent, Record, Regions, SnapshotId};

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
    /// The sender knows a newer record than the receiver has shown.
    Recorded(Arc<Record>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ToLeg<D> {
    Open {
        attempt: Token,
        record: Arc<Record>,
    },
    Renew {
        session: Token,
        record: Arc<Record>,
    },
    /// The head has stopped for good, and gives up the leases of all its earlier attempts.
    Release {
        after: Token,
    },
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
        marks: Regions,
        /// Whether it can have lost nothing from its drive's cache.
        whole: bool,
        size: u64,
        snapshots: Vec<SnapshotId>,
    },
    Renewed {
        session: Token,
        size: u64,
    },
    Answered {
        session: Token,
        job: JobId,
        /// Only a read has data.
        result: Result<Option<D>, Fault>,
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
    /// Trims are writes too.
    Write {
        extent: Extent,
        data: D,
        durable: bool,
    },
    Flush,
    /// The leg has every acknowledged write, and is whole until its host next starts.
    Vouch,
    Unmark(Regions),
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum View {
    Live,
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error, Serialize, Deserialize)]
pub enum Fault {
    #[error("the drive is full")]
    Full,
    #[error("the drive reported an error")]
    Drive,
}
