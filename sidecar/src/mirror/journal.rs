//! A leg's marks. They are kept in memory, and each change is written to every copy.
//!
//! Any trouble moves the journal. With nowhere to go it is recorded as missing, which means that
//! everything is marked.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use davit_format::{JOURNAL_PAGE_SIZE, Marks, WORDS_PER_JOURNAL_PAGE};
use davit_mirror::{Region, RegionSet};
use davit_spdk::{Errno, Result, reactor};
use futures_util::future::join_all;
use tokio::sync::{Mutex, mpsc};
use uuid::Uuid;

use super::Past;
use super::errand::{Errand, Errands, Home};
use crate::medium::Medium;

/// How far a copy may fall behind the fastest. Twice this is far less than a head waits for a leg.
const LONGEST_LAG: Duration = Duration::from_secs(1);

/// If it cannot be read, each start counts as a new boot.
static BOOT: LazyLock<Uuid> = LazyLock::new(|| {
    let text = std::fs::read_to_string("/proc/sys/kernel/random/boot_id");
    let boot = text.ok().and_then(|text| text.trim().parse().ok());
    boot.unwrap_or_else(Uuid::new_v4)
});

pub struct Journal {
    marks: RefCell<Marks>,
    dirty_pages: RefCell<BTreeSet<usize>>,
    changes: Cell<u64>,
    /// Those who wait for the lock together share the next write.
    stored: Mutex<Stored>,
    errands: Errands,
}

struct Stored {
    changes: u64,
    /// Only while all its copies are sound.
    home: Option<Home>,
}

impl Journal {
    /// Also gives the marks, if they are known.
    pub async fn load(errands: Errands, past: Past) -> (Self, Option<RegionSet>) {
        let (mut found, mut home) = (None, None);
        if past == Past::Clean {
            let (boot, words) = (*BOOT, Vec::new());
            found = Some(Marks { boot, words });
        } else if let Ok(Some(recorded)) = errands.run(Errand::FindJournal).await {
            let sound = read_copies(&recorded).await;
            home = (sound.len() == recorded.recorded.copies.len()).then_some(recorded);
            // A change counts once every copy has it, so any one of them will do. They differ only
            // after a crash, and moving makes them equal again.
            home = home.filter(|_| sound.iter().all(|copy| *copy == sound[0]));
            found = sound.into_iter().next();
        }
        let regions = found.as_ref().map(|marks| marks.words.clone().into());
        let mut marks = found.unwrap_or_default();
        if past == Past::Interrupted {
            (marks.boot, home) = (Uuid::nil(), None);
        }
        let journal = Self {
            marks: marks.into(),
            dirty_pages: RefCell::default(),
            changes: Cell::new((home.is_none() && regions.is_some()).into()),
            stored: Mutex::new(Stored { changes: 0, home }),
            errands,
        };
        (journal, regions)
    }

    pub fn is_of_this_boot(&self) -> bool {
        self.marks.borrow().boot == *BOOT
    }

    pub async fn mark(&self, regions: Range<Region>) -> Result<()> {
        for number in regions.start.0..regions.end.0 {
            self.change_word((number / u64::BITS) as usize, |word| {
                word | 1 << (number % u64::BITS)
            });
        }
        self.commit().await
    }

    pub async fn unmark(&self, regions: &RegionSet) -> Result<()> {
        for (index, bits) in regions.words().iter().enumerate() {
            self.change_word(index, |word| word & !bits);
        }
        self.commit().await
    }

    pub async fn note_boot(&self) -> Result<()> {
        if !self.is_of_this_boot() {
            self.marks.borrow_mut().boot = *BOOT;
            self.soil(0);
        }
        self.commit().await
    }

    fn change_word(&self, index: usize, change: impl FnOnce(u64) -> u64) {
        let words = &mut self.marks.borrow_mut().words;
        let before = words.get(index).copied().unwrap_or(0);
        let after = change(before);
        if after != before {
            words.resize(words.len().max(index + 1), 0);
            words[index] = after;
            self.soil(index / WORDS_PER_JOURNAL_PAGE);
        }
    }

    fn soil(&self, page: usize) {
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
        let fits = |home: &Home| {
            pages
                .iter()
                .all(|page| (*page as u64) < home.recorded.pages)
        };
        stored.home = match stored.home.take().filter(fits) {
            Some(home) if self.write(&home, &pages).await.is_ok() => Some(home),
            _ => self.relocate().await?,
        };
        stored.changes = changes;
        Ok(())
    }

    async fn write(&self, home: &Home, pages: &BTreeSet<usize>) -> Result<()> {
        let encode = |page: &usize| {
            let bytes = self.marks.borrow().encode_page(home.recorded.id, *page);
            (*page as u64 * JOURNAL_PAGE_SIZE, bytes)
        };
        let written = Home::write_copies(&home.copies, pages.iter().map(encode).collect()).await;
        match written.contains(&false) {
            true => Err(Errno::EIO),
            false => Ok(()),
        }
    }

    async fn relocate(&self) -> Result<Option<Home>> {
        let (id, marks) = (Uuid::new_v4(), self.marks.borrow().clone());
        let pages = 0..marks.words.len().div_ceil(WORDS_PER_JOURNAL_PAGE).max(1);
        let bytes = pages.flat_map(|page| marks.encode_page(id, page)).collect();
        self.errands
            .run(|done| Errand::MoveJournal(id, bytes, done))
            .await
    }
}

impl Home {
    /// Writes each page at its offset in each copy, durably, and says which copies have them all.
    /// Once one has, a drive that hangs is not waited for. What it writes later bears an old id.
    pub async fn write_copies(
        copies: &[(Arc<Medium>, u64)],
        pages: Vec<(u64, Vec<u8>)>,
    ) -> Vec<bool> {
        let (pages, (report, mut reports)) = (Rc::new(pages), mpsc::unbounded_channel());
        for (index, (medium, start)) in copies.iter().cloned().enumerate() {
            let (pages, report) = (Rc::clone(&pages), report.clone());
            reactor::spawn(async move {
                let write = async {
                    for (offset, bytes) in pages.iter() {
                        medium.write(start + offset, bytes).await?;
                    }
                    medium.flush().await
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
            () = reactor::sleep(LONGEST_LAG) => {}
        }
        written
    }
}

async fn read_copies(Home { recorded, copies }: &Home) -> Vec<Marks> {
    let read = async |medium: &Medium, start| {
        let bytes = medium.read(start, recorded.pages * JOURNAL_PAGE_SIZE).await;
        Marks::decode(recorded.id, &bytes.ok()?)
    };
    let reads = copies.iter().map(|(medium, start)| read(medium, *start));
    join_all(reads).await.into_iter().flatten().collect()
}
