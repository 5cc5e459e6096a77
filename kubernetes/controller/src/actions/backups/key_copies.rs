//! The copies of a cluster's backup keys that its agents keep.

use std::sync::Arc;

use davit_api::backup::WrappingKey;
use davit_api::crypto::fingerprint;
use davit_api::keys::{EXPORT_VERSION, ExportedKey, KeyExport, KeyPurpose};
use davit_client::routes;
use futures_util::future::join_all;

use crate::agents::Agent;
use crate::names;

/// Whether any agent is not known to have the key.
pub fn any_lacks(agents: &[Arc<Agent>], fingerprint: &str) -> bool {
    agents.iter().any(|agent| !has(agent, fingerprint))
}

/// An agent that fails gets the key with the next call.
pub async fn give(agents: &[Arc<Agent>], key: &WrappingKey) {
    let fingerprint = &fingerprint(key.0);
    let export = &KeyExport {
        version: EXPORT_VERSION,
        keys: vec![ExportedKey {
            wraps: KeyPurpose::Backups,
            version: 1,
            id: names::derive(&[fingerprint]),
            secret: key.0,
            fingerprint: fingerprint.clone(),
        }],
    };
    let mut imports = Vec::new();
    for agent in agents.iter().filter(|it| !has(it, fingerprint)) {
        imports.push(async move {
            match agent.send_in_background(routes::import_keys(export)).await {
                Ok(_) => drop(agent.report().backup_keys.insert(fingerprint.clone())),
                Err(error) => tracing::warn!(agent.worker, %error, "cannot give the backup key"),
            }
        });
    }
    join_all(imports).await;
}

/// An agent that has shown its keys without this one is not asked again.
pub async fn fetch(agents: &[Arc<Agent>], wanted: &str) -> Option<WrappingKey> {
    for agent in agents {
        if !has(agent, wanted) && agent.report().has_shown_backup_keys {
            continue;
        }
        let call = agent.send_in_background(routes::export_keys_for(KeyPurpose::Backups));
        let keys = match call.await {
            Ok(KeyExport { keys, .. }) => keys,
            Err(error) => {
                tracing::warn!(agent.worker, %error, "cannot read the backup keys");
                continue;
            }
        };
        let mut report = agent.report();
        (report.backup_keys).extend(keys.iter().map(|it| fingerprint(it.secret)));
        report.has_shown_backup_keys = true;
        if let Some(key) = keys.iter().find(|it| fingerprint(it.secret) == wanted) {
            return Some(WrappingKey(key.secret));
        }
    }
    None
}

fn has(agent: &Agent, fingerprint: &str) -> bool {
    agent.report().backup_keys.contains(fingerprint)
}
