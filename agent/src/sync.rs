//! Small tools for sharing state between tasks.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use davit_api::Name;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub type NameGuard = OwnedMutexGuard<()>;

/// One lock for each name, so that work on one name never waits for another's.
#[derive(Default)]
pub struct NameLocks(Mutex<HashMap<Name, Weak<AsyncMutex<()>>>>);

impl NameLocks {
    pub async fn lock(&self, name: &Name) -> NameGuard {
        let mutex = {
            let mut locks = lock(&self.0);
            locks.retain(|_, mutex| mutex.strong_count() > 0);
            let mutex = locks.get(name).and_then(Weak::upgrade).unwrap_or_default();
            locks.insert(name.clone(), Arc::downgrade(&mutex));
            mutex
        };
        mutex.lock_owned().await
    }
}
