//! Whether another host serves a drive, which no lock of this host can tell.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::thread;
use std::time::{Duration, Instant};

use davit_format::{HostLock, Lease, Slotted};
use rustix::fs::{Advice, fadvise, fstatfs};
use uuid::Uuid;

use super::DriveError;

const WATCH_INTERVAL: Duration = Duration::from_millis(100);

/// Fails if the drive's heartbeat goes on within `wait`. The caller holds the drive's lock.
pub(crate) fn ensure_not_served(file: &File, wait: Duration) -> Result<(), DriveError> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = boot.ok().and_then(|text| text.trim().parse().ok());
    let lock = HostLock::of(
        boot.unwrap_or_else(Uuid::new_v4),
        &file.metadata()?,
        fstatfs(file).map_err(io::Error::from)?.f_type,
    );
    let owner = read_block(file, Lease::OWNER_OFFSET)?;
    let heartbeat = read_block(file, Lease::HEARTBEAT_OFFSET)?;
    let mut is_free = Lease::is_free(&owner, &heartbeat, &lock)?;
    let deadline = Instant::now() + wait;
    while !is_free {
        thread::sleep(WATCH_INTERVAL);
        is_free = Instant::now() >= deadline;
        let now = read_block(file, Lease::HEARTBEAT_OFFSET)?;
        if now != heartbeat {
            return Err(DriveError::InUse(format!(
                "{} serves it",
                Lease::writer(&now)
            )));
        }
    }
    Ok(())
}

/// From the drive, since this host's cache does not see what another writes.
fn read_block(file: &File, offset: u64) -> io::Result<Vec<u8>> {
    fadvise(file, 0, None, Advice::DontNeed)?;
    let mut block = vec![0; Lease::SLOT_SIZE];
    match file.read_exact_at(&mut block, offset) {
        Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error),
        _ => Ok(block),
    }
}
