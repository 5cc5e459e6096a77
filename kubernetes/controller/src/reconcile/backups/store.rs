//! From a cluster's `backup` settings to the bucket that an agent is sent to.

use std::sync::Arc;

use davit_api::backup::{Store, StoreKind, StoreUrl};
use davit_policy::{Cause, Reason};
use davit_resources::{BackupSettings, ClusterState, StorageBackup, StorageCluster};
use hyper::Uri;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};

use super::halt::{Halt, held, waiting};
use super::record;
use crate::agents::Agent;
use crate::names;
use crate::runtime::secrets;
use crate::state::Context;
use crate::state::vault;

pub use davit_policy::backup::store::KNOWN_TARGETS; // TEMPORARY
const INVALID: Reason = Reason::InvalidConfig;
const NO_CREDENTIALS: Reason = Reason::BackupCredentialsError;

/// Manifests often spell "unset" as an empty string.
pub fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref().map(str::trim).filter(|it| !it.is_empty())
}

pub fn settings(cluster: &StorageCluster) -> Result<&BackupSettings, Cause> {
    let name = cluster.name_any();
    cluster.spec.backup.as_ref().ok_or_else(|| {
        let message = format!("the cluster {name} has no `backup` settings");
        Reason::BackupNotConfigured.because(message)
    })
}

// TEMPORARY
pub fn medium(settings: &BackupSettings) -> Option<StoreKind> {
    settings.medium()
}

/// Where the cluster's new backups go.
pub fn url(cluster: &StorageCluster) -> Result<StoreUrl, Cause> {
    let (settings, uuid) = (settings(cluster)?, cluster.uuid().unwrap_or_default());
    let medium = medium(settings).ok_or_else(|| INVALID.because(KNOWN_TARGETS))?;
    let scheme = medium.scheme();
    let text = match filled(&settings.bucket) {
        Some(url) if url.contains("://") => url.to_owned(),
        Some(bucket) => format!("{scheme}://{bucket}"),
        None => format!("{scheme}://simplyblock-backup-{uuid}"),
    };
    let invalid = |why: String| INVALID.because(format!("`backup.bucket`: {why}"));
    match text.parse::<StoreUrl>() {
        Ok(url) if url.kind == medium => Ok(url),
        Ok(_) => Err(invalid(format!("this `secondaryTarget` needs {scheme}://"))),
        Err(error) => Err(invalid(error.to_string())),
    }
}

/// Until a cluster has been ready, its UUID may yet change to the one that its drives hold.
pub fn require_identity(cluster: &StorageCluster) -> Result<(), Halt> {
    match cluster.status.as_ref().and_then(|it| it.status) {
        Some(ClusterState::Unready) => Err(waiting("its cluster is not ready")),
        _ => Ok(()),
    }
}

pub fn secrets(context: &Context, cluster: &StorageCluster) -> Api<Secret> {
    let namespace = cluster.namespace().unwrap_or_default();
    Api::namespaced(context.client.clone(), &namespace)
}

/// The cluster's bucket, with its credentials as they are now.
pub async fn of(context: &Context, cluster: &StorageCluster) -> Result<Store, Halt> {
    at(context, cluster, url(cluster)?).await
}

async fn at(context: &Context, cluster: &StorageCluster, url: StoreUrl) -> Result<Store, Halt> {
    if url.kind == StoreKind::Folder {
        return Ok(Store::at(url));
    }
    let settings = settings(cluster)?;
    if let Some(endpoint) = filled(&settings.local_endpoint) {
        check_endpoint(endpoint).await?;
    }
    let name = settings.credentials_secret_ref.name.trim();
    if name.is_empty() {
        return Ok(without_key(settings, url));
    }
    let secret = secrets(context, cluster).get(name).await;
    let secret = secret.map_err(|error| match error {
        kube::Error::Api(status) if status.code >= 500 => kube::Error::Api(status).into(),
        kube::Error::Api(status) => held(NO_CREDENTIALS, &status.message),
        kube::Error::BuildRequest(_) => held(NO_CREDENTIALS, "`credentialsSecretRef` is no name"),
        other => Halt::from(other),
    })?;
    Ok(assemble(settings, url, &secret)?)
}

/// A backup stays where it was made, also when its cluster is given another bucket.
pub async fn holding(context: &Context, backup: &StorageBackup) -> Result<Store, Halt> {
    let cluster = keeper(context, backup)?;
    match record::store(backup).and_then(|it| it.parse().ok()) {
        Some(url) => at(context, &cluster, url).await,
        None => of(context, &cluster).await,
    }
}

