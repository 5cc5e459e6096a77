//! Commands for the secrets of DH-HMAC-CHAP and of mirrors.

use davit_sidecar_protocol::{self as sidecar, CommandError, SecretsKey, SecretsState};
use davit_types::{Secrets, crypto};
use futures_util::future::join_all;
use uuid::Uuid;

use super::mirrors;
use crate::node::{CommandResult, Node, Volume, failed, not_stored};

impl Node {
    pub(super) async fn add_secrets_keys(&self, keys: Vec<SecretsKey>) -> CommandResult<()> {
        let states = |it: &Volume| {
            let dhchap = self.keyring.open_dhchap(&it.record.access).is_some();
            (dhchap, self.keyring.open_mirror(&it.record))
        };
        let is_waiting = |it: &Volume| self.keyring.state(&it.record) != SecretsState::Wrapped;
        let waiting = (self.volumes).pick(|_, it| is_waiting(it).then(|| (states(it), it.clone())));
        self.keyring.add(keys);
        let mut opened = Vec::new();
        for (before, volume) in &waiting {
            let (dhchap, secret) = states(volume);
            if let Some((mirror, secret)) = volume.mirror().zip(secret)
                && before.1.is_none()
            {
                mirror.set_secret(secret);
            }
            if *before != (dhchap, secret) {
                opened.push(self.republish(volume.record.uuid));
            }
        }
        let published = join_all(opened).await.into_iter();
        (published.collect::<Result<(), _>>()).map_err(failed("export the volume"))
    }

    pub(super) async fn wrap_secrets(&self, uuid: Uuid) -> CommandResult<()> {
        let _lock = self.locks.lock(uuid).await;
        let Volume {
            mut record, drive, ..
        } = self.volume(uuid)?;
        self.require_not_evacuating(&drive)?;
        self.keyring.wrap_plain_dhchap(&mut record.access)?;
        if let Some(mirror) = &mut record.mirror {
            self.keyring.wrap_if_plain(&mut mirror.secret)?;
        }
        self.update_record(uuid, |stored| *stored = record).await?;
        drive.erase_old_records().await.map_err(not_stored(&drive))
    }

    pub(super) fn compare_secrets(&self, uuid: Uuid, given: Secrets) -> CommandResult<()> {
        let stored = self.keyring.open_dhchap(&self.volume(uuid)?.record.access);
        match stored == Some([Some(given.host), given.controller]) {
            true => Ok(()),
            false => Err(CommandError::Differs),
        }
    }

    pub(super) async fn ensure_mirror_secret(&self, uuid: Uuid) -> CommandResult<[u8; 32]> {
        let _lock = self.locks.lock(uuid).await;
        if let Some(mirror) = self.volume(uuid)?.record.mirror {
            return (self.keyring.open(&mirror.secret)).ok_or(CommandError::SecretUnreadable);
        }
        let secret = crypto::random().map_err(|error| CommandError::Failed(error.to_string()))?;
        let mirror = mirrors::new_mirror_record(self.keyring.wrap(&secret)?, 0);
        self.update_record(uuid, |record| record.mirror = Some(mirror))
            .await?;
        Ok(secret)
    }

    pub(super) async fn put_mirror_secret(
        &self,
        uuid: Uuid,
        secret: [u8; 32],
    ) -> CommandResult<sidecar::Volume> {
        let _lock = self.locks.lock(uuid).await;
        let mut mirror =
            (self.volume(uuid)?.record.mirror).ok_or_else(mirrors::no_mirror_secret)?;
        let has_changed = self.keyring.open(&mirror.secret) != Some(secret);
        mirror.secret = self.keyring.replace(Some(&mirror.secret), &secret)?;
        let volume = self.update_record(uuid, |record| record.mirror = Some(mirror));
        let volume = volume.await?;
        if let Some(running) = volume.mirror().filter(|_| has_changed) {
            running.set_secret(secret);
        }
        Ok(volume.describe(&self.keyring))
    }
}
