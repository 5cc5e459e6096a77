//! Snapshots.
//!
//! While its volume exists, a snapshot's copies come and go with the volume's legs. Afterwards it
//! is an orphan, and `copies` keeps it as redundant as the stripe asks for.

mod copies;
mod repair;
mod second_leg;

pub use copies::{Copies, CopyState, ObservedNode, SnapshotCopy};
pub use repair::{ArrivingCopy, Repair, UNREADABLE, base, may_start_copy};
pub use second_leg::for_second_leg;
