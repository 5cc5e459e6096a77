//! Lets any reactor read the local leg without asking the engine.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use davit_mirror::Timestamp;
use davit_spdk::reactor;

#[derive(Default)]
pub struct ReadLease {
    /// Milliseconds since the boot, or 0.
    until: AtomicU64,
    /// Rises when the lease is revoked, after which the leg may be given older data.
    generation: AtomicU64,
}

impl ReadLease {
    /// Only the engine calls this.
    pub fn set(&self, until: Option<Timestamp>) {
        let until = until.map_or(0, milliseconds);
        if self.until.load(SeqCst) != until {
            self.until.store(until, SeqCst);
            self.generation.fetch_add((until == 0).into(), SeqCst);
        }
    }

    /// `Some` while the leg has every acknowledged write.
    pub fn generation(&self) -> Option<u64> {
        let generation = self.generation.load(SeqCst);
        (milliseconds(reactor::since_boot()) < self.until.load(SeqCst)).then_some(generation)
    }

    pub fn is_still_valid(&self, generation: u64) -> bool {
        self.generation.load(SeqCst) == generation
    }
}

fn milliseconds(moment: Timestamp) -> u64 {
    moment.as_secs() * 1000 + u64::from(moment.subsec_millis())
}
