//! From a cluster's `backup` settings to a bucket with its credentials, and an agent that reaches it.

use std::sync::Arc;

use davit_api::backup::{Store, StoreKind, StoreUrl};
use davit_policy::backup::non_blank;
use davit_policy::cluster::vault::is_local;
use davit_policy::{Cause, Reason};
use davit_resources::{BackupSettings, ClusterState, StorageBackup, StorageCluster};
use hyper::Uri;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;

use crate::agents::Agent;
use crate::names;
use crate::runtime::{Result, secrets};
use crate::state::{Context, vault};

/// Until a cluster has been ready, its UUID may yet change to the one that its drives hold.
pub fn require_final_uuid(cluster: &StorageCluster) -> Result<(), Cause> {
    match cluster.status.as_ref().and_then(|it| it.status) {
        Some(ClusterState::Unready) => Err(Reason::Waiting.because("its cluster is not ready")),
        _ => Ok(()),
    }
}

/// The bucket for new backups, with its credentials as they are now.
pub async fn of_cluster(context: &Context, cluster: &StorageCluster) -> Result<Store> {
    open(context, cluster, cluster.backup_url()?).await
}

/// A backup stays where it was made, also when its cluster is given another bucket. The credentials
/// are those of its source cluster, for as long as that exists.
pub async fn of_backup(context: &Context, backup: &StorageBackup) -> Result<Store> {
    let source = non_blank(&backup.spec.source_cluster_uuid).and_then(|uuid| {
        let all = (context.clusters).in_namespace(&backup.namespace().unwrap_or_default());
        (all.into_iter()).find(|it| it.uuid().is_some_and(|it| it.eq_ignore_ascii_case(uuid)))
    });
    let own = || context.find_cluster(backup, &backup.spec.cluster_name);
    let cluster = source.map_or_else(own, Ok)?;
    match super::store_url(backup).and_then(|it| it.parse().ok()) {
        Some(url) => open(context, &cluster, url).await,
        None => of_cluster(context, &cluster).await,
    }
}

async fn open(context: &Context, cluster: &StorageCluster, url: StoreUrl) -> Result<Store> {
    if url.kind == StoreKind::Folder {
        return Ok(Store::at(url));
    }
    let settings = cluster.backup_settings()?;
    if let Some(endpoint) = non_blank(&settings.local_endpoint) {
        check_endpoint(endpoint).await?;
    }
    let name = settings.credentials_secret_ref.name.trim();
    let store = without_credentials(settings, url);
    if name.is_empty() {
        return Ok(store);
    }
    let why = match context.api_beside(cluster).get(name).await {
        Ok(secret) => return Ok(with_credentials(store, &secret)?),
        Err(kube::Error::Api(status)) if status.code < 500 => status.message,
        Err(kube::Error::BuildRequest(_)) => "`credentialsSecretRef` is no name".to_owned(),
        Err(error) => return Err(error.into()),
    };
    Err(Reason::BackupCredentialsError.because(why).into())
}

fn with_credentials(store: Store, secret: &Secret) -> Result<Store, Cause> {
    let entry = |key| {
        let text = secrets::text(secret, key)?.trim();
        (!text.is_empty()).then(|| text.to_owned())
    };
    let required = |key| {
        let why = format!("the Secret {} has no `{key}`", secret.name_any());
        entry(key).ok_or(Reason::BackupCredentialsError.because(why))
    };
    Ok(Store {
        access_key_id: required("access_key_id")?,
        secret_access_key: required("secret_access_key")?,
        session_token: entry("session_token"),
        ca: entry("ca.crt"),
        ..store
    })
}

/// Each agent then uses its own credentials, if the endpoint is its own too.
fn without_credentials(settings: &BackupSettings, url: StoreUrl) -> Store {
    Store {
        endpoint: non_blank(&settings.local_endpoint).map(str::to_owned),
        region: non_blank(&settings.region).map(str::to_owned),
        ..Store::at(url)
    }
}

