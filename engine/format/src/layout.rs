//! Where things lie on a drive. The label stores the result, so these rules may change freely.

use serde::{Deserialize, Serialize};
use uuid::{Uuid, uuid};

const MIB: u64 = 1 << 20;

/// The label's two slots open the first partition, which always starts here.
pub const LABEL_OFFSET: u64 = 1 << 20;
pub const LABEL_SLOT_SIZE: usize = 4096;

/// The store's two roots lie in the label's MiB too, well apart.
pub const ROOT_OFFSETS: [u64; 2] = [LABEL_OFFSET + MIB / 4, LABEL_OFFSET + 3 * MIB / 4];

pub const DATA_PARTITION_TYPE: Uuid = uuid!("da717da7-6f0c-4b52-9d0e-3c8a51f7e201");
pub const JOURNAL_PARTITION_TYPE: Uuid = uuid!("da717da7-6f0c-4b52-9d0e-3c8a51f7e202");

pub const MIN_DRIVE_SIZE: u64 = 32 * MIB;
pub const MAX_DRIVE_SIZE: u64 = 256 << 40;

/// No request to a store crosses a multiple of this, and volumes' sizes are multiples of it.
pub const CHUNK_SIZE: u64 = MIB;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum DataArea {
    Store(StoreArea),
    Blobstore(BlobstoreArea),
}

/// Format 1's data partition: a MiB for the label, then the record table, then the blobstore.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BlobstoreArea {
    pub partition: Extent,
    pub records: Extent,
    pub blobstore: Extent,
    pub metadata_pages: u32,
}

/// The data partition: a MiB for the label, then the log, then the blocks for data and trees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct StoreArea {
    pub partition: Extent,
    pub log: Extent,
    /// A second partition for data and trees, at the end of a drive that was enlarged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extension: Option<Extent>,
    /// When the store was made, or last found sound by a scrub, in seconds since 1970.
    pub scrubbed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Partition {
    pub name: &'static str,
    pub type_guid: Uuid,
    pub extent: Extent,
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
        let end = usable_end(size);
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
                .then(|| StoreArea::new(Extent::between(LABEL_OFFSET, journal_start)))
                .map(DataArea::Store),
            journal: (journal_start < end).then(|| Extent::between(journal_start, end)),
        })
    }

    /// In the order in which they lie.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> + use<> {
        let (data, extension) = match self.data {
            Some(DataArea::Store(area)) => (Some(area.partition), area.extension),
            Some(DataArea::Blobstore(area)) => (Some(area.partition), None),
            None => (None, None),
        };
        let all = [
            ("data", DATA_PARTITION_TYPE, data),
            ("journal", JOURNAL_PARTITION_TYPE, self.journal),
            ("extension", DATA_PARTITION_TYPE, extension),
        ];
        all.into_iter().filter_map(|(name, type_guid, extent)| {
            Some(Partition {
                name,
                type_guid,
                extent: extent?,
            })
        })
    }

    /// The least that a drive must measure to hold this layout.
    pub fn end(&self) -> u64 {
        let ends = self.partitions().map(|it| it.extent.end());
        ends.max().unwrap_or(0)
    }

    /// The layout that gives the store the rest of a drive of `size` bytes, if there is a rest.
    pub fn grown_to(mut self, size: u64) -> Option<Self> {
        let (before, end) = (self.end(), usable_end(size));
        match &mut self.data {
            Some(DataArea::Store(area)) if end > before => {
                let start = area.extension.map_or(before, |it| it.start);
                area.extension = Some(Extent::between(start, end));
                Some(self)
            }
            _ => None,
        }
    }
}

/// The last MiB is left to the GPT.
fn usable_end(size: u64) -> u64 {
    (size.min(MAX_DRIVE_SIZE) / MIB * MIB).saturating_sub(MIB)
}

impl StoreArea {
    /// The log takes at most half of what format 1's record table has in the same partition.
    pub fn new(partition: Extent) -> Self {
        let log = Extent {
            start: partition.start.saturating_add(MIB),
            length: (partition.length / 256 / MIB).clamp(1, 64) * MIB,
        };
        Self {
            partition,
            log,
            extension: None,
            scrubbed: 0,
        }
    }

    /// Where data and trees go, in rising order.
    pub fn areas(&self) -> impl Iterator<Item = Extent> + use<> {
        let first = Extent {
            start: self.log.end(),
            length: self.partition.end().saturating_sub(self.log.end()),
        };
        [first].into_iter().chain(self.extension)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn store(layout: Layout) -> StoreArea {
        match layout.data {
            Some(DataArea::Store(area)) => area,
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn a_drive_grows_by_whole_mebibytes_behind_its_journal_up_to_the_limit() {
        let role = Role::DataAndJournal { journal_percent: 3 };
        let layout = Layout::new(64 * MIB, role).unwrap();
        assert_eq!(layout.grown_to(65 * MIB - 1), None);
        let once = layout.grown_to(65 * MIB).unwrap();
        assert_eq!(
            store(once).extension,
            Some(Extent::between(63 * MIB, 64 * MIB))
        );
        let twice = once.grown_to(u64::MAX).unwrap();
        let all = Extent::between(63 * MIB, MAX_DRIVE_SIZE - MIB);
        assert_eq!(
            (store(twice).extension, twice.journal),
            (Some(all), layout.journal)
        );
        assert_eq!(twice.grown_to(u64::MAX), None);
    }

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
                let (data, journal) = (store(layout), layout.journal.unwrap());
                let edges = [
                    LABEL_OFFSET,
                    data.log.start,
                    data.log.end(),
                    journal.start,
                    journal.end(),
                ];
                assert!(edges.is_sorted_by(|a, b| a < b), "{layout:?}");
                assert!(edges.iter().all(|edge| edge % MIB == 0), "{layout:?}");
                let areas = Vec::from_iter(data.areas());
                assert_eq!(areas, [Extent::between(data.log.end(), journal.start)]);
                assert!(layout.end() + MIB <= size);
            }
        }
    }

    #[test]
    fn a_drive_with_one_role_has_one_partition() {
        let whole = Extent::between(MIB, 63 * MIB);
        let journal = Layout::new(64 * MIB, Role::JournalOnly).unwrap();
        assert_eq!((journal.data, journal.journal), (None, Some(whole)));
        let data = Layout::new(64 * MIB, Role::DataOnly).unwrap();
        assert_eq!((store(data).partition, data.journal), (whole, None));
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
