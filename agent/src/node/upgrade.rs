//! Moving a node to another sidecar program. It is a change like any other, undone if it fails.

use davit_api::{Code, Problem};

use super::record::{Change, Config};
use super::{Manner, Turn};
use crate::sidecar::program::{self, Programs};

impl Turn {
    /// Takes the program that lies beside the agent, unless the node has it already.
    pub async fn upgrade(&self) -> Result<(), Problem> {
        if crate::pods::worker().is_some() {
            return Err(Code::NotSupported
                .because("a sidecar in a pod runs the program of its image; change the image"));
        }
        self.ensure_settled().await?;
        let installed = program::keep_installed(&self.folder)?;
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

    pub async fn roll_back(&self) -> Result<(), Problem> {
        self.ensure_settled().await?;
        let previous = self.state().record.config.programs.previous.clone();
        if previous.is_none() {
            return Err(Code::NoPreviousVersion.because(format!(
                "node {} has no upgrade to undo; install the release that you want, and upgrade to it",
                self.name
            )));
        }
        self.switch_to(Programs {
            current: previous,
            previous: None,
        })
        .await
    }

    async fn switch_to(&self, programs: Programs) -> Result<(), Problem> {
        let current = self.state().record.config.clone();
        let config = Config {
            programs,
            ..current.clone()
        };
        let change = Change {
            previous: Some(current),
            ..Change::default()
        };
        self.ask_to_stop(Manner::Graceful).await?;
        self.intend(config, change)?;
        let outcome = self.apply(Vec::new()).await;
        let record = self.state().record.clone();
        if record.change.is_none()
            && let Err(error) = record.config.programs.prune(&self.folder)
        {
            tracing::warn!(node = %self.name, %error, "cannot remove an old program");
        }
        outcome
    }
}
