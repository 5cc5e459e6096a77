//! What an operator does to a node without changing its spec.

use std::pin::pin;
use std::time::Duration;

use davit_api::{self as api, Name, Operation, Problem};
use tokio::time::timeout;
use uuid::Uuid;

use super::Agent;
use crate::node::Manner;
use crate::tasks::TaskHandle;

/// How long a forced stop or a freeze lets the work before it go on.
const PATIENCE: Duration = Duration::from_millis(500);

pub enum NodeOperation {
    ShutDown(Manner),
    Restart(Manner),
    Suspend,
    Resume,
    Freeze,
    Thaw,
    Comment(Option<String>),
    Upgrade,
    RollBack,
}

impl NodeOperation {
    pub fn kind(&self) -> Operation {
        match self {
            Self::ShutDown(_) => Operation::ShutdownNode,
            Self::Restart(_) => Operation::RestartNode,
            Self::Suspend => Operation::SuspendNode,
            Self::Resume => Operation::ResumeNode,
            Self::Freeze => Operation::FreezeNode,
            Self::Thaw => Operation::ThawNode,
            Self::Comment(_) => Operation::CommentNode,
            Self::Upgrade => Operation::UpgradeNode,
            Self::RollBack => Operation::RollbackNode,
        }
    }
}

impl Agent {
    pub async fn label_drives(&self, name: &Name, cluster: Uuid) -> Result<api::Node, Problem> {
        let turn = self.node(name)?.turn().await?;
        turn.label_drives(cluster).await?;
        Ok(turn.state().view())
    }

    pub async fn operate(
        &self,
        name: Name,
        operation: NodeOperation,
        task: TaskHandle,
    ) -> Result<api::Node, Problem> {
        use NodeOperation::*;
        let node = self.node(&name)?;
        let _upgrading = match operation {
            Upgrade | RollBack => Some(self.upgrading.lock().await),
            _ => None,
        };
        let forced = matches!(
            operation,
            ShutDown(Manner::Forced) | Restart(Manner::Forced)
        );
        let mut turn = pin!(node.turn());
        let turn = loop {
            match timeout(PATIENCE, &mut turn).await {
                Ok(turn) => break turn,
                // Again and again, since the work in the way may start another sidecar.
                Err(_) if forced => {
                    task.begin()?;
                    node.kill_sidecar();
                }
                Err(_) if matches!(operation, Freeze) => {
                    task.begin()?;
                    node.freeze()?;
                    return Ok(node.state().view());
                }
                Err(_) => {}
            }
        };
        let turn = turn?.for_task(&task);
        task.begin()?;
        match operation {
            ShutDown(manner) => turn.shut_down(manner).await?,
            Restart(manner) => turn.restart(manner).await?,
            Suspend => turn.set_suspended(true)?,
            Resume => turn.set_suspended(false)?,
            Freeze => turn.freeze()?,
            Thaw => turn.thaw().await?,
            Comment(text) => turn.comment(text)?,
            Upgrade => turn.upgrade().await?,
            RollBack => turn.roll_back().await?,
        }
        Ok(turn.state().view())
    }
}
