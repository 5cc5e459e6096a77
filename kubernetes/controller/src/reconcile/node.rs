//! StorageNode: its agent is given its spec, and its status follows the agent's report.
//!
//! [`provision`] gets the spec to the agent, once [`pod`] has given the node a pod that fits.
//! [`rollout`] and [`peer_protocol`] replace pods and programs. [`removal`] takes a node off its
//! host, for good or for a migration. [`stopping`] marks a node that somebody is about to stop.

mod peer_protocol;
mod pod;
mod provision;
mod removal;
mod rollout;
mod status;
mod stopping;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::node::StopKind;
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::StorageNode;
use kube::ResourceExt;
use tokio::sync::Mutex;

use crate::agents::{Agent, Subject};
use crate::names;
use crate::runtime::{Draft, Reconciler, Result, Trigger, is_deleted, lock, trigger, trigger_all};
use crate::state::Context;
use provision::Provisioner;

const FINALIZER: &str = "storage.simplyblock.io/storagenode-finalizer";

pub struct Nodes {
    context: Arc<Context>,
    provisioner: Provisioner,
    /// Held from deciding that a node is stopping until the cache shows it. Two nodes that were
    /// marked at once could each end up with a last leg, and wait for each other.
    marking: Mutex<()>,
}

/// What every step of one reconcile needs.
pub struct Target<'a> {
    pub context: &'a Context,
    pub node: &'a StorageNode,
    /// Or why the node has none that can be asked.
    pub agent: Result<&'a Agent, &'a Cause>,
    /// The stop that this reconcile itself needs: for an edit, a new pod or the node's deletion.
    pub stop: std::sync::Mutex<Option<StopKind>>,
}

impl Target<'_> {
    /// Says what is in the way.
    pub fn request_stop(&self, kind: StopKind) -> Option<String> {
        *lock(&self.stop) = Some(kind);
        self.context.stop_blocker(self.node, kind)
    }
}

impl Nodes {
    pub fn new(context: Arc<Context>) -> Self {
        Self {
            context,
            provisioner: Provisioner::default(),
            marking: Mutex::default(),
        }
    }
}

impl Reconciler<StorageNode> for Nodes {
    const POLL: Duration = Duration::from_secs(2);

    fn triggers(&self) -> Vec<Trigger<StorageNode>> {
        use Subject::{Connection, Node, Vault};
        let context = &self.context;
        let reports = (context.agents).changes_to(|it| matches!(it, Connection | Node(_) | Vault));
        vec![
            trigger(context, reports, |context, it| context.nodes_on(&it.worker)),
            trigger(context, context.workers.changes(), |context, worker| {
                context.nodes_on(&worker.name_any())
            }),
            trigger(context, context.nodes.changes(), |context, node| {
                context.nodes_on(&node.spec.worker_node)
            }),
            trigger(context, context.ops.changes(), |context, ops| {
                context.nodes.beside(&**ops, &ops.spec.storage_node_ref)
            }),
            trigger(context, context.pods.changes(), |context, pod| {
                let (namespace, name) = (pod.namespace(), pod.name_any());
                (context.nodes)
                    .filter(|it| it.namespace() == namespace && names::pod_name(it) == name)
            }),
            trigger_all(&context.nodes, context.control_planes.changes()),
            trigger_all(&context.nodes, context.sets.changes()),
            trigger_all(&context.nodes, context.clusters.changes()),
        ]
    }

    async fn reconcile(&self, node: Arc<StorageNode>) -> Result<Outcome> {
        let context = &*self.context;
        let Some(agent) = context.agent_for_node(&node).transpose() else {
            return Ok(Outcome::Done);
        };
        if removal::remember(context, &node).await? {
            return Ok(Outcome::Done);
        }
        let is_going = is_deleted(&*node) || node.is_removed();
        let outgoing = node.transfer().filter(|it| it.to != node.spec.worker_node);
        let node = match is_going || outgoing.is_some() {
            true => (*node).clone(),
            false => context.nodes.add_finalizer(&node, FINALIZER).await?,
        };
        let (agent, stop) = (agent.as_deref(), Default::default());
        let target = Target {
            context,
            node: &node,
            agent,
            stop,
        };

        // A change to send to its agent, or else the outcome or error that there is instead.
        let change = if is_going {
            match removal::remove(&target).await {
                Ok(()) if is_deleted(&node) => {
                    context.nodes.remove_finalizer(&node, FINALIZER).await?;
                    return Ok(Outcome::Done);
                }
                // It keeps its object for good, so that its set does not add it again.
                Ok(()) => {
                    Err(Outcome::failed(Reason::Removed, "the node has left its cluster").into())
                }
                Err(error) => Err(error.outcome()?.into()),
            }
        } else if let Some(transfer) = outgoing {
            match removal::leave_worker(&target, transfer).await {
                Ok(()) => return Ok(Outcome::Requeue(Self::POLL)),
                Err(error) => Err(error.outcome()?.into()),
            }
        } else {
            self.provisioner.plan(&target).await
        };

        let mut requests = stopping::requests(context, &node);
        let is_awaited = !requests.is_empty();
        let own = *lock(&target.stop);
        requests.extend(own.map(|kind| (kind, "its own restart or deletion".to_owned())));
        let marking = match requests.is_empty() {
            true => None,
            false => Some(self.marking.lock().await),
        };
        let writing = context.status_writes.read().await;
        let mut draft = Draft::new(&context.nodes, node.clone());
        status::describe(context, &mut draft, agent, &change);
        stopping::mark(context, &mut draft, &requests);
        let old = draft.save().await?;
        drop(marking);
        status::raise_events(context, &draft, &old).await;
        drop(writing);

        let outcome = match change {
            Ok(change) => return self.provisioner.apply(&target, change).await,
            Err(error) => error.outcome()?,
        };
        Ok(if is_awaited {
            // Whether it may be marked depends on its mirrors, which are no trigger.
            Outcome::Requeue(Self::POLL / 2)
        } else if is_going || outgoing.is_some() {
            outcome
        } else {
            self.provisioner.schedule(&draft.object, outcome)
        })
    }
}
