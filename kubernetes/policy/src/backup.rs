//! Decisions about backups.

pub mod retention;
pub mod store;
