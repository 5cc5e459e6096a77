//! Decisions about backups. Times are seconds since 1970.
//!
//! For a BackupPolicy, [`plan`] says what each volume needs now, from `schedule` and `verification`.
//! [`pruning`] applies [`retention`] to the volume's backups. [`catalog`] reads a bucket's listing,
//! [`task`] follows the work on an agent, and [`restore`] checks a restore before it begins.

pub mod catalog;
pub mod create;
mod observed;
pub mod plan;
pub mod pruning;
pub mod restore;
pub mod retention;
mod schedule;
pub mod store;
pub mod task;
mod verification;

pub use observed::{BackupPhase, DeletionPolicy, ObservedBackup, backup_time};

/// Manifests often spell "unset" as an empty string.
pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty())
}
