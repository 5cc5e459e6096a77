//! Starting, stopping and removing a node. Every step is safe to repeat.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use davit_api::{HookPoint, Problem};
use davit_host::drive::DriveError;
use davit_sidecar_protocol::{Command, CommandError, DriveLocation, DriveSource, Response, Status};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::backoff::Backoff;
use super::record::{Config, Goal, Place};
use super::supervise::DYING_TIME;
use super::{Manner, Turn, drives, pages};
use crate::plan::drive_reason;
use crate::sidecar::{Sidecar, SidecarError};
use crate::{listen, step};

/// How long the sidecar may take to see that a client has just left.
const HANG_UP_TIME: Duration = Duration::from_secs(1);

impl Turn {
    /// Finishes whatever an earlier agent left undone.
    pub async fn resume(self) {
        if let Err(error) = self.finish_stored_work().await {
            tracing::error!(node = %self.name, %error, "cannot finish interrupted work");
        }
        self.mend().await;
    }

    async fn finish_stored_work(&self) -> Result<(), Problem> {
        if self.is_damaged() {
            return Ok(());
        }
        let record = self.state().record.clone();
        for discard in &record.discards {
            // Its UUID may have been given again, on another drive.
            let held = (discard.volume, discard.drive);
            if self.state().holdings().any(|it| it == held) {
                self.strike(discard.volume)?;
            }
        }
        self.settle_change().await?;
        match record.goal {
            Goal::Run => Ok(()),
            Goal::Stop => Ok(self.stop_sidecar(Manner::Graceful).await?),
            Goal::Remove { wipe } => self.remove(wipe).await,
        }
    }

    pub async fn shut_down(&self, manner: Manner) -> Result<(), Problem> {
        self.ask_to_stop(manner).await?;
        self.amend(|record| record.goal = Goal::Stop)?;
        Ok(self.stop_sidecar(manner).await?)
    }

    pub async fn restart(&self, manner: Manner) -> Result<(), Problem> {
        self.ask_to_stop(manner).await?;
        self.amend(|record| record.goal = Goal::Run)?;
        self.stop_sidecar(manner).await?;
        self.state().backoff = Backoff::default();
        Ok(self.bring_up().await?)
    }

    pub fn set_suspended(&self, suspended: bool) -> Result<(), Problem> {
        Ok(self.amend(|record| record.suspended = suspended)?)
    }

    pub async fn thaw(&self) -> Result<(), Problem> {
        self.amend(|record| record.frozen = false)?;
        self.mend().await;
        Ok(())
    }

    pub fn comment(&self, text: Option<String>) -> Result<(), Problem> {
        Ok(self.amend(|record| record.comment = text)?)
    }

