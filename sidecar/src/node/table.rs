//! A map by UUID that hands out copies, so that no borrow lasts across an `await`.

use std::cell::RefCell;
use std::collections::BTreeMap;

use uuid::Uuid;

pub struct Table<T>(RefCell<BTreeMap<Uuid, T>>);

impl<T: Clone> Table<T> {
    pub fn new() -> Self {
        Self(RefCell::default())
    }

    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn get(&self, uuid: Uuid) -> Option<T> {
        self.0.borrow().get(&uuid).cloned()
    }

    pub fn insert(&self, uuid: Uuid, value: T) -> Option<T> {
        self.0.borrow_mut().insert(uuid, value)
    }

    pub fn remove(&self, uuid: Uuid) {
        self.0.borrow_mut().remove(&uuid);
    }

    pub fn retain(&self, keep: impl Fn(&T) -> bool) {
        self.0.borrow_mut().retain(|_, value| keep(value));
    }

    pub fn uuids(&self) -> Vec<Uuid> {
        self.pick(|uuid, _| Some(uuid))
    }

    pub fn filter(&self, wanted: impl Fn(&T) -> bool) -> Vec<T> {
        self.pick(|_, value| wanted(value).then(|| value.clone()))
    }

    /// In the order of the UUIDs.
    pub fn pick<U>(&self, pick: impl Fn(Uuid, &T) -> Option<U>) -> Vec<U> {
        let all = self.0.borrow();
        all.iter()
            .filter_map(|(uuid, it)| pick(*uuid, it))
            .collect()
    }
}
