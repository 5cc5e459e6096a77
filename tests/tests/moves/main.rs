//! The resources that move data, and drains. These run one at a time, inside
//! `scripts/cluster exec` on a cluster of four hosts that is `--bare`.

#![cfg(test)]

mod drain;
mod losses;
mod migration;
mod nodes;
mod paths;
mod snapshots;
