//! A leg's marks, in pages that are rewritten in place. Each sector stands alone, so a torn write
//! leaves each of them old or new.

use uuid::Uuid;

use crate::{Extent, FORMAT_VERSION};

pub const JOURNAL_PAGE_SIZE: u64 = 4096;
pub const WORDS_PER_JOURNAL_PAGE: usize = SECTORS_PER_PAGE * WORDS_PER_SECTOR;

const MAGIC: [u8; 8] = *b"DAVITJNL";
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
pub struct Marks {
    /// The host's boot in which the leg last had nothing to lose from a cache, or nil.
    pub boot: Uuid,
    /// A bit for each region.
    pub words: Vec<u64>,
}

impl Marks {
    pub fn encode_page(&self, home: Uuid, page: usize) -> Vec<u8> {
        let sectors = (page * SECTORS_PER_PAGE..).take(SECTORS_PER_PAGE);
        let each: Vec<_> = sectors.map(|it| self.encode_sector(home, it)).collect();
        each.concat()
    }

    fn encode_sector(&self, home: Uuid, sector: usize) -> Vec<u8> {
        let mut checked = [&heading(home, sector)[..], self.boot.as_bytes()].concat();
        for index in (sector * WORDS_PER_SECTOR..).take(WORDS_PER_SECTOR) {
            checked.extend(self.words.get(index).unwrap_or(&0).to_le_bytes());
        }
        let checksum = crc32c::crc32c(&checked).to_le_bytes();
        [&MAGIC[..], &checksum, &checked].concat()
    }

    /// Nothing unless every sector is sound and of this home.
    pub fn decode(home: Uuid, pages: &[u8]) -> Option<Self> {
        let mut marks = Self::default();
        for (sector, bytes) in pages.chunks(SECTOR_SIZE).enumerate() {
            let (checksum, checked) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
            let sound = (crc32c::crc32c(checked).to_le_bytes() == *checksum).then_some(checked)?;
            let content = sound.strip_prefix(&heading(home, sector)[..])?;
            let (boot, words) = content.split_first_chunk()?;
            if sector == 0 {
                marks.boot = Uuid::from_bytes(*boot);
            }
            let words = words.as_chunks().0.iter();
            marks.words.extend(words.map(|it| u64::from_le_bytes(*it)));
        }
        Some(marks)
    }
}

fn heading(home: Uuid, sector: usize) -> Vec<u8> {
    let (version, number) = (FORMAT_VERSION.to_le_bytes(), (sector as u64).to_le_bytes());
    [&version[..], home.as_bytes(), &number].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_sound_pages_of_the_right_home_and_place_are_believed() {
        let (home, boot) = (Uuid::from_u128(1), Uuid::from_u128(2));
        let words = (0..2 * WORDS_PER_JOURNAL_PAGE as u64).collect();
        let marks = Marks { boot, words };
        let [first, second] = [0, 1].map(|page| marks.encode_page(home, page));
        assert_eq!(first.len() as u64, JOURNAL_PAGE_SIZE);
        let both = [&first[..], &second].concat();
        assert_eq!(Marks::decode(home, &both), Some(marks));
        assert_eq!(Marks::decode(boot, &both), None);
        assert_eq!(Marks::decode(home, &second), None);
        for byte in (0..both.len()).step_by(7) {
            let mut damaged = both.clone();
            damaged[byte] ^= 1;
            assert_eq!(Marks::decode(home, &damaged), None, "byte {byte}");
        }
    }
}
