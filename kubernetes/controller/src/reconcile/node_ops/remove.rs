//! The operation `remove`: every leg moves off the node, which then leaves its cluster.

use davit_api::wire_name;
use davit_policy::{Cause, Reason};
use davit_resources::{NodeState, OpsSubPhase};
use kube::ResourceExt;

use super::blockers::{self, SystemVolumes};
use super::holdings::{self, Holdings};
use super::stages::Verdict;
use super::{Pass, evacuation, holder, request};
use crate::agents::{CommandState, NodeCommand};
use crate::reconcile::node::{self, CONFIGURED, REMOVED, serves};
use crate::reconcile::volumes::spread;
use crate::runtime::conditions;
use crate::runtime::error::{Error, UnlessAbsent};

impl Pass<'_> {
    pub(super) async fn remove(&mut self) -> Result<Verdict, Error> {
        use OpsSubPhase::{Migrating, Removing, Suspending, Validating, Verifying};
        let system = match SystemVolumes::of(&self.ops.spec) {
            Ok(system) => system,
            Err(cause) => return Ok(Verdict::Fail(cause)),
        };
        let step = self.status.sub_phase;
        if step == Some(Removing) {
            return self.leave_cluster().await;
        } else if request::is_withdrawn(self.context, self.ops, self.node) {
            return Ok(Verdict::Fail("its worker is back in the set".to_owned()));
        } else if let Some(obstacle) = node::protection(self.context, self.node) {
            return Ok(Verdict::Fail(obstacle.message));
        }
        let holdings = self.holdings();
        let movers = system.others(&holdings);
        if !movers.is_empty() && !self.cluster.spec.balance().allows_moves() {
            let cause = "its volumes cannot move: `volumeMigrationSettings.enabled` is false";
            return Ok(Verdict::Fail(cause.to_owned()));
        }
        let blocker = (self.pause()).or_else(|| blockers::of_removal(&holdings, &system, self.id));
        Ok(match (step, blocker) {
            (None, _) => Verdict::Enter(Validating),
            (_, Some(obstacle)) => Verdict::Wait(obstacle),
            (Some(Validating), None) => {
                let sites = spread::sites(self.context, self.cluster);
                if let Some(obstacle) = blockers::homeless(&movers, &sites, self.id) {
                    return Ok(Verdict::Wait(obstacle));
                }
                // A node that was suspended before stays so if this fails.
                self.status.triggered = Some(self.node.state() == Some(NodeState::Online));
                Verdict::Enter(Suspending)
            }
            (Some(Suspending), None) => self.suspend().await,
            (Some(Migrating | Verifying), None)
                if movers.is_empty()
                    && let Some(text) = holdings.moving_snapshots(|_| true) =>
            {
                Verdict::Work(text)
            }
            (Some(Migrating), None) => self.evacuate(&movers).await?,
            (Some(Verifying), None) if movers.is_empty() => self.verify(&holdings, &system).await?,
            (Some(_), None) => Verdict::Enter(Migrating),
        })
    }

    /// Another node that is down holds it up, unless that is being removed as well.
    fn pause(&self) -> Option<Cause> {
        let mut nodes = self.context.nodes_of(self.cluster).into_iter();
        let down = nodes.find(|it| {
            let action = holder(self.context, it).map(|ops| ops.spec.action);
            it.id().is_some() && !it.is_healthy() && action != Some(self.ops.spec.action)
        })?;
        let message = format!("paused until {} is healthy", down.name_any());
        Some(Reason::DrainPaused.because(message))
    }

    async fn suspend(&self) -> Verdict {
        if self.node.state() != Some(NodeState::Online) {
            return Verdict::Enter(OpsSubPhase::Migrating);
        }
        match self.order(NodeCommand::Suspend).await {
            Some(CommandState::Failed(cause)) => Verdict::Fail(cause),
            _ => Verdict::wait("the node is being suspended"),
        }
    }

    async fn verify(&self, holdings: &Holdings, system: &SystemVolumes) -> Result<Verdict, Error> {
        let context = self.context;
        evacuation::clear(context, self.ops).await?;
        for volume in &holdings.volumes {
            context.volumes.delete(volume).await?;
        }
        let strays = holdings.stray_volumes.iter();
        let strays = strays.filter(|(name, _)| system.has(name));
        let paths = strays.map(|(_, it)| format!("/v1/volumes/{it}"));
        let mut paths: Vec<_> = paths.collect();
        for orphan in holdings.orphans.iter().filter(|it| it.has_spare) {
            holdings::strike(context, &orphan.snapshot, self.id).await?;
            let status = orphan.snapshot.status.as_ref();
            if let Some((volume, uuid)) = status.and_then(|it| it.volume_uuid.zip(it.uuid)) {
                paths.push(format!("/v1/volumes/{volume}/snapshots/{uuid}"));
            }
        }
        if let Some(agent) = context.agents.connected(&self.node.spec.worker_node) {
            for path in paths {
                let outcome = agent.delete_in_spite_of_clients(&path).await;
                if let Err(error) = outcome.unless_absent() {
                    return Ok(Verdict::Wait(Reason::DrainVerifyPending.because(error)));
                }
            }
        }
        let mut left = holdings.on_agent.clone();
        if left.is_empty() {
            left.extend(holdings.volumes.iter().map(|it| it.name_any()));
        }
        Ok(match left.is_empty() {
            true => Verdict::Enter(OpsSubPhase::Removing),
            false => Verdict::wait(format!("waiting for these to go: {}", left.join(", "))),
        })
    }

    /// The node's own reconciler does the rest, also if this operation is deleted.
    async fn leave_cluster(&self) -> Result<Verdict, Error> {
        let mut status = self.node.status.clone().unwrap_or_default();
        if !self.node.is_removed() {
            // One that was down when it was to be suspended may have come back and taken a volume.
            if !self.holdings().volumes.is_empty() {
                return Ok(Verdict::Enter(OpsSubPhase::Migrating));
            }
            status.status = Some(NodeState::Removed);
            self.context.nodes.set_status(self.node, &status).await?;
            return Ok(Verdict::Hold);
        }
        Ok(match conditions::find(&status.conditions, CONFIGURED) {
            Some(it) if it.reason == REMOVED => Verdict::Succeed(it.message.clone()),
            Some(it) if it.status != "True" => Verdict::wait(&it.message),
            _ => Verdict::wait(format!("the node is {}", wire_name(NodeState::Removed))),
        })
    }

    /// What a failure leaves behind.
    pub(super) async fn undo_removal(&self) -> Result<Option<CommandState>, Error> {
        evacuation::clear(self.context, self.ops).await?;
        let resumes = self.status.triggered == Some(true) && self.node.state().is_some_and(serves);
        Ok(match resumes {
            true => self.order(NodeCommand::Resume).await,
            false => None,
        })
    }
}
