//! The requests to agents that several steps make.

use davit_api::mirror::{Introduction, NewLeg};
use davit_api::{self as api, Dhchap};
use davit_client::{Call, routes};
use davit_policy::Reason;
use davit_policy::volume::{DesiredVolume, UNKNOWN};
use davit_resources::{Leg, Volume};
use uuid::Uuid;

use super::{Draft, desired, observe};
use crate::agents::Agent;
use crate::names;
use crate::runtime::{Error, Result};

/// The secret and key that a new leg needs.
pub async fn introduction(agent: &Agent, volume: Uuid) -> Result<Introduction> {
    let given = agent.send_briefly(routes::introduce(volume)).await;
    // It is no fault of the node that was to get the leg.
    Ok(given.map_err(|error| Reason::AgentFailed.because(error))?)
}

/// The body of a `PUT`, without what only a new volume needs.
pub fn body(desired: &DesiredVolume, size: u64) -> Result<api::VolumeSpec> {
    desired.request(size).map_err(Error::DamagedSecret)
}

/// An agent of release 0.1.0 refuses `false`, and clears the secrets when they are left out.
pub fn no_secrets(agent: &Agent) -> Option<Dhchap> {
    (!agent.is_old()).then_some(Dhchap::OFF)
}

/// The body of the `PUT` that makes a leg like `original`.
pub fn further_leg(
    draft: &Draft,
    leg: &Leg,
    original: &api::Volume,
    introduction: Introduction,
) -> Result<api::VolumeSpec> {
    let pool = observe::pool(draft)?;
    let mirror = draft.status.spec().ok_or(UNKNOWN)?;
    let desired = desired::volume(draft, &pool);
    let mut body = body(&desired, mirror.membership.size)?;
    (body.uuid, body.encryption) = (Some(original.uuid), Some(original.encryption));
    body.leg = Some(Box::new(NewLeg {
        mirror,
        slot: leg.slot(),
        introduction,
    }));
    Ok(body)
}

/// The call that makes a new leg on its node.
pub fn put_new(
    agent: &Agent,
    volume: &Volume,
    leg: &Leg,
    mut body: api::VolumeSpec,
) -> Result<Call<api::Volume>> {
    body.node = Some(agent.report().node(leg.node).ok_or(UNKNOWN)?.name.clone());
    Ok(routes::put_volume(names::on_agent(volume), &body))
}
