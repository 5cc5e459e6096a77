//! A disk, with the rules that hold for every kind: I/O needs the lease, flushes are shared,
//! zeroing always works, and a failure is final.

mod lease;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use davit_sidecar_protocol::DriveLocation;
use davit_spdk::disk::{Direction, Disk};
use davit_spdk::{Buffer, DmaBuffer, Errno, Result, reactor};
use tokio::sync::{Mutex, SetOnce};
use uuid::Uuid;

pub use lease::LeaseError;
use lease::LeaseTerm;

const ZEROES_PER_WRITE: u64 = 128 << 10;
/// So that a slow drive ends each piece long before it would seem to hang.
const MAX_PIECE: u64 = 128 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(1);
/// With their pauses, about as long as a drive may hang.
const MAX_RETRIES: u32 = 20_000;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum DeviceFailure {
    #[error("it is gone or does not answer ({0})")]
    Gone(Errno),
    #[error("a flush failed ({0})")]
    Flush(Errno),
    #[error("its metadata could not be written ({0})")]
    Metadata(Errno),
    #[error("volume {0} cannot be loaded ({1})")]
    Volume(Uuid, Errno),
    #[error("another host has taken it over")]
    TakenOver,
    #[error("it was closed")]
    Closed,
}

pub struct BlockDevice {
    disk: Disk,
    term: LeaseTerm,
    flushes_begun: AtomicU64,
    /// The number of the last flush that succeeded.
    flushed: Mutex<u64>,
    failure: SetOnce<DeviceFailure>,
}

impl BlockDevice {
    /// Until [`Self::acquire`], only [`Self::read_without_lease`] works.
    pub async fn open(location: &DriveLocation) -> Result<Arc<Self>> {
        let disk = match location {
            DriveLocation::Kernel(path) => Disk::open(path).await?,
            DriveLocation::Pcie { address, nsid } => {
                Disk::attach(&address.to_string(), *nsid).await?
            }
        };
        let device = Arc::new(Self {
            disk,
            term: LeaseTerm::default(),
            flushes_begun: 0.into(),
            flushed: Mutex::new(0),
            failure: SetOnce::new(),
        });
        reactor::spawn(Arc::clone(&device).watch());
        Ok(device)
    }

    async fn watch(self: Arc<Self>) {
        while !self.has_failed() {
            if let Err(errno) = self.disk.check().await {
                self.fail(DeviceFailure::Gone(errno));
            }
            next_second().await;
        }
    }

    pub fn disk(&self) -> &Disk {
        &self.disk
    }

    pub async fn transfer<B: Buffer>(
        &self,
        direction: Direction,
        buffer: B,
        offset: u64,
    ) -> (Result<()>, B) {
        self.transfer_once_allowed(direction, buffer, offset, async || {
            self.leased().await.map(drop)
        })
        .await
    }

    /// One bad block fails one request. The drive fails only if its first block is unreadable too.
    async fn transfer_once_allowed<B: Buffer>(
        &self,
        direction: Direction,
        mut buffer: B,
        offset: u64,
        allowed: impl AsyncFn() -> Result<()>,
    ) -> (Result<()>, B) {
        let mut retries = 0;
        loop {
            let mut result = allowed().await;
            if result.is_err() {
                return (result, buffer);
            }
            (result, buffer) = self.disk.transfer(direction, buffer, offset).await;
            match result {
                Ok(()) | Err(Errno::ENOSPC) => {}
                Err(errno) if Box::pin(should_retry(errno, &mut retries)).await => continue,
                Err(_) => Box::pin(self.probe()).await,
            }
            return (result, buffer);
        }
    }

    async fn probe(&self) {
        if let Ok(buffer) = DmaBuffer::new(4096)
            && let (Err(errno), _) = self.disk.transfer(Direction::Read, buffer, 0).await
            && !is_transient(errno)
        {
            self.fail(DeviceFailure::Gone(errno));
        }
    }

    pub async fn read(&self, offset: u64, length: u64) -> Result<DmaBuffer> {
        let buffer = buffer(length).await?;
        let (result, buffer) = self.transfer(Direction::Read, buffer, offset).await;
        result.map(|()| buffer)
    }

    /// Another host may be changing what it reads.
    pub async fn read_without_lease(&self, offset: u64, length: u64) -> Result<DmaBuffer> {
        let buffer = buffer(length).await?;
        let read = self.transfer_once_allowed(Direction::Read, buffer, offset, async || Ok(()));
        let (result, buffer) = read.await;
        result.map(|()| buffer)
    }

