//! Giving a sidecar the keys to its volumes and their secrets. It takes no lock on the node, so a
//! slow Vault holds up no other work.

use std::time::Duration;

use davit_keys::{KeyError, WrappingKey};
use davit_sidecar_protocol as sidecar;
use davit_sidecar_protocol::{
    Command, CommandError, DesiredVolume, SecretsKey, SecretsState, Status,
};
use futures_util::future::join_all;
use tokio::time::timeout;
use uuid::Uuid;

use super::Node;
use crate::sidecar::{Sidecar, SidecarError};

/// How long the other volumes wait for the keys of some.
const START_KEY_TIMEOUT: Duration = Duration::from_millis(250);

impl Node {
    /// Unlocks what can be unlocked at once. The rest is served as locked.
    pub(super) async fn unlock_loaded(&self, sidecar: &Sidecar, loaded: &Status) {
        self.send_secrets_keys(sidecar).await;
        let unlock = |volume| self.send_volume_key(sidecar, volume, START_KEY_TIMEOUT);
        join_all(loaded.volumes.iter().map(unlock)).await;
    }

    pub fn awaits_keys(&self) -> bool {
        !self.awaiting_keys().is_empty()
    }

    fn awaiting_keys(&self) -> Vec<sidecar::Volume> {
        let state = self.state();
        let is_waiting = |volume: &&sidecar::Volume| {
            (volume.locked || volume.secrets_state != SecretsState::Wrapped)
                && state.serving.is_some()
                && state.has_loaded(volume.desired.drive)
        };
        state.volumes.values().filter(is_waiting).cloned().collect()
    }

    /// Gives the volumes that still lack a key, with the cause. The supervisor learns of the others
    /// from the sidecar.
    pub async fn retry_keys(&self) -> Vec<(DesiredVolume, String)> {
        let (Some(sidecar), volumes) = (self.live_sidecar(), self.awaiting_keys()) else {
            return Vec::new();
        };
        let is_plain = |it: &sidecar::Volume| it.secrets_state == SecretsState::Plain;
        match volumes.iter().any(is_plain) {
            true => self.ensure_secrets_key().await,
            false => self.send_secrets_keys(&sidecar).await,
        }
        let retry = async |volume: sidecar::Volume| {
            let unlocked = self.send_volume_key(&sidecar, &volume, Duration::MAX).await;
            let secrets: Result<(), SidecarError> = match volume.secrets_state {
                SecretsState::Wrapped => Ok(()),
                SecretsState::Unreadable => Err(CommandError::SecretUnreadable.into()),
                SecretsState::Plain => self.wrap_secrets(&sidecar, volume.desired.uuid).await,
            };
            let outcome = unlocked.map_err(|error| error.to_string());
            let outcome = outcome.and(secrets.map_err(|error| error.with_advice()));
            outcome.err().map(|error| (volume.desired, error))
        };
        let failures = join_all(volumes.into_iter().map(retry)).await;
        failures.into_iter().flatten().collect()
    }

    async fn wrap_secrets(&self, sidecar: &Sidecar, volume: Uuid) -> Result<(), SidecarError> {
        // An upgrade may yet be undone, and the older sidecar could not read them.
        let record = self.state().record.clone();
        if record.change.is_some() || record.frozen {
            return Ok(());
        }
        (sidecar.send(&Command::WrapSecrets { volume }).await).map(drop)
    }

    /// Without one, the sidecar refuses the command that needs it.
    pub async fn ensure_secrets_key(&self) {
        if let Err(error) = self.keys.ensure_secrets_key() {
            tracing::warn!(%error, "cannot make a key for secrets");
        }
        if let Some(sidecar) = self.live_sidecar() {
            self.send_secrets_keys(&sidecar).await;
        }
    }

    /// A volume that needed them shows as locked, which is logged.
    async fn send_secrets_keys(&self, sidecar: &Sidecar) {
        let keys = self.keys.secrets_keys().into_iter();
        let keys =
            Vec::from_iter(keys.map(|WrappingKey { id, secret, .. }| SecretsKey { id, secret }));
        if !keys.is_empty() {
            let _refused = sidecar.send(&Command::AddSecretsKeys(keys)).await;
        }
    }

    async fn send_volume_key(
        &self,
        sidecar: &Sidecar,
        volume: &sidecar::Volume,
        limit: Duration,
    ) -> Result<(), KeyError> {
        let wrapped = volume.desired.settings.wrapped_key.as_deref();
        let Some(wrapped) = wrapped.filter(|_| volume.locked) else {
            return Ok(());
        };
        let key = timeout(limit, self.keys.unwrap_key(wrapped))
            .await
            .map_err(|_| KeyError::Timeout)??;
        let volume = volume.desired.uuid;
        if let Err(error) = sidecar.send(&Command::Unlock { volume, key }).await {
            tracing::warn!(node = %self.name, %volume, %error, "the sidecar did not take a key");
        }
        Ok(())
    }
}
