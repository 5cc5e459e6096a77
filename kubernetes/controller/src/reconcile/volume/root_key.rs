//! The Secret from which the DH-HMAC-CHAP secrets of all attached volumes are derived.

use std::time::Duration;

use davit_api::{DhchapSecret, Secrets};
use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use ring::hmac;
use uuid::Uuid;

use crate::runtime::{Cache, secrets};
use crate::state::{Context, pool_secret};

pub const SECRET: &str = "davit-attachment-key";
const ENTRY: &str = "key-v1";
const RETRY: Duration = Duration::from_secs(5);

/// A root key that is deleted is replaced, and with it the secrets of all attached volumes.
pub async fn keep(context: &Context, cache: &Cache<Secret>) {
    let namespace = &context.options.namespace;
    let api = Api::namespaced(context.client.clone(), namespace);
    let mut changes = cache.changes();
    let entries = || Ok(vec![(ENTRY, pool_secret::new_key()?)]);
    loop {
        if cache.get(namespace, SECRET).is_none()
            && let Err(error) = secrets::get_or_create(&api, SECRET, entries).await
        {
            tracing::warn!("cannot make the Secret {SECRET}: {error}");
        }
        let _ = tokio::time::timeout(RETRY, changes.next()).await;
    }
}

pub fn derive_from(root: &Secret, volume: Uuid, id: Uuid) -> Option<Secrets> {
    Some(derive(secrets::text(root, ENTRY)?, volume, id))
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
    use super::*;

    const ID: Uuid = Uuid::max();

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
