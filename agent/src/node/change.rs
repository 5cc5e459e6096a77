//! Applying a plan: the node ends with the new config working, or with the old one restored.

use std::path::Path;

use davit_api::sidecar::Order;
use davit_api::{Code, DriveStatus, Problem};
use davit_host::drive::{self, DriveError, Origin};
use tokio::task::block_in_place;

use super::Turn;
use super::record::{Change, Config, DriveRecord, Goal};
use crate::plan::{Formatting, drive_reason};

impl Turn {
    /// Stores the intent to move to `config`, which [`Self::apply`] then carries out.
    pub fn intend(&self, config: Config, change: Change) -> Result<(), Problem> {
        Ok(self.amend(|record| {
            record.config = config;
            record.change = Some(change);
        })?)
    }

    pub async fn apply(&self, formattings: Vec<Formatting>) -> Result<(), Problem> {
        let format = |Formatting { path, blank, label }| {
            block_in_place(|| blank.format(&label)).map_err(|error| drive_problem(&path, &error))
        };
        if let Err(problem) = formattings.into_iter().try_for_each(format) {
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
        let emptied: Vec<_> = {
            let state = self.state();
            let before = previous.into_iter().flat_map(|config| &config.drives);
            let dropped = before.filter(|drive| record.config.drive(drive.id).is_none());
            dropped
                .filter(|drive| state.has_loaded(drive.id) && state.drive_view(drive).volumes == 0)
                .collect()
        };
        if let Err(problem) = self
            .prove(&added(&record.config, previous), record.goal)
            .await
        {
            return Err(self.undo(problem).await);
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
            block_in_place(|| drive::finish(&drive.path, drive.kind, drive.id))
                .map_err(|error| drive_problem(&drive.path, &error))?;
        }
        if goal != Goal::Run {
            return Ok(());
        }
        self.bring_up().await?;
        let state = self.state();
        let mut views = added.iter().map(|drive| state.drive_view(drive));
        match views.find(|drive| drive.status != DriveStatus::Online) {
            None => Ok(()),
            Some(drive) => Err(Code::DriveUnusable.because(format!(
                "{} cannot be loaded: {}; mend it or leave it out",
                drive.path.display(),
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
            .is_none_or(|config| config.launch != record.config.launch)
        {
            self.stop_sidecar().await?;
        } else if let Some(sidecar) = self.running_sidecar().await? {
            for drive in &added {
                // A drive that stays open keeps its lock, which stops the erasure below.
                let _ = sidecar.order(&Order::CloseDrive { id: drive.id }).await;
            }
        }
        for entry in formatted {
            if let Some(drive) = record.config.drive(entry.drive) {
                self.unformat(drive, entry.origin);
            }
        }
        let Some(previous) = previous else {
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
        match block_in_place(|| drive::unformat(&drive.path, drive.kind, drive.id, origin)) {
            Ok(()) | Err(DriveError::Missing | DriveError::Replaced) => {}
            Err(error) => {
                tracing::warn!(node = %self.name, drive = %drive.path.display(), %error, "its label stays")
            }
        }
    }
}

fn added(config: &Config, previous: Option<&Config>) -> Vec<DriveRecord> {
    let is_new =
        |drive: &&DriveRecord| previous.is_none_or(|config| config.drive(drive.id).is_none());
    config.drives.iter().filter(is_new).cloned().collect()
}

fn drive_problem(path: &Path, error: &DriveError) -> Problem {
    let reason = drive_reason(path, error);
    reason.code.because(reason.detail)
}