    pub async fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut buffer = buffer(bytes.len() as u64).await?;
        buffer.copy_from_slice(bytes);
        self.transfer(Direction::Write, buffer, offset).await.0
    }

    pub async fn write_durably(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.write(offset, bytes).await?;
        self.flush().await
    }

    /// Callers that wait together share the next flush. A failed flush is final, since the kernel
    /// reports lost writes only once and a second flush would succeed without them.
    pub async fn flush(&self) -> Result<()> {
        let needed = self.flushes_begun.load(Ordering::SeqCst) + 1;
        let mut flushed = self.flushed.lock().await;
        if self.has_failed() {
            return Err(Errno::EIO);
        }
        if *flushed >= needed {
            return Ok(());
        }
        let number = self.flushes_begun.fetch_add(1, Ordering::SeqCst) + 1;
        self.disk
            .flush()
            .await
            .inspect_err(|errno| self.fail(DeviceFailure::Flush(*errno)))?;
        *flushed = number;
        Ok(())
    }

    pub async fn write_zeroes(&self, offset: u64, length: u64) -> Result<()> {
        let zero =
            async |offset, length, deadline| self.disk.write_zeroes(offset, length, deadline).await;
        match self.in_pieces(offset, offset + length, zero).await {
            Err(Errno::EOPNOTSUPP) => Box::pin(self.send_zeroes(offset, offset + length)).await,
            result => result,
        }
    }

    async fn send_zeroes(&self, mut offset: u64, end: u64) -> Result<()> {
        while offset < end {
            let length = ZEROES_PER_WRITE.min(end - offset);
            let zeroes = buffer(length).await?;
            self.transfer(Direction::Write, zeroes, offset).await.0?;
            offset += length;
        }
        Ok(())
    }

    /// Only a hint, so a drive may refuse it.
    pub async fn discard(&self, offset: u64, length: u64) {
        let discard =
            async |offset, length, deadline| self.disk.discard(offset, length, deadline).await;
        let _refused = self.in_pieces(offset, offset + length, discard).await;
    }

    async fn in_pieces(
        &self,
        mut offset: u64,
        end: u64,
        operation: impl AsyncFn(u64, u64, Duration) -> Result<()>,
    ) -> Result<()> {
        let mut retries = 0;
        while offset < end {
            let length = MAX_PIECE.min(end - offset);
            match operation(offset, length, self.leased().await?).await {
                Ok(()) => offset += length,
                Err(errno) if should_retry(errno, &mut retries).await => {}
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    /// The first cause is the one that is kept.
    pub fn fail(&self, failure: DeviceFailure) {
        let _earlier = self.failure.set(failure);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.initialized()
    }

    pub fn cause(&self) -> Option<DeviceFailure> {
        self.failure.get().copied()
    }

    /// Waits until the disk fails or is closed.
    pub async fn failure(&self) -> DeviceFailure {
        *self.failure.wait().await
    }

    /// Also ends the I/O that waits for a drive that hangs.
    pub async fn close(&self) {
        self.release().await;
        self.fail(DeviceFailure::Closed);
        if let Err(errno) = self.disk.close().await {
            tracing::warn!("cannot let go of a drive: {errno}");
        }
    }
}

/// All drives wake together, so that an idle reactor is woken only once.
async fn next_second() {
    let into_second = Duration::from_nanos(reactor::since_boot().subsec_nanos().into());
    reactor::sleep(Duration::from_secs(1) - into_second).await;
}

fn is_transient(errno: Errno) -> bool {
    matches!(errno, Errno::EAGAIN | Errno::EINTR)
}

/// Pauses before it returns `true`.
async fn should_retry(errno: Errno, retries: &mut u32) -> bool {
    *retries += 1;
    let again = is_transient(errno) && *retries <= MAX_RETRIES;
    if again {
        reactor::sleep(RETRY_PAUSE).await;
    }
    again
}

/// Clients draw on the same memory. A moment without it must not fail a drive's metadata.
async fn buffer(length: u64) -> Result<DmaBuffer> {
    let length = usize::try_from(length).map_err(|_| Errno::ENOMEM)?;
    for _ in 0..1000 {
        match DmaBuffer::new(length) {
            Err(Errno::ENOMEM) => reactor::sleep(Duration::from_millis(10)).await,
            result => return result,
        }
    }
    Err(Errno::ENOMEM)
}
