//! A disk, with the rules that hold for every kind: I/O needs the lease, flushes are shared,
//! and a failure is final.

mod lease;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use davit_sidecar_protocol::DriveLocation;
use davit_spdk::disk::{Direction, Disk, Part};
use davit_spdk::{Buffer, DmaBuffer, Errno, Result, reactor};
use tokio::sync::{Mutex, SetOnce};
use uuid::Uuid;

pub use lease::LeaseError;
use lease::LeaseTerm;

/// So that a slow drive ends each piece long before it would seem to hang.
const MAX_PIECE: u64 = 128 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(1);
/// With their pauses, about as long as a drive may hang.
const MAX_RETRIES: u32 = 20_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum DeviceFailure {
    #[error("it is gone or does not answer ({0})")]
    Gone(Errno),
    #[error("a flush failed ({0})")]
    Flush(Errno),
    #[error("its store has stopped: {0}")]
    Store(davit_store::Error),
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
        parts: &[Part],
    ) -> (Result<()>, B) {
        self.transfer_once_allowed(direction, buffer, parts, async || {
            self.leased().await.map(drop)
        })
        .await
    }

    /// One bad block fails one request. The drive fails only if its first block is unreadable too.
    async fn transfer_once_allowed<B: Buffer>(
        &self,
        direction: Direction,
        mut buffer: B,
        parts: &[Part],
        allowed: impl AsyncFn() -> Result<()>,
    ) -> (Result<()>, B) {
        let mut retries = 0;
        loop {
            let mut result = allowed().await;
            if result.is_err() {
                return (result, buffer);
            }
            (result, buffer) = self.disk.transfer(direction, buffer, parts).await;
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
            && let (Err(errno), _) = self
                .disk
                .transfer(Direction::Read, buffer, &whole(4096, 0))
                .await
            && !is_transient(errno)
        {
            self.fail(DeviceFailure::Gone(errno));
        }
    }

    pub async fn read(&self, offset: u64, length: u64) -> Result<DmaBuffer> {
        let buffer = buffer(length).await?;
        let parts = whole(buffer.len(), offset);
        let (result, buffer) = self.transfer(Direction::Read, buffer, &parts).await;
        result.map(|()| buffer)
    }

    /// Another host may be changing what it reads.
    pub async fn read_without_lease(&self, offset: u64, length: u64) -> Result<DmaBuffer> {
        let buffer = buffer(length).await?;
        let parts = whole(buffer.len(), offset);
        let read = self.transfer_once_allowed(Direction::Read, buffer, &parts, async || Ok(()));
        let (result, buffer) = read.await;
        result.map(|()| buffer)
    }

    pub async fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        let mut buffer = buffer(bytes.len() as u64).await?;
        buffer.copy_from_slice(bytes);
        self.transfer(Direction::Write, buffer, &whole(bytes.len(), offset))
            .await
            .0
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

    /// Only a hint, so a drive may refuse it.
    pub async fn discard(&self, offset: u64, length: u64) {
        for piece in super::cut(offset..offset + length, MAX_PIECE) {
            if let Ok(deadline) = self.leased().await {
                let length = piece.end - piece.start;
                let _refused = self.disk.discard(piece.start, length, deadline).await;
            }
        }
    }

    /// The first cause is the one that is kept.
    pub fn fail(&self, failure: DeviceFailure) {
        let _earlier = self.failure.set(failure);
    }

    pub fn has_failed(&self) -> bool {
        self.failure.initialized()
    }

    pub fn cause(&self) -> Option<DeviceFailure> {
        self.failure.get().cloned()
    }

    /// Ends early if the disk fails or is closed.
    pub async fn sleep(&self, duration: Duration) {
        tokio::select! {
            () = reactor::sleep(duration) => {}
            _ = self.failure() => {}
        }
    }

    /// Waits until the disk fails or is closed.
    pub async fn failure(&self) -> DeviceFailure {
        self.failure.wait().await.clone()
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
pub async fn next_second() {
    let into_second = Duration::from_nanos(reactor::since_boot().subsec_nanos().into());
    reactor::sleep(Duration::from_secs(1) - into_second).await;
}

fn whole(length: usize, offset: u64) -> [Part; 1] {
    let bytes = 0..length;
    [Part { bytes, offset }]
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
pub async fn buffer(length: u64) -> Result<DmaBuffer> {
    let length = usize::try_from(length).map_err(|_| Errno::ENOMEM)?;
    for _ in 0..1000 {
        match DmaBuffer::new(length) {
            Err(Errno::ENOMEM) => reactor::sleep(Duration::from_millis(10)).await,
            result => return result,
        }
    }
    Err(Errno::ENOMEM)
}
