//! One lock for each volume or drive, so that a drive that hangs holds up nothing on the others.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use davit_spdk::reactor;
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

pub type Guard = OwnedMutexGuard<()>;

#[derive(Default)]
pub struct Locks(RefCell<HashMap<Uuid, Weak<Mutex<()>>>>);

impl Locks {
    pub async fn lock(&self, id: Uuid) -> Guard {
        let guard = self.mutex(id).lock_owned().await;
        reactor::wake_all();
        guard
    }

    /// In ascending order, so that two callers never wait for each other.
    pub async fn lock_all(&self, ids: BTreeSet<Uuid>) -> Vec<Guard> {
        let mut guards = Vec::new();
        for id in ids {
            guards.push(self.lock(id).await);
        }
        guards
    }

    fn mutex(&self, id: Uuid) -> Arc<Mutex<()>> {
        let mut all = self.0.borrow_mut();
        if all.len() == all.capacity() {
            all.retain(|_, mutex| mutex.strong_count() > 0);
        }
        let mutex = all.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(id, Arc::downgrade(&mutex));
        mutex
    }
}
