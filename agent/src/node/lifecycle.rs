//! Starting, stopping and removing a node. Every step is safe to repeat.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use davit_api::Problem;
use davit_api::sidecar::{DriveLocation, DriveSource, Order, PROTOCOL_VERSION, Status};
use davit_host::drive::DriveError;
use tokio::task::block_in_place;

use super::record::{Config, Goal, Place};
use super::{Turn, drives, pages};
use crate::plan::drive_reason;
use crate::sidecar::{Sidecar, SidecarError, log};
use crate::step;

impl Turn {
    /// Finishes whatever an earlier agent left undone.
    pub async fn resume(self) {
        if let Err(error) = self.finish_stored_work().await {
            tracing::error!(node = %self.name, %error, "cannot finish interrupted work");
        }
        self.mend().await;
    }

    async fn finish_stored_work(&self) -> Result<(), Problem> {
        let record = self.state().record.clone();
        for discard in &record.discards {
            self.strike(discard.volume)?;
        }
        self.settle_change().await?;
        match record.goal {
            Goal::Run => Ok(()),
            Goal::Stop => Ok(self.stop_sidecar().await?),
            Goal::Remove { wipe } => self.remove(wipe).await,
        }
    }

    pub async fn shut_down(&self) -> Result<(), Problem> {
        self.amend(|record| record.goal = Goal::Stop)?;
        Ok(self.stop_sidecar().await?)
    }

    pub async fn restart(&self) -> Result<(), Problem> {
        self.amend(|record| record.goal = Goal::Run)?;
        self.stop_sidecar().await?;
        Ok(self.bring_up().await?)
    }

    pub async fn remove(&self, wipe: bool) -> Result<(), Problem> {
        self.amend(|record| record.goal = Goal::Remove { wipe })?;
        step::done("condemn");
        if let Err(problem) = self.give_all_back(wipe).await {
            // The user can then try again, or choose another policy.
            self.amend(|record| record.goal = Goal::Stop)?;
            return Err(problem);
        }
        Ok(self.forget()?)
    }

    async fn give_all_back(&self, wipe: bool) -> Result<(), Problem> {
        self.stop_sidecar().await?;
        step::done("stop");
        let drives = self.state().record.config.drives.clone();
        block_in_place(|| drives::give_back(&drives, &[]))?;
        self.release_pages(None)?;
        step::done("release");
        if !wipe {
            return Ok(());
        }
        let failures = drives.iter().filter_map(|drive| {
            match block_in_place(|| drives::wipe(drive)) {
                // Erased already, or gone: what is there now is not ours to erase.
                Ok(())
                | Err(DriveError::Missing | DriveError::Replaced | DriveError::Foreign(_)) => None,
                Err(error) => Some(drive_reason(&drive.place, &error)),
            }
        });
        Problem::unless_empty(failures.collect())?;
        step::done("wipe");
        Ok(())
    }

    pub(super) fn release_pages(&self, kept: Option<&Path>) -> Result<(), SidecarError> {
        let node = self.state().record.config.launch.node;
        Ok(block_in_place(|| pages::release(node, kept))?)
    }

    /// Takes on the config that was planned for this boot.
    pub fn replan(&self, config: Config) -> Result<(), Problem> {
        Ok(self.amend(|record| record.config = config)?)
    }

    /// Makes a sidecar serve the config, whether one is running or not.
    pub(super) async fn bring_up(&self) -> Result<(), SidecarError> {
        self.state().serving = None;
        let outcome = self.load_and_serve().await.map_err(|error| match error {
            SidecarError::Connection(_) => SidecarError::HungUp(log::last_words(&self.folder)),
            error => error,
        });
        let mut state = self.state();
        state.failure = outcome.as_ref().err().map(ToString::to_string);
        match &outcome {
            Ok(()) => tracing::info!(node = %self.name, "online"),
            Err(error) => {
                tracing::error!(node = %self.name, %error, "cannot start");
                state.backoff.after_failed_start();
            }
        }
        self.changed.notify_one();
        outcome
    }

