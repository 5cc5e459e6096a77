//! Serves an image as the file `FOLDER/disk`, behind a write cache that dies with this process.
//! `scripts/cluster` gives each host one, and kills it to cut the power.
//!
//! usage: volatile-disk IMAGE FOLDER

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use davit_tests::fuse_attributes;
use fuser::{
    Config, Errno, FileHandle, Filesystem, FopenFlags, Generation, INodeNo, LockOwner, OpenFlags,
    ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry, ReplyOpen, ReplyWrite, Request, WriteFlags,
};

/// The loop device above is made with sectors of this size, so all I/O is in whole blocks.
const BLOCK: usize = 4096;
/// Like a real cache, a full one is written out unasked.
const CACHED_BLOCKS: usize = (128 << 20) / BLOCK;
const FOR_EVER: Duration = Duration::from_secs(86_400);

struct Disk {
    image: File,
    size: u64,
    /// Blocks by their offsets.
    cache: Mutex<BTreeMap<u64, Vec<u8>>>,
}

fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let [image, folder] = &arguments[..] else {
        return Err(io::Error::other("usage: volatile-disk IMAGE FOLDER"));
    };
    let image = File::options().read(true).write(true).open(image)?;
    let disk = Disk {
        size: image.metadata()?.len(),
        image,
        cache: Mutex::default(),
    };
    let _session = fuser::spawn_mount(disk, folder, &Config::default())?;
    loop {
        std::thread::park();
    }
}

impl Disk {
    fn cache(&self) -> MutexGuard<'_, BTreeMap<u64, Vec<u8>>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn load(&self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut data = vec![0; length];
        self.image.read_exact_at(&mut data, offset)?;
        let cache = self.cache();
        for (at, block) in blocks(offset, length)?.zip(data.chunks_mut(BLOCK)) {
            if let Some(cached) = cache.get(&at) {
                block.copy_from_slice(cached);
            }
        }
        Ok(data)
    }

    fn store(&self, offset: u64, data: &[u8]) -> io::Result<()> {
        if self.cache().len() >= CACHED_BLOCKS {
            self.write_out()?;
        }
        let blocks = blocks(offset, data.len())?.zip(data.chunks(BLOCK).map(Vec::from));
        self.cache().extend(blocks);
        Ok(())
    }

    fn write_out(&self) -> io::Result<()> {
        let cached = std::mem::take(&mut *self.cache());
        (cached.iter()).try_for_each(|(at, block)| self.image.write_all_at(block, *at))
    }
}

fn blocks(offset: u64, length: usize) -> io::Result<impl Iterator<Item = u64>> {
    let whole = offset.is_multiple_of(BLOCK as u64) && length.is_multiple_of(BLOCK);
    let offsets = whole.then(|| (offset..).step_by(BLOCK));
    offsets.ok_or(io::ErrorKind::InvalidInput.into())
}

impl Filesystem for Disk {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if name == "disk" {
            reply.entry(
                &FOR_EVER,
                &fuse_attributes(INodeNo(2), self.size, 0),
                Generation(0),
            );
        } else {
            reply.error(Errno::ENOENT);
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&FOR_EVER, &fuse_attributes(ino, self.size, 0));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        reply.opened(FileHandle(0), FopenFlags::FOPEN_DIRECT_IO);
    }

    fn read(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        size: u32,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        match self.load(offset, size as usize) {
            Ok(data) => reply.data(&data),
            Err(_) => reply.error(Errno::EIO),
        }
    }

    fn write(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        data: &[u8],
        _: WriteFlags,
        _: OpenFlags,
        _: Option<LockOwner>,
        reply: ReplyWrite,
    ) {
        match (self.store(offset, data), u32::try_from(data.len())) {
            (Ok(()), Ok(length)) => reply.written(length),
            _ => reply.error(Errno::EIO),
        }
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        match self.write_out() {
            Ok(()) => reply.ok(),
            Err(_) => reply.error(Errno::EIO),
        }
    }
}
