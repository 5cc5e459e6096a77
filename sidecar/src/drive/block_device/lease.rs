//! Keeps a drive that several hosts can reach to one of them.
//!
//! A host takes the drive in four steps: it writes the owner block, sees that the heartbeat is
//! still the one that it judged, writes the heartbeat, and sees that the owner block is still its
//! own. Of hosts that do so at once, at most one passes both checks, however slow any of them is.
//! The last two steps renew the lease. I/O waits while it has run out, as it has after a pause.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use davit_format::{FormatError, HostLock, Lease, Slotted};
use davit_sidecar_protocol::DriveLocation;
use davit_spdk::disk::Direction;
use davit_spdk::{Errno, Result, reactor};
use tokio::sync::{Notify, SetOnce};
use uuid::Uuid;

use super::{BlockDevice, DeviceFailure, buffer, next_second, whole};
use crate::boot::BOOT;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);
/// Renewals in a row that may fail, or take longer than their term, before the drive does.
const MAX_MISSES: u32 = 5;

#[derive(Debug, thiserror::Error)]
pub enum LeaseError {
    #[error("{0} serves it")]
    Held(String),
    #[error("its lease cannot be used: {0}")]
    Format(#[from] FormatError),
    #[error("I/O to it failed ({0})")]
    Io(#[from] Errno),
}

#[derive(Default)]
pub(super) struct LeaseTerm {
    /// Milliseconds from the host's boot.
    end: AtomicU64,
    extended: Notify,
    is_being_renewed: AtomicBool,
    closing: SetOnce<()>,
}

/// What this process writes, and the owner block as it left it.
struct Holder {
    lease: Lease,
    owner: Vec<u8>,
}

impl BlockDevice {
    /// Takes the lease, and renews it until the drive fails or is closed.
    pub async fn acquire(self: &Arc<Self>, location: &DriveLocation) -> Result<(), LeaseError> {
        let lease = Lease {
            host: host_name().unwrap_or_default(),
            lock: self.host_lock(location)?,
            nonce: Uuid::new_v4(),
            released: false,
        };
        let owner = self.read_block(Lease::OWNER_OFFSET).await.ok();
        let heartbeat = self.read_block(Lease::HEARTBEAT_OFFSET).await.ok();
        // A block that cannot be read may hide a holder. Writing the block often repairs it.
        let is_free = match (&owner, &heartbeat) {
            (Some(owner), Some(heartbeat)) => Lease::is_free(owner, heartbeat, &lease.lock)?,
            _ => false,
        };
        if !is_free {
            let deadline = reactor::since_boot() + Lease::TAKEOVER_WAIT;
            while reactor::since_boot() < deadline {
                reactor::sleep(WATCH_INTERVAL).await;
                self.require_heartbeat(heartbeat.as_deref()).await?;
            }
            self.require_heartbeat(heartbeat.as_deref()).await?;
        }
        let written = self.write_block(Lease::OWNER_OFFSET, &lease).await?;
        let owner = written.or(owner).ok_or(Errno::ENOSPC)?;
        self.require_heartbeat(heartbeat.as_deref()).await?;
        let holder = Holder { lease, owner };
        self.renew(&holder).await?;
        self.term.is_being_renewed.store(true, SeqCst);
        reactor::spawn(Arc::clone(self).keep_renewing(holder));
        Ok(())
    }

    /// Waits until I/O may begin, and returns the time from the host's boot until which it may.
    pub(super) async fn leased(&self) -> Result<Duration> {
        match self.term_end() {
            Some(end) => Ok(end),
            None => Box::pin(self.next_term()).await,
        }
    }

    /// Lets the next host have the drive without waiting. A drive that has failed is left alone.
    pub(super) async fn release(&self) {
        let _earlier = self.term.closing.set(());
        if self.term.is_being_renewed.load(SeqCst) {
            self.failure().await;
        }
    }

    fn term_end(&self) -> Option<Duration> {
        let end = Duration::from_millis(self.term.end.load(SeqCst));
        (reactor::since_boot() < end && !self.has_failed()).then_some(end)
    }

    async fn next_term(&self) -> Result<Duration> {
        loop {
            let extended = self.term.extended.notified();
            if let Some(end) = self.term_end() {
                return Ok(end);
            }
            tokio::select! {
                () = extended => {}
                _ = self.failure() => return Err(Errno::EIO),
            }
        }
    }

    async fn keep_renewing(self: Arc<Self>, holder: Holder) {
        let mut misses = 0;
        while misses < MAX_MISSES {
            tokio::select! {
                biased;
                _ = self.failure() => return,
                () = self.term.closing.wait() => return self.write_release(holder.lease).await,
                () = next_second() => {}
            }
            match self.renew(&holder).await {
                Ok(()) if self.term_end().is_some() => misses = 0,
                Err(LeaseError::Held(_)) => self.fail(DeviceFailure::TakenOver),
                Err(LeaseError::Io(errno)) if misses + 1 == MAX_MISSES => {
                    self.fail(DeviceFailure::Gone(errno));
                }
                _ => misses += 1,
            }
        }
        self.fail(DeviceFailure::Gone(Errno::ETIMEDOUT));
    }

    async fn renew(&self, holder: &Holder) -> Result<(), LeaseError> {
        let end = reactor::since_boot() + Lease::TERM;
        let heartbeat = Lease {
            nonce: Uuid::new_v4(),
            ..holder.lease.clone()
        };
        self.write_block(Lease::HEARTBEAT_OFFSET, &heartbeat)
            .await?;
        let owner = self.read_block(Lease::OWNER_OFFSET).await?;
        if owner != holder.owner {
            return Err(LeaseError::Held(Lease::writer(&owner)));
        }
        let end = match holder.lease.lock {
            // No other host can reach the file, so a slow disk must not hold up I/O or fail the
            // drive.
            HostLock::LocalFile => u64::MAX,
            _ => u64::try_from(end.as_millis()).unwrap_or(0),
        };
        self.term.end.store(end, SeqCst);
        self.term.extended.notify_waiters();
        Ok(())
    }

    async fn write_release(&self, lease: Lease) {
        let was_ours = self.term_end().is_some();
        self.term.end.store(0, SeqCst);
        let released = Lease {
            released: true,
            ..lease
        };
        // If this fails, the next host only has to wait.
        if was_ours
            && self
                .write_block(Lease::HEARTBEAT_OFFSET, &released)
                .await
                .is_ok()
        {
            let _failed = self.disk.flush().await;
        }
        self.fail(DeviceFailure::Closed);
    }

    /// Fails unless the heartbeat is as `seen`, where `None` is one that cannot be read.
    async fn require_heartbeat(&self, seen: Option<&[u8]>) -> Result<(), LeaseError> {
        match self.read_block(Lease::HEARTBEAT_OFFSET).await {
            Ok(now) if Some(&now[..]) != seen => Err(LeaseError::Held(Lease::writer(&now))),
            Err(errno) if seen.is_some() || self.has_failed() => Err(errno.into()),
            _ => Ok(()),
        }
    }

    async fn read_block(&self, offset: u64) -> Result<Vec<u8>> {
        let block = self.read_without_lease(offset, Lease::SLOT_SIZE as u64);
        Ok(block.await?.to_vec())
    }

    /// Returns what it wrote. A local file has its lock, and goes on if its file system is full.
    async fn write_block(&self, offset: u64, lease: &Lease) -> Result<Option<Vec<u8>>, LeaseError> {
        let block = lease.block()?;
        let mut buffer = buffer(block.len() as u64).await?;
        buffer.copy_from_slice(&block);
        let parts = whole(block.len(), offset);
        let write = self.transfer_once_allowed(Direction::Write, buffer, &parts, async || Ok(()));
        match write.await.0 {
            Ok(()) => Ok(Some(block)),
            Err(Errno::ENOSPC | Errno::EDQUOT) if lease.lock == HostLock::LocalFile => Ok(None),
            Err(errno) => Err(errno.into()),
        }
    }

    fn host_lock(&self, location: &DriveLocation) -> Result<HostLock> {
        let boot = *BOOT;
        Ok(match *location {
            DriveLocation::Kernel(_) => {
                let (metadata, file_system_type) = self.disk.identity().ok_or(Errno::EINVAL)?;
                HostLock::of(boot, metadata, file_system_type)
            }
            DriveLocation::Pcie { address, nsid } => HostLock::Pcie {
                boot,
                address: address.to_string(),
                nsid,
            },
        })
    }
}

fn host_name() -> Option<String> {
    let text = fs::read_to_string("/proc/sys/kernel/hostname").ok()?;
    Some(text.trim().to_owned())
}
