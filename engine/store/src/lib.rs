//! One drive's volumes and snapshots, which are both called images here.
//!
//! No live block is ever overwritten. A write goes to a free place, and then its place and checksum
//! go to the `log` and to the volume's `changes` in memory. A `checkpoint` merges those changes into
//! copy-on-write trees, and only then frees what they replaced. A snapshot shares a tree's pages.
//!
//! All that changes is in one `state`, behind one lock, and does no I/O. [`Store`] does the I/O,
//! from any thread, on any [`Device`]. `docs/internals/store.md` gives the rules and their reasons,
//! and `tests/simulator` breaks each of them to see a promise fail.

#![forbid(unsafe_code)]
#![expect(
    clippy::cast_possible_truncation,
    reason = "the store runs on 64-bit machines"
)]

mod block_set;
mod device;
mod error;
pub mod guard;
mod node;
mod settings;
mod state;
mod store;

pub use davit_format::store::{ImageId, ImportedImage, Kind, MAX_RECORD, PAGE_SIZE, Place};

pub use self::device::{Device, DeviceError, MAX_BUFFER_BLOCKS, Run, Transfer};
pub use self::error::{Error, Result, Structure};
pub use self::node::{BLOCKS_PER_LEAF, MAX_BLOCKS};
pub use self::settings::{Geometry, Settings, places};
pub use self::state::{ImageInfo, Space, Usage};
pub use self::store::{
    Change, Diff, OldRecords, Report, Scope, Scrubbed, Store, check, convert, format, import,
};
