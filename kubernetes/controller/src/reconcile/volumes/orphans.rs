//! The copies of a snapshot whose volume is gone, so that no leg carries them: where they are, and
//! what is to be done about them.

use std::cmp::Reverse;

use davit_api::{self as api, NodeStatus};
use davit_resources::{Leg, LegState, NodeAction, Snapshot, SnapshotStatus, StorageNode};
use k8s_openapi::jiff::SignedDuration;
use uuid::Uuid;

use super::spread::{self, Site};
use super::{hitch, wish};
use crate::names;
use crate::reconcile::node::NodeExt;
use crate::reconcile::{hosts, node_ops};
use crate::runtime::conditions;
use crate::state::Context;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyState {
    Online,
    /// It can be read, but its node is being removed or migrated.
    Leaving,
    /// Its host, node or drive is down, and may return.
    Away,
    /// It has been away for `rebuildAfter`, or its node is being removed.
    Overdue,
    /// Its drive has been removed or replaced.
    Lost,
}

pub struct Copy {
    pub leg: Leg,
    pub state: CopyState,
}

pub struct Copies {
    pub all: Vec<Copy>,
    pub wanted: usize,
    sites: Vec<Site>,
    /// The nodes that have other snapshots of its volume, with which a copy can share space.
    with_siblings: Vec<Uuid>,
}

pub enum Observation {
    /// Its volume exists, or its cluster does not.
    NotOrphaned,
    /// An agent is yet to be heard, or still has the volume.
    Unknown,
    Orphaned(Copies),
}

pub fn has_volume(context: &Context, snapshot: &Snapshot) -> bool {
    let uuid = snapshot.status.as_ref().and_then(|it| it.volume_uuid);
    let object = context.volumes.beside(snapshot, &snapshot.spec.volume);
    object.is_some_and(|it| it.status.as_ref().and_then(|it| it.uuid) == uuid)
}

pub fn observe(context: &Context, snapshot: &Snapshot, status: &SnapshotStatus) -> Observation {
    let Some((uuid, volume)) = status.uuid.zip(status.volume_uuid) else {
        return Observation::NotOrphaned;
    };
    if has_volume(context, snapshot) {
        return Observation::NotOrphaned;
    }
    let listed = |node| status.legs.iter().find(|it| Some(it.node) == node);
    let holders = context.nodes.filter(|it| listed(it.id()).is_some());
    let Some(cluster) = holders.iter().find_map(|it| context.cluster_of(it)) else {
        return Observation::NotOrphaned;
    };
    if !hosts::all_heard(context, &cluster) {
        return Observation::Unknown;
    }
    let (patience, nodes) = (
        wish::rebuild_after(Some(&cluster.spec)),
        context.nodes_of(&cluster),
    );
    let mut copies = Copies {
        all: Vec::new(),
        wanted: wish::legs(&cluster.spec),
        sites: spread::sites(context, &cluster),
        with_siblings: Vec::new(),
    };
    for node in nodes.iter().filter(|it| !it.has_left()) {
        let Some(id) = node.id() else { continue };
        let seen = look(context, node, uuid, volume);
        if seen.has_volume && seen.state == Some(CopyState::Online) {
            // Its Volume is yet to be restored, or is just being erased.
            return Observation::Unknown;
        }
        let action = node_ops::holder(context, node).map(|it| it.spec.action);
        let is_leaving = matches!(action, Some(NodeAction::Remove | NodeAction::Migrate));
        if let Some(site) = copies.sites.iter_mut().find(|it| it.node == id) {
            site.is_open &= !is_leaving && !seen.has_volume;
        }
        let old = listed(Some(id));
        let state = match seen.state {
            Some(CopyState::Online) if is_leaving => CopyState::Leaving,
            Some(state) => state,
            None if old.is_some() && !seen.is_serving => CopyState::Away,
            None => continue,
        };
        let patience = match action {
            Some(NodeAction::Remove) => SignedDuration::ZERO,
            _ => patience,
        };
        let leg = Leg::new(node.spec.worker_node.clone(), id, LegState::InSync);
        copies.all.push(Copy::new(leg, state, old, patience));
    }
    // A node that is yet to be adopted again has no UUID.
    let is_unseen = |leg: &&Leg| {
        nodes.iter().all(|it| it.id() != Some(leg.node)) && !hitch::is_abandoned(context, leg)
    };
    let unseen = status.legs.iter().filter(is_unseen);
    (copies.all)
        .extend(unseen.map(|it| Copy::new(it.clone(), CopyState::Away, Some(it), patience)));
    copies.all.sort_by(|a, b| a.leg.host.cmp(&b.leg.host));
    if copies.targets().len() > 1 {
        let holders = nodes.iter().filter(|it| has_sibling(context, it, volume));
        copies.with_siblings = holders.filter_map(|it| it.id()).collect();
    }
    Observation::Orphaned(copies)
}

/// It reads all of a host's snapshots, so it is asked only when there is a choice to make.
fn has_sibling(context: &Context, node: &StorageNode, volume: Uuid) -> bool {
    let name = names::agent_node(node);
    let is_sibling = |it: &api::Snapshot| it.node == name && it.volume_uuid == volume;
    let agent = context.agents.connected(&node.spec.worker_node);
    agent.is_some_and(|it| it.report().snapshots.values().any(is_sibling))
}

#[derive(Default)]
struct OnNode {
    is_serving: bool,
    has_volume: bool,
    state: Option<CopyState>,
}

