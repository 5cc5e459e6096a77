//! Holding a Volume's record against what the hosts know, since Kubernetes can go back in time.

use std::sync::Arc;
use std::time::Duration;

use davit_api::membership::Membership;
use davit_api::{self as api, now_ms};
use davit_mirror::history::{self, Freshness, HostView};
use davit_mirror::{Change, ChangeError};
use davit_resources::{
    Bytes, GIVE_UP_LEG, Leg, LegState, Reason as Obstacle, Volume, VolumeStatus,
};
use futures_util::future::join_all;
use kube::ResourceExt;
use serde_json::json;
use tokio::time::timeout;
use uuid::Uuid;

use super::hitch::{self, Halt, hitch};
use super::record;
use super::sight::{Presence, Sight};
use super::volume::Pass;
use super::{naming, wish};
use crate::agents::{Agent, Summary};
use crate::reconcile::node::NodeExt;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::state::Context;

/// Epochs skip to the time in milliseconds, and this far if the clock is behind.
const LEAST_SKIP: u64 = 10_000;

/// What one agent has said of a volume, now or before it was lost.
pub struct AgentView {
    pub agent: Arc<Agent>,
    /// With the UUID of its node.
    pub leg: Option<(Uuid, api::Volume)>,
    pub note: Option<Arc<Summary>>,
}

impl AgentView {
    /// A copy in another cluster has the same UUID, and another name.
    pub fn gather(context: &Context, volume: &Volume, uuid: Uuid) -> Vec<Self> {
        let name = naming::on_agent(volume);
        let ask = |agent: Arc<Agent>| {
            let report = agent.report();
            let found = report.volumes.get(&uuid).filter(|it| it.name == name);
            let leg = found.and_then(|it| Some((report.nodes.get(&it.node)?.uuid, it.clone())));
            let note = report.notes.get(uuid).filter(|it| it.name == name).cloned();
            drop(report);
            (leg.is_some() || note.is_some()).then_some(Self { agent, leg, note })
        };
        context.agents.all().into_iter().filter_map(ask).collect()
    }

    /// Its leg, as a volume would list it that has left it behind.
    pub fn as_leftover(&self) -> Option<Leg> {
        let (node, _) = self.leg.as_ref()?;
        Some(Leg::new(self.agent.worker.clone(), *node, LegState::Out))
    }

    pub fn host_view(&self) -> HostView {
        let is_confirmed = |(_, it): &(Uuid, api::Volume)| {
            it.status == api::VolumeStatus::Online
                && it.mirror.as_ref().is_none_or(|it| !it.activity.unconfirmed)
        };
        let witnessed = self.note.as_ref().and_then(|it| it.membership.as_ref());
        HostView {
            leg: (self.leg.as_ref()).map(|(node, it)| (*node, record::stored_by(*node, it))),
            is_confirmed: self.leg.as_ref().is_some_and(is_confirmed),
            witnessed: witnessed.cloned(),
        }
    }
}

/// Lets the agents that are up be heard before the first decision. A host without power takes seconds
/// to fail, and its clients may be waiting.
pub async fn await_agents(context: &Context) {
    let nodes = context.nodes.all();
    let agents = nodes
        .iter()
        .filter_map(|it| hitch::followed(context, &it.spec.worker_node));
    let agents: Vec<_> = agents.collect();
    let all = join_all(agents.iter().map(|it| it.until(|it| !it.is_pending())));
    let _is_late = timeout(Duration::from_millis(300), all).await;
}

/// Makes a change that the rules allow, unless the record may be an old one.
pub fn change(
    context: &Context,
    volume: &Volume,
    status: &mut VolumeStatus,
    change: Change,
) -> Result<(), ChangeError> {
    // Asked first, since an agent that is reached in between must not count as heard.
    let must_skip = !has_skipped(context, status) && !is_everyone_heard(context, volume, status);
    let uuid = status.uuid.unwrap_or_default();
    let views = AgentView::gather(context, volume, uuid);
    if freshness(context, volume, status, &views) != Freshness::Current {
        return Err(ChangeError::Outdated);
    }
    record::change(status, change, &davit_policy::Time(conditions::now().0))?;
    let takes_gaps = |leg: &Leg| {
        let sight = Sight::of(context, volume, uuid, leg);
        !sight.presence.runs() || sight.is_past_first_protocol()
    };
    if must_skip && status.legs.iter().all(takes_gaps) {
        let epoch = now_ms().max(record::epoch(status) + LEAST_SKIP);
        record::skip_to(status, epoch);
    }
    Ok(())
}

fn freshness(
    context: &Context,
    volume: &Volume,
    status: &VolumeStatus,
    views: &[AgentView],
) -> Freshness {
    let Some((uuid, record)) = status.uuid.zip(record::membership(status)) else {
        return Freshness::Current;
    };
    let is_gone = |node| {
        let leg = status.legs.iter().find(|leg| leg.node == node);
        leg.is_some_and(|leg| Sight::of(context, volume, uuid, leg).presence.is_gone())
    };
    let mut hosts: Vec<_> = views.iter().map(AgentView::host_view).collect();
    // One leg's word is the last resort, and a witness may be about to answer.
    let may_be_witness = |agent: &Arc<Agent>| {
        status.legs.iter().all(|leg| leg.host != agent.worker) && agent.report().is_pending()
    };
    if let [only] = &mut hosts[..] {
        only.is_confirmed &= !context.agents.all().iter().any(may_be_witness);
    }
    history::freshness(&record, &hosts, has_skipped(context, status), is_gone)
}

