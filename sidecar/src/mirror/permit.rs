//! Lets any reactor read the local leg without asking the engine.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use davit_mirror::Timestamp;
use davit_spdk::reactor;

#[derive(Default)]
pub struct Permit {
    /// Milliseconds since the boot, or 0.
    until: AtomicU64,
    /// It rises when the permit is taken away, after which the leg may be given older data.
    term: AtomicU64,
}

impl Permit {
    /// Only the engine calls it.
    pub fn set(&self, until: Option<Timestamp>) {
        let until = until.map_or(0, milliseconds);
        if self.until.load(SeqCst) != until {
            self.until.store(until, SeqCst);
            self.term.fetch_add((until == 0).into(), SeqCst);
        }
    }

    /// There is one while the leg has every acknowledged write.
    pub fn term(&self) -> Option<u64> {
        let term = self.term.load(SeqCst);
        (milliseconds(reactor::since_boot()) < self.until.load(SeqCst)).then_some(term)
    }

    pub fn has_lasted(&self, term: u64) -> bool {
        self.term.load(SeqCst) == term
    }
}

fn milliseconds(moment: Timestamp) -> u64 {
    moment.as_secs() * 1000 + u64::from(moment.subsec_millis())
}
