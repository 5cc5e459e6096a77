//! Finds the cached objects that have a key, without scanning the others.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex};

use super::sync::lock;

/// Takes an object's old version out of an index, and puts its new version in.
type Update<K> = Box<dyn Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send>;

/// The indexes of one cache. The cache changes only under this lock, so that whoever has seen an
/// object in the cache finds that version in the indexes.
pub(super) type Indexes<K> = Arc<Mutex<Vec<Update<K>>>>;

/// By key, and then by the object's address.
type Entries<K, Key> = HashMap<Key, HashMap<usize, Arc<K>>>;

pub struct Index<K, Key> {
    indexes: Indexes<K>,
    entries: Arc<Mutex<Entries<K, Key>>>,
}

impl<K: Send + Sync + 'static, Key: Eq + Hash + Send + 'static> Index<K, Key> {
    pub(super) fn new(
        indexes: &Indexes<K>,
        present: impl FnOnce() -> Vec<Arc<K>>,
        keys: fn(&K) -> Vec<Key>,
    ) -> Self {
        let entries = Arc::<Mutex<Entries<K, Key>>>::default();
        let shared = entries.clone();
        let update = move |old: Option<&Arc<K>>, new: Option<&Arc<K>>| {
            let mut entries = lock(&shared);
            if let Some(old) = old {
                for key in keys(old) {
                    if let Some(objects) = entries.get_mut(&key)
                        && objects.remove(&address(old)).is_some()
                        && objects.is_empty()
                    {
                        entries.remove(&key);
                    }
                }
            }
            if let Some(new) = new {
                for key in keys(new) {
                    (entries.entry(key).or_default()).insert(address(new), new.clone());
                }
            }
        };
        let mut all = lock(indexes);
        present().iter().for_each(|it| update(None, Some(it)));
        all.push(Box::new(update));
        Self {
            indexes: indexes.clone(),
            entries,
        }
    }

    /// In no particular order.
    pub fn get(&self, key: &Key) -> Vec<Arc<K>> {
        let _consistent = lock(&self.indexes);
        let entries = lock(&self.entries);
        let objects = entries.get(key).into_iter().flat_map(HashMap::values);
        objects.cloned().collect()
    }
}

fn address<K>(object: &Arc<K>) -> usize {
    Arc::as_ptr(object).addr()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_found_under_its_present_keys_only() {
        let (indexes, first) = (Indexes::default(), Arc::new(vec![1, 2, 2]));
        let index = Index::new(&indexes, || vec![first.clone()], Vec::clone);
        assert_eq!(index.get(&2), std::slice::from_ref(&first));

        let second = Arc::new(vec![2, 3]);
        lock(&indexes)[0](Some(&first), Some(&second));
        assert!(index.get(&1).is_empty());
        assert_eq!(
            [index.get(&2), index.get(&3)].concat(),
            [&second; 2].map(Arc::clone)
        );

        lock(&indexes)[0](Some(&second), None);
        assert!(lock(&index.entries).is_empty());
    }
}
