//! Starting, stopping and removing a node. Every step is safe to repeat.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use davit_api::HookPoint;
use davit_host::drive::DriveError;
use davit_sidecar_protocol::{Command, CommandError, DriveLocation, DriveSource, Response, Status};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::backoff::Backoff;
use super::supervise::EXIT_TIMEOUT;
use super::{NodeError, NodeGuard, Result, StopMode, drives};
use crate::plan::Violations;
use crate::sidecar::{Sidecar, SidecarError};
use crate::state::record::{Goal, Locator, NodeConfig};
use crate::{hugepages, listen, step};

/// How long the sidecar may take to see that a client has just left.
const DISCONNECT_DELAY: Duration = Duration::from_secs(1);

impl NodeGuard {
    /// Finishes whatever an earlier agent left undone.
    pub async fn recover(self) {
        if let Err(error) = self.finish_stored_work().await {
            tracing::error!(node = %self.name, %error, "cannot finish interrupted work");
        }
        self.ensure_running().await;
    }

    async fn finish_stored_work(&self) -> Result<()> {
        if self.is_damaged() {
            return Ok(());
        }
        let record = self.state().record.clone();
        for pending in &record.pending_deletes {
            // Its UUID may have been given again, on another drive.
            let held = (pending.volume, pending.drive);
            if self.state().contents().any(|it| it == held) {
                self.remove_entry(pending.volume)?;
            }
        }
        self.commit_or_undo().await?;
        match record.goal {
            Goal::Run => Ok(()),
            Goal::Stop => Ok(self.stop_sidecar(StopMode::Graceful).await?),
            Goal::Remove { wipe } => self.remove(wipe).await,
        }
    }

    pub async fn shut_down(&self, mode: StopMode) -> Result<()> {
        self.run_stop_hooks(mode).await?;
        self.update_record(|record| record.goal = Goal::Stop)?;
        Ok(self.stop_sidecar(mode).await?)
    }

    pub async fn restart(&self, mode: StopMode) -> Result<()> {
        self.run_stop_hooks(mode).await?;
        self.update_record(|record| record.goal = Goal::Run)?;
        self.stop_sidecar(mode).await?;
        self.state().backoff = Backoff::default();
        Ok(self.bring_up().await?)
    }

    pub fn set_suspended(&self, suspended: bool) -> Result<()> {
        Ok(self.update_record(|record| record.suspended = suspended)?)
    }

    pub async fn thaw(&self) -> Result<()> {
        self.update_record(|record| record.frozen = false)?;
        self.ensure_running().await;
        Ok(())
    }

    pub fn set_comment(&self, text: Option<String>) -> Result<()> {
        Ok(self.update_record(|record| record.comment = text)?)
    }

    /// The UUID and the name of each volume that has a client.
    pub async fn volumes_in_use(&self) -> Result<Vec<(Uuid, String)>> {
        self.refresh().await;
        let Some(sidecar) = self.live_sidecar() else {
            return Ok(Vec::new());
        };
        let mut volumes: Vec<_> = (self.state().volumes.iter())
            .map(|(uuid, volume)| (*uuid, volume.desired.name.clone()))
            .collect();
        let deadline = Instant::now() + DISCONNECT_DELAY;
        loop {
            let mut in_use = Vec::new();
            for (volume, name) in volumes {
                match sidecar.send(&Command::CountClients { volume }).await {
                    Ok(Response::Clients(it)) if it.connected > 0 => in_use.push((volume, name)),
                    Ok(_) | Err(SidecarError::Refused(_)) => {}
                    Err(error) => return Err(error.into()),
                }
            }
            if in_use.is_empty() || Instant::now() > deadline {
                return Ok(in_use);
            }
            sleep(DISCONNECT_DELAY / 20).await;
            volumes = in_use;
        }
    }

    /// Lets the hooks object to [`Self::remove`].
    pub async fn run_removal_hooks(&self) -> Result<()> {
        self.hooks_before(HookPoint::PreUnprovision).await?;
        Ok(self.run_stop_hooks(StopMode::Graceful).await?)
    }

    pub async fn remove(&self, wipe: bool) -> Result<()> {
        self.require_no_unrecorded_sidecar().await?;
        if !self.is_damaged() {
            self.update_record(|record| record.goal = Goal::Remove { wipe })?;
        }
        step::done("condemn");
        if let Err(error) = self.release_all(wipe).await {
            // The user can then try again, or choose another policy.
            self.update_record(|record| record.goal = Goal::Stop)?;
            return Err(error);
        }
        self.delete_record()?;
        self.hooks_after(HookPoint::PostUnprovision).await;
        Ok(())
    }

    async fn release_all(&self, wipe: bool) -> Result<()> {
        self.stop_sidecar(StopMode::Graceful).await?;
        step::done("stop");
        let drives = self.state().record.config.drives.clone();
        block_in_place(|| drives::release_to_kernel(&drives, &[]))?;
        self.release_hugepages(None)?;
        step::done("release");
        if !wipe {
            return Ok(());
        }
        let mut failures = Violations::default();
        for drive in drives {
            match block_in_place(|| drives::wipe(&drive)) {
                // Erased already, or gone: what is there now is not ours to erase.
                Ok(())
                | Err(DriveError::Missing | DriveError::Replaced | DriveError::Foreign(_)) => {}
                Err(error) => {
                    let error = NodeError::Drive(drive.locator, error);
                    failures.add(error.code(), error);
                }
            }
        }
        failures.into_result().map_err(NodeError::Wipe)?;
        step::done("wipe");
        Ok(())
    }

