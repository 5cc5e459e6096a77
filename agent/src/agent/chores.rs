//! Work that no caller asks for. Each chore sleeps until something changes, unless it has a reason.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use davit_api::{Level, wire_name};
use futures_util::future::join_all;
use tokio::sync::watch::Receiver;
use tokio::time::sleep;

use super::Agent;
use crate::changes;

/// Lets a burst of changes be read as one.
const PAUSE: Duration = Duration::from_millis(20);
const KEY_RETRY: Duration = Duration::from_secs(1);
/// Writes announce nothing, so the fill has to be looked at.
const FILL_POLL: Duration = Duration::from_secs(2);

impl Agent {
    pub fn start_chores(self: &Arc<Self>) {
        tokio::spawn(self.clone().keep_rationed());
        tokio::spawn(self.clone().keep_unlocked());
        tokio::spawn(self.clone().watch_levels());
        tokio::spawn(self.clone().drop_scratch_volumes());
        let agent = self.clone();
        tokio::spawn(async move { agent.keys.keep_vault(changes::announce).await });
        self.resume_evacuations();
    }

    async fn keep_rationed(self: Arc<Self>) {
        let mut changes = changes::listen();
        loop {
            self.hand_out_rations().await;
            next(&mut changes).await;
        }
    }

    async fn keep_unlocked(self: Arc<Self>) {
        let (mut changes, mut logged) = (changes::listen(), HashMap::new());
        loop {
            let mut nodes = self.nodes();
            nodes.retain(|node| node.awaits_keys());
            if nodes.is_empty() {
                logged.clear();
                next(&mut changes).await;
                continue;
            }
            let failures = join_all(nodes.iter().map(|node| node.retry_keys())).await;
            for (volume, error) in failures.into_iter().flatten() {
                if logged.insert(volume.uuid, error.clone()).as_ref() != Some(&error) {
                    tracing::warn!(volume = volume.name, error, "a volume is locked");
                }
            }
            sleep(KEY_RETRY).await;
        }
    }

    async fn watch_levels(self: Arc<Self>) {
        let (mut changes, mut logged) = (changes::listen(), [Level::Normal; 2]);
        loop {
            if self.policy().thresholds == Default::default() {
                next(&mut changes).await;
                continue;
            }
            let now = self.get_thresholds().await;
            let levels = [now.capacity_level, now.provisioned_capacity_level];
            if std::mem::replace(&mut logged, levels) != levels {
                let [used, provisioned] = levels.map(wire_name);
                tracing::warn!(used, provisioned, "space has crossed a threshold");
            }
            sleep(FILL_POLL).await;
        }
    }
}

async fn next(changes: &mut Receiver<()>) {
    // The sender lasts as long as the process.
    let _ = changes.changed().await;
    sleep(PAUSE).await;
    changes.mark_unchanged();
}
