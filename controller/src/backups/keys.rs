//! The key that lets any agent restore a cluster's encrypted backups. Each agent's own keys stay on
//! its host, and are lost with it.

use davit_api::backup::WrappingKey;
use davit_resources::StorageCluster;
use hex::FromHex;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use ring::rand::{SystemRandom, generate};

use super::halt::{Halt, held};
use super::store;
use crate::cluster::{self, vault};
use crate::context::Context;
use crate::error::Error;
use crate::secrets;

const ENTRY: &str = "key";

/// By the UUID, so that it can be copied beside a cluster that has one of its own.
fn secret_name(cluster_uuid: &str) -> String {
    format!("davit-backup-key-{cluster_uuid}")
}

/// `None` with Vault, which all agents share. Nothing deletes the Secret.
pub async fn for_backup(
    context: &Context,
    cluster: &StorageCluster,
) -> Result<Option<WrappingKey>, Halt> {
    if vault::access(context, cluster).is_some() {
        return Ok(None);
    }
    let fresh = || {
        let key = generate(&SystemRandom::new()).map_err(|_| Error::NoRandomness)?;
        Ok(vec![(ENTRY, write(&WrappingKey(key.expose())))])
    };
    let name = secret_name(cluster::uuid(cluster).unwrap_or_default());
    let secret = secrets::get_or_create(&store::secrets(context, cluster), &name, fresh).await?;
    of(&secret).map(Some)
}

/// That of the cluster with the UUID `maker`, if it lies beside `cluster`.
pub async fn for_restore(
    context: &Context,
    cluster: &StorageCluster,
    maker: uuid::Uuid,
) -> Result<Option<WrappingKey>, Halt> {
    let (api, name) = (
        store::secrets(context, cluster),
        secret_name(&maker.to_string()),
    );
    api.get_opt(&name).await?.as_ref().map(of).transpose()
}

fn of(secret: &Secret) -> Result<WrappingKey, Halt> {
    secrets::text(secret, ENTRY).and_then(read).ok_or_else(|| {
        let name = secret.name_any();
        let message = format!("`{ENTRY}` of the Secret {name} must be 64 hexadecimal digits");
        held("BackupKeyDamaged", message)
    })
}

fn write(key: &WrappingKey) -> String {
    hex::encode(key.0)
}

fn read(text: &str) -> Option<WrappingKey> {
    FromHex::from_hex(text.trim()).ok().map(WrappingKey)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_key_is_read() {
        let key = WrappingKey(std::array::from_fn(|index| {
            u8::try_from(index * 8).unwrap()
        }));
        let text = write(&key);
        assert!(text.starts_with("000810"), "{text}");
        assert_eq!(read(&format!("{}\n", text.to_uppercase())), Some(key));
        for damaged in [&text[2..], &text.replace('f', "é"), ""] {
            assert_eq!(read(damaged), None);
        }
    }
}
