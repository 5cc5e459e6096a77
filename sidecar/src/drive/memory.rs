//! Shares the node's memory for maps among its drives.

use std::cell::Cell;

use davit_types::store_memory::{CHANGES, MIN_DEFAULT_MAP_CACHE};

use super::online;

/// A page, with what the cache needs to find it and to remember it afterwards.
const BYTES_PER_CACHED_PAGE: u64 = 4096 + 192;
/// Each lookup passes through a few nodes.
const MIN_CACHED_PAGES: u64 = 64;

thread_local! {
    static MAP_CACHE: Cell<u64> = const { Cell::new(MIN_DEFAULT_MAP_CACHE) };
}

pub fn limit_map_cache(bytes: u64) {
    MAP_CACHE.set(bytes);
    share_out();
}

/// The cache goes by size. Changes go evenly, which also bounds the time that all logs take to replay.
pub(super) fn share_out() {
    let drives = online();
    let stores = Vec::from_iter(drives.iter().flat_map(|it| &it.catalog).map(|it| &it.store));
    let total: u128 = (stores.iter().map(|it| u128::from(it.space().capacity))).sum();
    for store in &stores {
        let pages = u128::from(MAP_CACHE.get() / BYTES_PER_CACHED_PAGE);
        let pages = pages * u128::from(store.space().capacity) / total.max(1);
        let pages = usize::try_from(pages.max(MIN_CACHED_PAGES.into())).unwrap_or(usize::MAX);
        store.limit_memory(pages, CHANGES / stores.len() as u64);
    }
}
