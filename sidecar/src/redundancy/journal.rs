//! A leg's write-intent bitmap. It is kept in memory, and each change is written to every copy.
//!
//! Any error moves the journal. With nowhere to go it is recorded as missing, which means that
//! every region is dirty.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use davit_format::{Bitmap, JOURNAL_PAGE_SIZE, WORDS_PER_JOURNAL_PAGE};
use davit_mirror::{Region, RegionSet};
use davit_spdk::{Errno, Result, reactor};
use futures_util::future::join_all;
use tokio::sync::{Mutex, mpsc};
use uuid::Uuid;

use super::node_request::{NodeRequest, NodeRequests, OpenJournal};
use crate::boot::BOOT;
use crate::drive::{BlockDevice, cut};

/// How far a copy may fall behind the fastest. Twice this is far less than a head waits for a leg.
const MAX_LAG: Duration = Duration::from_secs(1);

/// In place of a boot's id: the leg is clean unless its store says otherwise.
const ANY_BOOT: Uuid = Uuid::max();

/// What is known of a leg's writes before its mirror starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LegCondition {
    /// The leg is equal to the other in-sync legs, and has lost nothing.
    Clean,
    Journalled,
    /// The store says that the leg may have lost writes that were not flushed.
    Unclean,
}

pub struct Journal {
    bitmap: RefCell<Bitmap>,
    dirty_pages: RefCell<BTreeSet<usize>>,
    changes: Cell<u64>,
    is_clean: Cell<bool>,
    /// Callers that wait for the lock together share the next write.
    stored: Mutex<Stored>,
    node: NodeRequests,
}

struct Stored {
    changes: u64,
    /// Set only while all copies are intact.
    open: Option<OpenJournal>,
}

impl Journal {
    /// Also returns the dirty regions, if they are known.
    pub async fn load(node: NodeRequests, condition: LegCondition) -> (Self, Option<RegionSet>) {
        let (mut found, mut open) = (None, None);
        if condition == LegCondition::Clean {
            let (boot, words) = (ANY_BOOT, Vec::new());
            found = Some(Bitmap { boot, words });
        } else if let Ok(Some(stored)) = node.run(NodeRequest::FindJournal).await {
            let intact = read_copies(&stored).await;
            open = (intact.len() == stored.location.copies.len()).then_some(stored);
            // A change counts once every copy has it, so any one of them will do. They differ only
            // after a crash, and moving makes them equal again.
            open = open.filter(|_| intact.iter().all(|copy| *copy == intact[0]));
            found = intact.into_iter().next();
        }
        let regions = found.as_ref().map(|it| RegionSet::from_words(&it.words));
        let (boot, words) = (ANY_BOOT, Vec::new());
        let mut bitmap = found.unwrap_or(Bitmap { boot, words });
        // Under format 1, a leg was clean only within the boot that its bitmap names.
        let is_clean =
            condition != LegCondition::Unclean && [ANY_BOOT, *BOOT].contains(&bitmap.boot);
        if is_clean && std::mem::replace(&mut bitmap.boot, ANY_BOOT) != ANY_BOOT {
            open = None;
        }
        let journal = Self {
            is_clean: is_clean.into(),
            bitmap: bitmap.into(),
            dirty_pages: RefCell::default(),
            changes: Cell::new((open.is_none() && regions.is_some()).into()),
            stored: Mutex::new(Stored { changes: 0, open }),
            node,
        };
        (journal, regions)
    }

    pub fn is_clean(&self) -> bool {
        self.is_clean.get()
    }

    pub async fn set_bits(&self, regions: Range<Region>) -> Result<()> {
        for (index, bits) in words_of(regions) {
            self.change_word(index, |word| word | bits);
        }
        self.commit().await
    }

    pub async fn clear_bits(&self, regions: &RegionSet) -> Result<()> {
        let length = self.bitmap.borrow().words.len();
        let words = regions.runs().flat_map(words_of);
        for (index, bits) in words.take_while(|(index, _)| *index < length) {
            self.change_word(index, |word| word & !bits);
        }
        self.commit().await
    }

    pub async fn record_clean(&self) -> Result<()> {
        if std::mem::replace(&mut self.bitmap.borrow_mut().boot, ANY_BOOT) != ANY_BOOT {
            self.mark_page_dirty(0);
        }
        self.commit().await?;
        if !self.is_clean() {
            self.node.run(NodeRequest::MarkLossReported).await?;
            self.is_clean.set(true);
        }
        Ok(())
    }

