//! Where things lie on a drive. The label stores the result, so these rules may change freely.

use serde::{Deserialize, Serialize};
use uuid::{Uuid, uuid};

use crate::record::RECORD_SLOT_SIZE;

const MIB: u64 = 1 << 20;

/// The label's two slots open the first partition, which always starts here.
pub const LABEL_OFFSET: u64 = 1 << 20;
pub const LABEL_SLOT_SIZE: usize = 4096;

pub const DATA_PARTITION_TYPE: Uuid = uuid!("da717da7-6f0c-4b52-9d0e-3c8a51f7e201");
pub const JOURNAL_PARTITION_TYPE: Uuid = uuid!("da717da7-6f0c-4b52-9d0e-3c8a51f7e202");

pub const MIN_DRIVE_SIZE: u64 = 32 * MIB;
pub const MAX_DRIVE_SIZE: u64 = 256 << 40;

/// The blobstore's unit of allocation.
pub const CHUNK_SIZE: u64 = MIB;

/// Metadata pages that only deletes may use. Deleting a snapshot rewrites the page chains of two
/// blobs, and the chain of the largest volume has 65 pages.
pub const METADATA_PAGE_RESERVE: u32 = 160;

/// One metadata page maps this many chunks of a volume.
const CHUNKS_PER_METADATA_PAGE: u64 = 512;

/// Metadata has room for volumes and snapshots whose written parts span this many drives. More
/// would slow recovery, which reads every page.
const METADATA_OVERCOMMIT: u64 = 16;

/// A run of bytes, counted from the start of the drive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Extent {
    pub start: u64,
    pub length: u64,
}

impl Extent {
    fn between(start: u64, end: u64) -> Self {
        Self {
            start,
            length: end - start,
        }
    }

    pub fn end(self) -> u64 {
        self.start.saturating_add(self.length)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    DataAndJournal { journal_percent: u8 },
    DataOnly,
    JournalOnly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Layout {
    pub data: Option<DataArea>,
    /// The journal partition. Its first MiB is kept for the label, whether or not that is there.
    pub journal: Option<Extent>,
}

/// The data partition: a MiB for the label, then the record table, then the blobstore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DataArea {
    pub partition: Extent,
    pub records: Extent,
    pub blobstore: Extent,
    pub metadata_pages: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    #[error("a drive must have between 32 MiB and 256 TiB, not {0} bytes")]
    Size(u64),
    #[error("the journal must take between 1 and 50 percent of a drive, not {0}")]
    JournalPercent(u8),
}

impl Layout {
    /// Lays out a drive of `size` bytes. Everything is aligned to a MiB, and the first and last
    /// MiB are left to the GPT.
    pub fn new(size: u64, role: Role) -> Result<Self, LayoutError> {
        if !(MIN_DRIVE_SIZE..=MAX_DRIVE_SIZE).contains(&size) {
            return Err(LayoutError::Size(size));
        }
        let end = size / MIB * MIB - MIB;
        let journal_start = match role {
            Role::DataOnly => end,
            Role::JournalOnly => LABEL_OFFSET,
            Role::DataAndJournal {
                journal_percent: percent @ 1..=50,
            } => {
                end - (size / 100 * u64::from(percent))
                    .next_multiple_of(MIB)
                    .max(2 * MIB)
            }
            Role::DataAndJournal { journal_percent } => {
                return Err(LayoutError::JournalPercent(journal_percent));
            }
        };
        Ok(Self {
            data: (journal_start > LABEL_OFFSET)
                .then(|| DataArea::new(Extent::between(LABEL_OFFSET, journal_start))),
            journal: (journal_start < end).then(|| Extent::between(journal_start, end)),
        })
    }

    /// The least that a drive must measure to hold this layout.
    pub fn end(&self) -> u64 {
        let partitions = [self.data.map(|data| data.partition), self.journal];
        partitions
            .into_iter()
            .flatten()
            .map(Extent::end)
            .max()
            .unwrap_or(0)
    }
}

impl DataArea {
    fn new(partition: Extent) -> Self {
        let chunks = partition.length / CHUNK_SIZE;
        let entries = chunks.next_power_of_two().clamp(128, 4096);
        let records = Extent {
            start: partition.start + MIB,
            length: entries * 2 * RECORD_SLOT_SIZE as u64,
        };
        let pages = 3 * entries
            + METADATA_OVERCOMMIT * chunks.div_ceil(CHUNKS_PER_METADATA_PAGE)
            + u64::from(METADATA_PAGE_RESERVE);
        Self {
            partition,
            records,
            blobstore: Extent::between(records.end(), partition.end()),
            metadata_pages: u32::try_from(pages).unwrap_or(u32::MAX),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_aligned_in_order_and_inside_the_drive() {
        for size in [
            MIN_DRIVE_SIZE,
            1_000_000_000,
            8 << 30,
            4 << 40,
            MAX_DRIVE_SIZE,
        ] {
            for journal_percent in [1, 3, 50] {
                let layout = Layout::new(size, Role::DataAndJournal { journal_percent }).unwrap();
                let (data, journal) = (layout.data.unwrap(), layout.journal.unwrap());
                let edges = [
                    LABEL_OFFSET,
                    data.records.start,
                    data.blobstore.start,
                    journal.start,
                    journal.end(),
                ];
                assert!(edges.is_sorted_by(|a, b| a < b), "{layout:?}");
                assert!(edges.iter().all(|edge| edge % MIB == 0), "{layout:?}");
                assert_eq!(data.blobstore.end(), journal.start);
                assert!(layout.end() + MIB <= size);
                assert!(u64::from(data.metadata_pages) * 4096 < data.blobstore.length / 2);
            }
        }
    }

    #[test]
    fn a_drive_with_one_role_has_one_partition() {
        let whole = Extent::between(MIB, 63 * MIB);
        let journal = Layout::new(64 * MIB, Role::JournalOnly).unwrap();
        assert_eq!((journal.data, journal.journal), (None, Some(whole)));
        let data = Layout::new(64 * MIB, Role::DataOnly).unwrap();
        assert_eq!((data.data.unwrap().partition, data.journal), (whole, None));
    }

    #[test]
    fn sizes_and_journal_shares_out_of_range_are_refused() {
        for size in [0, MIN_DRIVE_SIZE - 1, u64::MAX] {
            assert_eq!(
                Layout::new(size, Role::DataOnly),
                Err(LayoutError::Size(size))
            );
        }
        let role = Role::DataAndJournal {
            journal_percent: 51,
        };
        assert_eq!(
            Layout::new(1 << 30, role),
            Err(LayoutError::JournalPercent(51))
        );
    }
}
