//! A used drive with a volatile cache, whose power a test can cut. It is a file on FUSE, so the
//! programs under test are the ordinary ones.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, RwLock, RwLockWriteGuard};
use std::time::{Duration, UNIX_EPOCH};

use fuser::{
    BackgroundSession, Config, Errno, FileAttr, FileHandle, FileType, Filesystem, FopenFlags,
    Generation, INodeNo, LockOwner, OpenFlags, ReplyAttr, ReplyData, ReplyEmpty, ReplyEntry,
    ReplyOpen, ReplyWrite, Request, WriteFlags,
};
use nix::fcntl::FallocateFlags;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{BLOCK, Host};

type Block = Arc<[u8; BLOCK]>;

pub struct VolatileDrive {
    state: Shared,
    _session: BackgroundSession,
    folder: TempDir,
}

#[derive(Clone)]
struct Shared {
    state: Arc<Mutex<State>>,
    /// Locked for writing while the drive hangs.
    answering: Arc<RwLock<()>>,
}

struct State {
    durable: Vec<Block>,
    /// Every version of a block since the last flush, oldest first.
    cached: BTreeMap<usize, Vec<Block>>,
    /// Writes and flushes until the power goes. At 0 all I/O fails.
    fuel: u64,
    flushes: u64,
    /// The next reads and writes of a volume's data fail with these, last first.
    refusals: Vec<Errno>,
}

impl VolatileDrive {
    pub fn new(size: usize) -> Self {
        let used = Arc::new([0xaa; BLOCK]);
        let durable = vec![used; size / BLOCK];
        let state = Arc::new(Mutex::new(State {
            durable,
            cached: BTreeMap::new(),
            fuel: u64::MAX,
            flushes: 0,
            refusals: Vec::new(),
        }));
        let answering = Arc::default();
        let state = Shared { state, answering };
        let folder = TempDir::new().unwrap();
        let session = fuser::spawn_mount(state.clone(), &folder, &Config::default()).unwrap();
        Self {
            state,
            _session: session,
            folder,
        }
    }

    pub fn path(&self) -> PathBuf {
        self.folder.path().join("drive")
    }

    /// The spec of a node on this drive, with the consent that a used drive needs.
    pub fn spec(&self, host: &Host) -> Value {
        let mut spec = host.spec(&[]);
        spec["deviceFiles"] = json!([{"path": self.path()}]);
        spec["eraseDevices"] = json!([self.path()]);
        spec
    }

    /// From its next I/O the drive answers nothing, until the guard is dropped.
    pub fn hang(&self) -> RwLockWriteGuard<'_, ()> {
        self.state.answering.write().unwrap()
    }

    /// The next reads and writes fail with `EAGAIN` and `EINTR`, `count` times each.
    pub fn ask_for_retries(&self, count: usize) {
        self.state.lock().refusals = [Errno::EAGAIN, Errno::EINTR].repeat(count);
    }

    pub fn flushes(&self) -> u64 {
        self.state.lock().flushes
    }

    pub fn cut_power_after(&self, operations: u64) {
        self.state.lock().fuel = operations;
    }

    pub fn has_power(&self) -> bool {
        self.state.lock().fuel > 0
    }

    /// For each cached block, `keep` is told how many versions it has had and picks the one that
    /// reached the medium, counted from 1. With 0 none did.
    pub fn restore_power(&self, mut keep: impl FnMut(usize) -> usize) {
        let mut state = self.state.lock();
        state.write_back(&mut keep);
        state.fuel = u64::MAX;
    }
}

