//! All that outlives a crash of the store.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fmt::Arguments;
use std::ops::RangeBounds;
use std::sync::atomic::AtomicU64;

use davit_store::{Error, Geometry, ImageId};
use fastrand::Rng;

use crate::drive::Medium;
use crate::model::Model;
use crate::profile::Profile;
use crate::scheduler::Scheduler;

pub type Stats = BTreeMap<&'static str, u64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Violation {
    WrongData {
        image: ImageId,
        block: u64,
    },
    TornWrite {
        image: ImageId,
        block: u64,
    },
    /// A command that was answered is undone, or one that was never sent is done.
    WrongImages,
    /// A loss is reported though no cache was lost.
    FalseLoss(ImageId),
    /// A read fails, and one bad block does not explain it.
    WideDamage {
        image: ImageId,
        block: u64,
    },
    Refused(&'static str, Error),
    WrongDiff,
    WrongUsage(String),
    WrongAllocation(String),
    Stalled,
}

/// Why a task has ended early.
#[derive(Debug)]
pub enum Stop {
    /// The store has crashed, or has failed for a good reason. It must be opened again.
    Failed,
    Violation(Violation),
}

pub type Outcome<T = ()> = Result<T, Stop>;

impl From<Violation> for Stop {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

pub struct World {
    pub profile: Profile,
    pub geometry: RefCell<Geometry>,
    pub random: RefCell<Rng>,
    pub scheduler: Scheduler,
    pub medium: RefCell<Medium>,
    /// Each of the two hosts has one.
    pub tails: [Vec<AtomicU64>; 2],
    pub host: Cell<usize>,
    pub model: RefCell<Model>,
    pub steps_left: Cell<u64>,
    /// The next crash comes in the middle of a flush, once this many have ended.
    pub flushes_left: Cell<u64>,
    pub is_damaged: Cell<bool>,
    /// Nothing can tell that a block without a checksum is damaged.
    pub has_all_checksums: Cell<bool>,
    /// The drive has failed a request since the store was opened, so the store may fail.
    pub has_erred: Cell<bool>,
    /// No more faults happen.
    pub is_calm: Cell<bool>,
    /// Set when a life ends.
    pub outcome: RefCell<Option<Outcome>>,
    pub stats: RefCell<Stats>,
    pub is_traced: bool,
}

impl World {
    pub fn new(seed: u64, profile: Profile, is_traced: bool) -> Self {
        let tail = |()| (0..9000).map(|_| AtomicU64::new(0)).collect();
        Self {
            geometry: profile.geometry.clone().into(),
            random: Rng::with_seed(seed).into(),
            scheduler: Scheduler::default(),
            medium: RefCell::default(),
            tails: [(); 2].map(tail),
            host: Cell::new(0),
            model: RefCell::default(),
            steps_left: profile.steps.into(),
            flushes_left: u64::MAX.into(),
            is_damaged: Cell::new(false),
            has_all_checksums: (profile.imported_chunks == 0).into(),
            has_erred: Cell::new(false),
            is_calm: Cell::new(true),
            outcome: RefCell::default(),
            stats: RefCell::default(),
            is_traced,
            profile,
        }
    }

    pub fn number(&self, range: impl RangeBounds<u64>) -> u64 {
        self.random.borrow_mut().u64(range)
    }

    pub fn happens(&self, thousandths: u32) -> bool {
        self.random.borrow_mut().u32(..1000) < thousandths
    }

    pub fn pick<T>(&self, choices: impl IntoIterator<Item = T>) -> Option<T> {
        self.random.borrow_mut().choice(Vec::from_iter(choices))
    }

    pub fn count(&self, what: &'static str) {
        *self.stats.borrow_mut().entry(what).or_default() += 1;
    }

    pub fn trace(&self, text: Arguments) {
        if self.is_traced {
            println!("{text}");
        }
    }
}
