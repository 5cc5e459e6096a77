//! Moving a node to another sidecar program. It is a change like any other, undone if it fails,
//! until the new program gives the drives a format that the old one cannot read.

use davit_api::SidecarVersion;
use davit_sidecar_protocol::{Command, CommandError, Hello};
use uuid::Uuid;

use super::{NodeError, NodeGuard, Result, StopMode};
use crate::sidecar::{Sidecar, SidecarError, program};
use crate::state::record::{Change, NodeConfig, NodeRecord, Programs};
use crate::step;

impl NodeGuard {
    /// Takes the program that lies beside the agent, unless the node has it already.
    pub async fn upgrade(&self) -> Result<()> {
        if crate::pods::worker().is_some() {
            return Err(NodeError::UpgradeInPod);
        }
        self.finish_pending_change().await?;
        let installed = program::copy_installed(&self.folder)?;
        let programs = self.state().record.config.programs.clone();
        if programs.build() == Some(&installed.build) {
            return Ok(());
        }
        self.switch_to(Programs {
            current: Some(installed),
            previous: programs.current,
        })
        .await
    }

    pub async fn roll_back(&self) -> Result<()> {
        self.finish_pending_change().await?;
        let Programs { current, previous } = self.state().record.config.programs.clone();
        if previous.is_none() {
            return Err(NodeError::NoPreviousVersion(self.name.clone()));
        }
        let (has, reads) = (drive_format(&current), drive_format(&previous));
        if has > reads {
            let node = self.name.clone();
            return Err(NodeError::NewerDriveFormat { node, has, reads });
        }
        self.switch_to(Programs {
            current: previous,
            previous: None,
        })
        .await
    }

    /// A sidecar converts a drive as it opens it. So before a program with a newer format first does,
    /// every drive must show that it can be converted. Only then is the way back closed.
    pub(super) async fn commit_before_conversion(
        &self,
        sidecar: &Sidecar,
    ) -> Result<(), SidecarError> {
        let record = self.state().record.clone();
        let Programs { current, previous } = &record.config.programs;
        if current.as_ref().is_none_or(|it| it.drive_format.is_some()) {
            return Ok(());
        }
        let format = sidecar.ask::<Hello>(&Command::Hello).await?.drive_format;
        let note_format = |record: &mut NodeRecord| {
            (record.config.programs.current.iter_mut()).for_each(|it| it.drive_format = format);
        };
        if previous.is_none() || format.unwrap_or(1) <= drive_format(previous) {
            self.update_record_best_effort(note_format);
            return Ok(());
        }
        let mut drives = self.drive_sources().await;
        // A drive that was offline before an upgrade does not hold it up.
        if let Some(Change { served, .. }) = &record.change {
            let is_gone = |id: &&Uuid| drives.iter().all(|it| it.id != **id);
            if let Some(gone) = served.iter().find(is_gone) {
                return Err(SidecarError::Refused(CommandError::DriveOffline(*gone)));
            }
            drives.retain(|drive| served.contains(&drive.id));
        }
        sidecar.send(&Command::TryConversion { drives }).await?;
        step::done("try-conversion");
        self.update_record(|record| {
            note_format(record);
            record.change.iter_mut().for_each(|it| it.committed = true);
        })?;
        step::done("commit");
        Ok(())
    }

    async fn switch_to(&self, programs: Programs) -> Result<()> {
        let current = self.config();
        let config = NodeConfig {
            programs,
            ..current.clone()
        };

        self.run_stop_hooks(StopMode::Graceful).await?;
        self.begin_change(config, Change::away_from(current))?;
        let outcome = self.apply_change(Vec::new()).await;
        let record = self.state().record.clone();
        if record.change.is_none()
            && let Err(error) = program::prune(&self.folder, &record.config.programs)
        {
            tracing::warn!(node = %self.name, %error, "cannot remove an old program");
        }
        outcome
    }
}

/// The newest that the program reads. One that has never opened a drive has converted nothing.
fn drive_format(program: &Option<SidecarVersion>) -> u32 {
    program.as_ref().and_then(|it| it.drive_format).unwrap_or(1)
}
