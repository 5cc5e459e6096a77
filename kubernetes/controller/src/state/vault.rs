//! The Vault that wraps a cluster's keys.

use std::net::IpAddr;
use std::time::Duration;

use davit_api::keys::VaultAccess;
use davit_policy::cluster::vault::is_local;
use davit_policy::{Cause, Reason};
use davit_resources::StorageCluster;
use hyper::Uri;
use tokio::net::lookup_host;
use tokio::time::timeout;
use uuid::Uuid;

use crate::names::{self, VAULT_SECRET};
use crate::runtime::secrets;
use crate::state::Context;

const LOOKUP_LIMIT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error("Vault's `baseURL` must be https://HOST:PORT")]
    Form,
    #[error("Vault's host {0} does not resolve")]
    Unresolved(String),
    #[error("Vault must not be at {0}, a loopback, link-local or zero address")]
    Local(IpAddr),
}

/// `None` if the cluster has no Vault.
pub fn access(context: &Context, cluster: &StorageCluster) -> Option<Result<VaultAccess, Cause>> {
    let settings = cluster.spec.hashicorp_vault_settings.as_ref()?;
    let base_url = settings.base_url.clone().filter(|url| !url.is_empty())?;
    let secret = context.vault_secrets.beside(cluster, VAULT_SECRET);
    let entry = |key| Some(secrets::text(secret.as_deref()?, key)?.to_owned());
    Some(match entry("token").zip(entry("ca.crt")) {
        Some((token, ca)) => Ok(VaultAccess {
            base_url,
            token,
            ca,
        }),
        None => Err(Reason::VaultSecretMissing.because(format!(
            "make the Secret {VAULT_SECRET} beside the cluster, with `token` and `ca.crt`"
        ))),
    })
}

pub fn digest(access: &VaultAccess) -> Uuid {
    names::derive(&[&access.base_url, &access.token, &access.ca])
}

/// Whether the worker's agent wraps keys as the cluster asks. `None` until that is known.
pub fn on_worker(
    context: &Context,
    cluster: &StorageCluster,
    worker: &str,
) -> Option<Result<(), Cause>> {
    let wanted = match access(context, cluster) {
        None => return Some(Ok(())),
        Some(Err(cause)) => return Some(Err(cause)),
        Some(Ok(access)) => digest(&access),
    };
    let agent = context.agents.get(worker)?;
    let report = agent.report();
    let (_, given) = (report.vault.clone()).filter(|(digest, _)| *digest == wanted)?;
    // What a lost agent said last may have been repaired since.
    let failure = report.vault_error.clone().filter(|_| report.connected);
    let outcome = given.and(failure.map_or(Ok(()), Err));
    Some(outcome.map_err(|cause| Reason::VaultUnusable.because(format!("{worker}: {cause}"))))
}

pub async fn check_address(url: &str) -> Result<(), AddressError> {
    let url: Uri = url.parse().map_err(|_| AddressError::Form)?;
    let host = url.host().filter(|_| url.scheme_str() == Some("https"));
    let host = host.ok_or(AddressError::Form)?;
    let found = resolve(host).await;
    let found = found.ok_or_else(|| AddressError::Unresolved(host.to_owned()))?;
    let local = found.into_iter().find(|ip| is_local(*ip));
    local.map_or(Ok(()), |ip| Err(AddressError::Local(ip)))
}

pub async fn resolve(host: &str) -> Option<Vec<IpAddr>> {
    let found = timeout(LOOKUP_LIMIT, lookup_host((host, 0))).await;
    Some(found.ok()?.ok()?.map(|it| it.ip()).collect())
}
