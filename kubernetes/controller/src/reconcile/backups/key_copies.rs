//! The copies of a cluster's backup keys that its agents keep.

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_api::backup::WrappingKey;
use davit_api::crypto::fingerprint;
use davit_api::keys::{EXPORT_VERSION, ExportedKey, Imported, KeyExport, KeyPurpose};
use davit_client::Method;
use davit_resources::StorageCluster;
use futures_util::future::join_all;
use serde_json::json;

use crate::agents::Agent;
use crate::names;
use crate::state::Context;

/// Those that can be reached.
pub fn agents(context: &Context, cluster: &StorageCluster) -> Vec<Arc<Agent>> {
    let nodes = context.nodes_of(cluster);
    let workers = BTreeSet::from_iter(nodes.iter().map(|it| &it.spec.worker_node));
    let reach = |worker: &String| context.agents.connected(worker);
    workers.into_iter().filter_map(reach).collect()
}

/// Whether any of them is not known to have the key.
pub fn is_lacking(agents: &[Arc<Agent>], fingerprint: &str) -> bool {
    agents.iter().any(|agent| !has(agent, fingerprint))
}

/// An agent that fails gets it with the next call.
pub async fn give(agents: &[Arc<Agent>], key: &WrappingKey) {
    let fingerprint = &fingerprint(key.0);
    let export = &json!(KeyExport {
        version: EXPORT_VERSION,
        keys: vec![ExportedKey {
            wraps: KeyPurpose::Backups,
            version: 1,
            id: names::derive(&[fingerprint]),
            secret: key.0,
            fingerprint: fingerprint.clone(),
        }],
    });
    let mut imports = Vec::new();
    for agent in agents.iter().filter(|it| !has(it, fingerprint)) {
        imports.push(async move {
            let call = agent.call_in_background(Method::POST, "/v1/keys/import", Some(export));
            match call.await {
                Ok(Imported { .. }) => drop(agent.report().backup_keys.insert(fingerprint.clone())),
                Err(error) => tracing::warn!(agent.worker, %error, "it lacks the backup key"),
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
        let call = agent.call_in_background(Method::POST, "/v1/keys/export?wraps=backups", None);
        let keys = match call.await {
            Ok(KeyExport { keys, .. }) => keys,
            Err(error) => {
                tracing::warn!(agent.worker, %error, "cannot read its backup keys");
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
