//! The ordinary memory that a node's stores take, beside SPDK's pool. All in bytes.

/// For the changes that no checkpoint has yet, on all drives together.
pub const CHANGES: u64 = 64 << 20;
pub const MIN_MAP_CACHE: u64 = 1 << 20;
pub const MIN_DEFAULT_MAP_CACHE: u64 = 64 << 20;
const MAX_DEFAULT_MAP_CACHE: u64 = 2 << 30;

/// The most snapshots of all of a node's volumes together.
pub const MAX_NODE_SNAPSHOTS: usize = 32 << 10;
const PER_SNAPSHOT: u64 = 2 << 10;
/// The tail, the end of the log, and the supply of free blocks.
const PER_DRIVE: u64 = 4 << 20;

/// Enough for the maps of a sixteenth of the drives, on a host that can spare it.
pub fn default_map_cache(drive_bytes: u64, host_memory: u64) -> u64 {
    let wanted = (drive_bytes / 4096).min(host_memory / 16) >> 20 << 20;
    wanted.clamp(MIN_DEFAULT_MAP_CACHE, MAX_DEFAULT_MAP_CACHE)
}

/// A checkpoint, with what the heap wastes, takes up to as much again as the changes that it merges.
pub fn total(map_cache: u64, drives: u64) -> u64 {
    let fixed = 2 * CHANGES + MAX_NODE_SNAPSHOTS as u64 * PER_SNAPSHOT;
    map_cache.saturating_add(fixed + drives * PER_DRIVE)
}
