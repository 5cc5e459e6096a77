//! Every byte that Davit puts on a drive, apart from the GPT.
//!
//! A [`Label`] says whose drive this is, and holds its [`Layout`]. Two [`Lease`] blocks keep other
//! hosts off. Both are [`Slotted`]: JSON behind a checksum and a version. The data partition holds a
//! [`store`], with a [`Record`] for each volume and snapshot, and [`v1`] reads what format 1 had
//! there. The journal partition holds mirrors' write-intent [`Bitmap`]s.
//!
//! These types are frozen by the fixtures in `tests/`, so they share nothing with the protocols.
//! Nothing here does I/O. `docs/internals/drive-format.md` draws the whole.

#![forbid(unsafe_code)]

mod journal;
mod label;
mod layout;
mod lease;
mod mirror;
mod record;
mod secret;
mod slots;
pub mod store;
pub mod v1;

pub use journal::{Bitmap, JOURNAL_PAGE_SIZE, WORDS_PER_JOURNAL_PAGE, journal_area};
pub use label::Label;
pub use layout::{
    BlobstoreArea, CHUNK_SIZE, DATA_PARTITION_TYPE, DataArea, Extent, JOURNAL_PARTITION_TYPE,
    LABEL_OFFSET, LABEL_SLOT_SIZE, Layout, LayoutError, MAX_DRIVE_SIZE, MIN_DRIVE_SIZE, Partition,
    ROOT_OFFSETS, Role, StoreArea,
};
pub use lease::{HostLock, Lease};
pub use mirror::{Gap, JournalCopy, JournalLocation, Mirror, SnapshotEntry};
pub use record::{
    Access, BLOCK_SIZE, Cipher, CloneAccess, Encryption, Leg, LegState, Limits, RECORD_SLOT_SIZE,
    Record, Replica, SnapshotRecord, Stripe, VolumeRecord,
};
pub use secret::Secret;
pub use slots::{FormatError, SlotWrite, Slotted, Stored};

/// The format that this release gives a drive. Each structure on the drive has its own version too.
pub const DRIVE_FORMAT: u32 = 2;
