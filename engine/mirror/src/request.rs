//! What clients ask of a head, and what they get back.

use davit_types::membership::SnapshotId;
use thiserror::Error;
use uuid::Uuid;

use crate::message::DriveError;
use crate::regions::Extent;

/// Chosen by the caller, and returned with the response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestId(pub u64);

#[derive(Clone, Debug)]
pub enum Request<D> {
    Read(Extent),
    Write {
        extent: Extent,
        data: D,
        durable: bool,
    },
    Flush,
    /// The snapshot counts once the controller has added it to the membership.
    Snapshot {
        uuid: Uuid,
    },
}

#[derive(Debug)]
pub enum Response<D> {
    Done,
    Data(D),
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Error)]
pub enum RequestError {
    #[error("another node is the volume's head")]
    NotHead,
    #[error("the bytes lie past the volume's end")]
    PastEnd,
    #[error("the volume's legs are being made equal; try again")]
    Resyncing,
    #[error(transparent)]
    Drive(#[from] DriveError),
}