/// Whether this controller has already gone on without the word of some host.
fn has_skipped(context: &Context, status: &VolumeStatus) -> bool {
    let term = context.agents.since_ms..=now_ms();
    (status.gaps.last()).is_some_and(|gap| term.contains(&gap.before))
}

fn is_everyone_heard(context: &Context, volume: &Volume, status: &VolumeStatus) -> bool {
    let nodes = (context.nodes).in_namespace(&volume.namespace().unwrap_or_default());
    let nodes = nodes.iter().filter(|node| !node.is_removed());
    let mut hosts = (nodes.map(|node| &node.spec.worker_node))
        .chain(record::in_sync(status).map(|leg| &leg.host));
    hosts.all(|host| hitch::followed(context, host).is_some_and(|it| it.report().was_connected))
}

/// Where a node is, as far as anyone knows.
pub fn host_of(context: &Context, views: &[AgentView], node: Uuid) -> Option<String> {
    let shown = |it: &AgentView| it.as_leftover().filter(|it| it.node == node);
    let object = || context.nodes.filter(|it| it.id() == Some(node)).pop();
    let notes = views.iter().filter_map(|it| it.note.as_ref());
    let mut witnessed = notes.flat_map(|it| &it.hosts);
    (views.iter().find_map(shown).map(|leg| leg.host))
        .or_else(|| Some(object()?.spec.worker_node.clone()))
        .or_else(|| Some(witnessed.find(|it| it.0 == node)?.1.clone()))
}

impl Pass<'_> {
    pub fn views(&self) -> Vec<AgentView> {
        let uuid = self.status.uuid;
        uuid.map_or(Vec::new(), |it| {
            AgentView::gather(self.context, &self.volume, it)
        })
    }

    /// Takes up a newer record if a host has one. Gives the reason if the record cannot be trusted yet.
    pub async fn catch_up(&mut self) -> Result<Option<Halt>, Error> {
        let views = self.views();
        self.follow_growth(&views).await?;
        loop {
            match freshness(self.context, &self.volume, &self.status, &views) {
                Freshness::Current => return Ok(None),
                Freshness::Awaits(node) => {
                    self.is_in_doubt = true;
                    return Ok(self.doubt(node));
                }
                Freshness::Superseded(newer) => {
                    let old = record::epoch(&self.status);
                    self.take_up(&newer, &views);
                    self.follow_growth(&views).await?;
                    self.save().await?;
                    let text = format!(
                        "its record of epoch {old} was out of date, and the agents' has taken its place"
                    );
                    (self.context.warn(&self.volume, "RecordRecovered", text)).await;
                }
            }
        }
    }

    /// Whatever else lies on the hosts becomes a leftover.
    pub fn take_up(&mut self, newer: &Membership, views: &[AgentView]) {
        let host = |node| host_of(self.context, views, node);
        record::adopt(
            &mut self.status,
            newer,
            host,
            &davit_policy::Time(conditions::now().0),
        );
        for stray in views.iter().filter_map(AgentView::as_leftover) {
            record::leave_behind(&mut self.status, stray);
        }
    }

    /// The spec has gone back in time too, and would now ask the volume to shrink.
    pub async fn follow_growth(&mut self, views: &[AgentView]) -> Result<(), Error> {
        let sizes = views.iter().filter_map(|it| Some(it.leg.as_ref()?.1.size));
        let stored = self.volume.status.as_ref().and_then(|it| it.size);
        let size = (sizes.max().max(self.status.size)).filter(|it| Some(*it) > stored);
        if let Some(size) = size.filter(|it| wish::is_smaller(&self.volume.spec, *it)) {
            let patch = json!({"spec": {"size": Bytes::from(size)}});
            self.volume = self.context.volumes.merge(&self.volume, patch).await?;
        }
        Ok(())
    }

    /// A leg that has grown in a lost history refuses any smaller record, whatever the pool allows.
    pub async fn regain_size(&mut self) -> Result<(), Halt> {
        let size = |leg| Some(self.sight(leg).running()?.1.size);
        let largest = self.status.legs.iter().filter_map(size).max();
        let grown = largest.filter(|_| self.status.legs.len() > 1 && largest > self.status.size);
        if let Some(size) = grown {
            self.commit(Change::Grow(size)).await?;
        }
        Ok(())
    }

    /// While no other in-sync leg runs, the volume waits anyway.
    fn doubt(&self, node: Uuid) -> Option<Halt> {
        let leg = record::leg(&self.status, node)?;
        record::in_sync(&self.status).find(|leg| self.sight(leg).presence.runs())?;
        if self.sight(leg).presence == Presence::Unknown {
            return Some(Halt::Unknown);
        }
        let why = format!(
            "its leg on {0} may be newer than those that are online; if it is gone for good, \
             annotate the volume with {GIVE_UP_LEG}={0}",
            leg.host
        );
        Some(hitch(Obstacle::Offline, why).into())
    }
}
