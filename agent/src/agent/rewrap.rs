//! Calls on the keys that wrap volume keys. No data is touched.

use std::sync::Arc;

use davit_api::keys::{
    Imported, KeyExport, KeyPurpose, KeyStatus, KeyVersion, Rewrapped, VaultAccess,
};
use davit_api::{Code, Problem, Violation, VolumeStatus};
use uuid::Uuid;

use super::Agent;
use crate::changes;
use crate::node::{Node, State};
use crate::tasks::TaskHandle;

impl Agent {
    pub async fn use_vault(&self, access: VaultAccess) -> Result<KeyVersion, Problem> {
        let version = self.keys.use_vault(access).await?;
        changes::announce();
        Ok(version)
    }

    pub fn key_status(&self) -> KeyStatus {
        self.keys
            .status(self.wrappings().iter().map(String::as_str))
    }

    pub fn export_keys(&self, only: Option<KeyPurpose>) -> Result<KeyExport, Problem> {
        self.check_key_folder()?;
        Ok(self.keys.export(only)?)
    }

    pub fn mark_keys_exported(&self, ids: &[Uuid]) -> Result<KeyStatus, Problem> {
        self.keys.mark_exported(ids)?;
        Ok(self.key_status())
    }

    /// Volumes that were waiting for these keys are unlocked by the time that it answers.
    pub async fn import_keys(&self, export: KeyExport) -> Result<Imported, Problem> {
        let imported = self.keys.import(&export)?;
        for node in self.nodes() {
            node.retry_keys().await;
        }
        Node::catch_up(self.nodes()).await;
        Ok(imported)
    }

    pub async fn rotate_keys(&self, task: TaskHandle) -> Result<KeyVersion, Problem> {
        task.begin()?;
        Ok(self.keys.rotate().await?)
    }

    /// Does all that it can, and succeeds only if no older wrapping is left in use.
    pub async fn rewrap_keys(&self, task: TaskHandle) -> Result<Rewrapped, Problem> {
        let _wrapping = self.wrapping.write().await;
        self.ready().await?;
        task.begin()?;
        let (mut done, mut reasons) = (Vec::new(), Vec::new());
        // A snapshot that is taken meanwhile may inherit the older wrapping.
        while let pending = self.wrapped_but(&done)
            && !pending.is_empty()
        {
            for (node, uuid) in pending {
                done.push(uuid);
                if let Err(Problem { code, detail, .. }) = self.rewrap(&node, uuid).await {
                    reasons.push(Violation {
                        code,
                        detail: format!("{uuid} keeps its wrapping: {detail}"),
                    });
                }
            }
        }
        Problem::unless_empty(reasons)?;
        Ok(Rewrapped {
            rewrapped: done.len(),
        })
    }

    pub(super) fn check_key_folder(&self) -> Result<(), Problem> {
        let wrappings = self.wrappings();
        Ok((self.keys).check_folder(wrappings.iter().map(String::as_str))?)
    }

    fn wrappings(&self) -> Vec<String> {
        let held = self.wrapped_but(&[]).into_iter();
        let wrapped = held.filter_map(|(node, uuid)| wrapping(&node.state(), uuid));
        wrapped.map(|(wrapped, _)| wrapped).collect()
    }

    fn wrapped_but(&self, done: &[Uuid]) -> Vec<(Arc<Node>, Uuid)> {
        let mut found = Vec::new();
        for node in self.nodes() {
            let state = node.state();
            let is_due = |uuid: &Uuid| wrapping(&state, *uuid).is_some() && !done.contains(uuid);
            let due = state.holdings().map(|(uuid, _)| uuid).filter(is_due);
            found.extend(due.map(|uuid| (node.clone(), uuid)));
        }
        found
    }

    async fn rewrap(&self, node: &Arc<Node>, uuid: Uuid) -> Result<(), Problem> {
        let Some((old, drive)) = wrapping(&node.state(), uuid) else {
            return Ok(());
        };
        if node.state().status_on(drive) != VolumeStatus::Online {
            return Err(Code::VolumeLost.because(format!("drive {drive} is not online")));
        }
        let new = self.keys.wrap(&self.keys.open(&old).await?).await?;
        let turn = node.turn().await?;
        turn.mend().await;
        let wish = turn
            .state()
            .catalog
            .get(&uuid)
            .map(|volume| volume.desired.clone());
        if let Some(mut wish) = wish {
            wish.services.wrapped_key = Some(new);
            turn.put_volume(wish).await?;
        } else if turn.state().snapshots.contains_key(&uuid) {
            turn.rewrap_snapshot(uuid, new).await?;
        }
        Ok(())
    }
}

/// The wrapped key of a volume or snapshot, and its drive.
fn wrapping(state: &State, uuid: Uuid) -> Option<(String, Uuid)> {
    match state.catalog.get(&uuid) {
        Some(volume) => Some((
            volume.desired.services.wrapped_key.clone()?,
            volume.desired.drive,
        )),
        None => state
            .snapshots
            .get(&uuid)
            .and_then(|it| Some((it.wrapped_key.clone()?, it.drive))),
    }
}
