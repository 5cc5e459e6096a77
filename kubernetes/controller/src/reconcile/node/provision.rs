//! Getting a node's spec to its agent: first a plan, then its turn, then the change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::{NodeSpec, NodeStatus};
use davit_client::routes;
use davit_policy::node::provision::{adoption_refusal, allows_restart};
use davit_policy::node::stop::StopKind;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{StorageNode, StorageNodeSet};
use kube::ResourceExt;
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::Instant;

use super::stopping::OwnStop;
use super::{peer_protocol, pod};
use crate::agents::{Agent, CallError};
use crate::names;
use crate::runtime::{Error, Result, lock};
use crate::state::nodes::{desired_spec, owns};
use crate::state::{Context, unknown_fields, vault};

const WHILE_QUEUED: Duration = Duration::from_secs(2);
const AFTER_REFUSAL: Duration = Duration::from_secs(10);
const AFTER_FAILED_ADD: Duration = Duration::from_secs(30);
/// Each attempt may interrupt the node's I/O.
const AFTER_FAILED_CHANGE: Duration = Duration::from_secs(3600);
/// Nothing is known to be different from before, so the condition `Configured` stands.
const UNCHANGED: Outcome = Outcome::Requeue(Duration::from_secs(10));

#[derive(Default)]
pub struct Provisioner {
    /// By the UID of the node. They only spare agents needless calls: a controller that starts
    /// without them asks once more.
    backoffs: Mutex<HashMap<String, Backoff>>,
    restarting: Arc<AsyncMutex<()>>,
}

/// How the last attempt with this spec ended, which is repeated until the next is due.
struct Backoff {
    spec: NodeSpec,
    outcome: Outcome,
    stop: OwnStop,
    until: Instant,
}

pub struct Change<'a> {
    agent: &'a Agent,
    spec: NodeSpec,
    /// Held for a change that restarts the node.
    pub restart: Option<OwnedMutexGuard<()>>,
}

impl Provisioner {
    /// Stops with [`Outcome::Done`] if the agent has the spec.
    pub async fn plan<'a>(
        &self,
        context: &Context,
        node: &StorageNode,
        agent: Result<&'a Agent, &Cause>,
        stop: &mut OwnStop,
    ) -> Result<Change<'a>> {
        let agent = agent.map_err(|cause| match node.uuid() {
            Some(_) => UNCHANGED,
            None => cause.clone().into(),
        })?;
        if context.is_drained(node) {
            return Err(UNCHANGED.into());
        }
        let name = names::agent_node(node);
        let present = (agent.report().nodes.get(&name)).map(|it| (it.spec.clone(), it.status));
        let (set, spec) = match desired(context, node, agent, present.as_ref().map(|it| &it.0)) {
            Ok(desired) => desired,
            Err(outcome) => {
                pod::keep(context, node).await?;
                return Err(outcome.into());
            }
        };
        match context.options.external_agents {
            true => peer_protocol::upgrade_programs(context, node).await?,
            false => pod::prepare(context, node, &spec, stop).await?,
        }
        match &present {
            Some((_, NodeStatus::Starting)) if node.uuid().is_none() => {
                Err(in_progress(node).into())
            }
            Some((_, NodeStatus::Starting | NodeStatus::Removing)) => Err(UNCHANGED),
            Some((current, _)) if *current == spec => Err(Outcome::Done),
            Some(_) if node.active_ops().is_some() => Err(UNCHANGED),
            _ => self.check_backoff(node, &spec, stop),
        }?;
        check_fields(context, &set, node).await?;

        let refuse = |cause| {
            self.back_off(
                node,
                &spec,
                Outcome::Blocked(cause),
                OwnStop::default(),
                AFTER_REFUSAL,
            )
        };
        let plan = match agent.send(routes::plan_node(&name, &spec)).await {
            Err(CallError::Refused(problem)) => {
                return Err(refuse(Reason::Refused.because(problem)));
            }
            answer => answer?,
        };
        let mut restart = None;
        match (present, node.uuid()) {
            (None, Some(_)) if !node.is_arriving() => {
                if let Some(message) = adoption_refusal(&plan.drives) {
                    return Err(refuse(Reason::DrivesGone.because(message)));
                }
            }
            (None, None) if !has_turn(context, node) => {
                return Err(Reason::Queued
                    .because("waiting for its turn to be added")
                    .into());
            }
            (Some(_), _) if plan.restart => {
                restart = Some(self.await_restart(context, node, &spec, stop)?)
            }
            _ => {}
        }
        Ok(Change {
            agent,
            spec,
            restart,
        })
    }

    /// What comes of it shows in the agent's report, or in the next plan.
    pub async fn apply(&self, node: &StorageNode, change: Change<'_>) -> Result<Outcome> {
        let (
            name,
            Change {
                agent,
                spec,
                restart,
            },
        ) = (names::agent_node(node), change);
        match (agent.send(routes::put_node(&name, &spec).ignore_response())).await {
            Ok(_) => {
                let shows =
                    |it: &davit_api::Node| it.spec == spec && it.status != NodeStatus::Starting;
                (agent.until(|it| it.nodes.get(&name).is_some_and(shows))).await;
            }
            Err(CallError::Refused(problem)) => {
                (agent.until(|it| it.nodes.get(&name).is_none_or(|it| it.spec != spec))).await;
                let pause = restart.map_or(AFTER_FAILED_ADD, |_| AFTER_FAILED_CHANGE);
                let outcome = Reason::ChangeFailed.because(problem).into();
                self.back_off(node, &spec, outcome, OwnStop::default(), pause);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Outcome::Requeue(Duration::ZERO))
    }

    /// A node that does not serve has no I/O to lose, and waits only for the lock.
    fn await_restart(
        &self,
        context: &Context,
        node: &StorageNode,
        spec: &NodeSpec,
        stop: &mut OwnStop,
    ) -> Result<OwnedMutexGuard<()>> {
        let turn = self.restarting.clone().try_lock_owned().ok();
        let nodes = (context.cluster_of(node)).map_or_else(Vec::new, |it| context.nodes_of(&it));
        let mut others = (nodes.iter()).filter(|it| it.uid() != node.uid() && it.uuid().is_some());
        let has_failed = |it: &StorageNode| it.unconfigured_because() == Some(Reason::ChangeFailed);
        let may_restart =
            !node.serves() || others.all(|it| allows_restart(it.state(), has_failed(it)));
        let blocker = match turn.filter(|_| may_restart) {
            Some(turn) => match stop.request(context, node, StopKind::Rolling) {
                Some(blocker) => blocker,
                None => return Ok(turn),
            },
            None => "waiting for another node".to_owned(),
        };
        let cause = Reason::RestartQueued.because(format!("the change needs a restart: {blocker}"));
        Err(self.back_off(node, spec, Outcome::Waiting(cause), *stop, WHILE_QUEUED))
    }

    fn check_backoff(
        &self,
        node: &StorageNode,
        spec: &NodeSpec,
        stop: &mut OwnStop,
    ) -> Result<(), Outcome> {
        let (mut backoffs, now) = (lock(&self.backoffs), Instant::now());
        backoffs.retain(|_, it| now < it.until);
        match backoffs.get(&node.uid().unwrap_or_default()) {
            Some(backoff) if backoff.spec == *spec => {
                *stop = backoff.stop;
                Err(backoff.outcome.clone())
            }
            _ => Ok(()),
        }
    }

    fn back_off(
        &self,
        node: &StorageNode,
        spec: &NodeSpec,
        outcome: Outcome,
        stop: OwnStop,
        pause: Duration,
    ) -> Error {
        let backoff = Backoff {
            spec: spec.clone(),
            outcome: outcome.clone(),
            stop,
            until: Instant::now() + pause,
        };
        lock(&self.backoffs).insert(node.uid().unwrap_or_default(), backoff);
        outcome.into()
    }
}

