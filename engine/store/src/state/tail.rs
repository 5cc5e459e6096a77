//! The end of the log, in memory that outlives the process.
//!
//! It lets a write be answered before its log page is written. It also tells a crash of the process,
//! which loses nothing, from one of the host or the drive.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use davit_format::store::Position;

use crate::error::{Error, Result};

/// A quarter of it holds any operation but one with a long record.
const MIN_BYTES: u64 = 68 << 10;

#[derive(Clone, Copy)]
pub struct Tail<'a> {
    session: &'a AtomicU64,
    /// The ring has the log from `start` to `end`. What comes before is durable.
    start: &'a AtomicU64,
    end: &'a AtomicU64,
    ring: &'a [AtomicU64],
}

impl<'a> Tail<'a> {
    pub fn new(words: &'a [AtomicU64]) -> Result<Self> {
        match words {
            [session, start, end, ring @ ..] if 8 * ring.len() as u64 >= MIN_BYTES => Ok(Self {
                session,
                start,
                end,
                ring,
            }),
            _ => Err(Error::Geometry),
        }
    }

    pub fn capacity(self) -> u64 {
        8 * self.ring.len() as u64
    }

    pub fn session(self) -> u64 {
        self.session.load(Acquire)
    }

    pub fn positions(self) -> Range<Position> {
        self.start.load(Acquire)..self.end.load(Acquire)
    }

    /// The process may be killed between any two stores, so the session is set last.
    pub fn reset(self, session: u64, start: Position, bytes: &[u8]) {
        self.session.store(0, Release);
        self.set_start(start);
        self.append(start, bytes);
        self.session.store(session, Release);
    }

    pub fn set_start(self, start: Position) {
        self.start.store(start, Release);
    }

    /// The caller keeps writers apart, and makes sure that there is room.
    pub fn append(self, start: Position, bytes: &[u8]) {
        let (mut position, mut rest) = (start, bytes);
        while !rest.is_empty() {
            let (word, offset) = self.locate(position);
            let (part, later) = rest.split_at(rest.len().min(8 - offset));
            let mut content = word.load(Relaxed).to_le_bytes();
            content[offset..offset + part.len()].copy_from_slice(part);
            word.store(u64::from_le_bytes(content), Relaxed);
            (position, rest) = (position + part.len() as u64, later);
        }
        self.end.store(position, Release);
    }

    pub fn read(self, positions: Range<Position>) -> impl Iterator<Item = u8> {
        positions.map(move |position| {
            let (word, offset) = self.locate(position);
            word.load(Relaxed).to_le_bytes()[offset]
        })
    }

    fn locate(self, position: Position) -> (&'a AtomicU64, usize) {
        let index = position / 8 % self.ring.len() as u64;
        (&self.ring[index as usize], (position % 8) as usize)
    }
}
