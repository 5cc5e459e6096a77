//! StorageBackup, BackupPolicy, BackupRestore and BackupImport.
//!
//! Agents move the data. The id of each backup and restore is in its object before an agent is asked,
//! so a controller that starts again asks for the same work, and finds it under way or done.

mod attachment;
mod backup;
mod catalog;
pub mod claim;
mod clock;
mod discovery;
mod erasure;
mod halt;
mod import;
mod job;
mod key_copies;
mod keys;
mod making;
pub mod policy;
mod pruning;
pub mod record;
mod recovery;
mod restore;
mod schedule;
pub mod store;
mod verification;

use std::sync::Arc;

use davit_resources::{BackupImport, BackupPolicy, BackupRestore, StorageBackup};

use crate::runtime::cache::Cache;
use crate::state::Context;

/// What the reconcilers share.
struct Shared {
    context: Arc<Context>,
    backups: Cache<StorageBackup>,
    policies: Cache<BackupPolicy>,
    restores: Cache<BackupRestore>,
    imports: Cache<BackupImport>,
    catalog: catalog::Catalog,
    clock: clock::Clock,
    failures: job::Failures,
    keys: keys::Keys,
}

pub async fn run(context: Arc<Context>) {
    let (backups, policies, restores, imports) = tokio::join!(
        async {
            context.backups.ready().await;
            context.backups.clone()
        },
        async {
            context.backup_policies.ready().await;
            context.backup_policies.clone()
        },
        async {
            context.restores.ready().await;
            context.restores.clone()
        },
        async {
            context.imports.ready().await;
            context.imports.clone()
        },
    );
    let shared = &Arc::new(Shared {
        context,
        backups,
        policies,
        restores,
        imports,
        catalog: Default::default(),
        clock: Default::default(),
        failures: Default::default(),
        keys: Default::default(),
    });
    tokio::select! {
        () = backup::run(shared) => {}
        () = discovery::run(shared) => {}
        () = attachment::run(shared) => {}
        () = policy::run(shared) => {}
        () = restore::run(shared) => {}
        () = import::run(shared) => {}
    }
}
