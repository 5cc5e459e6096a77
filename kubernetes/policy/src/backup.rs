//! Decisions about backups. Times are seconds since 1970.
//!
//! For a BackupPolicy, [`plan`] says what each volume needs now, from `schedule` and `verification`.
//! `pruning` applies `retention` to the volume's backups. `catalog` reads a bucket's listing, [`task`]
//! follows the work on an agent, and `restore` checks a restore before it begins.

mod catalog;
pub mod create;
mod observed;
mod plan;
mod pruning;
mod restore;
mod retention;
mod schedule;
pub mod task;
mod verification;

pub use catalog::*;
pub use observed::{BackupPhase, DeletionPolicy, ObservedBackup, backup_time};
pub use plan::*;
pub use pruning::{bucket_agrees, surplus};
pub use restore::*;
pub use retention::Retention;

/// Manifests often spell "unset" as an empty string.
pub fn non_blank(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty())
}
