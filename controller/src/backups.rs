//! StorageBackup, BackupPolicy, BackupRestore and BackupImport.
//!
//! Agents move the data. The id of each backup and restore is in its object before an agent is asked,
//! so a controller that starts again asks for the same work, and finds it under way or done.

mod backup;
mod catalog;
pub mod claim;
mod discovery;
mod erasure;
mod halt;
mod import;
mod job;
mod keys;
mod making;
pub mod policy;
pub mod record;
mod restore;
mod schedule;
pub mod store;

use std::sync::Arc;

use davit_resources::{BackupImport, BackupPolicy, BackupRestore, StorageBackup};

use crate::cache::Cache;
use crate::context::{Context, everywhere};

/// What the reconcilers share.
struct Shared {
    context: Arc<Context>,
    backups: Cache<StorageBackup>,
    policies: Cache<BackupPolicy>,
    restores: Cache<BackupRestore>,
    imports: Cache<BackupImport>,
    catalog: catalog::Catalog,
    failures: job::Failures,
}

pub async fn run(context: Arc<Context>) {
    let client = &context.client;
    let (backups, policies, restores, imports) = tokio::join!(
        everywhere(client),
        everywhere(client),
        everywhere(client),
        everywhere(client),
    );
    let shared = &Arc::new(Shared {
        context,
        backups,
        policies,
        restores,
        imports,
        catalog: Default::default(),
        failures: Default::default(),
    });
    tokio::select! {
        () = backup::run(shared) => {}
        () = discovery::run(shared) => {}
        () = policy::run(shared) => {}
        () = restore::run(shared) => {}
        () = import::run(shared) => {}
    }
}
