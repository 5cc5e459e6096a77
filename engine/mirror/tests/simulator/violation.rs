//! The ways in which a history can break a promise.

use davit_mirror::RequestError;
use davit_types::membership::SnapshotId;

use crate::drive::Value;

#[derive(Debug, PartialEq, Eq)]
pub enum Violation {
    /// A write was lost, or a read was stale.
    WrongValue {
        block: usize,
        value: Value,
    },
    /// A write was lost with every leg's cache, and its client was served all the same.
    SilentLoss {
        block: usize,
    },
    TornWrite {
        block: usize,
    },
    TwoHeads,
    NoLegInSync,
    /// No resync would repair this.
    DifferenceInCleanRegion {
        block: usize,
    },
    WrongSnapshot(SnapshotId),
    PastEndOfLeg,
    AnsweredTwice,
    WrongKindOfAnswer,
    NoRecovery(&'static str),
    FailedWithoutFault(RequestError),
}
