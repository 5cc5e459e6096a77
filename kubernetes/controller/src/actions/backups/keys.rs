//! The keys that let any agent restore a cluster's encrypted backups. Each is a Secret that is named
//! after its fingerprint. The cluster's agents keep copies, which outlive the namespace and etcd.

use std::collections::BTreeSet;
use std::sync::Arc;

use davit_api::backup::WrappingKey;
use davit_api::crypto::{fingerprint, random};
use davit_api::keys::{EXPORT_VERSION, ExportedKey, KeyExport, KeyPurpose};
use davit_client::routes;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{StorageBackupStatus, StorageCluster};
use futures_util::future::join_all;
use hex::FromHex;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::api::{Patch, PatchParams};
use serde_json::json;

use crate::agents::Agent;
use crate::names;
use crate::runtime::{Error, Result, secrets};
use crate::state::{Context, vault};

const ENTRY: &str = "key";
/// On a cluster: the fingerprint of the key for new backups.
const CURRENT_KEY: &str = "davit.internal/backup-key";

/// `None` with Vault, which all agents share.
pub async fn for_backup(
    context: &Context,
    cluster: &StorageCluster,
    worker: &str,
) -> Result<Option<WrappingKey>> {
    if vault::access(context, cluster).is_some() {
        // Until then the agent would wrap with a key that only its host has.
        let configured = vault::on_worker(context, cluster, worker);
        configured.ok_or_else(|| Outcome::waiting("its agent is being told of Vault"))??;
        return Ok(None);
    }
    let choosing = context.backup_key_choice.lock().await;
    let key = match current(context, cluster).await? {
        Some(key) => key,
        None => {
            let key = WrappingKey(random().map_err(|_| Error::NoRandomness)?);
            make_current(context, cluster, &key).await?;
            let name = secret_name(&fingerprint(key.0));
            let text = format!("keep a copy of the new Secret {name} outside Kubernetes");
            context.warn(cluster, "BackupKeyCreated", text).await;
            key
        }
    };
    drop(choosing);
    give(&context.connected_agents(cluster), &key).await;
    Ok(Some(key))
}

/// Gives the current key and the `needed` ones to the agents that lack them, such as those of new
/// nodes. A key whose Secret is lost or damaged comes from another agent.
pub async fn distribute(
    context: &Context,
    cluster: &StorageCluster,
    needed: BTreeSet<String>,
) -> Result {
    let choosing = context.backup_key_choice.lock().await;
    let current = current(context, cluster).await;
    drop(choosing);
    let agents = context.connected_agents(cluster);
    if let Ok(Some(key)) = &current {
        give(&agents, key).await;
    }
    for fingerprint in (needed.iter()).filter(|it| any_lacks(&agents, it)) {
        let key = match find(context, cluster, Some(fingerprint), None).await {
            Ok(Some(key)) => Some(key),
            _ => fetch(&agents, fingerprint).await,
        };
        if let Some(key) = key {
            give(&agents, &key).await;
        }
    }
    current.map(drop)
}

/// The backup's key, if its Secret lies intact beside `cluster`. Without it, an agent tries its copies.
pub async fn for_restore(
    context: &Context,
    cluster: &StorageCluster,
    backup: &StorageBackupStatus,
) -> Result<Option<WrappingKey>> {
    let source = (backup.source_cluster_uuid.as_deref()).or(backup.cluster_uuid.as_deref());
    let wanted = backup.key_fingerprint.as_deref();
    let is_everywhere = |it| !any_lacks(&context.connected_agents(cluster), it);
    match find(context, cluster, wanted, source).await {
        Err(_) if wanted.is_some_and(is_everywhere) => Ok(None),
        found => found,
    }
}

fn secret_name(suffix: &str) -> String {
    format!("davit-backup-key-{suffix}")
}

async fn current(context: &Context, cluster: &StorageCluster) -> Result<Option<WrappingKey>> {
    let fresh = context.clusters.beside(cluster, &cluster.name_any());
    let chosen = fresh.and_then(|it| it.annotations().get(CURRENT_KEY).cloned());
    let key = find(context, cluster, chosen.as_deref(), cluster.uuid()).await?;
    if let Some(key) = key.as_ref().filter(|it| Some(fingerprint(it.0)) != chosen) {
        make_current(context, cluster, key).await?;
    }
    Ok(key)
}

/// Release 0.1.0 named a key after the UUID of its cluster.
async fn find(
    context: &Context,
    cluster: &StorageCluster,
    wanted: Option<&str>,
    cluster_uuid: Option<&str>,
) -> Result<Option<WrappingKey>> {
    let is_name = |it: &&str| it.chars().all(|c| c.is_ascii_hexdigit() || c == '-');
    for suffix in [wanted, cluster_uuid].into_iter().flatten().filter(is_name) {
        let name = secret_name(suffix);
        if let Some(secret) = context.api_beside(cluster).get_opt(&name).await? {
            let key = key_in(&secret)?;
            if Some(suffix) == wanted && fingerprint(key.0) != suffix {
                let why = format!("the Secret {name} has another key");
                return Err(Reason::BackupKeyDamaged.because(why).into());
            }
            return Ok(Some(key));
        }
    }
    Ok(None)
}

/// Makes this the key for new backups. The Secrets of earlier ones stay.
async fn make_current(context: &Context, cluster: &StorageCluster, key: &WrappingKey) -> Result {
    let fingerprint = fingerprint(key.0);
    let (api, name) = (context.api_beside(cluster), secret_name(&fingerprint));
    secrets::get_or_create(&api, &name, || Ok(vec![(ENTRY, hex::encode(key.0))])).await?;
    // With no resourceVersion, since a conflict would leave the Secret unused.
    let patch = json!({"metadata": {"annotations": {CURRENT_KEY: fingerprint}}});
    let name = cluster.name_any();
    let clusters = context.api_beside::<StorageCluster>(cluster);
    (clusters.patch(&name, &PatchParams::default(), &Patch::Merge(patch))).await?;
    let shows = |it: Arc<StorageCluster>| it.annotations().get(CURRENT_KEY) == Some(&fingerprint);
    let all = &context.clusters;
    (all.until(|all| all.beside(cluster, &name).is_some_and(shows))).await;
    Ok(())
}

fn key_in(secret: &Secret) -> Result<WrappingKey, Cause> {
    secrets::text(secret, ENTRY).and_then(read).ok_or_else(|| {
        let name = secret.name_any();
        let message = format!("`{ENTRY}` of the Secret {name} must be 64 hexadecimal digits");
        Reason::BackupKeyDamaged.because(message)
    })
}

fn read(text: &str) -> Option<WrappingKey> {
    FromHex::from_hex(text.trim()).ok().map(WrappingKey)
}

/// Whether any agent is not known to have the key.
fn any_lacks(agents: &[Arc<Agent>], fingerprint: &str) -> bool {
    agents.iter().any(|agent| !has(agent, fingerprint))
}

/// An agent that fails gets the key with the next call.
async fn give(agents: &[Arc<Agent>], key: &WrappingKey) {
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
async fn fetch(agents: &[Arc<Agent>], wanted: &str) -> Option<WrappingKey> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_key_is_read() {
        let key = WrappingKey(std::array::from_fn(|index| {
            u8::try_from(index * 8).unwrap()
        }));
        let text = hex::encode(key.0);
        assert!(text.starts_with("000810"), "{text}");
        assert_eq!(read(&format!("{}\n", text.to_uppercase())), Some(key));
        for damaged in [&text[2..], &text.replace('f', "é"), ""] {
            assert_eq!(read(damaged), None);
        }
    }
}
