//! Every byte that Davit puts on a drive, apart from the GPT and SPDK's blobstore.
//!
//! `docs/drive-format.md` draws the whole. Nothing here does I/O.

#![forbid(unsafe_code)]

mod journal;
mod label;
mod layout;
mod lease;
mod mirror;
mod record;
mod secret;
mod slots;

pub use journal::{JOURNAL_PAGE_SIZE, Marks, WORDS_PER_JOURNAL_PAGE, journal_area};
pub use label::{LABEL_OFFSET, LABEL_SLOT_SIZE, Label};
pub use layout::{
    CLUSTER_SIZE, DATA_PARTITION_TYPE, DataArea, Extent, JOURNAL_PARTITION_TYPE, Layout,
    LayoutError, MAX_DRIVE_SIZE, METADATA_PAGE_RESERVE, MIN_DRIVE_SIZE, Role,
};
pub use lease::{HostLock, Lease, LeaseState};
pub use mirror::{Gap, JournalHome, JournalPlace, KeptSnapshot, Mirror};
pub use record::{
    Access, BLOB_SIZE_STEP, BLOCK_SIZE, BlobTag, Cipher, CloneAccess, Encryption, Leg, LegState,
    Limits, RECORD_SLOT_SIZE, Record, Replica, SnapshotRecord, Stripe, VolumeRecord,
};
pub use secret::Secret;
pub use slots::{FORMAT_VERSION, FormatError, SlotWrite, Slotted, Stored};
