//! A block device as the store sees it.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use davit_spdk::disk::{Direction, Part};
use davit_spdk::{Buffer, DmaBuffer, Errno, reactor};
use davit_store::{Device, DeviceError, Error, PAGE_SIZE, Place, Run, Transfer};
use smallvec::SmallVec;

use super::block_device::{BlockDevice, buffer};
use super::tail::Tail;

pub const BLOCK: u64 = PAGE_SIZE as u64;

pub type Store = davit_store::Store<StoreDevice>;

#[derive(Clone)]
pub struct StoreDevice {
    pub device: Arc<BlockDevice>,
    pub cache: Cache,
}

/// How writes that a drive's volatile cache may lose are kept track of.
#[derive(Clone)]
pub enum Cache {
    /// The drive has none, or whoever writes also flushes.
    Ignored,
    Tracked(Arc<Tail>),
    /// Each write is flushed.
    WrittenThrough,
}

/// DMA memory as the bytes that the store asks for.
pub struct Bytes<B>(pub B);

impl<B: Buffer> AsMut<[u8]> for Bytes<B> {
    fn as_mut(&mut self) -> &mut [u8] {
        self.0.bytes()
    }
}

impl StoreDevice {
    pub fn flushed_by_caller(device: &Arc<BlockDevice>) -> Self {
        Self {
            device: Arc::clone(device),
            cache: Cache::Ignored,
        }
    }

    async fn transfer<B: Buffer>(
        &self,
        direction: Direction,
        Bytes(buffer): Bytes<B>,
        runs: &[Run],
    ) -> (Result<(), DeviceError>, Bytes<B>) {
        let part = |run: &Run| Part {
            bytes: run.offset * PAGE_SIZE..(run.offset + run.blocks) * PAGE_SIZE,
            offset: run.place.saturating_mul(BLOCK),
        };
        let parts: SmallVec<[_; 2]> = runs.iter().map(part).collect();
        let (result, buffer) = self.device.transfer(direction, buffer, &parts).await;
        (result.map_err(|errno| self.error(errno)), Bytes(buffer))
    }

    fn error(&self, errno: Errno) -> DeviceError {
        match errno {
            _ if self.device.has_failed() => DeviceError::Gone,
            Errno::ENOSPC | Errno::EDQUOT => DeviceError::Full,
            // Only a drive that hangs or is closed gives these, and its request may still land.
            Errno::ETIMEDOUT | Errno::EBADF | Errno::ENODEV => DeviceError::Gone,
            _ => DeviceError::Io,
        }
    }
}

impl<B: Buffer> Transfer<Bytes<B>> for StoreDevice {
    async fn read(&self, buffer: Bytes<B>, runs: &[Run]) -> (Result<(), DeviceError>, Bytes<B>) {
        self.transfer(Direction::Read, buffer, runs).await
    }

    async fn write(&self, buffer: Bytes<B>, runs: &[Run]) -> (Result<(), DeviceError>, Bytes<B>) {
        match self.transfer(Direction::Write, buffer, runs).await {
            (Ok(()), buffer) if matches!(self.cache, Cache::WrittenThrough) => {
                (Box::pin(self.flush()).await, buffer)
            }
            outcome => outcome,
        }
    }
}

impl Device for StoreDevice {
    type Buffer = Bytes<DmaBuffer>;

    async fn buffer(&self, blocks: usize) -> Result<Self::Buffer, DeviceError> {
        let buffer = buffer(blocks as u64 * BLOCK).await;
        buffer.map(Bytes).map_err(|errno| self.error(errno))
    }

    async fn flush(&self) -> Result<(), DeviceError> {
        self.device.flush().await.map_err(|errno| self.error(errno))
    }

    async fn reserve(&self, places: Range<Place>) -> Result<(), DeviceError> {
        let (offset, length) = (places.start * BLOCK, (places.end - places.start) * BLOCK);
        let reserved = self.device.disk().reserve(offset, length).await;
        reserved.map_err(|errno| self.error(errno))
    }

    async fn discard(&self, places: Range<Place>) {
        let length = (places.end - places.start) * BLOCK;
        self.device.discard(places.start * BLOCK, length).await;
    }

    async fn sleep(&self, duration: Duration) {
        if duration.is_zero() {
            // Only a timer lets the reactor turn to its sockets.
            return reactor::sleep(Duration::from_micros(1)).await;
        }
        self.device.sleep(duration).await;
    }

    fn tail(&self) -> Option<&[AtomicU64]> {
        match &self.cache {
            Cache::Tracked(tail) => Some(tail.words()),
            Cache::Ignored | Cache::WrittenThrough => None,
        }
    }
}

/// `ENODATA` is a media error, as in Linux's block layer.
pub fn errno(error: Error) -> Errno {
    match error {
        Error::NotFound(_) => Errno::ENOENT,
        Error::NotVolume(_) | Error::NotSnapshot(_) | Error::OutOfRange => Errno::EINVAL,
        Error::RecordTooLarge(_) => Errno::E2BIG,
        Error::NoSpace | Error::Device(DeviceError::Full) => Errno::ENOSPC,
        Error::Damaged(_) => Errno::ENODATA,
        _ => Errno::EIO,
    }
}
