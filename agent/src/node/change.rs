//! Applying a plan: the node ends with the new config working, or with the old one restored.

use davit_api::{DriveStatus, HookPoint};
use davit_host::drive::{DriveError, Origin};
use davit_sidecar_protocol::Command;
use davit_state_files as files;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::{NodeError, NodeGuard, Result, StopMode, drives};
use crate::plan::node::FormatStep;
use crate::sidecar::SidecarError;
use crate::state::RECORD_FILE;
use crate::state::record::{Change, DriveRecord, Goal, NodeConfig};
use crate::{hugepages, step};

impl NodeGuard {
    /// Stores the intent to move to `config`, which [`Self::apply_change`] then carries out.
    pub fn begin_change(&self, config: NodeConfig, mut change: Change) -> Result<()> {
        {
            let state = self.state();
            let before = &state.record.config;
            let dropped = added(before, Some(&config)).into_iter().map(|it| it.id);
            let is_empty = |id: &Uuid| state.has_loaded(*id) && state.count_on(*id) == 0;
            change.emptied = dropped.filter(is_empty).collect();
            let drives = config.drives.iter().map(|drive| drive.id);
            change.served = drives.filter(|id| state.has_loaded(*id)).collect();
            let returns = |on| before.drive(on).is_none() && config.drive(on).is_some();
            let lost = state.contents().filter(|(_, on)| returns(*on));
            change.lost = lost.map(|(uuid, _)| uuid).collect();
        }
        Ok(self.update_record(|record| {
            record.config = config;
            record.change = Some(change);
        })?)
    }

    pub async fn apply_change(&self, formats: Vec<FormatStep>) -> Result<()> {
        step::done("intend");
        let config = self.config();
        // Pages come first, since they can be given back and erased data cannot.
        let prepared = match hugepages::reserve(config.launch.node, &config.host) {
            Ok(()) => block_in_place(|| drives::format(&config, formats)),
            Err(error) => Err(SidecarError::from(error).into()),
        };
        if let Err(error) = prepared {
            return Err(self.undo(error).await);
        }
        self.commit_or_undo().await
    }

    /// Finishes a change that could be neither committed nor undone. Nothing may build on one,
    /// since undoing it later would take that along.
    pub async fn finish_pending_change(&self) -> Result<()> {
        let record = self.state().record.clone();
        if record.change.is_none() {
            return Ok(());
        }
        // Finishing it may restart the sidecar, which is in vain while nothing can be stored.
        let outcome = match files::write(&self.folder.join(RECORD_FILE), &record) {
            Ok(()) => self.commit_or_undo().await,
            Err(error) => Err(error.into()),
        };
        let state = self.state();
        match outcome {
            Err(cause) if state.record.change.is_some() || state.removed => {
                Err(NodeError::PendingChange(self.name.clone(), cause.into()))
            }
            _ => Ok(()),
        }
    }

    /// Commits the stored change if it works, and undoes it if not. It never formats: after a
    /// restart of the agent, a path may lead to another disk than the one that was observed.
    pub(super) async fn commit_or_undo(&self) -> Result<()> {
        let record = self.state().record.clone();
        let Some(change) = record.change else {
            return Ok(());
        };
        if change.committed {
            return self.commit(&record.config, &change);
        }
        let previous = change.previous.as_ref();
        if previous.is_some_and(|before| !record.config.continues(before))
            && let Err(error) = self.stop_sidecar(StopMode::Graceful).await
        {
            return Err(self.undo(error.into()).await);
        }
        let added = added(&record.config, previous);
        if let Err(error) = self.verify(&added, &change.served, record.goal).await {
            return Err(self.undo(error).await);
        }
        step::done("prove");
        self.commit(&record.config, &change)?;
        // The watchdog's time limit may have changed.
        self.check_now.notify_one();
        if previous.is_none() {
            self.hooks_after(HookPoint::PostProvision).await;
        }
        Ok(())
    }

    fn commit(&self, config: &NodeConfig, change: &Change) -> Result<()> {
        let previous = change.previous.as_ref();
        let dropped = previous.map_or_else(Vec::new, |before| added(before, Some(config)));
        if !dropped.is_empty() {
            // An undo could not bring back the labels that go below.
            self.update_record(|record| {
                record.change.iter_mut().for_each(|it| it.committed = true)
            })?;
            step::done("commit");
        }
        if let Err(error) = block_in_place(|| drives::release_to_kernel(&dropped, &config.drives)) {
            tracing::warn!(node = %self.name, %error, "a dropped drive is not back with the kernel");
        }
        for drive in dropped.iter().filter(|it| change.emptied.contains(&it.id)) {
            // Without its label, any node can have it.
            self.unformat(drive, Origin::UnusedSpace);
        }
        Ok(self.update_record(|record| record.change = None)?)
    }

