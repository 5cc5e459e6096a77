//! Leaving notes on a volume with the agents of its legs, and with some others.
//!
//! The others show that a record is old while the leg that has the newest is down.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use davit_api::membership::{self, Membership};
use davit_api::witness::Note;
use davit_resources::{Leg, LegState, StorageNode, Volume};
use futures_util::future::join_all;
use futures_util::stream::{FuturesUnordered, StreamExt};
use kube::ResourceExt;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use uuid::Uuid;

use super::volume::Pass;
use super::{manifests, naming, record};
use crate::agents::{Agent, Change, Report, Subject, Summary};
use crate::state::Context;
use crate::state::notes::is_known_to_lack;
pub use crate::state::notes::places; // TEMPORARY

/// How many hosts without a leg keep a volume's note.
const WITNESSES: usize = 2;
/// Clients wait meanwhile, and a host that has just died still looks connected.
const PATIENCE: Duration = Duration::from_millis(500);
/// After a start, the other agents have been reached by then.
const SETTLING: Duration = Duration::from_secs(3);

impl Pass<'_> {
    /// The head must not go on without a leg before another host knows of that, if any can.
    pub async fn inform_witnesses(&self) {
        // A witness of a doubted record would then vouch for it.
        if self.is_in_doubt {
            return;
        }
        let Some((uuid, spec)) = self.status.uuid.zip(record::spec(&self.status, None)) else {
            return;
        };
        let manifests = manifests::of_volume(self.context, &self.volume, &self.status);
        let name = naming::on_agent(&self.volume);
        let Some(note) = note(&name, Some(spec.membership), &self.status.legs, manifests) else {
            return;
        };
        let (summary, mut awaited) = (Summary::of(&note), FuturesUnordered::new());
        let (is_urgent, witnesses) = (self.has_untold_loss(), self.choose_witnesses(uuid));
        // The head's agent will do only if there is no other, and that of a leg which is out may be dead.
        let rank = |agent: &Agent| {
            let leg = self.status.legs.iter().find(|it| it.host == agent.worker);
            let is_head = self.status.head.as_ref() == Some(&agent.worker);
            (leg.is_some_and(|it| it.state == LegState::Out), is_head)
        };
        let best = witnesses.iter().map(|it| rank(it)).min();
        for agent in witnesses {
            let sending = agent.send_note(uuid, (&note, &summary));
            awaited.extend(sending.filter(|_| is_urgent && Some(rank(&agent)) == best));
        }
        let first = async { while let Some(Ok(false) | Err(_)) = awaited.next().await {} };
        let _is_late = timeout(PATIENCE, first).await;
    }

    /// Whether the head's own record still counts on a leg that is no longer in sync.
    fn has_untold_loss(&self) -> bool {
        let head = self.head_sight().and_then(|it| it.found?.mirror);
        let is_lost = |leg: &membership::Leg| {
            leg.state == LegState::InSync
                && record::in_sync(&self.status).all(|it| it.node != leg.node)
        };
        head.is_some_and(|it| it.membership.legs.iter().any(is_lost))
    }

    /// Those that have its note stay, and any that are not needed lose it.
    fn choose_witnesses(&self, uuid: Uuid) -> Vec<Arc<Agent>> {
        let has_leg = |it: &Arc<Agent>| self.status.legs.iter().any(|leg| leg.host == it.worker);
        let is_fit = |it: &Report| it.connected && it.notes.are_taken();
        let mut all = self.context.agents.all();
        all.retain(|it| is_fit(&it.report()));
        let (mut chosen, others): (Vec<_>, Vec<_>) = all.into_iter().partition(has_leg);
        let name = naming::on_agent(&self.volume);
        let holds = |it: &Arc<Agent>| it.report().notes.name_of(uuid).is_some();
        let (mut holders, others): (Vec<_>, Vec<_>) = others.into_iter().partition(holds);
        holders.retain(|it| it.report().notes.name_of(uuid) == Some(&name));
        for spare in holders.split_off(WITNESSES.min(holders.len())) {
            tokio::spawn(async move { spare.delete_note(uuid).await });
        }
        if holders.len() < WITNESSES && !others.is_empty() {
            let find = |host| others.iter().find(|it| it.worker == host).cloned();
            let fresh = self.hosts_in_turn(uuid).into_iter().filter_map(find);
            holders.extend(fresh.take(WITNESSES - holders.len()));
        }
        chosen.extend(holders);
        chosen
    }

    /// Each volume starts at another host, and takes the failure domains of its legs last.
    fn hosts_in_turn(&self, uuid: Uuid) -> Vec<String> {
        let cluster = self.pool().and_then(|pool| self.cluster(&pool));
        let mut nodes = cluster.map_or(Vec::new(), |it| self.context.nodes_of(&it));
        nodes.dedup_by(|a, b| a.spec.worker_node == b.spec.worker_node);
        let start = uuid.as_u128().checked_rem(nodes.len() as u128);
        nodes.rotate_left(start.and_then(|it| it.try_into().ok()).unwrap_or(0));
        let domain = |node: &Arc<StorageNode>| node.status.as_ref()?.failure_domain;
        let has_leg = |node: &&Arc<StorageNode>| {
            (self.status.legs.iter()).any(|leg| leg.host == node.spec.worker_node)
        };
        let taken: BTreeSet<_> = nodes.iter().filter(has_leg).filter_map(domain).collect();
        nodes.sort_by_key(|node| domain(node).is_some_and(|it| taken.contains(&it)));
        (nodes.iter().map(|it| it.spec.worker_node.clone())).collect()
    }
}

