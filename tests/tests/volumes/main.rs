//! Schemas, volumes and the CSI driver. These run one at a time inside `scripts/cluster exec`.

#![cfg(test)]

mod api;
mod authentication;
mod csi;
mod driver;
mod faults;
mod objects;
mod refusals;