/// The cluster whose credentials open the backup's bucket: its source, for as long as that exists.
fn keeper(context: &Context, backup: &StorageBackup) -> Result<Arc<StorageCluster>, Cause> {
    let source = filled(&backup.spec.source_cluster_uuid).and_then(|uuid| {
        let all = (context.clusters).in_namespace(&backup.namespace().unwrap_or_default());
        let is_it = |it: &str| it.eq_ignore_ascii_case(uuid);
        (all.into_iter()).find(|it| it.uuid().is_some_and(is_it))
    });
    let own = || context.find_cluster(backup, &backup.spec.cluster_name);
    source.map_or_else(own, Ok)
}

/// For work that needs no drive. Subjects are spread over the agents, and each stays with its agent
/// for as long as that answers. One whose host has just died is passed over.
pub async fn any_agent(
    context: &Context,
    cluster: &StorageCluster,
    subject: &str,
) -> Result<Arc<Agent>, Halt> {
    for agent in connected_agents(context, cluster, subject) {
        if agent.answers().await {
            return Ok(agent);
        }
    }
    Err(no_agent(context, cluster))
}

/// A task stays with an agent that is only slow, or a second one would do the same work.
pub fn agent_for_task(
    context: &Context,
    cluster: &StorageCluster,
    subject: &str,
) -> Result<Arc<Agent>, Halt> {
    let first = connected_agents(context, cluster, subject)
        .into_iter()
        .next();
    first.ok_or_else(|| no_agent(context, cluster))
}

fn connected_agents(context: &Context, cluster: &StorageCluster, subject: &str) -> Vec<Arc<Agent>> {
    let mut nodes = context.nodes_of(cluster);
    nodes.sort_by_cached_key(|it| names::derive(&[subject, &it.spec.worker_node]));
    let mut agents: Vec<_> = (nodes.iter())
        .filter_map(|it| context.agents.connected(&it.spec.worker_node))
        .collect();
    // An old one refuses `describe` and `taskId`.
    agents.sort_by_cached_key(|it| it.is_old());
    agents
}

fn no_agent(context: &Context, cluster: &StorageCluster) -> Halt {
    let message = format!("no agent of {} can be reached", cluster.name_any());
    match context.all_agents_tried(cluster) && !context.nodes_of(cluster).is_empty() {
        true => held(Reason::AgentUnreachable, message),
        false => waiting(message),
    }
}

pub fn assemble(settings: &BackupSettings, url: StoreUrl, secret: &Secret) -> Result<Store, Cause> {
    let entry = |key| {
        let text = secrets::text(secret, key)?.trim();
        (!text.is_empty()).then(|| text.to_owned())
    };
    let required = |key| {
        let message = format!("the Secret {} has no `{key}`", secret.name_any());
        entry(key).ok_or(NO_CREDENTIALS.because(message))
    };
    Ok(Store {
        access_key_id: required("access_key_id")?,
        secret_access_key: required("secret_access_key")?,
        session_token: entry("session_token"),
        ca: entry("ca.crt"),
        ..without_key(settings, url)
    })
}

/// Each agent then uses its own credentials, if the endpoint is its own too.
fn without_key(settings: &BackupSettings, url: StoreUrl) -> Store {
    Store {
        endpoint: filled(&settings.local_endpoint).map(str::to_owned),
        region: filled(&settings.region).map(str::to_owned),
        ..Store::at(url)
    }
}

/// Agents run on the host's network, where a local address reaches what no tenant should.
async fn check_endpoint(endpoint: &str) -> Result<(), Cause> {
    let invalid = |why: &str| INVALID.because(format!("`backup.localEndpoint` {why}"));
    let url = endpoint.parse::<Uri>().ok();
    let host = url.as_ref().and_then(Uri::host);
    let found = vault::resolve(host.ok_or_else(|| invalid("is no URL"))?).await;
    let found = found.ok_or_else(|| invalid("has a host that does not resolve"))?;
    match found
        .into_iter()
        .any(davit_policy::cluster::vault::is_local)
    {
        true => Err(invalid(
            "must not be a loopback, link-local or zero address",
        )),
        false => Ok(()),
    }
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
        let url = |given| url(&cluster(given)).map(|it| it.to_string()).ok();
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
            assemble(settings(&cluster)?, url(&cluster)?, &secret)
        };
        let whole = store(&[("access_key_id", "a\n"), ("secret_access_key", "b")]).unwrap();
        assert_eq!(whole.access_key_id, "a");
        assert_eq!(whole.region.unwrap(), "north");
        assert_eq!(whole.endpoint.unwrap(), "https://s3.example");
        let half = store(&[("access_key_id", "a")]).unwrap_err();
        assert!(half.message.contains("secret_access_key"), "{half:?}");
    }
}
