//! Why a volume or snapshot is not as wished, and how far its agent can be asked.

use std::sync::Arc;

use davit_api::{Code, VolumeStatus};
use davit_resources::{Leg, Reason as Obstacle, VolumeState};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::agents::{Agent, CallError};
use crate::reconcile::hosts;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::state::Context;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hitch(pub Obstacle, pub String);

/// Why a pass ends early.
pub enum Halt {
    /// The user is told.
    Hitch(Hitch),
    /// Nothing is known yet, so the status stays as it is.
    Unknown,
    Error(Error),
}

pub fn hitch(obstacle: Obstacle, message: impl ToString) -> Hitch {
    Hitch(obstacle, message.to_string())
}

impl From<Hitch> for Halt {
    fn from(hitch: Hitch) -> Self {
        Self::Hitch(hitch)
    }
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<CallError> for Halt {
    fn from(error: CallError) -> Self {
        Self::Hitch((&error).into())
    }
}

impl From<&CallError> for Hitch {
    fn from(error: &CallError) -> Self {
        let obstacle = match error.code() {
            Some(Code::InvalidField | Code::CannotChange | Code::CannotMove) => {
                Obstacle::InvalidSpec
            }
            Some(Code::CannotShrink) => Obstacle::SizeOutOfRange,
            Some(Code::NoCapacity | Code::NodeSuspended) => Obstacle::NoCapacity,
            Some(Code::ThresholdReached) => Obstacle::ThresholdReached,
            Some(Code::PoolLimit) => Obstacle::PoolLimit,
            Some(Code::NodeOffline) => Obstacle::Offline,
            Some(Code::KeyUnavailable) => Obstacle::Locked,
            Some(Code::VolumeLost) => Obstacle::Lost,
            _ => Obstacle::AgentFailed,
        };
        hitch(obstacle, error)
    }
}

/// Right after a start, nobody else may have asked for it yet.
pub fn followed(context: &Context, worker: &str) -> Option<Arc<Agent>> {
    context
        .agents
        .get(worker)
        .or_else(|| hosts::agent(context, worker))
}

/// The agent of a leg, if it is connected and has the leg's node.
pub fn agent_of(context: &Context, leg: &Leg) -> Result<Arc<Agent>, Halt> {
    let offline = |why: &str| Halt::from(hitch(Obstacle::Offline, format!("{}: {why}", leg.host)));
    let agent = followed(context, &leg.host)
        .ok_or_else(|| offline("the worker or its storage node has been removed"))?;
    let report = agent.report();
    match &report.trouble {
        Some(trouble) => return Err(offline(trouble)),
        None if !report.connected => return Err(Halt::Unknown),
        None if report.nodes.values().any(|node| node.uuid == leg.node) => {}
        None => return Err(offline("the agent does not have its storage node")),
    }
    drop(report);
    Ok(agent)
}

/// Of a leg that its agent does not list.
pub fn missing(agent: &Agent, leg: &Leg) -> Hitch {
    if agent.report().is_serving(leg.node) {
        let cure = "bring its drive back, or delete it to give up its data";
        return hitch(
            Obstacle::Lost,
            format!("{} does not have it; {cure}", leg.host),
        );
    }
    hitch(
        Obstacle::Offline,
        format!("its node on {} is not online", leg.host),
    )
}

pub fn judge(status: VolumeStatus, leg: &Leg) -> (VolumeState, Result<(), Hitch>) {
    let (state, obstacle, why) = match status {
        VolumeStatus::Online => return (VolumeState::Online, Ok(())),
        VolumeStatus::Locked => (
            VolumeState::Locked,
            Obstacle::Locked,
            "its key cannot be had",
        ),
        VolumeStatus::Lost => (
            VolumeState::Lost,
            Obstacle::Lost,
            "its drive is missing or has failed",
        ),
        VolumeStatus::Offline => (
            VolumeState::Offline,
            Obstacle::Offline,
            "its node is not online",
        ),
    };
    (state, Err(hitch(obstacle, format!("{}: {why}", leg.host))))
}

/// Writes the outcome of a pass into the parts that the statuses of both kinds have.
pub fn conclude(
    outcome: Option<&Hitch>,
    exists: bool,
    state: &mut Option<VolumeState>,
    all: &mut Vec<Condition>,
    generation: Option<i64>,
) {
    *state = match outcome.map(|it| it.0) {
        _ if !exists => Some(VolumeState::Pending),
        Some(Obstacle::Offline) => Some(VolumeState::Offline),
        Some(Obstacle::Lost) => Some(VolumeState::Lost),
        _ => *state,
    };
    let (reason, message) = outcome.map_or((conditions::READY.to_owned(), ""), |it| {
        (it.0.to_string(), &it.1)
    });
    conditions::set(
        all,
        generation,
        conditions::READY,
        outcome.is_none(),
        &reason,
        message,
    );
}
