//! Lending a share of the host to simplyblock's control plane.

use davit_api::host_plan::HostPlan;
use davit_host::plan::Applied;
use tokio::sync::MutexGuard;

use super::Agent;
use crate::sync::lock;

/// While it lives, no node is planned.
pub struct Lending<'a> {
    agent: &'a Agent,
    _planning: MutexGuard<'a, ()>,
}

impl Agent {
    pub async fn lending(&self) -> Lending<'_> {
        Lending {
            _planning: self.planning.lock().await,
            agent: self,
        }
    }
}

impl Lending<'_> {
    /// What the nodes have.
    pub fn taken(&self) -> Applied {
        let mut context = self.agent.context(None);
        context.lent = None;
        context.applied("")
    }

    pub fn lend(&self, share: Option<HostPlan>) {
        *lock(&self.agent.lent) = share;
    }
}
