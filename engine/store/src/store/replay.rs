//! Reads the log back, and decides where it ends.

use std::collections::BTreeSet;
use std::ops::Range;

use davit_format::store::{Checksum, ImageId, LogPage, Op, Page, Place, Position, Root};

use super::pages;
use crate::device::Device;
use crate::error::{Error, Result, Structure};
use crate::guard::Guard;
use crate::settings::Geometry;
use crate::state::tail::Tail;

const PAGES_AT_ONCE: u64 = 64;

/// The log from the root's position on.
pub struct Stream {
    start: Position,
    bytes: Vec<u8>,
    /// The end of what the drive has. Only the tail has the rest.
    pub paged: Position,
    /// The data of the writes before this is known to have landed.
    landed: Position,
    pub next_page: u64,
    pub previous: Checksum,
    pub session: u64,
    /// It has every operation that was ever answered.
    pub is_complete: bool,
    /// Pages of which one copy is bad, with the place of that copy.
    pub repairs: Vec<(Place, Box<Page>)>,
}

/// Where a stream had to end early, because a write's data is not on the drive.
pub struct Cut {
    /// The volumes that were changed after that.
    pub volumes: BTreeSet<ImageId>,
}

impl Stream {
    pub async fn read(device: &impl Device, geometry: &Geometry, root: &Root) -> Result<Self> {
        let start = root.log.position;
        let mut stream = Self {
            start,
            bytes: Vec::new(),
            paged: start,
            landed: start,
            next_page: root.log.page,
            previous: root.log.previous,
            session: root.log.session,
            is_complete: false,
            repairs: Vec::new(),
        };
        // Pages beyond the end of the chain tell whether it ends where a crash can have ended it.
        let (ring_end, mut durable) = (root.log.page + geometry.log_pages(), 0);
        for first in (root.log.page..ring_end).step_by(PAGES_AT_ONCE as usize) {
            let numbers = first..ring_end.min(first.saturating_add(PAGES_AT_ONCE));
            let places: Vec<_> = numbers
                .clone()
                .flat_map(|it| geometry.log_places(it))
                .collect();
            let (blocks, mut has_found_any) = (pages::read_all(device, &places).await?, false);
            for (number, copies) in numbers.zip(blocks.chunks(2)) {
                // Such a page may have been flushed, so the log cannot be said to end here.
                let is_unreadable = copies.iter().all(Option::is_none);
                if Guard::RefuseUnreadableLog.applies(number == stream.next_page && is_unreadable) {
                    return Err(Error::Unreadable(Structure::Log));
                }
                for (bytes, page, checksum) in copies.iter().flatten().filter_map(|it| {
                    let (page, checksum) = LogPage::decode(it).ok()?;
                    ((page.store, page.number) == (root.store, number))
                        .then_some((it, page, checksum))
                }) {
                    has_found_any = true;
                    durable = durable.max(page.durable_pages);
                    if stream.extend(&page, checksum)? {
                        let others = copies.iter().zip(geometry.log_places(number));
                        let bad = others.filter(|(copy, _)| copy.as_ref() != Some(bytes));
                        stream
                            .repairs
                            .extend(bad.map(|(_, place)| (place, bytes.clone())));
                    }
                }
            }
            if !has_found_any {
                break;
            }
        }
        stream.paged = stream.end();
        match Guard::DetectLogGap.allows(durable <= stream.next_page) {
            true => Ok(stream),
            false => Err(Error::Unreadable(Structure::Log)),
        }
    }

    /// Returns whether the page is the next one.
    fn extend(&mut self, page: &LogPage, checksum: Checksum) -> Result<bool> {
        if page.number != self.next_page
            || Guard::ChainLogPages.applies(page.previous != self.previous)
        {
            return Ok(false);
        }
        if page.start > self.end() {
            return Err(Error::Inconsistent(Structure::Log));
        }
        self.bytes
            .truncate(page.start.saturating_sub(self.start) as usize);
        let known = self.start.saturating_sub(page.start) as usize;
        self.bytes
            .extend(page.bytes.get(known..).unwrap_or_default());
        // A page that starts earlier than the last one ended takes back what that one has said.
        self.landed = self.landed.min(page.start.max(self.start)).max(page.landed);
        (self.next_page, self.previous, self.session) = (page.number + 1, checksum, page.session);
        Ok(true)
    }

    pub fn end(&self) -> Position {
        self.start.saturating_add(self.bytes.len() as u64)
    }

    /// Adds what the last process had not written yet, if the tail is that process's.
    pub fn add_tail(&mut self, tail: Tail) {
        let Range { start, end } = tail.positions();
        self.is_complete = Guard::MatchTail.allows(tail.session() == self.session)
            && (start..=end).contains(&self.paged)
            && end - start <= tail.capacity();
        if self.is_complete {
            self.bytes.extend(tail.read(self.paged..end));
            self.landed = self.landed.max(start);
        }
    }

    /// Each whole operation, with the position at which it ends.
    pub fn ops(&self) -> impl Iterator<Item = Result<(Op, Position)>> {
        let mut rest = &self.bytes[..];
        std::iter::from_fn(move || {
            let op = Op::take(&mut rest).map_err(Error::from).transpose()?;
            Some(op.map(|op| (op, self.end() - rest.len() as u64)))
        })
    }

    /// Ends the stream after its last whole operation, or before the first write whose data is not
    /// on the drive.
    pub async fn verify(&mut self, device: &impl Device) -> Result<Option<Cut>> {
        let (mut end, mut doubtful, mut changes) = (self.start, Vec::new(), Vec::new());
        for op in self.ops() {
            let (op, op_end) = op?;
            if op_end > self.landed {
                if let Op::Write { volume, .. }
                | Op::Trim { volume, .. }
                | Op::MarkDamaged { volume, .. } = op
                {
                    changes.push((end, volume));
                }
                if let Op::Write { blocks, .. } = op {
                    doubtful.extend(blocks.into_iter().map(|(place, it)| (place, (it, end))));
                }
            }
            end = op_end;
        }
        doubtful.retain(|_| Guard::VerifyReplay.is_on());
        doubtful.sort_unstable_by_key(|(place, _)| *place);
        let (places, expected): (Vec<_>, Vec<_>) = doubtful.into_iter().unzip();
        let mut missing: Option<Position> = None;
        let check = |index: usize, page: Option<&Page>| {
            let (checksum, start) = expected[index];
            if page.is_none_or(|page| Checksum::of(page) != checksum) {
                missing = Some(missing.map_or(start, |earlier| earlier.min(start)));
            }
        };
        pages::scan(device, &places, check).await?;

        end = missing.unwrap_or(end);
        self.is_complete &= end == self.end();
        self.bytes.truncate((end - self.start) as usize);
        self.paged = self.paged.min(end);
        let later = changes.into_iter().filter(|(start, _)| *start >= end);
        Ok(missing.map(|_| Cut {
            volumes: later.map(|(_, volume)| volume).collect(),
        }))
    }

    /// What no page has yet.
    pub fn unpaged(&self) -> &[u8] {
        &self.bytes[(self.paged - self.start) as usize..]
    }
}
