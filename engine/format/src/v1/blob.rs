//! The blobstore's metadata, as SPDK 26.01 writes it for thin blobs with extent tables.
//!
//! A blob's id names the first of a chain of pages. Its descriptors hold flags, attributes and a
//! table of extent pages, each of which maps 512 chunks. The blobstore's own bitmaps are not needed.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use uuid::Uuid;

use super::BLOCKS_PER_CHUNK;
use crate::layout::{CHUNK_SIZE, Extent};
use crate::slots::FormatError;
use crate::store::{PAGE_SIZE, Page, Place};

const CHUNKS_PER_EXTENT_PAGE: u64 = 512;
/// Format 1's volumes have up to 16 TiB.
pub const MAX_CHUNKS: u64 = 16 << 20;
const ID_BASE: u64 = 1 << 32;
const NO_PAGE: u32 = u32::MAX;
const READ_ONLY: u64 = 1;

/// The types of descriptors.
const PADDING: u8 = 0;
const ATTRIBUTE: u8 = 2;
const FLAGS: u8 = 3;
const INTERNAL_ATTRIBUTE: u8 = 4;
const EXTENT_TABLE: u8 = 5;
const EXTENT_PAGE: u8 = 6;

pub type BlobId = u64;

pub struct Superblock {
    start: Place,
    pub metadata: Range<Place>,
    pub data: Range<Place>,
}

#[derive(Default)]
pub struct Blob {
    pub tag: Option<Tag>,
    pub is_read_only: bool,
    pub parent: Option<BlobId>,
    /// Set on a snapshot while it is being made of this blob, or merged into it.
    pub busy_with: Option<BlobId>,
    /// In chunks.
    pub size: u64,
    /// In rising order. A chunk without a place is lost with its extent page.
    pub chunks: Vec<(u64, Option<Place>)>,
}

/// Ties a blob to its record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub uuid: Uuid,
    /// A volume got a new blob at each revert.
    pub generation: u64,
}

/// The metadata pages that pass their checksums, by number.
#[derive(Default)]
pub struct Pages {
    sound: BTreeMap<u64, Box<Page>>,
    reached: BTreeSet<u64>,
}

struct Fields<'a>(&'a [u8]);

impl Superblock {
    pub fn decode(page: &Page, blobstore: Extent) -> Result<Self, FormatError> {
        if !page.starts_with(b"SPDKBLOB") || !is_sound(page) {
            return Err(FormatError::Damaged);
        }
        let word = |offset: usize| Fields(&page[offset..]).u32().map_or(0, u64::from);
        let (version, chunk_size, first_page, pages) = (word(8), word(28), word(48), word(52));
        let start = blobstore.start / PAGE_SIZE as u64;
        let first_chunk = (first_page + pages).next_multiple_of(BLOCKS_PER_CHUNK);
        let end = blobstore.length / CHUNK_SIZE * BLOCKS_PER_CHUNK;
        if (version, chunk_size) != (3, CHUNK_SIZE) || first_page == 0 || first_chunk > end {
            return Err(FormatError::Invalid("its blobstore is not Davit's".into()));
        }
        Ok(Self {
            start,
            metadata: start + first_page..start + first_page + pages,
            data: start + first_chunk..start + end,
        })
    }
}

impl Pages {
    pub fn add(&mut self, number: u64, page: &Page) {
        if is_sound(page) {
            self.sound.insert(number, Box::new(*page));
        }
    }

    /// The pages that [`Self::blobs`] has come to.
    pub fn reached(&self) -> impl Iterator<Item = u64> {
        self.reached.iter().copied()
    }

    /// Leaves out each blob whose chain is broken.
    pub fn blobs(&mut self, superblock: &Superblock) -> BTreeMap<BlobId, Blob> {
        let is_first = |number: &u64| header(&self.sound[number]) == Some((ID_BASE | number, 0));
        let firsts: Vec<_> = self.sound.keys().copied().filter(is_first).collect();
        let blob = |first| Some((ID_BASE | first, self.blob(first, superblock)?));
        firsts.into_iter().filter_map(blob).collect()
    }

