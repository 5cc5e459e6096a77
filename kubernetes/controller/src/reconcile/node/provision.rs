//! Getting a node's spec to its agent: first a plan, then its turn, then the change.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use davit_api::NodeSpec;
use davit_api::NodeStatus::{Removing, Starting};
use davit_client::routes;
use davit_policy::node::{StopKind, allows_restart, check_adoption};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{StorageNode, StorageNodeSet};
use tokio::sync::{Mutex as AsyncMutex, OwnedMutexGuard};
use tokio::time::Instant;

use super::{Target, peer_protocol, pod};
use crate::agents::{Agent, CallError};
use crate::names;
use crate::runtime::{Error, Result, lock, uid};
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
    stop: Option<StopKind>,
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
    pub async fn plan<'a>(&self, target: &Target<'a>) -> Result<Change<'a>> {
        let Target { context, node, .. } = *target;
        let agent = match target.agent {
            Err(cause) if node.uuid().is_none() => return Err(cause.clone().into()),
            Ok(agent) if !context.is_drained(node) => agent,
            _ => return Err(UNCHANGED.into()),
        };
        let name = names::agent_node(node);
        let present = (agent.report().nodes.get(&name)).map(|it| (it.spec.clone(), it.status));
        let desired = desired(target, agent, present.as_ref().map(|it| &it.0));
        if desired.is_err() {
            pod::keep(target).await?;
        }
        let (set, spec) = desired?;
        match context.options.external_agents {
            true => peer_protocol::upgrade_programs(context, node).await?,
            false => pod::prepare(target, &spec).await?,
        }
        match &present {
            Some((_, Starting)) if node.uuid().is_none() => Err(in_progress(node).into()),
            Some((_, Starting | Removing)) => Err(UNCHANGED),
            Some((current, _)) if *current == spec => Err(Outcome::Done),
            Some(_) if node.active_ops().is_some() => Err(UNCHANGED),
            _ => self.check_backoff(target, &spec),
        }?;
        check_fields(context, &set, node).await?;

        let back_off = |outcome, pause| self.back_off(target, &spec, outcome, pause);
        let refuse = |cause| back_off(Outcome::Blocked(cause), AFTER_REFUSAL);
        let plan = agent.send(routes::plan_node(&name, &spec)).await;
        let plan = plan.map_err(|error| match error {
            CallError::Refused(problem) => refuse(Reason::Refused.because(problem)),
            error => error.into(),
        })?;
        let restart = match (present, node.uuid()) {
            (None, Some(_)) if !node.is_arriving() => check_adoption(&plan.drives)
                .map(|()| None)
                .map_err(refuse)?,
            (None, None) if !has_turn(context, node) => {
                let cause = Reason::Queued.because("waiting for its turn to be added");
                return Err(cause.into());
            }
            (Some(_), _) if plan.restart => {
                Some(self.await_restart(target).map_err(|blocker| {
                    let text = format!("the change needs a restart: {blocker}");
                    let cause = Reason::RestartQueued.because(text);
                    back_off(Outcome::Waiting(cause), WHILE_QUEUED)
                })?)
            }
            _ => None,
        };
        Ok(Change {
            agent,
            spec,
            restart,
        })
    }

    /// What comes of it shows in the agent's report, or in the next plan.
    pub async fn apply(&self, target: &Target<'_>, change: Change<'_>) -> Result<Outcome> {
        let (name, agent, spec) = (names::agent_node(target.node), change.agent, &change.spec);
        match (agent.send(routes::put_node(&name, spec).ignore_response())).await {
            Ok(_) => {
                let shows = |it: &davit_api::Node| it.spec == *spec && it.status != Starting;
                (agent.until(|it| it.nodes.get(&name).is_some_and(shows))).await;
            }
            Err(CallError::Refused(problem)) => {
                (agent.until(|it| it.nodes.get(&name).is_none_or(|it| it.spec != *spec))).await;
                let pause = (change.restart).map_or(AFTER_FAILED_ADD, |_| AFTER_FAILED_CHANGE);
                let outcome = Reason::ChangeFailed.because(problem).into();
                *lock(&target.stop) = None;
                self.back_off(target, spec, outcome, pause);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(Outcome::Requeue(Duration::ZERO))
    }

    /// When to plan again after a plan that has stopped with `outcome`. Most causes are triggers.
    pub fn schedule(&self, node: &StorageNode, outcome: Outcome) -> Outcome {
        match (lock(&self.backoffs).get(&uid(node)), &outcome) {
            (Some(backoff), _) if backoff.outcome == outcome => {
                Outcome::Requeue(backoff.until.saturating_duration_since(Instant::now()))
            }
            (_, Outcome::Waiting(_)) => outcome,
            (_, Outcome::Blocked(cause)) if cause.reason == Reason::UnknownField => outcome,
            // Only time tells that an add has taken too long.
            _ if node.was_posted() && node.uuid().is_none() => UNCHANGED,
            _ => Outcome::Done,
        }
    }

    /// Takes the lock, or says what the restart waits for. A node that does not serve has no I/O to
    /// lose, and waits for no other's health.
    fn await_restart(&self, target: &Target) -> Result<OwnedMutexGuard<()>, String> {
        let has_failed = |it: &StorageNode| it.unconfigured_because() == Some(Reason::ChangeFailed);
        let turn = self.restarting.clone().try_lock_owned().ok().filter(|_| {
            let mut peers = target.context.peers_of(target.node).into_iter();
            !target.node.serves() || peers.all(|it| allows_restart(it.state(), has_failed(&it)))
        });
        let turn = turn.ok_or("waiting for another node")?;
        target.request_stop(StopKind::Rolling).map_or(Ok(turn), Err)
    }

    fn check_backoff(&self, target: &Target, spec: &NodeSpec) -> Result<(), Outcome> {
        let (mut backoffs, now) = (lock(&self.backoffs), Instant::now());
        backoffs.retain(|_, it| now < it.until);
        match backoffs.get(&uid(target.node)) {
            Some(backoff) if backoff.spec == *spec => {
                *lock(&target.stop) = backoff.stop;
                Err(backoff.outcome.clone())
            }
            _ => Ok(()),
        }
    }

    fn back_off(
        &self,
        target: &Target,
        spec: &NodeSpec,
        outcome: Outcome,
        pause: Duration,
    ) -> Error {
        let backoff = Backoff {
            spec: spec.clone(),
            outcome: outcome.clone(),
            stop: *lock(&target.stop),
            until: Instant::now() + pause,
        };
        lock(&self.backoffs).insert(uid(target.node), backoff);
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
    target: &Target,
    agent: &Agent,
    present: Option<&NodeSpec>,
) -> Result<(Arc<StorageNodeSet>, NodeSpec), Outcome> {
    let Target { context, node, .. } = *target;
    let set = context.set_of(node).ok_or(UNCHANGED)?;
    let worker = &node.spec.worker_node;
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