    fn change_word(&self, index: usize, change: impl FnOnce(u64) -> u64) {
        let words = &mut self.bitmap.borrow_mut().words;
        let before = words.get(index).copied().unwrap_or(0);
        let after = change(before);
        if after != before {
            words.resize(words.len().max(index + 1), 0);
            words[index] = after;
            self.mark_page_dirty(index / WORDS_PER_JOURNAL_PAGE);
        }
    }

    fn mark_page_dirty(&self, page: usize) {
        self.dirty_pages.borrow_mut().insert(page);
        self.changes.update(|count| count + 1);
    }

    /// Makes every change so far durable.
    pub async fn commit(&self) -> Result<()> {
        let needed = self.changes.get();
        let mut stored = self.stored.lock().await;
        if stored.changes >= needed {
            return Ok(());
        }
        let (changes, pages) = (self.changes.get(), self.dirty_pages.take());
        let fits = |open: &OpenJournal| {
            pages
                .iter()
                .all(|page| (*page as u64) < open.location.pages)
        };
        stored.open = match stored.open.take().filter(fits) {
            Some(open) if self.write(&open, &pages).await.is_ok() => Some(open),
            _ => self.relocate().await?,
        };
        stored.changes = changes;
        Ok(())
    }

    async fn write(&self, open: &OpenJournal, pages: &BTreeSet<usize>) -> Result<()> {
        let encode = |page: &usize| {
            let bytes = self.bitmap.borrow().encode_page(open.location.id, *page);
            (*page as u64 * JOURNAL_PAGE_SIZE, bytes)
        };
        let written =
            OpenJournal::write_copies(&open.copies, pages.iter().map(encode).collect()).await;
        match written.contains(&false) {
            true => Err(Errno::EIO),
            false => Ok(()),
        }
    }

    async fn relocate(&self) -> Result<Option<OpenJournal>> {
        let (id, bitmap) = (Uuid::new_v4(), self.bitmap.borrow().clone());
        let pages = 0..bitmap.words.len().div_ceil(WORDS_PER_JOURNAL_PAGE).max(1);
        let bytes = pages
            .flat_map(|page| bitmap.encode_page(id, page))
            .collect();
        self.node
            .run(|done| NodeRequest::MoveJournal(id, bytes, done))
            .await
    }
}

impl OpenJournal {
    /// Writes each page at its offset in each copy, durably, and says which copies have them all.
    /// Once one copy has, a drive that hangs is not waited for. What that drive writes later bears
    /// an old id.
    pub async fn write_copies(
        copies: &[(Arc<BlockDevice>, u64)],
        pages: Vec<(u64, Vec<u8>)>,
    ) -> Vec<bool> {
        let (pages, (report, mut reports)) = (Rc::new(pages), mpsc::unbounded_channel());
        for (index, (device, start)) in copies.iter().cloned().enumerate() {
            let (pages, report) = (Rc::clone(&pages), report.clone());
            reactor::spawn(async move {
                let write = async {
                    for (offset, bytes) in pages.iter() {
                        device.write(start + offset, bytes).await?;
                    }
                    device.flush().await
                };
                if write.await.is_ok() {
                    let _given_up = report.send(index);
                }
            });
        }
        drop(report);
        let mut written = vec![false; copies.len()];
        if let Some(first) = reports.recv().await {
            written[first] = true;
        }
        let others = async {
            while let Some(index) = reports.recv().await {
                written[index] = true;
            }
        };
        tokio::select! {
            biased;
            () = others => {}
            () = reactor::sleep(MAX_LAG) => {}
        }
        written
    }
}

/// The words of a bitmap that these regions lie in, each with their bits.
fn words_of(regions: Range<Region>) -> impl Iterator<Item = (usize, u64)> {
    let bits = u64::from(regions.start.0)..u64::from(regions.end.0);
    cut(bits, u64::BITS.into()).map(|it| {
        let index = usize::try_from(it.start / 64).unwrap_or(usize::MAX);
        (
            index,
            u64::MAX >> (64 - (it.end - it.start)) << (it.start % 64),
        )
    })
}

async fn read_copies(OpenJournal { location, copies }: &OpenJournal) -> Vec<Bitmap> {
    let read = async |device: &BlockDevice, start| {
        let bytes = device.read(start, location.pages * JOURNAL_PAGE_SIZE).await;
        Bitmap::decode(location.id, &bytes.ok()?)
    };
    let reads = copies.iter().map(|(device, start)| read(device, *start));
    join_all(reads).await.into_iter().flatten().collect()
}
