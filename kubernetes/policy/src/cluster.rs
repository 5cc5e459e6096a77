//! A StorageCluster.

pub mod settings;
pub mod vault;
