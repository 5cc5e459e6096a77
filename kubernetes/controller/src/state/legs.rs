//! Observing a volume's legs, and what the hosts know of it, from the agents' reports.

use std::sync::Arc;
use std::time::Duration;

use davit_api as api;
use davit_policy::Reason;
use davit_policy::failover::{ObservedHost, ObservedMirror};
use davit_policy::volume::{ObservedLeg, Presence, UNKNOWN};
use davit_resources::{Leg, Volume, VolumeStatus};
use futures_util::future::join_all;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::timeout;
use uuid::Uuid;

use super::Context;
use crate::agents::{Agent, Report, sidecar_protocol};
use crate::names;
use crate::runtime::Result;

impl Context {
    /// Right after a start, nobody else may have asked for this agent yet.
    pub fn followed(&self, worker: &str) -> Option<Arc<Agent>> {
        self.agents.get(worker).or_else(|| self.agent(worker))
    }

    /// Lets the agents that are up be heard before the first decision. A host without power takes
    /// seconds to fail, and its clients may be waiting.
    pub async fn await_agents(&self) {
        let nodes = self.nodes.all();
        let workers = nodes.iter().map(|it| &it.spec.worker_node);
        let agents = Vec::from_iter(workers.filter_map(|it| self.followed(it)));
        let all = join_all(agents.iter().map(|it| it.until(|it| !it.is_pending())));
        let _is_late = timeout(Duration::from_millis(300), all).await;
    }

    /// The agent of a leg, if it is connected and has the leg's node.
    pub fn agent_of(&self, leg: &Leg) -> Result<Arc<Agent>> {
        let offline = |why: &str| Reason::Offline.because(format!("{}: {why}", leg.host));
        let agent = (self.followed(&leg.host))
            .ok_or_else(|| offline("the worker or its storage node has been removed"))?;
        let report = agent.report();
        match &report.error {
            Some(error) => return Err(offline(error).into()),
            None if !report.connected => return Err(UNKNOWN.into()),
            None if report.node(leg.node).is_some() => {}
            None => return Err(offline("the agent does not have its storage node").into()),
        }
        drop(report);
        Ok(agent)
    }

    /// The agent and the volume of a leg that runs.
    pub fn running<'a>(&self, leg: &'a ObservedLeg) -> Option<(Arc<Agent>, &'a api::Volume)> {
        self.agents.get(&leg.leg.host).zip(leg.running())
    }

    /// The worker of the node's StorageNode.
    pub fn host_of(&self, node: Uuid) -> Option<String> {
        let node = self.nodes_by_uuid.get(&node).pop()?;
        Some(node.spec.worker_node.clone())
    }

    /// No StorageNode is left that could bring the leg back. One without a UUID may yet adopt it.
    pub fn is_abandoned(&self, leg: &Leg) -> bool {
        let nodes = self.nodes.filter(|node| match node.id() {
            Some(id) => id == leg.node && !node.has_left(),
            None => node.spec.worker_node == leg.host,
        });
        nodes.is_empty()
    }

    pub fn observe_leg(&self, volume: &Volume, status: &VolumeStatus, leg: &Leg) -> ObservedLeg {
        let mut observed = ObservedLeg {
            leg: leg.clone(),
            presence: Presence::Unreachable { for_long: true },
            volume: None,
            protocol: None,
            is_stopping: self.is_stopping(leg.node),
        };
        if let Some(agent) = self.followed(&leg.host) {
            let uuid = status.uuid.unwrap_or_default();
            read_report(&mut observed, &agent.report(), uuid);
        }
        let is_given_up = volume.has_given_up(leg);
        observed.presence =
            (observed.presence).or_abandoned(is_given_up, || self.is_abandoned(leg));
        observed
    }

    pub fn observe_mirror(&self, volume: &Volume, status: &VolumeStatus) -> ObservedMirror {
        // Read first, so that an agent which answers meanwhile is not passed over.
        let may_have_unheard_witness = self.agents.all().iter().any(|agent| {
            status.legs.iter().all(|leg| leg.host != agent.worker) && agent.report().is_pending()
        });
        let hosts = status.uuid.map(|uuid| self.observe_hosts(volume, uuid));
        let observe = |leg| self.observe_leg(volume, status, leg);
        ObservedMirror {
            hosts: hosts.unwrap_or_default(),
            legs: status.legs.iter().map(observe).collect(),
            arriving: status.arriving.as_ref().map(observe),
            may_have_unheard_witness,
            leading_since_ms: self.agents.since_ms,
            now: Timestamp::now(),
        }
    }

    /// A copy in another cluster has the same UUID, and another name.
    pub fn observe_hosts(&self, volume: &Volume, uuid: Uuid) -> Vec<ObservedHost> {
        let name = names::on_agent(volume);
        let observe = |agent: Arc<Agent>| {
            let report = agent.report();
            let found = report.volumes.get(&uuid).filter(|it| it.name == name);
            let leg = found.and_then(|it| Some((report.nodes.get(&it.node)?.uuid, it.clone())));
            let note = report.notes.get(uuid).filter(|it| it.name == name);
            (leg.is_some() || note.is_some()).then(|| ObservedHost {
                name: agent.worker.clone(),
                leg,
                witnessed: note.and_then(|it| it.membership.clone()),
                witnessed_hosts: note.map(|it| it.hosts.clone()).unwrap_or_default(),
            })
        };
        self.agents.all().into_iter().filter_map(observe).collect()
    }

    /// Whether this controller has reached every host that could know of a newer membership.
    pub fn is_everyone_heard(&self, volume: &Volume, status: &VolumeStatus) -> bool {
        let namespace = volume.namespace().unwrap_or_default();
        let nodes = self.nodes.in_namespace(&namespace);
        let nodes = nodes.iter().filter(|node| !node.is_removed());
        let mut hosts =
            (nodes.map(|node| &node.spec.worker_node)).chain(status.in_sync().map(|leg| &leg.host));
        hosts.all(|host| (self.followed(host)).is_some_and(|it| it.report().was_connected))
    }
}

fn read_report(leg: &mut ObservedLeg, report: &Report, volume: Uuid) {
    leg.presence = match report.node(leg.node()) {
        _ if !report.connected => Presence::disconnected(report.lost_at.map(|at| at.elapsed())),
        None => Presence::Down,
        Some(node) => {
            let found = (report.volumes.get(&volume)).filter(|it| it.node == node.name);
            (leg.volume, leg.protocol) = (found.cloned(), found.and(sidecar_protocol(node)));
            Presence::on(node, report.is_serving(node.uuid), found)
        }
    };
}