    fn blob(&mut self, first: u64, superblock: &Superblock) -> Option<Blob> {
        let (mut blob, mut table, mut number) = (Blob::default(), Vec::new(), first);
        for sequence in 0.. {
            let page = self.sound.get(&number)?;
            self.reached.insert(number);
            (header(page)? == (ID_BASE | first, sequence)).then_some(())?;
            for (kind, fields) in descriptors(page)? {
                blob.describe(kind, fields, &mut table)?;
            }
            match Fields(&page[PAGE_SIZE - 8..]).u32()? {
                NO_PAGE => break,
                next => number = next.into(),
            }
        }
        let mut start = 0_u64;
        for (number, count) in table {
            let chunks = start..blob.size.min(start + CHUNKS_PER_EXTENT_PAGE);
            if number != 0 {
                let page = self.sound.get(&number);
                self.reached.extend(page.map(|_| number));
                match page.and_then(|it| extent_page(it, &chunks, superblock)) {
                    Some(mapped) => blob.chunks.extend(mapped),
                    None => blob.chunks.extend(chunks.map(|chunk| (chunk, None))),
                }
            }
            start += count * CHUNKS_PER_EXTENT_PAGE;
            (start <= MAX_CHUNKS && (number == 0 || count == 1)).then_some(())?;
        }
        (start >= blob.size).then_some(blob)
    }
}

impl Blob {
    /// Takes in one descriptor. The table gets each extent page's number, or 0 and how many it lacks.
    fn describe(
        &mut self,
        kind: u8,
        mut fields: Fields,
        table: &mut Vec<(u64, u64)>,
    ) -> Option<()> {
        match kind {
            FLAGS => {
                let (_required, read_only) = (fields.u64()?, fields.u64()?);
                self.is_read_only = read_only & READ_ONLY != 0;
            }
            ATTRIBUTE | INTERNAL_ATTRIBUTE => {
                let lengths = (fields.u16()?, fields.u16()?);
                let name = fields.bytes(lengths.0.into())?;
                let mut value = Fields(fields.bytes(lengths.1.into())?);
                match (kind, name) {
                    (ATTRIBUTE, b"davit.volume") => {
                        let uuid = Uuid::from_bytes(value.array()?);
                        let generation = value.u64().unwrap_or(0);
                        self.tag = Some(Tag { uuid, generation });
                    }
                    (INTERNAL_ATTRIBUTE, b"SNAP") => self.parent = Some(value.u64()?),
                    (INTERNAL_ATTRIBUTE, b"SNAPTMP" | b"SNAPRM") => {
                        self.busy_with = Some(value.u64()?);
                    }
                    _ => {}
                }
            }
            EXTENT_TABLE => {
                self.size = fields.u64()?;
                while !fields.0.is_empty() {
                    table.push((fields.u32()?.into(), fields.u32()?.into()));
                }
            }
            PADDING => {}
            _ => return None,
        }
        Some(())
    }
}

fn extent_page(
    page: &Page,
    chunks: &Range<u64>,
    superblock: &Superblock,
) -> Option<Vec<(u64, Option<Place>)>> {
    let (kind, mut fields) = descriptors(page)?.into_iter().next()?;
    (kind == EXTENT_PAGE && u64::from(fields.u32()?) == chunks.start).then_some(())?;
    let mut mapped = Vec::new();
    for chunk in chunks.clone() {
        let cluster = u64::from(fields.u32()?);
        let place = superblock.start + cluster * BLOCKS_PER_CHUNK;
        if cluster != 0 {
            mapped.push((chunk, Some(place).filter(|it| superblock.data.contains(it))));
        }
    }
    Some(mapped)
}

/// The blob's id, and the page's number in its chain.
fn header(page: &Page) -> Option<(BlobId, u32)> {
    let mut fields = Fields(page);
    Some((fields.u64()?, fields.u32()?))
}

fn descriptors(page: &Page) -> Option<Vec<(u8, Fields<'_>)>> {
    let (mut rest, mut all) = (Fields(&page[16..PAGE_SIZE - 8]), Vec::new());
    while let Some(([kind], length)) = rest.array().zip(rest.u32())
        && (kind, length) != (PADDING, 0)
    {
        all.push((kind, Fields(rest.bytes(length as usize)?)));
    }
    Some(all)
}

fn is_sound(page: &Page) -> bool {
    let (checked, checksum) = page.split_at(PAGE_SIZE - 4);
    // Most pages are zeros, which are quicker to see than to sum.
    *page != [0; PAGE_SIZE] && crc32c::crc32c(checked).to_le_bytes() == checksum
}

impl<'a> Fields<'a> {
    fn bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.0.split_off(..length)
    }

    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.bytes(N)?.try_into().ok()
    }

    fn u16(&mut self) -> Option<u16> {
        self.array().map(u16::from_le_bytes)
    }

    fn u32(&mut self) -> Option<u32> {
        self.array().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> Option<u64> {
        self.array().map(u64::from_le_bytes)
    }
}
