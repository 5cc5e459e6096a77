//! Every byte that Davit puts on a drive, apart from the GPT and SPDK's blobstore.
//!
//! A [`Label`] says whose drive this is, and holds its [`Layout`]. Two [`Lease`] blocks keep other
//! hosts off. The record table has a [`Record`] for each volume and snapshot. All three are
//! [`Slotted`]: JSON behind a checksum and a version. The journal partition holds mirrors'
//! write-intent [`Bitmap`]s.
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

pub use journal::{Bitmap, JOURNAL_PAGE_SIZE, WORDS_PER_JOURNAL_PAGE, journal_area};
pub use label::Label;
pub use layout::{
    CHUNK_SIZE, DATA_PARTITION_TYPE, DataArea, Extent, JOURNAL_PARTITION_TYPE, LABEL_OFFSET,
    LABEL_SLOT_SIZE, Layout, LayoutError, MAX_DRIVE_SIZE, METADATA_PAGE_RESERVE, MIN_DRIVE_SIZE,
    Role,
};
pub use lease::{HostLock, Lease};
pub use mirror::{Gap, JournalCopy, JournalLocation, Mirror, SnapshotEntry};
pub use record::{
    Access, BLOB_SIZE_STEP, BLOCK_SIZE, BlobTag, Cipher, CloneAccess, Encryption, Leg, LegState,
    Limits, RECORD_SLOT_SIZE, Record, Replica, SnapshotRecord, Stripe, VolumeRecord,
};
pub use secret::Secret;
pub use slots::{FORMAT_VERSION, FormatError, SlotWrite, Slotted, Stored};
