//! Applying a plan: the node ends with the new config working, or with the old one restored.

use davit_api::sidecar::Order;
use davit_api::{Code, DriveStatus, Problem};
use davit_host::drive::{DriveError, Origin};
use tokio::task::block_in_place;

use super::record::{Change, Config, DriveRecord, Goal};
use super::{Turn, drives, pages};
use crate::plan::Formatting;
use crate::sidecar::SidecarError;
use crate::step;

impl Turn {
    /// Stores the intent to move to `config`, which [`Self::apply`] then carries out.
    pub fn intend(&self, config: Config, change: Change) -> Result<(), Problem> {
        Ok(self.amend(|record| {
            record.config = config;
            record.change = Some(change);
        })?)
    }

    pub async fn apply(&self, formattings: Vec<Formatting>) -> Result<(), Problem> {
        step::done("intend");
        let config = self.state().record.config.clone();
        // Pages come first, since they can be given back and erased data cannot.
        let reserved = pages::reserve(&config).map_err(|error| SidecarError::from(error).into());
        if let Err(problem) = reserved.and_then(|()| block_in_place(|| drives::format(formattings)))
        {
            return Err(self.undo(problem).await);
        }
        self.settle_change().await
    }

    /// Commits the stored change if it works, and undoes it if not. It never formats: after a
    /// restart of the agent, a path may lead to another disk than the one that was surveyed.
    pub(super) async fn settle_change(&self) -> Result<(), Problem> {
        let record = self.state().record.clone();
        let Some(change) = record.change else {
            return Ok(());
        };
        let previous = change.previous.as_ref();
        let dropped = previous.map_or_else(Vec::new, |before| added(before, Some(&record.config)));
        let emptied: Vec<_> = {
            let state = self.state();
            let is_empty = |drive: &&DriveRecord| {
                state.has_loaded(drive.id) && state.drive_view(drive).volumes == 0
            };
            dropped.iter().filter(is_empty).collect()
        };
        if previous.is_some_and(|before| !record.config.continues(before))
            && let Err(error) = self.stop_sidecar().await
        {
            return Err(self.undo(error.into()).await);
        }
        if let Err(problem) = self
            .prove(&added(&record.config, previous), record.goal)
            .await
        {
            return Err(self.undo(problem).await);
        }
        step::done("prove");
        if let Err(error) = block_in_place(|| drives::give_back(&dropped, &record.config.drives)) {
            tracing::warn!(node = %self.name, %error, "a dropped drive is not back with the kernel");
        }
        self.amend(|record| record.change = None)?;
        for drive in emptied {
            // Without its label, any node can have it.
            self.unformat(drive, Origin::UnusedSpace);
        }
        Ok(())
    }

    async fn prove(&self, added: &[DriveRecord], goal: Goal) -> Result<(), Problem> {
        for drive in added {
            block_in_place(|| drives::finish(drive))?;
        }
        if goal != Goal::Run {
            return Ok(());
        }
        self.bring_up().await?;
        let state = self.state();
        let mut views = added
            .iter()
            .map(|drive| (&drive.place, state.drive_view(drive)));
        match views.find(|(_, drive)| drive.status != DriveStatus::Online) {
            None => Ok(()),
            Some((place, drive)) => Err(Code::DriveUnusable.because(format!(
                "{place} cannot be loaded: {}; mend it or leave it out",
                drive.reason.as_deref().unwrap_or("it is gone"),
            ))),
        }
    }

    /// Returns `cause`, and with it whatever went wrong in undoing.
    async fn undo(&self, mut cause: Problem) -> Problem {
        if let Err(also) = self.restore().await {
            cause.detail = format!("{cause}\nundoing the change failed too: {also}");
        }
        cause
    }

    async fn restore(&self) -> Result<(), Problem> {
        let record = self.state().record.clone();
        let Some(Change {
            previous,
            formatted,
        }) = record.change
        else {
            return Ok(());
        };
        let added = added(&record.config, previous.as_ref());
        if previous
            .as_ref()
            .is_none_or(|config| !record.config.continues(config))
        {
            self.stop_sidecar().await?;
        } else if let Some(sidecar) = self.running_sidecar().await? {
            for drive in &added {
                // A drive that stays open keeps its lock, which stops the erasure below.
                let _ = sidecar.order(&Order::CloseDrive { id: drive.id }).await;
            }
        }
        let remaining = previous.as_ref().map_or(&[][..], |config| &config.drives);
        block_in_place(|| drives::give_back(&added, remaining))?;
        for entry in formatted {
            if let Some(drive) = record.config.drive(entry.drive) {
                self.unformat(drive, entry.origin);
            }
        }
        let Some(previous) = previous else {
            self.release_pages(None)?;
            return Ok(self.forget()?);
        };
        self.strike_volumes_of(&added)?;
        self.amend(|record| {
            record.config = previous;
            record.change = None;
        })?;
        if record.goal == Goal::Run {
            self.bring_up().await?;
        }
        Ok(())
    }

    fn strike_volumes_of(&self, drives: &[DriveRecord]) -> Result<(), Problem> {
        let catalog = self.state().catalog.clone();
        for wish in catalog.values().map(|volume| &volume.wish) {
            if drives.iter().any(|drive| drive.id == wish.drive) {
                self.strike(wish.uuid)?;
            }
        }
        Ok(())
    }

    fn unformat(&self, drive: &DriveRecord, origin: Origin) {
        match block_in_place(|| drives::unformat(drive, origin)) {
            Ok(()) | Err(DriveError::Missing | DriveError::Replaced) => {}
            Err(error) => {
                tracing::warn!(node = %self.name, drive = %drive.place, %error, "its label stays")
            }
        }
    }
}

fn added(config: &Config, previous: Option<&Config>) -> Vec<DriveRecord> {
    let is_new =
        |drive: &&DriveRecord| previous.is_none_or(|config| config.drive(drive.id).is_none());
    config.drives.iter().filter(is_new).cloned().collect()
}