/// Agents run on the host's network, where a local address reaches what no tenant should.
async fn check_endpoint(endpoint: &str) -> Result<(), Cause> {
    let invalid = |why| Reason::InvalidConfig.because(format!("`backup.localEndpoint` {why}"));
    let url = endpoint.parse::<Uri>().ok();
    let host = url.as_ref().and_then(Uri::host);
    let found = vault::resolve(host.ok_or_else(|| invalid("is no URL"))?).await;
    let found = found.ok_or_else(|| invalid("has a host that does not resolve"))?;
    if found.into_iter().any(is_local) {
        return Err(invalid(
            "must not be a loopback, link-local or zero address",
        ));
    }
    Ok(())
}

/// For work that needs no drive. Each `key` stays with its agent for as long as that answers. An
/// agent whose host has just died is passed over.
pub async fn answering_agent(
    context: &Context,
    cluster: &StorageCluster,
    key: &str,
) -> Result<Arc<Agent>, Cause> {
    for agent in ranked_agents(context, cluster, key) {
        if agent.answers().await {
            return Ok(agent);
        }
    }
    Err(no_agent(context, cluster))
}

/// A task stays with an agent that is only slow, or a second agent would do the same work.
pub fn agent_for_task(
    context: &Context,
    cluster: &StorageCluster,
    key: &str,
) -> Result<Arc<Agent>, Cause> {
    let mut ranked = ranked_agents(context, cluster, key).into_iter();
    ranked.next().ok_or_else(|| no_agent(context, cluster))
}

/// It spreads keys over the agents. An old agent comes last, as it refuses `describe` and `taskId`.
fn ranked_agents(context: &Context, cluster: &StorageCluster, key: &str) -> Vec<Arc<Agent>> {
    let mut agents = context.connected_agents(cluster);
    agents.sort_by_cached_key(|it| (it.is_old(), names::derive(&[key, &it.worker])));
    agents
}

fn no_agent(context: &Context, cluster: &StorageCluster) -> Cause {
    let reason = match context.all_agents_tried(cluster) && !context.nodes_of(cluster).is_empty() {
        true => Reason::AgentUnreachable,
        false => Reason::Waiting,
    };
    reason.because(format!("no agent of {} can be reached", cluster.name_any()))
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::{Value, from_value, json};

    use super::*;

    fn cluster(mut backup: Value) -> StorageCluster {
        backup["credentialsSecretRef"] = json!({"name": "s3"});
        let spec = json!({"vcpuCount": 1, "maxSubsystemCount": 1, "backup": backup});
        from_value(json!({"metadata": {}, "spec": spec, "status": {"uuid": "u"}})).unwrap()
    }

    #[test]
    fn the_bucket_is_named_after_the_cluster_unless_one_is_given() {
        let url = |given| cluster(given).backup_url().map(|it| it.to_string()).ok();
        assert_eq!(
            url(json!({"bucket": " "})).unwrap(),
            "s3://simplyblock-backup-u"
        );
        assert_eq!(url(json!({"bucket": "mine/a"})).unwrap(), "s3://mine/a");
        assert_eq!(url(json!({"bucket": "s3://mine"})).unwrap(), "s3://mine");
        assert_eq!(url(json!({"bucket": "Mine"})), None);
        let on_files = |bucket| url(json!({"secondaryTarget": 1, "bucket": bucket}));
        assert_eq!(on_files("mine").unwrap(), "folder://mine");
        assert_eq!(on_files("s3://mine"), None);
        assert_eq!(url(json!({"secondaryTarget": 2})), None);
    }

    #[test]
    fn credentials_lose_their_line_ends_and_a_missing_one_is_named() {
        let cluster = cluster(json!({"region": "north", "localEndpoint": "https://s3.example"}));
        let store = |entries: &[(&str, &str)]| {
            let entry =
                |(key, it): &(&str, &str)| ((*key).into(), ByteString(it.as_bytes().into()));
            let secret = Secret {
                data: Some(entries.iter().map(entry).collect()),
                ..Secret::default()
            };
            let store = without_credentials(cluster.backup_settings()?, cluster.backup_url()?);
            with_credentials(store, &secret)
        };
        let whole = store(&[("access_key_id", "a\n"), ("secret_access_key", "b")]).unwrap();
        assert_eq!(whole.access_key_id, "a");
        assert_eq!(whole.region.unwrap(), "north");
        assert_eq!(whole.endpoint.unwrap(), "https://s3.example");
        let half = store(&[("access_key_id", "a")]).unwrap_err();
        assert!(half.message.contains("secret_access_key"), "{half:?}");
    }
}
