//! What the store needs of a drive, and all that it assumes of one.
//!
//! - A write of 512 bytes is atomic. Longer ones may be torn.
//! - A power cut may undo any write or discard that no flush has followed, in any order.
//! - Any block may rot, become unreadable, or receive a write that was meant for another.
//! - Nothing that an earlier process sent to the drive lands after the store is opened.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use davit_format::store::Place;
use smallvec::SmallVec;

/// The store asks for no larger buffer, and no task of its own holds one while it asks for another.
pub const MAX_BUFFER_BLOCKS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DeviceError {
    #[error("the drive failed a request")]
    Io,
    #[error("the storage under the drive is full")]
    Full,
    /// It is final. A write that ends with it may still land.
    #[error("the drive is gone")]
    Gone,
}

/// Blocks that are neighbours both on the drive and in a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub place: Place,
    /// In blocks from the start of the buffer.
    pub offset: usize,
    pub blocks: usize,
}

impl Run {
    /// Joins blocks, each with its offset in the buffer, into as few runs as their order allows.
    pub(crate) fn join(blocks: impl IntoIterator<Item = (usize, Place)>) -> SmallVec<[Self; 2]> {
        let mut runs = SmallVec::<[Self; 2]>::new();
        for (offset, place) in blocks {
            match runs.last_mut() {
                Some(last) if last.end() == (offset, place) => last.blocks += 1,
                _ => runs.push(Self {
                    place,
                    offset,
                    blocks: 1,
                }),
            }
        }
        runs
    }

    fn end(self) -> (usize, Place) {
        let place = self.place.saturating_add(self.blocks as u64);
        (self.offset + self.blocks, place)
    }
}

/// I/O with one kind of buffer. The request owns the buffer until all its runs have ended.
#[expect(async_fn_in_trait, reason = "a future stays on its thread")]
pub trait Transfer<B> {
    async fn read(&self, buffer: B, runs: &[Run]) -> (Result<(), DeviceError>, B);
    async fn write(&self, buffer: B, runs: &[Run]) -> (Result<(), DeviceError>, B);
}

#[expect(async_fn_in_trait, reason = "a future stays on its thread")]
pub trait Device: Transfer<<Self as Device>::Buffer> {
    type Buffer: AsMut<[u8]>;

    async fn buffer(&self, blocks: usize) -> Result<Self::Buffer, DeviceError>;

    /// Makes every completed write durable.
    async fn flush(&self) -> Result<(), DeviceError>;

    /// Makes sure that writes to these blocks will find room, as a sparse file must. It changes no
    /// data, and succeeds for blocks that have their room already.
    async fn reserve(&self, places: Range<Place>) -> Result<(), DeviceError>;

    /// Afterwards the blocks may read as anything, and need to be reserved again.
    async fn discard(&self, places: Range<Place>);

    /// With a duration of zero, it lets other tasks run.
    async fn sleep(&self, duration: Duration);

    /// A drive with a volatile cache has a tail: memory that outlives this process, but not the
    /// host's boot, and is zeros at first. Without one, every completed write must be durable.
    fn tail(&self) -> Option<&[AtomicU64]>;
}
