//! The messages between a head and a leg, also within one node. A message may be lost, late or out
//! of order, but never arrives twice.
//!
//! The order of variants and fields is the wire format, so additions go last.

use std::sync::Arc;

use davit_types::membership::{Membership, SnapshotId};
use serde::{Deserialize, Serialize};
use thiserror::Error;

use crate::wire;
use crate::{Extent, Region, RegionSet};

/// Names a session or an attempt to open one, and is never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub run: u64,
    pub serial: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct JobId(pub u64);

/// Names an occasion on which every in-sync leg may have lost acknowledged writes. A mirror that has
/// had none has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LossId(pub u64);

impl From<Token> for LossId {
    fn from(token: Token) -> Self {
        Self(token.run.rotate_left(32) ^ token.serial)
    }
}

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
        epoch: u64,
        /// Left out once the leg is known to have it.
        #[serde(with = "wire")]
        membership: Option<Arc<Membership>>,
        /// Left out until the head has elected a source.
        loss: Option<LossId>,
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
        stored: Stored,
        #[serde(with = "wire")]
        snapshots: Vec<SnapshotId>,
    },
    Renewed {
        session: Token,
        stored: Stored,
    },
    Replied {
        session: Token,
        job: JobId,
        result: Result<Output<D>, DriveError>,
    },
    Closed {
        session: Token,
    },
}

/// What a head must know of a leg's [`PersistedState`](crate::PersistedState).
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stored {
    pub epoch: u64,
    pub size: u64,
    pub loss: LossId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Output<D> {
    None,
    Data(D),
    /// The first region that may have changed.
    Change(Region),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command<D> {
    Read {
        extent: Extent,
        view: View,
        /// The data then says which blocks are damaged, in place of the read failing.
        past_damage: bool,
    },
    Write(Write<D>),
    Flush,
    /// The leg has every acknowledged write, and is clean until its drive next loses its cache.
    MarkClean,
    ClearBits(RegionSet),
    Snapshot(#[serde(with = "wire")] SnapshotId),
    FindChange(Search),
}

/// Looks for the first region from `from` on in which a view differs from a snapshot, or else from
/// zeros. The leg may stop early, and name a region that has not changed.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Search {
    pub from: Region,
    pub view: View,
    #[serde(with = "wire")]
    pub since: Option<SnapshotId>,
}

/// A trim is a write too.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Write<D> {
    pub extent: Extent,
    pub data: D,
    pub durable: bool,
    /// Whether a crash must leave each atomic unit of the volume all old or all new. Otherwise the
    /// leg may write block by block, which takes less space.
    pub atomic: bool,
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
