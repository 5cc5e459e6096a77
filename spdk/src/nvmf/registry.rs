//! What every reactor knows of the subsystems.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard};

use super::{Policy, clients};
use crate::lock;

pub(super) struct Entry {
    pub policy: Arc<dyn Policy>,
    /// Changes only under the ledger's lock.
    clients: AtomicU32,
    /// The number of fences in the upper half, and the status of the last one in the lower.
    fence: AtomicU32,
}

struct Registry {
    entries: BTreeMap<String, Arc<Entry>>,
    deleted: BTreeSet<String>,
}

pub(super) enum Lookup {
    Found(Arc<Entry>),
    Deleted,
    Unknown,
}

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
        entries: BTreeMap::new(),
        deleted: BTreeSet::new(),
    });
    lock(&REGISTRY)
}

/// Hosts that ask for one of these subsystems, while it does not exist, are told not to retry.
pub fn set_deleted(nqns: impl IntoIterator<Item = String>) {
    registry().deleted = nqns.into_iter().collect();
}

pub(super) fn add(nqn: &str, policy: Arc<dyn Policy>) -> Arc<Entry> {
    let entry = Arc::new(Entry {
        policy,
        clients: 0.into(),
        fence: 0.into(),
    });
    registry().entries.insert(nqn.into(), Arc::clone(&entry));
    entry
}

pub(super) fn remove(entry: &Arc<Entry>) {
    registry().entries.retain(|_, it| !Arc::ptr_eq(it, entry));
}

pub(super) fn find(nqn: &str) -> Lookup {
    let registry = registry();
    match registry.entries.get(nqn) {
        Some(entry) => Lookup::Found(Arc::clone(entry)),
        None if registry.deleted.contains(nqn) => Lookup::Deleted,
        None => Lookup::Unknown,
    }
}

impl Entry {
    pub fn clients(&self) -> u32 {
        self.clients.load(Relaxed)
    }

    pub fn add_client(&self) -> bool {
        clients::with_ledger(|ledger| {
            let added = ledger.add_client(self.clients());
            self.clients.fetch_add(added.into(), Relaxed);
            added
        })
    }

    pub fn remove_client(&self) {
        clients::with_ledger(|ledger| ledger.remove_client(self.clients.fetch_sub(1, Relaxed) - 1));
    }

    pub fn fence(&self) -> u32 {
        self.fence.load(Relaxed)
    }

    /// Only the main reactor calls this.
    pub fn raise_fence(&self, status: u16) {
        let count = (self.fence() >> 16).wrapping_add(1);
        self.fence.store(count << 16 | u32::from(status), Relaxed);
    }

    /// The status for a change that arrived when [`Self::fence`] was `then`, if the change must
    /// fail.
    pub fn fenced_since(&self, then: u32) -> Option<u16> {
        let now = self.fence();
        (now != then).then_some((now & 0xffff) as u16)
    }
}
