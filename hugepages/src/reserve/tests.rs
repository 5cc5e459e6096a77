use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::*;
use crate::{PageSize, Pool};

const POOL: PoolId = PoolId {
    numa_node: 1,
    page_size: PageSize::TwoMib,
};

struct Host {
    folder: tempfile::TempDir,
    size: Cell<u64>,
    in_use: Cell<u64>,
    /// The largest pool that fragmentation allows. Compacting adds ten.
    ceiling: Cell<u64>,
    steps_until_killed: Cell<u64>,
}

impl Host {
    fn new(size: u64, in_use: u64, ceiling: u64) -> Self {
        Self {
            folder: tempfile::tempdir().unwrap(),
            size: size.into(),
            in_use: in_use.into(),
            ceiling: ceiling.into(),
            steps_until_killed: u64::MAX.into(),
        }
    }

    fn step(&self) {
        let left = self.steps_until_killed.get();
        self.steps_until_killed.set(left.wrapping_sub(1));
        assert_ne!(left, 0, "killed");
    }

    fn with<T>(&self, work: impl FnOnce(&mut LockedLedger) -> T) -> T {
        let path = self.folder.path().join("ledger");
        work(&mut LockedLedger {
            kernel: self,
            path: &path,
            ledger: Ledger::load(&path, "boot").unwrap(),
        })
    }

    fn reserve(&self, owner: &str, pages: u64) -> Result<(), Error> {
        self.with(|locked| locked.reserve(owner, &[Claim { pool: POOL, pages }]))
    }

    fn release(&self, owner: &str) -> Vec<Claim> {
        self.with(|locked| locked.release(owner)).unwrap()
    }
}

impl Kernel for Host {
    fn read(&self, id: PoolId) -> Result<Pool, Error> {
        self.step();
        let (size, in_use) = (self.size.get(), self.in_use.get());
        let total = size.max(in_use);
        Ok(Pool {
            id,
            total,
            free: total - in_use,
            surplus: total - size,
            reserved: 0,
        })
    }

    fn resize(&self, _: PoolId, pages: u64) -> Result<(), Error> {
        self.step();
        self.size.set(pages.min(self.ceiling.get()));
        Ok(())
    }

    fn compact(&self, _: PoolId) {
        self.ceiling.set(self.ceiling.get() + 10);
    }
}

#[test]
fn only_the_shortfall_is_added_and_only_that_is_released() {
    let host = Host::new(50, 20, 1000);
    for _ in 0..2 {
        host.reserve("a", 100).unwrap();
        assert_eq!(host.size.get(), 120);
    }
    host.reserve("b", 100).unwrap();
    assert_eq!(host.size.get(), 220, "a's unmapped pages are not lent to b");
    host.release("a");
    assert_eq!(host.size.get(), 120);
    host.release("b");
    assert_eq!(host.size.get(), 50);
}

#[test]
fn a_shortfall_that_remains_after_compacting_is_undone() {
    let host = Host::new(0, 0, 85);
    host.reserve("a", 100).unwrap();
    let error = host.reserve("b", 100).unwrap_err();
    assert!(
        matches!(
            error,
            Error::Shortfall {
                wanted: 200,
                obtained: 135,
                ..
            }
        ),
        "{error}"
    );
    assert_eq!(host.size.get(), 100);
}

#[test]
fn pages_still_in_use_are_reported_as_pending() {
    let host = Host::new(0, 0, 1000);
    host.reserve("a", 100).unwrap();
    host.in_use.set(40);
    assert_eq!(
        host.release("a"),
        [Claim {
            pool: POOL,
            pages: 40
        }]
    );
    host.in_use.set(0);
    assert_eq!(host.release("a"), []);
}

#[test]
fn a_kill_at_any_step_neither_leaks_nor_adds_twice() {
    for (step, finish) in (0..20).flat_map(|step| [(step, true), (step, false)]) {
        let host = Host::new(50, 20, 105);
        host.steps_until_killed.set(step);
        let _ = catch_unwind(AssertUnwindSafe(|| {
            host.reserve("a", 100).unwrap();
            host.release("a");
        }));
        host.steps_until_killed.set(u64::MAX);
        if finish {
            host.reserve("a", 100).unwrap();
            assert_eq!(host.size.get(), 120, "step {step}");
        }
        host.release("a");
        assert_eq!(host.size.get(), 50, "step {step}");
    }
}