/// Why the node is not configured while its agent applies a change.
pub fn in_progress(node: &StorageNode) -> Cause {
    match node.uuid() {
        None => Reason::Adding.because("its agent is adding it"),
        Some(_) => Reason::Changing.because("its agent is changing it"),
    }
}

/// `present` is the spec that its agent has.
fn desired(
    context: &Context,
    node: &StorageNode,
    agent: &Agent,
    present: Option<&NodeSpec>,
) -> Result<(Arc<StorageNodeSet>, NodeSpec), Outcome> {
    let (set, worker) = (
        context.set_of(node).ok_or(UNCHANGED)?,
        &node.spec.worker_node,
    );
    let cluster = context.find_cluster(node, &set.spec.cluster_name)?;
    if cluster.spec.enable_failure_domains == Some(true) && set.failure_domain(node).is_none() {
        let message =
            format!("the cluster has failure domains; give {worker} one in `nodeFailureDomains`");
        return Err(Reason::FailureDomainMissing.because(message).into());
    }
    if present.is_none() && (node.uuid().is_none() || node.is_arriving()) {
        // Otherwise its first encrypted volume could be wrapped by the host's own key.
        vault::on_worker(context, &cluster, worker).ok_or(UNCHANGED)??;
    }
    let mut spec = desired_spec(&cluster, &set, node, agent)?;
    if let Some(present) = present {
        // These are fixed, and a set that has gained them cannot lose them again.
        spec.enable_journal_device = present.enable_journal_device;
        spec.nodes_per_socket = present.nodes_per_socket;
        spec.uuid = present.uuid;
    } else if node.is_arriving() {
        spec.uuid = node.id();
    }
    Ok((set, spec))
}

/// No drive is chosen by objects that have a key which the schema does not know.
async fn check_fields(context: &Context, set: &StorageNodeSet, node: &StorageNode) -> Result {
    // Its copy of `nodeConfigs` may date from before a key was corrected.
    let layout = &set.spec.layout;
    let is_outdated = owns(set, node)
        && node.transfer().is_none()
        && layout.has(node.slot())
        && layout.overrides(&node.spec.worker_node) != node.spec.overrides.as_ref();
    let cause = match unknown_fields::check(context, set).await? {
        None if is_outdated => Some(unknown_fields::outdated()),
        None => unknown_fields::check(context, node).await?,
        cause => cause,
    };
    cause.map_or(Ok(()), |it| Err(it.into()))
}

fn has_turn(context: &Context, node: &StorageNode) -> bool {
    let set = context.set_of(node);
    let status = set.as_ref().and_then(|set| set.status.as_ref());
    status.is_some_and(|it| it.pending_node_adds.contains_key(&node.spec.worker_node))
}
