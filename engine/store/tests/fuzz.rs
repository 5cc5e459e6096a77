//! Feeds both formats' parsers drives whose metadata is nonsense, though its checksums pass. Any
//! error is right, and only a panic or a hang is wrong.
//!
//! `DAVIT_HISTORIES` says how many drives to try, and `DAVIT_SEED` where to start.

// The checksums of a tree's pages can be turned off only in such a build.
#![cfg(debug_assertions)]
#![allow(clippy::cast_possible_truncation, clippy::panic, clippy::unwrap_used)]

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::pin;
use std::process::Command;
use std::rc::Rc;
use std::sync::atomic::AtomicU64;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use davit_format::store::Page;
use davit_format::{BlobstoreArea, DataArea, Label, Slotted, StoreArea};
use davit_store::guard::{DISABLED, Guard};
use davit_store::{Device, DeviceError, Geometry, Kind, MAX_BLOCKS, PAGE_SIZE, Place, Run};
use davit_store::{Result, Settings, Store, Transfer};
use fastrand::Rng;
use futures_util::future::select;

/// Nonsense may describe a tree that is vast, so a drive gives up after so many requests.
const MAX_REQUESTS: u32 = 20_000;
const FIRST_BLOCK: Place = 256;

/// Blocks of zeros are left out.
#[derive(Clone, Default)]
struct Memory {
    blocks: Rc<RefCell<BTreeMap<Place, Rc<Page>>>>,
    requests: Rc<Cell<u32>>,
}

impl Memory {
    fn copy(&self) -> Self {
        Self {
            blocks: Rc::new(self.blocks.borrow().clone().into()),
            requests: Rc::default(),
        }
    }

    fn count(&self) -> Result<(), DeviceError> {
        let requests = self.requests.replace(self.requests.get() + 1);
        assert!(
            requests < 2 * MAX_REQUESTS,
            "a drive that is gone is still used"
        );
        (requests < MAX_REQUESTS)
            .then_some(())
            .ok_or(DeviceError::Gone)
    }

    /// Changes a few numbers in blocks that are no client's data, and mends their checksums.
    fn mutate(&self, random: &mut Rng) {
        let blocks = &mut *self.blocks.borrow_mut();
        let is_data = |page: &Page| page.iter().all(|byte| *byte == page[0]);
        let metadata = blocks.range(FIRST_BLOCK + 4..).filter(|it| !is_data(it.1));
        let (edits, places): (_, Vec<_>) = (random.u8(1..4), metadata.map(|it| *it.0).collect());
        for _ in 0..edits {
            let old = Rc::clone(&blocks[random.choice(&places).unwrap()]);
            let (mut page, used) = (
                *old,
                Vec::from_iter((0..PAGE_SIZE - 8).filter(|it| old[*it] != 0)),
            );
            let near = random
                .choice(used)
                .unwrap_or(0)
                .saturating_sub(random.usize(..4));
            let number = [0, 1, u64::MAX, random.u64(..600), random.u64(..)][random.usize(..5)];
            let width = [1, 1, 2, 4, 8][random.usize(..5)];
            page[near..][..width].copy_from_slice(&number.to_le_bytes()[..width]);
            mend_checksum(&old, &mut page);
            // Every copy, or the other one would be read.
            for copy in blocks.values_mut().filter(|it| ***it == *old) {
                *copy = Rc::new(page);
            }
        }
    }
}

fn mend_checksum(old: &Page, page: &mut Page) {
    let of_blob = |page: &Page| crc32c::crc32c(&page[..PAGE_SIZE - 4]).to_le_bytes();
    let of_frame = |bytes: &[u8]| (crc_fast::crc64_nvme(bytes) << 16 >> 16).to_le_bytes();
    if old[PAGE_SIZE - 4..] == of_blob(old) {
        let checksum = of_blob(page);
        page[PAGE_SIZE - 4..].copy_from_slice(&checksum);
    } else if old.starts_with(b"DAVITREC") {
        let end = 28 + u32::from_le_bytes(old[24..28].try_into().unwrap()) as usize;
        let checksum = crc32c::crc32c(&page[12..end.min(PAGE_SIZE)]);
        page[8..12].copy_from_slice(&checksum.to_le_bytes());
    } else if let Some(end) = [512, PAGE_SIZE]
        .into_iter()
        .find(|it| old[8..16] == of_frame(&old[16..*it]))
    {
        let checksum = of_frame(&page[16..end]);
        page[8..16].copy_from_slice(&checksum);
    }
}

impl Transfer<Vec<u8>> for Memory {
    async fn read(&self, mut buffer: Vec<u8>, runs: &[Run]) -> (Result<(), DeviceError>, Vec<u8>) {
        let (pages, blocks) = (buffer.as_chunks_mut().0, self.blocks.borrow());
        for run in runs {
            for (page, index) in pages[run.offset..][..run.blocks].iter_mut().zip(0..) {
                let found = blocks.get(&run.place.saturating_add(index));
                *page = found.map_or([0; PAGE_SIZE], |it| **it);
            }
        }
        (self.count(), buffer)
    }

    async fn write(&self, buffer: Vec<u8>, runs: &[Run]) -> (Result<(), DeviceError>, Vec<u8>) {
        for run in runs {
            let pages = buffer.as_chunks().0[run.offset..][..run.blocks].iter();
            let pages = (run.place..).zip(pages.copied().map(Rc::new));
            self.blocks.borrow_mut().extend(pages);
        }
        (self.count(), buffer)
    }
}

