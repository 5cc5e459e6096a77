//! The log: a stream of operations, cut into pages that lie in a ring.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::frame::Frame;
use super::{Checksum, ImageId, PAGE_SIZE, Page, Place, Position};
use crate::slots::FormatError;

/// The most bytes of the stream that a page holds.
pub const LOG_PAYLOAD: usize = 3992;

const FRAME: Frame = Frame {
    magic: *b"DAVITLOG",
    length: PAGE_SIZE,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPage<'a> {
    pub store: u64,
    pub number: u64,
    /// The checksum of the page before it.
    pub previous: Checksum,
    /// New each time the store is opened, so that no page is ever written twice alike.
    pub nonce: u64,
    /// New each time that unflushed writes may have been lost.
    pub session: u64,
    /// The pages before this one were durable when the page was made.
    pub durable_pages: u64,
    /// So was the data of the writes before this position.
    pub landed: Position,
    /// Where `bytes` belong. What earlier pages have from here on no longer counts.
    pub start: Position,
    pub bytes: &'a [u8],
}

/// A new tree or image takes the number after the last.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Op {
    /// Consecutive blocks of one leaf.
    Write {
        volume: ImageId,
        first: u64,
        blocks: SmallVec<[(Place, Checksum); 2]>,
        replaced: Replaced,
    },
    /// Consecutive blocks of one leaf.
    Trim {
        volume: ImageId,
        first: u64,
        count: u16,
        replaced: Replaced,
    },
    /// From here on, the volume's writes are answered before they are durable.
    Unflushed(ImageId),
    Flushed(ImageId),
    /// These volumes may have lost writes that were answered.
    Lost(Vec<ImageId>),
    /// Does nothing, but its page tells how much is durable.
    Mark,
    Create {
        origin: Option<ImageId>,
        record: Vec<u8>,
    },
    Snapshot {
        volume: ImageId,
        record: Vec<u8>,
    },
    Revert {
        volume: ImageId,
        snapshot: ImageId,
        record: Vec<u8>,
    },
    Update {
        image: ImageId,
        record: Vec<u8>,
    },
    Delete(ImageId),
    /// Reads of this block fail from here on.
    MarkDamaged {
        volume: ImageId,
        block: u64,
        replaced: Replaced,
    },
}

/// What a change found in its way. It keeps reports of space true until the next checkpoint, and
/// frees nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replaced {
    pub own: u16,
    pub parents: u16,
}

impl<'a> LogPage<'a> {
    pub fn encode(&self) -> Result<(Page, Checksum), FormatError> {
        FRAME.encode(self)
    }

    pub fn decode(page: &'a Page) -> Result<(Self, Checksum), FormatError> {
        FRAME.decode(page)
    }
}

impl Op {
    pub fn encode(&self) -> Result<SmallVec<[u8; 64]>, FormatError> {
        Ok(postcard::to_extend(self, SmallVec::new())?)
    }

    /// Takes the first operation off the stream. `None` means that the stream ends before it does.
    pub fn take(stream: &mut &[u8]) -> Result<Option<Self>, FormatError> {
        match postcard::take_from_bytes(stream) {
            Ok((op, rest)) => {
                *stream = rest;
                Ok(Some(op))
            }
            Err(postcard::Error::DeserializeUnexpectedEnd) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_page_fits_with_the_largest_numbers() {
        let most = u64::MAX;
        let page = LogPage {
            store: most,
            number: most,
            previous: Checksum::from_bits(most),
            nonce: most,
            session: most,
            durable_pages: most,
            landed: most,
            start: most,
            bytes: &[0xff; LOG_PAYLOAD],
        };
        let (bytes, checksum) = page.encode().unwrap();
        assert_eq!(LogPage::decode(&bytes), Ok((page, checksum)));
    }

    #[test]
    fn an_operation_that_is_cut_short_is_the_end_of_the_stream() {
        let op = Op::Write {
            volume: ImageId(300),
            first: 1 << 30,
            blocks: [(1 << 20, Checksum::of(b"a")); 3].into_iter().collect(),
            replaced: Replaced::default(),
        };
        let bytes = op.encode().unwrap();
        for length in 0..bytes.len() {
            assert_eq!(Op::take(&mut &bytes[..length]), Ok(None), "{length}");
        }
        assert_eq!(Op::take(&mut &bytes[..]), Ok(Some(op)));
    }
}
