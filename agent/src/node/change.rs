//! Applying a plan: the node ends with the new config working, or with the old one restored.

use davit_api::{Code, DriveStatus, HookPoint, Problem};
use davit_host::drive::{DriveError, Origin};
use davit_sidecar_protocol::Command;
use tokio::task::block_in_place;
use uuid::Uuid;

use super::record::{Change, Config, DriveRecord, Goal};
use super::{Manner, RECORD_FILE, Turn, drives, pages};
use crate::plan::Formatting;
use crate::sidecar::SidecarError;
use crate::{step, store};

impl Turn {
    /// Stores the intent to move to `config`, which [`Self::apply`] then carries out.
    pub fn intend(&self, config: Config, mut change: Change) -> Result<(), Problem> {
        {
            let state = self.state();
            let before = &state.record.config;
            let dropped = added(before, Some(&config)).into_iter().map(|it| it.id);
            let is_empty = |id: &Uuid| state.has_loaded(*id) && state.held_on(*id) == 0;
            change.emptied = dropped.filter(is_empty).collect();
            let returns = |on| before.drive(on).is_none() && config.drive(on).is_some();
            let lost = state.holdings().filter(|(_, on)| returns(*on));
            change.lost = lost.map(|(uuid, _)| uuid).collect();
        }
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
        if let Err(problem) =
            reserved.and_then(|()| block_in_place(|| drives::format(&config, formattings)))
        {
            return Err(self.undo(problem).await);
        }
        self.settle_change().await
    }

    /// Settles a change that could be neither committed nor undone. Nothing may build on one,
    /// since undoing it later would take that along.
    pub async fn ensure_settled(&self) -> Result<(), Problem> {
        let record = self.state().record.clone();
        if record.change.is_none() {
            return Ok(());
        }
        // Settling may restart the sidecar, which is in vain while nothing can be stored.
        let outcome = match store::write(&self.folder.join(RECORD_FILE), &record) {
            Ok(()) => self.settle_change().await,
            Err(error) => Err(error.into()),
        };
        let state = self.state();
        match outcome {
            Err(cause) if state.record.change.is_some() || state.removed => {
                Err(Code::Busy.because(format!(
                    "an earlier change of node {} could not be finished: {cause}; try again once that is mended",
                    self.name
                )))
            }
            _ => Ok(()),
        }
    }

    /// Commits the stored change if it works, and undoes it if not. It never formats: after a
    /// restart of the agent, a path may lead to another disk than the one that was surveyed.
    pub(super) async fn settle_change(&self) -> Result<(), Problem> {
        let record = self.state().record.clone();
        let Some(change) = record.change else {
            return Ok(());
        };
        if change.proved {
            return self.commit(&record.config, &change);
        }
        let previous = change.previous.as_ref();
        let served = record.config.drives.iter().map(|drive| drive.id);
        let served: Vec<_> = served.filter(|id| self.state().has_loaded(*id)).collect();
        if previous.is_some_and(|before| !record.config.continues(before))
            && let Err(error) = self.stop_sidecar(Manner::Graceful).await
        {
            return Err(self.undo(error.into()).await);
        }
        if let Err(problem) = self
            .prove(&added(&record.config, previous), &served, record.goal)
            .await
        {
            return Err(self.undo(problem).await);
        }
        step::done("prove");
        self.commit(&record.config, &change)?;
        // Its time limit may have changed.
        self.suspicion.notify_one();
        if previous.is_none() {
            self.hooks_after(HookPoint::PostProvision).await;
        }
        Ok(())
    }

    fn commit(&self, config: &Config, change: &Change) -> Result<(), Problem> {
        let previous = change.previous.as_ref();
        let dropped = previous.map_or_else(Vec::new, |before| added(before, Some(config)));
        if !dropped.is_empty() {
            // An undo could not bring back the labels that go below.
            self.amend(|record| record.change.iter_mut().for_each(|it| it.proved = true))?;
            step::done("commit");
        }
        if let Err(error) = block_in_place(|| drives::give_back(&dropped, &config.drives)) {
            tracing::warn!(node = %self.name, %error, "a dropped drive is not back with the kernel");
        }
        for drive in dropped.iter().filter(|it| change.emptied.contains(&it.id)) {
            // Without its label, any node can have it.
            self.unformat(drive, Origin::UnusedSpace);
        }
        Ok(self.amend(|record| record.change = None)?)
    }

    /// The new drives must load, and so must those that were `served` before.
    async fn prove(
        &self,
        added: &[DriveRecord],
        served: &[Uuid],
        goal: Goal,
    ) -> Result<(), Problem> {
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
        let Some(change) = record.change else {
            return Ok(());
        };
        let mut made = change.formatted.iter();
        if made.any(|entry| self.state().held_on(entry.drive) > 0) {
            tracing::warn!(node = %self.name, "a new drive has volumes, so the change stays");
            return self.commit(&record.config, &change);
        }
        let Change {
            previous,
            formatted,
            lost,
            ..
        } = change;
        let added = added(&record.config, previous.as_ref());
        if previous
            .as_ref()
            .is_none_or(|config| !record.config.continues(config))
        {
            self.stop_sidecar(Manner::Graceful).await?;
        } else if let Some(sidecar) = self.running_sidecar().await? {
            for drive in &added {
                // A drive that stays open keeps its lock, which stops the erasure below.
                let _ = sidecar.order(&Command::CloseDrive { id: drive.id }).await;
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
        self.strike_volumes_of(&added, &lost)?;
        self.amend(|record| {
            record.config = previous;
            record.change = None;
        })?;
        if record.goal == Goal::Run {
            self.bring_up().await?;
        }
        Ok(())
    }

    fn strike_volumes_of(&self, drives: &[DriveRecord], except: &[Uuid]) -> Result<(), Problem> {
        let holdings: Vec<_> = self.state().holdings().collect();
        for (uuid, on) in holdings {
            if drives.iter().any(|drive| drive.id == on) && !except.contains(&uuid) {
                self.strike(uuid)?;
            }
        }
        Ok(())
    }

    fn unformat(&self, drive: &DriveRecord, origin: Origin) {
        if self.state().held_on(drive.id) > 0 {
            tracing::warn!(node = %self.name, drive = %drive.place, "it has volumes, so its label stays");
            return;
        }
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
