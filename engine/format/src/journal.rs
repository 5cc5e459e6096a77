//! A leg's write-intent bitmap, in pages that are rewritten in place. Each sector has its own
//! checksum, so a torn write leaves each sector old or new.

use uuid::Uuid;

use crate::layout::Extent;

pub const JOURNAL_PAGE_SIZE: u64 = 4096;
pub const WORDS_PER_JOURNAL_PAGE: usize = SECTORS_PER_PAGE * WORDS_PER_SECTOR;

const MAGIC: [u8; 8] = *b"DAVITJNL";
const VERSION: u32 = 1;
const SECTOR_SIZE: usize = 512;
const SECTORS_PER_PAGE: usize = 8;
const WORDS_PER_SECTOR: usize = 57;

/// The part of a journal partition that holds pages.
pub fn journal_area(partition: Extent) -> Extent {
    const KEPT_FOR_LABEL: u64 = 1 << 20;
    Extent {
        start: partition.start + KEPT_FOR_LABEL,
        length: partition.length.saturating_sub(KEPT_FOR_LABEL),
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bitmap {
    /// All ones if the store knows whether the leg has lost writes. Otherwise it is the host's boot in
    /// which the leg last had nothing to lose from a cache, or nil.
    pub boot: Uuid,
    /// A bit for each region.
    pub words: Vec<u64>,
}

impl Bitmap {
    pub fn encode_page(&self, journal: Uuid, page: usize) -> Vec<u8> {
        let sectors = (page * SECTORS_PER_PAGE..).take(SECTORS_PER_PAGE);
        let each: Vec<_> = sectors.map(|it| self.encode_sector(journal, it)).collect();
        each.concat()
    }

    fn encode_sector(&self, journal: Uuid, sector: usize) -> Vec<u8> {
        let mut checked = [&header(journal, sector)[..], self.boot.as_bytes()].concat();
        for index in (sector * WORDS_PER_SECTOR..).take(WORDS_PER_SECTOR) {
            checked.extend(self.words.get(index).unwrap_or(&0).to_le_bytes());
        }
        let checksum = crc32c::crc32c(&checked).to_le_bytes();
        [&MAGIC[..], &checksum, &checked].concat()
    }

    /// `None` unless every sector is intact and belongs to the journal with this id.
    pub fn decode(journal: Uuid, pages: &[u8]) -> Option<Self> {
        let mut bitmap = Self::default();
        for (sector, bytes) in pages.chunks(SECTOR_SIZE).enumerate() {
            let (checksum, checked) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
            let intact = (crc32c::crc32c(checked).to_le_bytes() == *checksum).then_some(checked)?;
            let content = intact.strip_prefix(&header(journal, sector)[..])?;
            let (boot, words) = content.split_first_chunk()?;
            if sector == 0 {
                bitmap.boot = Uuid::from_bytes(*boot);
            }
            let words = words.as_chunks().0.iter();
            bitmap.words.extend(words.map(|it| u64::from_le_bytes(*it)));
        }
        Some(bitmap)
    }
}

fn header(journal: Uuid, sector: usize) -> Vec<u8> {
    let (version, number) = (VERSION.to_le_bytes(), (sector as u64).to_le_bytes());
    [&version[..], journal.as_bytes(), &number].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_intact_pages_of_the_right_journal_and_offset_are_accepted() {
        let (journal, boot) = (Uuid::from_u128(1), Uuid::from_u128(2));
        let words = (0..2 * WORDS_PER_JOURNAL_PAGE as u64).collect();
        let bitmap = Bitmap { boot, words };
        let [first, second] = [0, 1].map(|page| bitmap.encode_page(journal, page));
        assert_eq!(first.len() as u64, JOURNAL_PAGE_SIZE);
        let both = [&first[..], &second].concat();
        assert_eq!(Bitmap::decode(journal, &both), Some(bitmap));
        assert_eq!(Bitmap::decode(boot, &both), None);
        assert_eq!(Bitmap::decode(journal, &second), None);
        for byte in (0..both.len()).step_by(7) {
            let mut damaged = both.clone();
            damaged[byte] ^= 1;
            assert_eq!(Bitmap::decode(journal, &damaged), None, "byte {byte}");
        }
    }
}
