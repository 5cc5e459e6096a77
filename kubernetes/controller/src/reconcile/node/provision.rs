//! Getting a node's spec to its agent: first a plan, then its turn, then the change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::host_plan::{AnyDrive, DriveAction};
use davit_api::{NodeSpec, NodeStatus, Plan};
use davit_client::Method;
use davit_policy::{Cause, Reason};
use davit_resources::{NodeState, StorageCluster, StorageNode, StorageNodeSet};
use kube::ResourceExt;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::Instant;

use super::{ADDING, FAILED, QUEUED, SOON, serves, transfer, wish};
use crate::agents::{Agent, CallError};
use crate::names;
use crate::reconcile::cluster::rolling;
use crate::reconcile::node_set::spelling;
use crate::reconcile::{drain, workloads};
use crate::runtime::error::Error;
use crate::runtime::sync::lock;
use crate::state::Context;
use crate::state::vault;

const AFTER_REFUSAL: Duration = Duration::from_secs(10);
const AFTER_FAILED_ADD: Duration = Duration::from_secs(30);
/// Each attempt may interrupt the node's I/O.
const AFTER_FAILED_CHANGE: Duration = Duration::from_secs(3600);

/// Only spares agents needless calls: a controller that starts without it asks once more.
#[derive(Default)]
pub struct Provisioner {
    /// By the UID of the node.
    setbacks: Mutex<HashMap<String, Setback>>,
    restarting: Arc<AsyncMutex<()>>,
}

struct Setback {
    spec: NodeSpec,
    obstacle: Cause,
    until: Instant,
}

pub enum Next {
    /// The agent has the spec.
    Rest,
    /// Without a time, a change of something else will end the wait.
    Wait(Cause, Option<Duration>),
    /// Nothing is known to be different from before.
    Hold,
    Put(Box<Change>),
}

pub struct Change {
    spec: NodeSpec,
    /// Held for a change that restarts the node.
    pub restart: Option<OwnedMutexGuard<()>>,
}

impl From<Cause> for Next {
    fn from(obstacle: Cause) -> Self {
        Self::Wait(obstacle, None)
    }
}

impl Provisioner {
    pub async fn next(
        &self,
        context: &Context,
        node: &StorageNode,
        agent: &Agent,
    ) -> Result<Next, Error> {
        if drain::has_released(context, node) {
            return Ok(Next::Hold);
        }
        let name = names::agent_node(node);
        let present = (agent.report().nodes.get(&name)).map(|it| (it.spec.clone(), it.status));
        let Some(set) = context.set_of(node) else {
            return workloads::keep_pod(context, node)
                .await
                .map(|()| Next::Hold);
        };
        let (cluster, mut spec) = match wished(context, &set, node, agent, present.is_none()) {
            Ok(wished) => wished,
            Err(next) => return workloads::keep_pod(context, node).await.map(|()| next),
        };
        if let Some((current, _)) = &present {
            // These are fixed, and a set that has gained them cannot lose them again.
            spec.enable_journal_device = current.enable_journal_device;
            spec.nodes_per_socket = current.nodes_per_socket;
            spec.uuid = current.uuid;
        } else if transfer::is_arriving(node) {
            spec.uuid = node.id();
        }
        if !context.options.external_agents
            && let Some(cause) = workloads::prepare_node(context, node, &spec).await?
        {
            return Ok(Next::Wait(Reason::WaitingForPod.because(cause), Some(SOON)));
        }
        if context.options.external_agents
            && let Some(obstacle) = workloads::upgrade_programs(context, node).await
        {
            return Ok(Next::Wait(obstacle, Some(SOON)));
        }
        match &present {
            Some((_, NodeStatus::Starting)) if node.uuid().is_none() => {
                return Ok(ADDING.because("its agent is adding it").into());
            }
            Some((_, NodeStatus::Starting | NodeStatus::Removing)) => return Ok(Next::Hold),
            Some((current, _)) if *current == spec => return Ok(Next::Rest),
            Some(_) if node.active_ops().is_some() => return Ok(Next::Hold),
            _ => {}
        }
        if let Some(wait) = self.setback(node, &spec) {
            return Ok(wait);
        }
        if let Some(obstacle) = spelling::obstacle(context, &set, node).await? {
            return Ok(Next::Wait(obstacle, Some(AFTER_REFUSAL)));
        }
        let path = format!("/v1/plan?node={name}");
        let plan: Plan = match agent.call(Method::POST, &path, Some(&json!(spec))).await {
            Err(CallError::Refused(problem)) => {
                return Ok(self.set_back(
                    node,
                    spec,
                    Reason::Refused.because(problem),
                    AFTER_REFUSAL,
                ));
            }
            answer => answer?,
        };
        let mut restart = None;
        if present.is_none()
            && node.uuid().is_some()
            && !transfer::is_arriving(node)
            && let Some(message) = why_not_adopt(&plan.drives)
        {
            return Ok(self.set_back(
                node,
                spec,
                Reason::DrivesGone.because(message),
                AFTER_REFUSAL,
            ));
        } else if present.is_none() && node.uuid().is_none() && !has_turn(context, node) {
            return Ok(QUEUED.because("waiting for its turn to be added").into());
        } else if present.is_some() && plan.restart {
            let turn = self.restarting.clone().try_lock_owned().ok();
            restart = turn.filter(|_| may_restart(context, &cluster, node));
            let obstacle = match restart {
                Some(_) => rolling::obstacle(context, node),
                None => Some("waiting for another node".to_owned()),
            };
            if let Some(obstacle) = obstacle {
                let message = format!("the change needs a restart: {obstacle}");
                let obstacle = Reason::RestartQueued.because(message);
                return Ok(self.set_back(node, spec, obstacle, SOON));
            }
        }
        Ok(Next::Put(Change { spec, restart }.into()))
    }

