//! The log as its writer sees it: how far it is appended, cut into pages, and durable.

use std::ops::Range;

use davit_format::store::{Checksum, LOG_PAYLOAD, LogPage, LogStart, MAX_RECORD, Page, Position};

use crate::error::Result;
use crate::guard::Guard;

#[derive(Default)]
pub struct Log {
    pub store: u64,
    pub nonce: u64,
    pub session: u64,
    pub ring_pages: u64,
    /// Zero without a tail.
    pub tail_bytes: u64,
    /// The page at which the durable root starts replay. The ring must keep all from here on.
    pub first_page: u64,
    pub next_page: u64,
    pub previous: Checksum,
    /// The last bytes before `end`, which are in no page yet.
    pub uncut: Vec<u8>,
    pub end: Position,
    pub durable: Position,
    /// How far the durable pages say that data has landed. Replay checks what follows.
    pub confirmed: Position,
    /// The end of the last write.
    pub last_write: Position,
    /// How many reads it would take to check the writes that are not durable.
    pub unflushed: u64,
    /// The ring is known to have nothing of the pages before this one.
    pub erased: u64,
}

/// What an operation takes beside its record, at most.
const OP_HEADER: usize = 64;

/// Pages on their way to the drive.
pub struct Batch {
    pub first_page: u64,
    pub pages: Vec<Page>,
    pub end: Position,
    landed: Position,
    unflushed: u64,
}

impl Log {
    pub fn has_room(&self, bytes: usize) -> bool {
        let pages = (self.uncut.len() + bytes).div_ceil(LOG_PAYLOAD) as u64;
        let in_tail = self.end - self.durable + bytes as u64;
        Guard::AwaitLogRoom.allows(self.used_pages() + pages <= self.ring_pages)
            && (self.tail_bytes == 0 || in_tail <= self.tail_bytes)
    }

    /// An operation takes at most a quarter of the ring and of the tail, since room for a longer one
    /// might never be made.
    pub fn longest_record(&self) -> usize {
        let ring = self.ring_pages * LOG_PAYLOAD as u64;
        let room = Some(self.tail_bytes).filter(|it| (1..ring).contains(it));
        MAX_RECORD.min((room.unwrap_or(ring) as usize / 4).saturating_sub(OP_HEADER))
    }

    /// The next few pages before `end` that the ring may still have.
    pub fn take_unerased(&mut self, end: u64, most: u64) -> Range<u64> {
        let start = (self.erased).max(self.next_page.saturating_sub(self.ring_pages));
        self.erased = start.max(end.min(start + most));
        start..self.erased
    }

    fn used_pages(&self) -> u64 {
        self.next_page - self.first_page
    }

    pub fn needs_checkpoint(&self) -> bool {
        self.used_pages() >= self.ring_pages / 2
    }

    pub fn needs_sync(&self) -> bool {
        let bytes = self.uncut.len() as u64;
        bytes >= self.ring_pages / 4 * LOG_PAYLOAD as u64
            || (self.tail_bytes > 0 && bytes >= self.tail_bytes / 2)
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.uncut.extend_from_slice(bytes);
        self.end += bytes.len() as u64;
    }

    pub fn count_write(&mut self, blocks: usize) {
        self.last_write = self.end;
        self.unflushed += 1 + blocks as u64 / 8;
    }

    /// Only one batch may be under way at a time.
    pub fn cut(&mut self) -> Result<Batch> {
        let mut batch = Batch {
            first_page: self.next_page,
            pages: Vec::new(),
            end: self.end,
            // An operation is appended once its data is written. Without a cache, that is durable.
            landed: match self.tail_bytes {
                0 => self.end,
                _ => self.durable,
            },
            unflushed: self.unflushed,
        };
        let starts = (self.end - self.uncut.len() as u64..).step_by(LOG_PAYLOAD);
        for (bytes, start) in self.uncut.chunks(LOG_PAYLOAD).zip(starts) {
            let page = LogPage {
                store: self.store,
                number: self.next_page,
                previous: self.previous,
                nonce: self.nonce,
                session: self.session,
                durable_pages: batch.first_page,
                landed: batch.landed,
                start,
                bytes,
            };
            let (page, checksum) = page.encode()?;
            batch.pages.push(page);
            (self.next_page, self.previous) = (self.next_page + 1, checksum);
        }
        self.uncut.clear();
        Ok(batch)
    }

    pub fn mark_durable(&mut self, batch: &Batch) {
        (self.durable, self.confirmed) = (batch.end, batch.landed);
        self.unflushed -= batch.unflushed;
    }

    /// For a checkpoint that has all operations so far.
    pub fn start(&self) -> LogStart {
        LogStart {
            page: self.next_page,
            previous: self.previous,
            session: self.session,
            position: self.end,
        }
    }
}