pub fn note(
    name: &str,
    membership: Option<Membership>,
    legs: &[Leg],
    manifests: Vec<Value>,
) -> Option<Note> {
    Some(Note {
        name: name.parse().ok()?,
        membership,
        hosts: legs.iter().map(|it| (it.node, it.host.clone())).collect(),
        manifests,
    })
}

/// For what has been erased.
pub async fn forget(context: &Context, uuid: Uuid, name: &str) {
    let mut holders = context.agents.all();
    holders.retain(|agent| {
        let report = agent.report();
        report.connected && report.notes.get(uuid).is_some_and(|it| it.name == name)
    });
    let deletions = join_all(holders.iter().map(|agent| agent.delete_note(uuid)));
    let _is_late = timeout(PATIENCE, deletions).await;
}

/// Deletes the notes on what was erased while their agent was away.
pub async fn keep_pruning(context: &Context) {
    let after_link = async |change: Change| {
        if change.subject == Subject::Link {
            sleep(SETTLING).await;
            if let Some(agent) = context.agents.connected(&change.worker) {
                prune(context, &agent).await;
            }
        }
    };
    (context
        .agents
        .changes()
        .for_each_concurrent(None, after_link))
    .await;
}

async fn prune(context: &Context, agent: &Agent) {
    let notes: Vec<_> = (agent
        .report()
        .notes
        .iter()
        .map(|(uuid, it)| (uuid, it.clone())))
    .collect();
    for (uuid, note) in notes {
        if (note.hosts.iter()).all(|place| is_known_to_lack(context, uuid, place))
            && !is_listed(context, uuid, &note.name)
        {
            agent.delete_note(uuid).await;
        }
    }
}

fn is_listed(context: &Context, uuid: Uuid, name: &str) -> bool {
    let volumes = context.volumes_named(name).into_iter();
    let snapshots = context.snapshots_named(name).into_iter();
    let mut uuids = (volumes.filter_map(|it| it.status.as_ref()?.uuid))
        .chain(snapshots.filter_map(|it| it.status.as_ref()?.uuid));
    uuids.any(|it| it == uuid)
}

/// The volumes that an agent which has just been reached knows of, or may be needed for.
pub fn concerned(context: &Context, change: &Change) -> Vec<Arc<Volume>> {
    /// With more hosts, a volume has its witnesses without this one.
    const FEW: usize = 8;
    let reached = (change.subject == Subject::Link).then(|| {
        let agent = context.agents.connected(&change.worker)?;
        Some((agent, context.nodes_on(&change.worker).pop()?))
    });
    let Some((agent, node)) = reached.flatten() else {
        return Vec::new();
    };
    let nodes = context.cluster_of(&node).map(|it| context.nodes_of(&it));
    let hosts = nodes.iter().flatten().map(|it| &it.spec.worker_node);
    if BTreeSet::from_iter(hosts).len() <= FEW {
        return (context.volumes).in_namespace(&node.namespace().unwrap_or_default());
    }
    let report = agent.report();
    let names = (report.volumes.values().map(|it| &it.name))
        .chain(report.notes.iter().map(|(_, it)| &it.name));
    let names: BTreeSet<_> = names.cloned().collect();
    drop(report);
    (names.iter().flat_map(|it| context.volumes_named(it))).collect()
}
