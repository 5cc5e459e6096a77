//! A table says where the pages of a backup are, or the chunks of a page. What it omits is zeros.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use davit_api::chunks::CHUNK_SIZE;
use uuid::Uuid;

use crate::layout::{Folder, ObjectId, PAGE, Tag};
use crate::object::PLAIN_CHUNK;
use crate::{Bucket, Result};

/// The number of the page or chunk, then its object's tag and digest.
const ENTRY: usize = 8 + 8 + 32;
/// Since format 2, a chunk's entry ends with the size of its object.
const SIZED_ENTRY: usize = ENTRY + 4;

pub type Table = BTreeMap<u64, Entry>;

#[derive(Clone, Copy, Debug)]
pub struct Entry {
    pub object: ObjectId,
    /// That of the object. Where the table has none, it is that of a chunk that is not compressed.
    pub size: u32,
}

/// All that it takes to read a finished backup's tables.
#[derive(Clone, Copy, Debug)]
pub struct Root {
    pub volume: Uuid,
    /// That of the volume.
    pub size: u64,
    pub format: u32,
    pub object: ObjectId,
}

pub fn pages(size: u64) -> Range<u64> {
    0..(size / CHUNK_SIZE as u64).div_ceil(PAGE)
}

pub fn chunks(page: u64, size: u64) -> Range<u64> {
    page * PAGE..((page + 1) * PAGE).min(size / CHUNK_SIZE as u64)
}

pub fn encode(folder: Folder, table: &Table) -> Bytes {
    let mut bytes = Vec::with_capacity(table.len() * SIZED_ENTRY);
    for (number, Entry { object, size }) in table {
        bytes.extend([&number.to_le_bytes()[..], &object.tag.0, &object.digest].concat());
        if folder != Folder::Root {
            bytes.extend(size.to_le_bytes());
        }
    }
    bytes.into()
}

fn decode(bytes: &[u8], length: usize, numbers: &Range<u64>) -> Option<Table> {
    let entry = |bytes: &[u8]| {
        let (number, rest) = bytes.split_first_chunk()?;
        let (tag, rest) = rest.split_first_chunk()?;
        let (digest, size) = rest.split_first_chunk()?;
        let object = ObjectId {
            tag: Tag(*tag),
            digest: *digest,
        };
        let size = size.try_into().map_or(PLAIN_CHUNK, u32::from_le_bytes);
        let number = u64::from_le_bytes(*number);
        let is_valid = bytes.len() == length && numbers.contains(&number);
        is_valid.then_some((number, Entry { object, size }))
    };
    bytes.chunks(length).map(entry).collect()
}

impl Bucket {
    pub(crate) async fn pages(&self, root: Root) -> Result<Table> {
        let content = self.fetch(root.volume, Folder::Root, root.object).await?;
        decode(&content, ENTRY, &pages(root.size))
            .ok_or_else(|| self.malformed(&Folder::Root.key(root.volume, root.object)))
    }

    pub(crate) async fn chunks(&self, root: Root, page: u64, object: ObjectId) -> Result<Table> {
        let folder = Folder::Page(page);
        let length = if root.format == 1 { ENTRY } else { SIZED_ENTRY };
        let content = self.fetch(root.volume, folder, object).await?;
        decode(&content, length, &chunks(page, root.size))
            .ok_or_else(|| self.malformed(&folder.key(root.volume, object)))
    }
}
