//! A table says where the pages of a backup are, or the chunks of a page. What it omits is zeros.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;
use davit_api::chunks::CHUNK_SIZE;
use uuid::Uuid;

use crate::layout::{Folder, Link, PAGE, Tag};
use crate::{Bucket, Flaw, Result};

/// The number of the page or chunk, then its link's tag and digest.
const ENTRY: usize = 8 + 8 + 32;

pub type Table = BTreeMap<u64, Link>;

pub fn pages(size: u64) -> Range<u64> {
    0..(size / CHUNK_SIZE as u64).div_ceil(PAGE)
}

pub fn chunks(page: u64, size: u64) -> Range<u64> {
    page * PAGE..((page + 1) * PAGE).min(size / CHUNK_SIZE as u64)
}

pub fn encode(table: &Table) -> Bytes {
    let entry = |(number, link): (&u64, &Link)| {
        [&number.to_le_bytes()[..], &link.tag.0, &link.digest].concat()
    };
    table.iter().flat_map(entry).collect()
}

fn decode(bytes: &[u8], numbers: &Range<u64>) -> Option<Table> {
    let entry = |bytes: &[u8]| {
        let (number, rest) = bytes.split_first_chunk()?;
        let (tag, digest) = rest.split_first_chunk()?;
        let link = Link {
            tag: Tag(*tag),
            digest: digest.try_into().ok()?,
        };
        let number = u64::from_le_bytes(*number);
        numbers.contains(&number).then_some((number, link))
    };
    bytes.chunks(ENTRY).map(entry).collect()
}

impl Bucket {
    /// `size` is that of the volume in the backup that has the link.
    pub(crate) async fn table(
        &self,
        (volume, size): (Uuid, u64),
        folder: Folder,
        link: Link,
    ) -> Result<Table> {
        let numbers = match folder {
            Folder::Root => pages(size),
            Folder::Page(page) => chunks(page, size),
        };
        let table = decode(&self.fetch(volume, folder, link).await?, &numbers);
        table.ok_or_else(|| self.flawed(&folder.key(volume, link), Flaw::Malformed))
    }
}