    /// The new drives must load, and so must those that were `served` before.
    async fn verify(&self, added: &[DriveRecord], served: &[Uuid], goal: Goal) -> Result<()> {
        for drive in added {
            block_in_place(|| drives::finish(drive))?;
        }
        if goal != Goal::Run {
            return Ok(());
        }
        self.bring_up().await?;
        let state = self.state();
        let drives = state.record.config.drives.iter();
        let mut views = drives
            .filter(|drive| added.contains(drive) || served.contains(&drive.id))
            .map(|drive| (&drive.locator, state.drive_view(drive)));
        match views.find(|(_, drive)| drive.status != DriveStatus::Online) {
            None => Ok(()),
            Some((locator, drive)) => {
                let reason = drive.reason.unwrap_or_else(|| "it is gone".to_owned());
                Err(NodeError::DriveNotLoaded(locator.clone(), reason))
            }
        }
    }

    /// Returns `cause`, and with it whatever went wrong in undoing.
    async fn undo(&self, cause: NodeError) -> NodeError {
        match self.restore_previous().await {
            Ok(()) => cause,
            Err(undo) => NodeError::UndoFailed(cause.into(), undo.into()),
        }
    }

    async fn restore_previous(&self) -> Result<()> {
        let record = self.state().record.clone();
        let Some(change) = record.change else {
            return Ok(());
        };
        if change.committed {
            tracing::warn!(node = %self.name, "the drives may have a new format, so the change stays");
            return self.commit(&record.config, &change);
        }
        let mut made = change.formatted.iter();
        if made.any(|entry| self.state().count_on(entry.drive) > 0) {
            tracing::warn!(node = %self.name, "a new drive has volumes, so the change stays");
            return self.commit(&record.config, &change);
        }
        let previous = change.previous;
        let added = added(&record.config, previous.as_ref());
        let keeps_sidecar = (previous.as_ref()).is_some_and(|it| record.config.continues(it));
        if !keeps_sidecar {
            self.stop_sidecar(StopMode::Graceful).await?;
        } else if let Some(sidecar) = self.running_sidecar().await? {
            for drive in &added {
                // A drive that stays open keeps its lock, and its label could not be removed.
                let _ = sidecar.send(&Command::CloseDrive { id: drive.id }).await;
            }
        }
        let remaining = previous.as_ref().map_or(&[][..], |config| &config.drives);
        block_in_place(|| drives::release_to_kernel(&added, remaining))?;
        for entry in change.formatted {
            if let Some(drive) = record.config.drive(entry.drive) {
                self.unformat(drive, entry.origin);
            }
        }
        let Some(previous) = previous else {
            self.release_hugepages(None)?;
            return Ok(self.delete_record()?);
        };
        self.forget_volumes_on(&added, &change.lost)?;
        self.update_record(|record| {
            record.config = previous;
            record.change = None;
        })?;
        if record.goal == Goal::Run {
            self.bring_up().await?;
        }
        Ok(())
    }

    fn forget_volumes_on(&self, drives: &[DriveRecord], except: &[Uuid]) -> Result<()> {
        let contents: Vec<_> = self.state().contents().collect();
        for (uuid, on) in contents {
            if drives.iter().any(|drive| drive.id == on) && !except.contains(&uuid) {
                self.remove_entry(uuid)?;
            }
        }
        Ok(())
    }

    fn unformat(&self, drive: &DriveRecord, origin: Origin) {
        if self.state().count_on(drive.id) > 0 {
            tracing::warn!(node = %self.name, drive = %drive.locator, "the drive has volumes, so its label stays");
            return;
        }
        match block_in_place(|| drives::unformat(drive, origin)) {
            Ok(()) | Err(DriveError::Missing | DriveError::Replaced) => {}
            Err(error) => {
                tracing::warn!(node = %self.name, drive = %drive.locator, %error, "the drive's label stays")
            }
        }
    }
}

fn added(config: &NodeConfig, previous: Option<&NodeConfig>) -> Vec<DriveRecord> {
    let is_new =
        |drive: &&DriveRecord| previous.is_none_or(|config| config.drive(drive.id).is_none());
    config.drives.iter().filter(is_new).cloned().collect()
}
