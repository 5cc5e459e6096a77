//! Which DH-HMAC-CHAP secrets a volume asks for, and handing them to its workers.
//!
//! Every worker can read every Volume and no Secret. So a worker puts a public key into a Volume
//! that is attached to it, and finds the secrets in the status, encrypted to that key.

use std::time::Duration;

use davit_api::{Authentication, Dhchap, DhchapSecret, HostNqn, Secrets, crypto};
use davit_resources::{SealedSecrets, StoragePool, StoragePoolSpec, VolumeSpec, VolumeStatus};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kube::runtime::watcher::Config;
use ring::hmac;
use uuid::Uuid;

use super::volume::Pass;
use super::wish::Wish;
use crate::agents::Agent;
use crate::runtime::cache::Cache;
use crate::runtime::error::Error;
use crate::runtime::secrets;
use crate::state::Context;

/// The Secret from which those of all attached volumes are derived.
const ROOT_SECRET: &str = "davit-attachment-key";
const ROOT_ENTRY: &str = "key-v1";
const RETRY: Duration = Duration::from_secs(5);

#[derive(Debug, Default)]
pub enum ClientSecrets {
    #[default]
    None,
    Known(Secrets),
    /// The Secret of this name is missing or damaged. Legs keep what they have.
    Missing(String),
}

#[derive(Debug, PartialEq)]
enum Source {
    Pool,
    Derived(Uuid),
}

impl ClientSecrets {
    pub fn fingerprint(&self) -> Option<String> {
        match self {
            Self::Known(secrets) => Some(secrets.fingerprint()),
            _ => None,
        }
    }

    pub fn required(&self) -> Result<Option<Secrets>, Error> {
        match self {
            Self::None => Ok(None),
            Self::Known(secrets) => Ok(Some(secrets.clone())),
            Self::Missing(name) => Err(Error::DamagedSecret(name.clone())),
        }
    }
}

/// An agent of release 0.1.0 refuses `false`, and clears the secrets when they are left out.
pub fn no_secrets(agent: &Agent) -> Option<Dhchap> {
    (!agent.is_old()).then_some(Dhchap::OFF)
}

pub async fn watch_secrets(context: &Context) -> Cache<Secret> {
    Cache::watch(home(context), Config::default().fields("type=Opaque")).await
}

/// A root key that is deleted is replaced, and with it the secrets of all attached volumes.
pub async fn keep_root_key(context: &Context, cache: &Cache<Secret>) {
    let (api, mut changes) = (home(context), cache.changes());
    let entries = || {
        let key = crypto::random().map_err(|_| Error::NoRandomness)?;
        let text = DhchapSecret::from_key(key).expose().to_owned();
        Ok(vec![(ROOT_ENTRY, text)])
    };
    loop {
        if cache.get(&context.options.namespace, ROOT_SECRET).is_none()
            && let Err(error) = secrets::get_or_create(&api, ROOT_SECRET, entries).await
        {
            tracing::warn!("cannot make the Secret {ROOT_SECRET}: {error}");
        }
        let _ = tokio::time::timeout(RETRY, changes.next()).await;
    }
}

fn home(context: &Context) -> Api<Secret> {
    Api::namespaced(context.client.clone(), &context.options.namespace)
}

impl Pass<'_> {
    pub fn client_secrets(&self, pool: &StoragePool, hosts: &[HostNqn]) -> ClientSecrets {
        let read = |name: &str| (self.shared.secrets).get(&self.context.options.namespace, name);
        let (name, found) = match source(&self.volume.spec, &pool.spec, &self.status, hosts) {
            None => return ClientSecrets::None,
            Some(Source::Pool) => {
                let name = crate::state::pool_secret::name(
                    pool.status
                        .as_ref()
                        .and_then(|it| it.uuid.as_deref())
                        .unwrap_or_default(),
                );
                let found = read(&name).and_then(|it| crate::state::pool_secret::read(&it));
                (name, found)
            }
            Some(Source::Derived(id)) => {
                let (root, volume) = (read(ROOT_SECRET), self.status.uuid.unwrap_or_default());
                let key = root.as_ref().and_then(|it| secrets::text(it, ROOT_ENTRY));
                (ROOT_SECRET.to_owned(), key.map(|it| derive(it, volume, id)))
            }
        };
        found.map_or(ClientSecrets::Missing(name), ClientSecrets::Known)
    }

    /// Only a worker that the volume admits gets an answer.
    pub fn answer_secret_requests(&mut self) {
        let Ok(Wish { hosts, secrets, .. }) = self.pool().map(|it| self.wish(&it)) else {
            return;
        };
        let (spec, status) = (&self.volume.spec, &mut self.status);
        let mut earlier = std::mem::take(&mut status.sealed_secrets);
        let fingerprint = secrets.fingerprint();
        if status.secret_fingerprint != fingerprint {
            earlier.clear();
        }
        status.secret_fingerprint = fingerprint;
        let ClientSecrets::Known(secrets) = secrets else {
            return;
        };
        let is_admitted = |nqn: &&String| hosts.iter().any(|it| it.as_str() == nqn.trim());
        let answers = spec.secret_requests.iter().filter_map(|(worker, request)| {
            spec.attachments.get(worker).filter(is_admitted)?;
            let public_key = request.public_key.clone()?;
            let sealed = match earlier.remove(worker) {
                Some(same) if same.public_key == public_key => same.sealed,
                _ => crypto::encrypt_to(&public_key, &serde_json::to_vec(&secrets).ok()?).ok()?,
            };
            Some((worker.clone(), SealedSecrets { public_key, sealed }))
        });
        status.sealed_secrets = answers.collect();
    }
}