impl Device for Memory {
    type Buffer = Vec<u8>;

    async fn buffer(&self, blocks: usize) -> Result<Vec<u8>, DeviceError> {
        Ok(vec![0; blocks * PAGE_SIZE])
    }

    async fn flush(&self) -> Result<(), DeviceError> {
        self.count()
    }

    async fn reserve(&self, _: Range<Place>) -> Result<(), DeviceError> {
        self.count()
    }

    async fn discard(&self, _: Range<Place>) {}

    async fn sleep(&self, duration: Duration) {
        if duration >= Settings::default().quiet {
            std::future::pending().await
        }
    }

    fn tail(&self) -> Option<&[AtomicU64]> {
        None
    }
}

/// The drive answers at once, so tasks wait only for each other.
fn run<T>(future: impl Future<Output = T>) -> T {
    let (mut future, mut context) = (pin!(future), Context::from_waker(Waker::noop()));
    for _ in 0..100_000 {
        if let Poll::Ready(value) = future.as_mut().poll(&mut context) {
            return value;
        }
    }
    panic!("it hangs");
}

fn released_drive() -> (Memory, BlobstoreArea, Geometry) {
    let path = "/../../tests/fixtures/v1-drive-with-snapshots.img.xz";
    let mut xzcat = Command::new("xzcat");
    xzcat.arg(env!("CARGO_MANIFEST_DIR").to_owned() + path);
    let image = xzcat.output().unwrap().stdout;
    let label = Label::decode(&image[FIRST_BLOCK as usize * PAGE_SIZE..]).unwrap();
    let Some(DataArea::Blobstore(area)) = label.unwrap().value.layout.data else {
        panic!("the fixture has format 1");
    };
    let drive = Memory::default();
    let blocks = (0..).zip(image.as_chunks::<PAGE_SIZE>().0);
    let used = blocks.filter(|(_, page)| **page != [0; PAGE_SIZE]);
    (drive.blocks.borrow_mut()).extend(used.map(|(place, page)| (place, Rc::new(*page))));
    (drive, area, (&StoreArea::new(area.partition)).into())
}

/// Does some of everything, and leaves a log behind.
async fn use_all(drive: Memory, geometry: Geometry, nonce: u64) -> Result<()> {
    let store = Store::open(drive, geometry, Settings::default(), nonce).await?;
    let work = async {
        for image in store.images().into_iter().take(8) {
            let _damaged = store.read(image.id, 0, vec![0; 4 * PAGE_SIZE]).await;
            store.diff(image.id, image.parent, 0..MAX_BLOCKS).await?;
            store.usage(image.id)?;
            if image.kind == Kind::Volume {
                let data = || vec![7; 2 * PAGE_SIZE];
                store.write(image.id, 1, data(), false).await.0?;
                let snapshot = store.snapshot(image.id, vec![1, 2]).await?;
                store.trim(image.id, 2..600).await?;
                store.checkpoint().await?;
                store.delete(snapshot).await?;
                store.write(image.id, 300, data(), true).await.0?;
            }
        }
        Ok(())
    };
    match select(pin!(work), pin!(store.run())).await {
        futures_util::future::Either::Left((result, _)) => result,
        futures_util::future::Either::Right((cause, _)) => Err(cause),
    }
}

/// Both outcomes must be common, or the mutations reach nothing or break everything.
fn fuzz(original: &Memory, attempt: impl AsyncFn(Memory) -> Result<()>) {
    let setting = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let (first, count): (u64, u64) = (setting("DAVIT_SEED", 0), setting("DAVIT_HISTORIES", 200));
    let mut refused = 0;
    for seed in first..first + count {
        println!("seed {seed}");
        let drive = original.copy();
        drive.mutate(&mut Rng::with_seed(seed));
        refused += u64::from(run(attempt(drive)).is_err());
    }
    assert!(count < 200 || (1..count).contains(&refused), "{refused}");
}

#[test]
fn nonsense_in_format_1_is_refused_or_gives_a_store_that_is_consistent() {
    let (original, area, geometry) = released_drive();
    fuzz(&original, async |drive| {
        let old_records = davit_store::convert(drive.clone(), &area, geometry.clone(), 1).await?;
        old_records.erase(&drive).await?;
        let report = davit_store::check(drive, geometry.clone(), Settings::default()).await?;
        assert_eq!((report.misallocated, report.leaked), (0, 0));
        Ok(())
    });
}

#[test]
fn nonsense_in_format_2_is_refused_or_used_without_a_panic() {
    let (released, area, geometry) = released_drive();
    let original = released.copy();
    let _kept = run(davit_store::convert(
        original.clone(),
        &area,
        geometry.clone(),
        1,
    ))
    .unwrap();
    run(use_all(original.clone(), geometry.clone(), 2)).unwrap();
    // What is left of format 1 would take most of the mutations.
    let old = released.blocks.borrow();
    (original.blocks.borrow_mut()).retain(|place, page| {
        old.get(place) != Some(page) || page.iter().all(|byte| *byte == page[0])
    });

    DISABLED.set(Some(Guard::VerifyPages));
    fuzz(&original, async |drive| {
        let checked = davit_store::check(drive.copy(), geometry.clone(), Settings::default()).await;
        use_all(drive, geometry.clone(), 3)
            .await
            .and(checked.map(drop))
    });
}
