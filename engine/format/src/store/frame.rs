//! A page that vouches for itself, since no link leads to it: a magic (8 bytes), the checksum of
//! the rest of the page (8), a version (4), and a value in Postcard's encoding.

use serde::{Deserialize, Serialize};

use super::{Checksum, PAGE_SIZE, Page};
use crate::slots::FormatError;

const VERSION: u32 = 1;

/// Only the first `length` bytes of the page count.
#[derive(Clone, Copy)]
pub struct Frame {
    pub magic: [u8; 8],
    pub length: usize,
}

impl Frame {
    pub fn encode(self, value: &impl Serialize) -> Result<(Page, Checksum), FormatError> {
        let mut page = [0; PAGE_SIZE];
        postcard::to_slice(&(VERSION.to_le_bytes(), value), &mut page[16..self.length])?;
        let checksum = Checksum::of(&page[16..self.length]);
        page[..8].copy_from_slice(&self.magic);
        page[8..16].copy_from_slice(&checksum.0.to_le_bytes());
        Ok((page, checksum))
    }

    pub fn decode<'a, T: Deserialize<'a>>(
        self,
        page: &'a Page,
    ) -> Result<(T, Checksum), FormatError> {
        let (header, checked) = page[..self.length].split_at(16);
        let checksum = Checksum::of(checked);
        if header[..8] != self.magic || header[8..] != checksum.0.to_le_bytes() {
            return Err(FormatError::Damaged);
        }
        let (version, value) = postcard::take_from_bytes(checked)?;
        FormatError::check_version(u32::from_le_bytes(version), VERSION)?;
        Ok((postcard::from_bytes(value)?, checksum))
    }
}

impl From<postcard::Error> for FormatError {
    fn from(error: postcard::Error) -> Self {
        Self::Invalid(error.to_string())
    }
}