    pub(super) fn release_hugepages(&self, kept: Option<&Path>) -> Result<(), SidecarError> {
        let node = self.state().record.config.launch.node;
        Ok(block_in_place(|| hugepages::release(node, kept))?)
    }

    /// Takes on the config that was planned for this boot.
    pub fn replan(&self, config: &NodeConfig) {
        self.update_record_best_effort(|record| record.config = config.clone());
    }

    /// Makes a sidecar serve the config, whether one is running or not.
    pub(super) async fn bring_up(&self) -> Result<(), SidecarError> {
        self.state().serving = None;
        let Err(error) = self.load_and_serve().await else {
            tracing::info!(node = %self.name, "online");
            let sidecar = {
                let mut state = self.state();
                (state.failure, state.unresponsive) = (None, None);
                state.backoff.after_start();
                state.sidecar.clone()
            };
            self.changed.notify_one();
            if sidecar.is_some_and(|sidecar| sidecar.mark_serving() && sidecar.is_our_child()) {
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

    /// Tells a start that failed because the sidecar ended from one that something else blocked.
    async fn diagnose(&self, error: SidecarError) -> SidecarError {
        let sidecar = self.state().sidecar.clone();
        match (&error, sidecar) {
            (SidecarError::Connection(_), Some(sidecar)) => {
                let _ = timeout(EXIT_TIMEOUT, sidecar.ended()).await;
            }
            (SidecarError::Timeout(_), Some(sidecar)) => self.mark_unresponsive(&sidecar),
            _ => {}
        }
        if let Some(exit) = self.handle_exit().await {
            return exit.into();
        }
        self.state().backoff.after_blocked_start();
        error
    }

    async fn load_and_serve(&self) -> Result<(), SidecarError> {
        let sidecar = self.ensure_sidecar().await?;
        self.commit_before_conversion(&sidecar).await?;
        let loaded = self.open_drives(&sidecar).await?;
        self.unlock_loaded(&sidecar, &loaded).await;
        let config = self.config();
        let open = loaded.drives.iter().map(|drive| drive.id);
        for id in open.filter(|id| config.drive(*id).is_none()) {
            sidecar.send(&Command::CloseDrive { id }).await?;
        }
        let served = sidecar.ask(&Command::Serve).await;
        if let Err(SidecarError::Refused(CommandError::CannotListen(_))) = &served
            && let Some(error) = listen::probe_node(config.launch.addresses())
        {
            return Err(SidecarError::Listen(error));
        }
        self.apply_status(served?);
        self.clear_pending_deletes();
        Ok(())
    }

    /// Has the sidecar open each drive that it lacks and that is still ours.
    pub(super) async fn open_drives(&self, sidecar: &Sidecar) -> Result<Status, SidecarError> {
        let record = self.state().record.clone();
        let sources = self.drive_sources().await;
        let open = async |drives, discard| -> Result<Status, _> {
            let map_cache = record.config.host.map_cache;
            (sidecar.ask(&Command::OpenDrives {
                drives,
                discard,
                map_cache,
            }))
            .await
        };
        // A command's deletes hold for all its drives, and another may have a new leg of that UUID.
        let (alone, together): (Vec<_>, Vec<_>) =
            (sources.into_iter()).partition(|it| !record.pending_deletes_on(it.id).is_empty());
        let mut status = open(together, Vec::new()).await?;
        for source in alone {
            let discard = record.pending_deletes_on(source.id);
            status = open(vec![source], discard).await?;
        }
        Ok(status)
    }

    /// The drives that are there and still ours.
    pub(super) async fn drive_sources(&self) -> Vec<DriveSource> {
        let (record, tail_folder) = (self.state().record.clone(), self.workdir.tail_folder());
        let (mut sources, mut unavailable) = (Vec::new(), HashMap::new());
        for (drive, prepared) in self.prepare_drives(&record).await {
            match prepared {
                Ok(location) => {
                    self.record_location(&drive.locator, &location);
                    sources.push(DriveSource {
                        id: drive.id,
                        location,
                        tail_folder: tail_folder.clone(),
                    });
                }
                Err(cause) => drop(unavailable.insert(drive.id, cause)),
            }
        }
        self.state().unavailable = unavailable;
        sources
    }

    fn record_location(&self, locator: &Locator, location: &DriveLocation) {
        let DriveLocation::Pcie { address, .. } = *location else {
            return;
        };
        self.update_record_best_effort(|record| {
            let host = &mut record.config.host;
            let held = host.drives.iter_mut().chain(&mut host.missing);
            for planned in held.filter(|planned| Locator::of(planned) == *locator) {
                planned.address = address;
            }
        });
    }

    /// Forgets the pending deletes whose drives have been loaded without those volumes.
    pub(super) fn clear_pending_deletes(&self) {
        let mut pending = self.state().record.pending_deletes.clone();
        pending.retain(|it| !self.state().has_loaded(it.drive));
        if let Err(error) = self.update_record(|record| record.pending_deletes = pending) {
            tracing::warn!(node = %self.name, %error, "cannot forget the deletion of lost volumes");
        }
    }
}