    async fn load_and_serve(&self) -> Result<(), SidecarError> {
        let sidecar = self.ensure_sidecar().await?;
        let loaded = self.open_drives(&sidecar).await?;
        let config = self.state().record.config.clone();
        for drive in loaded
            .drives
            .iter()
            .filter(|drive| config.drive(drive.id).is_none())
        {
            sidecar.order(&Order::CloseDrive { id: drive.id }).await?;
        }
        self.absorb(sidecar.status_after(&Order::Serve).await?);
        self.clear_discards();
        Ok(())
    }

    async fn ensure_sidecar(&self) -> Result<Arc<Sidecar>, SidecarError> {
        let config = self.state().record.config.clone();
        if let Some(sidecar) = self.running_sidecar().await? {
            let hello = sidecar.hello().await?;
            if hello.protocol == PROTOCOL_VERSION && config.can_run_in(&hello.launch) {
                pages::reserve(&config)?;
                return Ok(sidecar);
            }
            self.stop_sidecar().await?;
        }
        self.state().drives.clear();
        self.release_pages(config.launch.hugepage_mount.as_deref())?;
        pages::reserve(&config)?;
        let sidecar = Arc::new(Sidecar::start(&self.folder, &config.launch).await?);
        step::done("launch");
        self.state().sidecar = Some(sidecar.clone());
        Ok(sidecar)
    }

    pub(super) async fn running_sidecar(&self) -> Result<Option<Arc<Sidecar>>, SidecarError> {
        let known = self
            .state()
            .sidecar
            .clone()
            .filter(|sidecar| sidecar.pid().is_some());
        let sidecar = match known {
            None => Sidecar::find(&self.folder).await?.map(Arc::new),
            known => known,
        };
        self.state().sidecar.clone_from(&sidecar);
        Ok(sidecar)
    }

    pub(super) async fn stop_sidecar(&self) -> Result<(), SidecarError> {
        self.state().serving = None;
        if let Some(sidecar) = self.running_sidecar().await? {
            sidecar.stop().await?;
        }
        let mut state = self.state();
        state.sidecar = None;
        state.drives.clear();
        Ok(())
    }

    /// Offers the sidecar each drive that it lacks and that is still ours.
    pub(super) async fn open_drives(&self, sidecar: &Sidecar) -> Result<Status, SidecarError> {
        let record = self.state().record.clone();
        let (mut sources, mut absent) = (Vec::new(), HashMap::new());
        for drive in &record.config.drives {
            if self.state().has_loaded(drive.id) {
                continue;
            }
            match block_in_place(|| drives::offer(self.name.as_str(), &record.config, drive)) {
                Ok(location) => {
                    self.note_location(&drive.place, &location);
                    sources.push(DriveSource {
                        id: drive.id,
                        location,
                    });
                }
                Err(absence) => drop(absent.insert(drive.id, absence)),
            }
        }
        self.state().absent = absent;
        let discard = record
            .discards
            .iter()
            .map(|discard| discard.volume)
            .collect();
        sidecar
            .status_after(&Order::OpenDrives {
                drives: sources,
                discard,
            })
            .await
    }

    fn note_location(&self, place: &Place, location: &DriveLocation) {
        let DriveLocation::Pcie { address, .. } = *location else {
            return;
        };
        let noted = self.amend(|record| {
            let host = &mut record.config.host;
            let held = host.drives.iter_mut().chain(&mut host.missing);
            for planned in held.filter(|planned| Place::of(planned) == *place) {
                planned.address = address;
            }
        });
        if let Err(error) = noted {
            tracing::warn!(node = %self.name, %error, "cannot store a drive's new address");
        }
    }

    /// Forgets the discards whose drives have been loaded without them.
    pub(super) fn clear_discards(&self) {
        let pending = {
            let state = self.state();
            let discards = state.record.discards.iter().copied();
            discards
                .filter(|discard| !state.has_loaded(discard.drive))
                .collect()
        };
        if let Err(error) = self.amend(|record| record.discards = pending) {
            tracing::warn!(node = %self.name, %error, "cannot forget discarded volumes");
        }
    }
}