fn look(context: &Context, node: &StorageNode, snapshot: Uuid, volume: Uuid) -> OnNode {
    let Some(agent) = context.agents.connected(&node.spec.worker_node) else {
        return OnNode::default();
    };
    let report = agent.report();
    let Some(node) = report.nodes.values().find(|it| Some(it.uuid) == node.id()) else {
        return OnNode::default();
    };
    let is_here = |it: &&api::Snapshot| it.node == node.name && it.volume_uuid == volume;
    let found = report.snapshots.get(&snapshot).filter(is_here);
    OnNode {
        is_serving: matches!(node.status, NodeStatus::Online | NodeStatus::Suspended),
        has_volume: report.volumes.contains_key(&volume),
        state: found.map(|it| match it.status {
            api::VolumeStatus::Online => CopyState::Online,
            api::VolumeStatus::Lost if !node.has_drive(it.drive) => CopyState::Lost,
            _ => CopyState::Away,
        }),
    }
}

impl Copy {
    fn new(
        mut leg: Leg,
        mut state: CopyState,
        old: Option<&Leg>,
        patience: SignedDuration,
    ) -> Self {
        if matches!(state, CopyState::Away | CopyState::Lost) {
            let now = conditions::now();
            let since = old.and_then(|it| it.since.clone()).unwrap_or(now.clone());
            if state == CopyState::Away && now.0.duration_since(since.0) >= patience {
                state = CopyState::Overdue;
            }
            (leg.state, leg.since) = (LegState::Out, Some(since));
        }
        Self { leg, state }
    }
}

impl Copies {
    pub fn nodes(&self, states: &[CopyState]) -> Vec<Uuid> {
        let those = self.all.iter().filter(|it| states.contains(&it.state));
        those.map(|it| it.leg.node).collect()
    }

    /// The best copy to read from.
    pub fn source(&self) -> Option<&Leg> {
        let first = |state| self.all.iter().find(|it| it.state == state);
        let best = first(CopyState::Online).or_else(|| first(CopyState::Leaving));
        best.map(|it| &it.leg)
    }

    /// The copy that is to be deleted next. The last one never is, even if it is lost.
    pub fn surplus(&self) -> Option<&Leg> {
        self.source()?;
        let online = self.nodes(&[CopyState::Online]);
        let is_crowded = |copy: &Copy| {
            let others = Vec::from_iter(online.iter().copied().filter(|it| *it != copy.leg.node));
            let site = self.sites.iter().find(|it| it.node == copy.leg.node);
            site.is_some_and(|site| !spread::fits(&self.sites, site, &others))
        };
        let extra = || {
            let all = self.all.iter().filter(|it| it.state == CopyState::Online);
            (all.max_by_key(|it| is_crowded(it))).filter(|_| online.len() > self.wanted)
        };
        let lost = self.all.iter().find(|it| it.state == CopyState::Lost);
        lost.or_else(extra).map(|it| &it.leg)
    }

    /// Where a further copy can go, the best first. None if it needs none, or none can be made.
    pub fn targets(&self) -> Vec<&Site> {
        let staying = self.nodes(&[CopyState::Online, CopyState::Away]);
        if staying.len() >= self.wanted || self.source().is_none() {
            return Vec::new();
        }
        let is_fit = |site: &&Site| {
            site.is_open
                && spread::fits(&self.sites, site, &staying)
                && self.all.iter().all(|it| it.leg.host != site.host)
        };
        let mut found: Vec<_> = self.sites.iter().filter(is_fit).collect();
        found.sort_by_key(|it| (Reverse(self.with_siblings.contains(&it.node)), it.fullness));
        found
    }
}

#[cfg(test)]
mod tests {
    use CopyState::{Away, Leaving, Lost, Online, Overdue};

    use super::*;

    /// On the first of four nodes, which lie in the domains 0, 1, 0 and 1. It is to have two.
    fn copies(states: &[CopyState]) -> Copies {
        let site = |index: u8| Site {
            node: Uuid::from_u128(index.into()),
            host: format!("w{index}"),
            domain: Some((index % 2).into()),
            is_open: true,
            fullness: 0,
        };
        let sites = Vec::from([0, 1, 2, 3].map(site));
        let copy = |(site, state): (&Site, &CopyState)| Copy {
            leg: Leg::new(site.host.clone(), site.node, LegState::InSync),
            state: *state,
        };
        Copies {
            all: sites.iter().zip(states).map(copy).collect(),
            wanted: 2,
            sites,
            with_siblings: Vec::new(),
        }
    }

    #[test]
    fn a_copy_is_replaced_in_its_domain_once_it_is_not_expected_back() {
        let targets =
            |states| Vec::from_iter(copies(states).targets().iter().map(|it| it.host.clone()));
        assert_eq!(targets(&[Online, Online]), [""; 0]);
        assert_eq!(targets(&[Online, Away]), [""; 0]);
        assert_eq!(targets(&[Online, Overdue]), ["w3"]);
        assert_eq!(targets(&[Leaving, Online]), ["w2"]);
        assert_eq!(targets(&[Overdue, Lost]), [""; 0]);
    }

    #[test]
    fn only_a_copy_that_others_make_up_for_is_deleted() {
        let surplus = |states| copies(states).surplus().map(|it| it.host.clone());
        assert_eq!(surplus(&[Online, Online, Away]), None);
        assert_eq!(surplus(&[Away, Lost]), None);
        assert_eq!(surplus(&[Online, Lost]).unwrap(), "w1");
        assert_eq!(surplus(&[Online, Online, Overdue, Online]).unwrap(), "w3");
        assert_eq!(surplus(&[Online, Online, Online]).unwrap(), "w2");
    }
}
