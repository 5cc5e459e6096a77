//! What an operator does to a node without changing its spec.

use std::pin::pin;
use std::time::Duration;

use davit_api::{self as api, Name, Operation};
use tokio::time::timeout;

use super::Nodes;
use crate::node::StopMode;
use crate::services::Result;
use crate::tasks::TaskHandle;

/// How long a forced stop or a freeze waits for the node's lock.
const LOCK_TIMEOUT: Duration = Duration::from_millis(500);

pub enum NodeOperation {
    ShutDown(StopMode),
    Restart(StopMode),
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

impl Nodes {
    pub async fn operate(
        &self,
        name: Name,
        operation: NodeOperation,
        task: TaskHandle,
    ) -> Result<api::Node> {
        use NodeOperation::*;
        let node = self.registry.node(&name)?;
        let _upgrading = match operation {
            Upgrade | RollBack => Some(self.upgrading.lock().await),
            _ => None,
        };
        let mut locking = pin!(node.lock());
        let locked = loop {
            match (timeout(LOCK_TIMEOUT, &mut locking).await, &operation) {
                (Ok(locked), _) => break locked,
                // Repeatedly, since the holder of the lock may start another sidecar.
                (Err(_), ShutDown(StopMode::Forced) | Restart(StopMode::Forced)) => {
                    task.begin()?;
                    node.kill_sidecar();
                }
                (Err(_), Freeze) => {
                    task.begin()?;
                    node.freeze()?;
                    return Ok(node.view());
                }
                (Err(_), _) => {}
            }
        };
        let node = locked?.for_task(&task);
        task.begin()?;
        match operation {
            ShutDown(mode) => node.shut_down(mode).await?,
            Restart(mode) => node.restart(mode).await?,
            Suspend => node.set_suspended(true)?,
            Resume => node.set_suspended(false)?,
            Freeze => node.freeze()?,
            Thaw => node.thaw().await?,
            Comment(text) => node.set_comment(text)?,
            Upgrade => node.upgrade().await?,
            RollBack => node.roll_back().await?,
        }
        Ok(node.view())
    }
}