    /// What comes of it shows in the agent's report, or in what [`Self::next`] says then.
    pub async fn put(
        &self,
        node: &StorageNode,
        agent: &Agent,
        change: Change,
    ) -> Result<(), Error> {
        let (name, spec) = (names::agent_node(node), change.spec);
        let path = format!("/v1/nodes/{name}");
        match agent.call(Method::PUT, &path, Some(&json!(spec))).await {
            Ok(IgnoredAny) => {
                let shows =
                    |it: &davit_api::Node| it.spec == spec && it.status != NodeStatus::Starting;
                agent
                    .until(|it| it.nodes.get(&name).is_some_and(shows))
                    .await;
            }
            Err(CallError::Refused(problem)) => {
                agent
                    .until(|it| it.nodes.get(&name).is_none_or(|it| it.spec != spec))
                    .await;
                let pause = change
                    .restart
                    .map_or(AFTER_FAILED_ADD, |_| AFTER_FAILED_CHANGE);
                self.set_back(node, spec, FAILED.because(problem), pause);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn setback(&self, node: &StorageNode, spec: &NodeSpec) -> Option<Next> {
        let (mut setbacks, now) = (lock(&self.setbacks), Instant::now());
        setbacks.retain(|_, setback| now < setback.until);
        let setback = setbacks.get(&node.uid()?).filter(|it| it.spec == *spec)?;
        Some(Next::Wait(
            setback.obstacle.clone(),
            Some(setback.until - now),
        ))
    }

    fn set_back(
        &self,
        node: &StorageNode,
        spec: NodeSpec,
        obstacle: Cause,
        pause: Duration,
    ) -> Next {
        let next = Next::Wait(obstacle.clone(), Some(pause));
        let until = Instant::now() + pause;
        let setback = Setback {
            spec,
            obstacle,
            until,
        };
        lock(&self.setbacks).insert(node.uid().unwrap_or_default(), setback);
        next
    }
}

fn wished(
    context: &Context,
    set: &StorageNodeSet,
    node: &StorageNode,
    agent: &Agent,
    is_new: bool,
) -> Result<(Arc<StorageCluster>, NodeSpec), Next> {
    let cluster = context.find_cluster(node, &set.spec.cluster_name)?;
    let worker = &node.spec.worker_node;
    if cluster.spec.enable_failure_domains == Some(true)
        && wish::failure_domain(set, node).is_none()
    {
        let message =
            format!("the cluster has failure domains; give {worker} one in `nodeFailureDomains`");
        return Err(Reason::FailureDomainMissing.because(message).into());
    }
    if is_new && (node.uuid().is_none() || transfer::is_arriving(node)) {
        // Otherwise its first encrypted volume could be wrapped by the host's own key.
        vault::on_worker(context, &cluster, worker).ok_or(Next::Hold)??;
    }
    let spec = wish::spec(&cluster.spec, set, node, agent.address.ip())?;
    Ok((cluster, spec))
}

/// For a node that its agent has lost, along with the record of which drive each name stood for.
fn why_not_adopt(drives: &[AnyDrive]) -> Option<String> {
    let facts = drives.iter().map(|drive| match drive {
        AnyDrive::Pcie(it) if it.named_as.is_empty() => (it.action, None),
        AnyDrive::Pcie(it) => (it.action, Some(it.address.to_string())),
        AnyDrive::Path(it) => (it.action, Some(it.path.display().to_string())),
    });
    let (adopted, new): (Vec<_>, Vec<_>) = facts.partition(|it| it.0 == DriveAction::Adopt);
    if adopted.is_empty() {
        return Some("none of its drives is there; bring them back, or delete this StorageNode to start an empty one".to_owned());
    }
    let stranger = new.into_iter().find_map(|(_, name)| name)?;
    Some(format!(
        "{stranger} is not one of its drives, and would be formatted; bring the right one back, or leave it out of the set until the node is online"
    ))
}

fn has_turn(context: &Context, node: &StorageNode) -> bool {
    let set = context.set_of(node);
    let status = set.as_ref().and_then(|set| set.status.as_ref());
    status.is_some_and(|it| it.pending_node_adds.contains_key(&node.spec.worker_node))
}

/// One at a time, and no further after a failure. A node that does not serve has no I/O to lose.
fn may_restart(context: &Context, cluster: &StorageCluster, node: &StorageNode) -> bool {
    let nodes = context.nodes_of(cluster);
    let mut others = nodes.iter().filter(|other| other.uid() != node.uid());
    let is_well = |other: &StorageNode| {
        let state = other.state();
        state.is_some_and(|it| serves(it) || it == NodeState::Offline)
            && other.unconfigured_because() != Some(FAILED)
    };
    !node.state().is_some_and(serves) || others.all(|it| it.uuid().is_none() || is_well(it))
}

#[cfg(test)]
mod tests {
    use davit_api::host_plan::PlannedPath;

    use super::*;

    #[test]
    fn a_node_that_is_adopted_again_formats_no_drive_by_its_name() {
        let drive = |path: &str, action| {
            AnyDrive::Path(PlannedPath {
                path: path.into(),
                action,
                ..PlannedPath::default()
            })
        };
        let ours = drive("/dev/a", DriveAction::Adopt);
        assert_eq!(why_not_adopt(std::slice::from_ref(&ours)), None);
        for action in [DriveAction::Format, DriveAction::Create, DriveAction::Erase] {
            let refusal = why_not_adopt(&[ours.clone(), drive("/dev/b", action)]);
            assert!(
                refusal
                    .unwrap()
                    .starts_with("/dev/b is not one of its drives")
            );
        }
    }
}
