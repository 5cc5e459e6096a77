//! Reads the data partition of format 1, which is a table of records and SPDK's blobstore. Nothing
//! writes it any more.
//!
//! A [`Reader`] is shown the metadata. `blob` parses the blobstore's pages, and `images` settles
//! what a crash left half done, as release 0.1.0 would have at its next start.

mod blob;
mod images;

use std::collections::BTreeMap;
use std::ops::Range;

use self::blob::{Pages, Superblock};
use crate::layout::BlobstoreArea;
use crate::record::{RECORD_SLOT_SIZE, Record};
use crate::slots::{FormatError, Slotted, used_length};
use crate::store::{ImportedImage, PAGE_SIZE, Page, Place};

/// An entry of the record table has two slots.
pub const ENTRY_SIZE: usize = 2 * RECORD_SLOT_SIZE;

const BLOCKS_PER_CHUNK: u64 = crate::CHUNK_SIZE / PAGE_SIZE as u64;

#[derive(Debug)]
pub struct Contents {
    /// Parents come before their children.
    pub images: Vec<ImportedImage>,
    /// The blocks that release 0.1.0 never looks at, in rising order.
    pub unused: Vec<Range<Place>>,
}

pub struct Reader {
    superblock: Superblock,
    pages: Pages,
    records: Vec<Record>,
    /// The ends of the table's slots, by their first block.
    padding: BTreeMap<Place, Place>,
}

impl Reader {
    /// `superblock` is the first block of the blobstore.
    pub fn new(area: &BlobstoreArea, superblock: &Page) -> Result<Self, FormatError> {
        Ok(Self {
            superblock: Superblock::decode(superblock, area.blobstore)?,
            pages: Pages::default(),
            records: Vec::new(),
            padding: BTreeMap::new(),
        })
    }

    /// The blocks to pass to [`Self::add_page`].
    pub fn metadata(&self) -> Range<Place> {
        self.superblock.metadata.clone()
    }

    pub fn add_page(&mut self, place: Place, page: &Page) {
        if self.superblock.metadata.contains(&place) {
            self.pages.add(place - self.superblock.metadata.start, page);
        }
    }

    /// Takes an entry of the record table. A record that this release cannot read refuses the drive.
    pub fn add_entry(&mut self, place: Place, entry: &[u8; ENTRY_SIZE]) -> Result<(), FormatError> {
        match Record::decode(entry) {
            Ok(stored) => self.records.extend(stored.map(|it| it.value)),
            // A power cut tore its first write. If it had a blob, that is kept without a record.
            Err(FormatError::Damaged) => {}
            Err(error) => return Err(error),
        }
        // Even a free entry keeps its first blocks, or its older slot would count again.
        let blocks = RECORD_SLOT_SIZE / PAGE_SIZE;
        for (slot, first) in (entry.chunks(RECORD_SLOT_SIZE)).zip((place..).step_by(blocks)) {
            let used = used_length::<Record>(slot).div_ceil(PAGE_SIZE).max(1);
            if used < blocks {
                (self.padding).insert(first + used as u64, first + blocks as u64);
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Contents, FormatError> {
        let blobs = self.pages.blobs(&self.superblock);
        let Superblock { metadata, data, .. } = self.superblock;
        let chunks = blobs.values().flat_map(|blob| &blob.chunks);
        let chunks = chunks.filter_map(|(_, place)| place.map(|it| it..it + BLOCKS_PER_CHUNK));
        let pages = (self.pages.reached()).map(|it| metadata.start + it..metadata.start + it + 1);
        let mut unused: Vec<_> = self.padding.into_iter().map(|(a, b)| a..b).collect();
        unused.extend(gaps(
            metadata.start..data.end,
            pages.chain(chunks).collect(),
        ));
        Ok(Contents {
            images: images::resolve(blobs, self.records)?,
            unused,
        })
    }
}

fn gaps(all: Range<Place>, mut used: Vec<Range<Place>>) -> Vec<Range<Place>> {
    used.sort_unstable_by_key(|it| it.start);
    let (mut gaps, mut next) = (Vec::new(), all.start);
    for range in used.into_iter().chain(std::iter::once(all.end..all.end)) {
        if next < range.start {
            gaps.push(next..range.start);
        }
        next = next.max(range.end);
    }
    gaps
}