impl Shared {
    fn size(&self) -> u64 {
        (self.lock().durable.len() * BLOCK) as u64
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn wait_while_hanging(&self) {
        drop(self.answering.read());
    }

    /// The label's MiB is spared, so that the lease uses up no refusal.
    fn refusal(&self, offset: u64) -> Option<Errno> {
        (offset >= 2 << 20).then(|| self.lock().refusals.pop())?
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T, Errno> {
        self.wait_while_hanging();
        let mut state = self.lock();
        state.fuel = state.fuel.checked_sub(1).ok_or(Errno::EIO)?;
        Ok(change(&mut state))
    }
}

impl State {
    fn block(&self, index: usize) -> &Block {
        self.cached
            .get(&index)
            .and_then(|versions| versions.last())
            .unwrap_or(&self.durable[index])
    }

    /// The blocks that a range touches, each with its part of the range.
    fn pieces(&self, offset: u64, length: usize) -> Vec<(usize, std::ops::Range<usize>)> {
        let (start, end) = (
            offset as usize,
            (offset as usize + length).min(self.durable.len() * BLOCK),
        );
        let piece = |index: usize| {
            (
                index,
                start.saturating_sub(index * BLOCK)..BLOCK.min(end - index * BLOCK),
            )
        };
        (start / BLOCK..end.div_ceil(BLOCK)).map(piece).collect()
    }

    fn write(&mut self, offset: u64, mut data: &[u8]) {
        for (index, part) in self.pieces(offset, data.len()) {
            let mut block = **self.block(index);
            block[part.clone()].copy_from_slice(data.split_off(..part.len()).unwrap());
            self.cached.entry(index).or_default().push(Arc::new(block));
        }
    }

    fn zero(&mut self, offset: u64, length: u64) {
        let zeros = Arc::new([0; BLOCK]);
        for (index, part) in self.pieces(offset, length as usize) {
            assert_eq!(part.len(), BLOCK);
            self.cached
                .entry(index)
                .or_default()
                .push(Arc::clone(&zeros));
        }
    }

    fn write_back(&mut self, keep: &mut impl FnMut(usize) -> usize) {
        for (index, mut versions) in std::mem::take(&mut self.cached) {
            versions.truncate(keep(versions.len()));
            if let Some(version) = versions.pop() {
                self.durable[index] = version;
            }
        }
    }
}

fn answer(reply: ReplyEmpty, result: Result<(), Errno>) {
    match result {
        Ok(()) => reply.ok(),
        Err(errno) => reply.error(errno),
    }
}

const FOR_EVER: Duration = Duration::from_secs(86_400);

impl Filesystem for Shared {
    fn lookup(&self, _: &Request, _: INodeNo, name: &OsStr, reply: ReplyEntry) {
        if name == "drive" {
            reply.entry(
                &FOR_EVER,
                &fuse_attributes(INodeNo(2), self.size(), BLOCK as u32),
                Generation(0),
            );
        } else {
            reply.error(Errno::ENOENT);
        }
    }

    fn getattr(&self, _: &Request, ino: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(&FOR_EVER, &fuse_attributes(ino, self.size(), BLOCK as u32));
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
        self.wait_while_hanging();
        if let Some(errno) = self.refusal(offset) {
            return reply.error(errno);
        }
        let state = self.lock();
        if state.fuel == 0 {
            return reply.error(Errno::EIO);
        }
        let pieces = state.pieces(offset, size as usize).into_iter();
        reply.data(
            &pieces
                .map(|(index, part)| &state.block(index)[part])
                .collect::<Vec<_>>()
                .concat(),
        );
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
        if let Some(errno) = self.refusal(offset) {
            return reply.error(errno);
        }
        match self.change(|state| state.write(offset, data)) {
            Ok(()) => reply.written(data.len() as u32),
            Err(errno) => reply.error(errno),
        }
    }

    fn fallocate(
        &self,
        _: &Request,
        _: INodeNo,
        _: FileHandle,
        offset: u64,
        length: u64,
        mode: i32,
        reply: ReplyEmpty,
    ) {
        if mode == FallocateFlags::FALLOC_FL_KEEP_SIZE.bits() {
            return reply.ok();
        }
        answer(reply, self.change(|state| state.zero(offset, length)));
    }

    fn fsync(&self, _: &Request, _: INodeNo, _: FileHandle, _: bool, reply: ReplyEmpty) {
        let flush = |state: &mut State| {
            state.write_back(&mut |versions| versions);
            state.flushes += 1;
        };
        answer(reply, self.change(flush));
    }
}

/// For a FUSE file system that holds one file of this size.
pub fn fuse_attributes(ino: INodeNo, size: u64, blksize: u32) -> FileAttr {
    FileAttr {
        ino,
        size,
        blocks: size / 512,
        atime: UNIX_EPOCH,
        mtime: UNIX_EPOCH,
        ctime: UNIX_EPOCH,
        crtime: UNIX_EPOCH,
        kind: match ino {
            INodeNo::ROOT => FileType::Directory,
            _ => FileType::RegularFile,
        },
        perm: 0o700,
        nlink: 1,
        uid: 0,
        gid: 0,
        rdev: 0,
        flags: 0,
        blksize,
    }
}