/// A kernel cannot begin to authenticate on a connection that it has, so a host that was admitted
/// without a secret is not asked for one unless someone has asked for just that.
fn source(
    spec: &VolumeSpec,
    pool: &StoragePoolSpec,
    status: &VolumeStatus,
    hosts: &[HostNqn],
) -> Option<Source> {
    let is_admitted = |host: &HostNqn| status.allowed_hosts.iter().any(|it| it == host.as_str());
    let present = (status.authentication).filter(|_| hosts.iter().any(is_admitted));
    let is_attached = !spec.attachments.is_empty();
    let none_can = spec.allowed_hosts.is_empty()
        && (spec.attachments.keys()).all(|it| spec.cannot_authenticate(it));
    match spec.secret_id.filter(|_| is_attached) {
        _ if hosts.is_empty() => None,
        Some(id) => (pool.dhchap || !none_can).then_some(Source::Derived(id)),
        None if pool.dhchap => {
            // A planned switch brings connections over from the other copy.
            let is_plain = present.map_or(is_attached && spec.standby == Some(true), |it| {
                it == Authentication::None
            });
            (!is_plain || !pool.allowed_nodes.is_empty()).then_some(Source::Pool)
        }
        // An object that was made again without its `secretId` does not open the volume.
        None => (is_attached && !none_can && present == Some(Authentication::Mutual))
            .then_some(Source::Derived(Uuid::nil())),
    }
}

/// The volume's UUID counts too, since anyone can copy an `id` into a Volume of their own.
fn derive(root: &str, volume: Uuid, id: Uuid) -> Secrets {
    let root = hmac::Key::new(hmac::HMAC_SHA256, root.as_bytes());
    let secret = |role: &str| {
        let tag = hmac::sign(&root, format!("{role} {volume} {id}").as_bytes());
        let mut key = [0; 32];
        key.copy_from_slice(tag.as_ref());
        DhchapSecret::from_key(key).expose().to_owned()
    };
    Secrets {
        host: secret("host"),
        controller: Some(secret("controller")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const A: &str = "nqn.2026-01.com.example:a";
    const ID: Uuid = Uuid::max();

    /// The volume is to admit `A`, and admits it now with `present`.
    fn decide(mut spec: Value, mut pool: Value, present: Option<&str>) -> Option<Source> {
        (spec["pool"], spec["size"], pool["clusterName"]) = (json!("p"), json!(1), json!("c"));
        let admitted = Vec::from_iter(present.map(|_| A));
        let status = json!({"authentication": present.unwrap_or("none"), "allowedHosts": admitted});
        source(
            &from_value(spec).unwrap(),
            &from_value(pool).unwrap(),
            &from_value(status).unwrap(),
            &[A.parse().unwrap()],
        )
    }

    #[test]
    fn only_all_of_its_workers_together_can_do_without_and_not_in_a_pool_with_dhchap() {
        let spec = |unable: &[&str]| {
            let says = |it: &&str| (it.to_string(), json!({"cannotAuthenticate": true}));
            let requests = Value::from_iter(unable.iter().map(says));
            json!({"secretId": ID, "attachments": {"a": A, "b": A}, "secretRequests": requests})
        };
        let own = Some(Source::Derived(ID));
        assert_eq!(decide(spec(&[]), json!({}), None), own);
        assert_eq!(decide(spec(&["b", "c"]), json!({}), None), own);
        assert_eq!(decide(spec(&["a", "b"]), json!({}), Some("mutual")), None);
        assert_eq!(
            decide(spec(&["a", "b"]), json!({"dhchap": true}), None),
            own
        );
    }

    #[test]
    fn a_host_keeps_the_kind_of_authentication_that_it_was_admitted_with() {
        let (attached, open) = (json!({"attachments": {"a": A}}), json!({"dhchap": true}));
        let closed = json!({"dhchap": true, "allowedNodes": ["a"]});
        for spec in [&attached, &json!({"allowedHosts": [A]})] {
            let decide = |pool: &Value, present| decide(spec.clone(), pool.clone(), present);
            assert_eq!(decide(&json!({}), None), None);
            assert_eq!(decide(&open, None), Some(Source::Pool));
            assert_eq!(decide(&open, Some("mutual")), Some(Source::Pool));
            assert_eq!(decide(&open, Some("none")), None);
            assert_eq!(decide(&closed, Some("none")), Some(Source::Pool));
        }
        assert!(decide(attached, json!({}), Some("mutual")).is_some());
        let replicated = json!({"attachments": {"a": A}, "counterpart": "other/v"});
        assert_eq!(decide(replicated, open, None), Some(Source::Pool));
    }

    #[test]
    fn each_volume_and_each_attachment_has_its_own_secrets() {
        let (nil, first) = (Uuid::nil(), derive("root", ID, ID));
        assert_eq!(derive("root", ID, ID), first);
        assert_ne!(first.controller.as_ref(), Some(&first.host));
        for other in [("other", ID, ID), ("root", nil, ID), ("root", ID, nil)] {
            assert_ne!(derive(other.0, other.1, other.2).host, first.host);
        }
    }
}
