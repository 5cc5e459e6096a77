//! Replication between two StorageClusters. These run one at a time, inside `scripts/cluster exec`
//! on a cluster of four hosts that is `--bare`.

#![cfg(test)]

mod paired;
mod policies;
mod recovery;
mod switches;
