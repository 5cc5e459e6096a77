//! What is known of one leg now, from its agent's report.

use std::sync::Arc;
use std::time::Duration;

use davit_api::mirror::Activity;
use davit_api::{self as api, NodeStatus};
use davit_resources::{GIVE_UP_LEG, Leg, Volume};
use kube::ResourceExt;
use uuid::Uuid;

use super::hitch;
use crate::agents::{Agent, sidecar_protocol};
use crate::state::Context;

/// A head whose agent stays away this long is replaced, since its requests would go unheard.
const LONG: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Its agent has not been asked yet.
    Unknown,
    Unreachable {
        for_long: bool,
    },
    /// Its node is not online, or its drive is away.
    Down,
    /// Its node is online without it, or without the drive that had it.
    Missing,
    /// Its node has been removed, or the user has given it up.
    Abandoned,
    Locked,
    Online,
}

impl Presence {
    pub fn runs(self) -> bool {
        matches!(self, Self::Online | Self::Locked)
    }

    pub fn is_gone(self) -> bool {
        matches!(self, Self::Missing | Self::Abandoned)
    }
}

#[derive(Clone)]
pub struct Sight {
    pub presence: Presence,
    /// Only if it is connected.
    pub agent: Option<Arc<Agent>>,
    pub found: Option<api::Volume>,
    /// The version of its node's protocol between legs.
    pub protocol: Option<u32>,
}

impl Sight {
    /// A sidecar of release 0.1.0 knows neither gaps nor the replacing of secrets.
    pub fn is_past_first_protocol(&self) -> bool {
        self.protocol > Some(1)
    }

    pub fn of(context: &Context, volume: &Volume, uuid: Uuid, leg: &Leg) -> Self {
        let agent = hitch::followed(context, &leg.host);
        let (mut presence, found) = agent
            .as_ref()
            .map_or((Presence::Unreachable { for_long: true }, None), |agent| {
                look(agent, uuid, leg)
            });
        // A node that is back without the leg must be able to get a new one.
        let is_given_up = presence != Presence::Missing && is_given_up(volume, leg);
        if !presence.runs() && (is_given_up || context.is_abandoned(leg)) {
            presence = Presence::Abandoned;
        }
        let agent = agent.filter(|it| it.report().connected);
        let protocol = agent.as_ref().and_then(|agent| {
            let report = agent.report();
            sidecar_protocol(report.nodes.get(&found.as_ref()?.node)?)
        });
        Self {
            presence,
            agent,
            found,
            protocol,
        }
    }

    pub fn secret_id(&self) -> Option<&str> {
        self.found.as_ref()?.mirror.as_ref()?.secret_id.as_deref()
    }

    pub fn can_pair_with(&self, other: &Self) -> bool {
        (self.protocol, self.secret_id()) == (other.protocol, other.secret_id())
    }

    pub fn running(&self) -> Option<(&Arc<Agent>, &api::Volume)> {
        self.agent
            .as_ref()
            .zip(self.found.as_ref())
            .filter(|_| self.presence.runs())
    }

    /// What it does, if it has stored the record of this epoch.
    pub fn activity(&self, epoch: u64) -> Option<&Activity> {
        let mirror = self.running()?.1.mirror.as_ref()?;
        (mirror.membership.epoch == epoch).then_some(&mirror.activity)
    }
}

/// Hosts' names and nodes' UUIDs.
pub fn given_up(volume: &Volume) -> impl Iterator<Item = &str> {
    let names = volume.annotations().get(GIVE_UP_LEG).into_iter();
    names.flat_map(|it| it.split(',')).map(str::trim)
}

pub fn is_named(leg: &Leg, name: &str) -> bool {
    name == leg.host || name.parse() == Ok(leg.node)
}

pub fn is_given_up(volume: &Volume, leg: &Leg) -> bool {
    given_up(volume).any(|name| is_named(leg, name))
}

fn look(agent: &Agent, uuid: Uuid, leg: &Leg) -> (Presence, Option<api::Volume>) {
    let report = agent.report();
    if !report.connected {
        let unreachable = |at: std::time::Instant| Presence::Unreachable {
            for_long: at.elapsed() > LONG,
        };
        return (report.lost_at.map_or(Presence::Unknown, unreachable), None);
    }
    let Some(node) = report.nodes.values().find(|node| node.uuid == leg.node) else {
        return (Presence::Down, None);
    };
    let found = report.volumes.get(&uuid).filter(|it| it.node == node.name);
    let held = found.filter(|it| it.status != api::VolumeStatus::Lost || node.has_drive(it.drive));
    let presence = match held.map(|it| it.status) {
        Some(api::VolumeStatus::Online) => Presence::Online,
        Some(api::VolumeStatus::Locked) => Presence::Locked,
        None if matches!(node.status, NodeStatus::Online | NodeStatus::Suspended) => {
            Presence::Missing
        }
        _ => Presence::Down,
    };
    (presence, found.cloned())
}
