//! Moving a node to another sidecar program. It is a change like any other, undone if it fails.

use super::{NodeError, NodeGuard, Result, StopMode};
use crate::sidecar::program;
use crate::state::record::{Change, NodeConfig, Programs};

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
        let previous = self.state().record.config.programs.previous.clone();
        if previous.is_none() {
            return Err(NodeError::NoPreviousVersion(self.name.clone()));
        }
        self.switch_to(Programs {
            current: previous,
            previous: None,
        })
        .await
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
