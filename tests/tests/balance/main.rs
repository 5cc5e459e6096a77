//! Moves that the controller chooses by itself, and restarts of mirrors. These run one at a time,
//! inside `scripts/cluster exec` on a cluster that is `--bare`.

#![cfg(test)]

mod automatic;
mod expansion;
mod prometheus;
mod realignment;
mod restarts;

const CLUSTER: &str = "storageclusters/s";
const SET: &str = "storagenodesets/s";
