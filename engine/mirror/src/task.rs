//! The work that a leg needs from its drive.

use std::ops::Range;

use davit_types::membership::SnapshotId;
use uuid::Uuid;

use crate::{Extent, JobId, Region, RegionSet, Token, View, Write};

/// Work for the drive. The task comes back with its result in [`crate::Event::TaskDone`].
#[derive(Debug)]
pub struct Task<D> {
    pub step: Step<D>,
    pub(crate) then: Option<Step<D>>,
    /// `None` for the work at startup.
    pub(crate) caller: Option<Caller>,
}

/// All but a read and a write are durable when they end.
#[derive(Debug)]
pub enum Step<D> {
    /// What lies past a snapshot's end reads as zeros.
    Read {
        extent: Extent,
        view: View,
    },
    Write(Write<D>),
    Flush,
    SetBits(Range<Region>),
    ClearBits(RegionSet),
    RecordBoot,
    /// Includes a flush, and replaces what a failed attempt has left.
    Snapshot(SnapshotId),
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Caller {
    pub head: Uuid,
    pub session: Token,
    pub job: JobId,
}
