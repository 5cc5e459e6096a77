//! What a sidecar needs that is not on its drives: keys and shared limits. Handing them over takes
//! no turn, so a slow Vault holds up no other work.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_api::services::Limits;
use davit_api::sidecar::{self, Order, Status};
use futures_util::future::join_all;
use tokio::time::timeout;

use super::Node;
use crate::keys::KeyError;
use crate::sidecar::{Sidecar, SidecarError};

/// How long the other volumes wait for the keys of some.
const START_KEY_LIMIT: Duration = Duration::from_millis(250);

/// A node's part of the host's pools and thresholds.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Rations {
    pub pools: BTreeMap<String, Limits>,
    pub fill_percent: Option<u8>,
}

impl Node {
    /// Unlocks what can be unlocked at once. The rest is served as locked.
    pub(super) async fn unlock_loaded(&self, sidecar: &Sidecar, loaded: &Status) {
        let locked = loaded.volumes.iter().filter(|volume| volume.locked);
        join_all(locked.map(|volume| self.hand_key(sidecar, volume, START_KEY_LIMIT))).await;
    }

    pub fn locked_volumes(&self) -> Vec<sidecar::Volume> {
        let state = self.state();
        let is_waiting = |volume: &&sidecar::Volume| {
            volume.locked && state.serving.is_some() && state.has_loaded(volume.wish.drive)
        };
        state.catalog.values().filter(is_waiting).cloned().collect()
    }

    /// The supervisor learns of the outcome from the sidecar.
    pub async fn retry_key(&self, volume: &sidecar::Volume) -> Result<(), KeyError> {
        match self.live_sidecar() {
            Some(sidecar) => self.hand_key(&sidecar, volume, Duration::MAX).await,
            None => Ok(()),
        }
    }

    async fn hand_key(
        &self,
        sidecar: &Sidecar,
        volume: &sidecar::Volume,
        limit: Duration,
    ) -> Result<(), KeyError> {
        let wrapped = volume
            .wish
            .services
            .wrapped_key
            .as_deref()
            .unwrap_or_default();
        let key = timeout(limit, self.keys.open(wrapped))
            .await
            .map_err(|_| KeyError::Late)??;
        let volume = volume.wish.uuid;
        if let Err(error) = sidecar.order(&Order::Unlock { volume, key }).await {
            tracing::warn!(node = %self.name, %volume, %error, "the sidecar did not take a key");
        }
        Ok(())
    }

    pub fn live_sidecar(&self) -> Option<Arc<Sidecar>> {
        self.state()
            .sidecar
            .clone()
            .filter(|sidecar| sidecar.pid().is_some())
    }
}

impl Rations {
    pub async fn hand_to(&self, sidecar: &Sidecar) -> Result<(), SidecarError> {
        sidecar
            .order(&Order::LimitPools(self.pools.clone()))
            .await?;
        sidecar
            .order(&Order::LimitFill {
                percent: self.fill_percent,
            })
            .await
            .map(drop)
    }
}
