//! The file that holds the end of a store's log for the next sidecar.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use davit_sidecar_protocol::{DriveSource, tail_file};
use davit_spdk::{Result, SharedMemory};

use crate::boot::BOOT;

const WORDS: usize = (1 << 20) / 8;
const VERSION: u64 = 1;
/// The file starts with its version, and the id of the boot in which it was written.
const HEADER: usize = 3;

pub struct Tail {
    memory: SharedMemory,
    path: PathBuf,
}

impl Tail {
    /// The caller holds the drive's lease, so no other process uses the file.
    pub async fn open(source: &DriveSource) -> Result<Self> {
        let folder = source.tail_folder.clone().unwrap_or_default();
        let path = folder.join(tail_file(source.id));
        let memory = SharedMemory::open(path.clone(), WORDS).await?;
        let (header, rest) = memory.split_at(HEADER);
        let (high, low) = BOOT.as_u64_pair();
        let own = [VERSION, high, low];
        // After a boot, a file on a disk has whichever of its pages were written back.
        // Without its tail, a store counts a loss, which is also right for an unknown version.
        if !header.iter().map(|it| it.load(Acquire)).eq(own) {
            rest.iter().for_each(|word| word.store(0, Release));
            (header.iter().zip(own)).for_each(|(word, part)| word.store(part, Release));
        }
        Ok(Self { memory, path })
    }

    pub fn words(&self) -> &[AtomicU64] {
        &self.memory[HEADER..]
    }

    /// For a store that was closed, and so has all of its log on the drive.
    pub fn remove(&self) {
        let _only_takes_room = std::fs::remove_file(&self.path);
    }
}