    /// The UUID and the name of each volume that has a client.
    pub async fn volumes_in_use(&self) -> Result<Vec<(Uuid, String)>, Problem> {
        self.catch_up().await;
        let Some(sidecar) = self.live_sidecar() else {
            return Ok(Vec::new());
        };
        let mut volumes: Vec<_> = (self.state().catalog.iter())
            .map(|(uuid, volume)| (*uuid, volume.desired.name.clone()))
            .collect();
        let deadline = Instant::now() + HANG_UP_TIME;
        loop {
            let mut in_use = Vec::new();
            for (volume, name) in volumes {
                match sidecar.order(&Command::CountClients { volume }).await {
                    Ok(Response::Clients(it)) if it.connected > 0 => in_use.push((volume, name)),
                    Ok(_) | Err(SidecarError::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            if in_use.is_empty() || Instant::now() > deadline {
                return Ok(in_use);
            }
            sleep(HANG_UP_TIME / 20).await;
            volumes = in_use;
        }
    }

    /// Lets the hooks object to [`Self::remove`].
    pub async fn ask_to_remove(&self) -> Result<(), Problem> {
        self.hooks_before(HookPoint::PreUnprovision).await?;
        Ok(self.ask_to_stop(Manner::Graceful).await?)
    }

    pub async fn remove(&self, wipe: bool) -> Result<(), Problem> {
        self.ensure_not_serving_unrecorded().await?;
        if !self.is_damaged() {
            self.amend(|record| record.goal = Goal::Remove { wipe })?;
        }
        step::done("condemn");
        if let Err(problem) = self.give_all_back(wipe).await {
            // The user can then try again, or choose another policy.
            self.amend(|record| record.goal = Goal::Stop)?;
            return Err(problem);
        }
        self.forget()?;
        self.hooks_after(HookPoint::PostUnprovision).await;
        Ok(())
    }

    async fn give_all_back(&self, wipe: bool) -> Result<(), Problem> {
        self.stop_sidecar(Manner::Graceful).await?;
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
        self.note(|record| record.config = config.clone());
        Ok(())
    }

    /// Makes a sidecar serve the config, whether one is running or not.
    pub(super) async fn bring_up(&self) -> Result<(), SidecarError> {
        self.state().serving = None;
        let Err(error) = self.load_and_serve().await else {
            tracing::info!(node = %self.name, "online");
            let sidecar = {
                let mut state = self.state();
                (state.failure, state.silent) = (None, None);
                state.backoff.after_start();
                state.sidecar.clone()
            };
            self.changed.notify_one();
            if sidecar.is_some_and(|sidecar| sidecar.note_serving() && sidecar.is_our_child()) {
                self.hooks_after(HookPoint::PostStart).await;
            }
            return Ok(());
        };
        let error = self.diagnose(error).await;
        tracing::error!(node = %self.name, %error, "cannot start");
        self.state().failure = Some(error.to_string());
        self.changed.notify_one();
        Err(error)
    }

    /// Tells a start that failed by the sidecar's death from one that something else hindered.
    async fn diagnose(&self, error: SidecarError) -> SidecarError {
        let sidecar = self.state().sidecar.clone();
        match (&error, sidecar) {
            (SidecarError::Connection(_), Some(sidecar)) => {
                let _ = timeout(DYING_TIME, sidecar.ended()).await;
            }
            (SidecarError::Silent(_), Some(sidecar)) => self.suspect(&sidecar),
            _ => {}
        }
        if let Some(death) = self.note_death().await {
            return death.into();
        }
        self.state().backoff.after_hindrance();
        error
    }

    async fn load_and_serve(&self) -> Result<(), SidecarError> {
        let sidecar = self.ensure_sidecar().await?;
        let loaded = self.open_drives(&sidecar).await?;
        self.unlock_loaded(&sidecar, &loaded).await;
        let config = self.state().record.config.clone();
        for drive in loaded
            .drives
            .iter()
            .filter(|drive| config.drive(drive.id).is_none())
        {
            sidecar.order(&Command::CloseDrive { id: drive.id }).await?;
        }
        let served = sidecar.status_after(&Command::Serve).await;
        if let Err(SidecarError::Refused(CommandError::CannotListen(_))) = &served
            && let Some(problem) = listen::probe_node(config.launch.addresses())
        {
            return Err(SidecarError::Listen(problem));
        }
        self.absorb(served?);
        self.clear_discards();
        Ok(())
    }

    /// Offers the sidecar each drive that it lacks and that is still ours.
    pub(super) async fn open_drives(&self, sidecar: &Sidecar) -> Result<Status, SidecarError> {
        let record = self.state().record.clone();
        let (mut sources, mut absent) = (Vec::new(), HashMap::new());
        for (drive, offer) in self.offer_drives(&record).await {
            match offer {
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
        let open = async |drives, discard| {
            (sidecar.status_after(&Command::OpenDrives { drives, discard })).await
        };
        // An order's discards hold for all its drives, and another may have a new leg of that UUID.
        let (alone, together): (Vec<_>, Vec<_>) =
            (sources.into_iter()).partition(|it| !record.discards_on(it.id).is_empty());
        let mut status = open(together, Vec::new()).await?;
        for source in alone {
            let discard = record.discards_on(source.id);
            status = open(vec![source], discard).await?;
        }
        Ok(status)
    }

    fn note_location(&self, place: &Place, location: &DriveLocation) {
        let DriveLocation::Pcie { address, .. } = *location else {
            return;
        };
        self.note(|record| {
            let host = &mut record.config.host;
            let held = host.drives.iter_mut().chain(&mut host.missing);
            for planned in held.filter(|planned| Place::of(planned) == *place) {
                planned.address = address;
            }
        });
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
