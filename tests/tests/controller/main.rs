//! The controller on a real API server, with real agents. These run one at a time, inside
//! `scripts/cluster exec` on a cluster that is `--bare`.

#![cfg(test)]

mod actions;
mod control;
mod nodes;
mod operations;
mod outages;
mod pools;
mod removal;
mod spelling;
mod vault;

const HOSTS: [&str; 3] = ["host1", "host2", "host3"];
