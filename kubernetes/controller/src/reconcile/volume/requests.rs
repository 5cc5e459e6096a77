//! The calls to agents that several steps make.
//!
//! A failover waits for the reconcile before it, so no call about a mirror may take long: a host
//! without power refuses nothing.

use std::time::Duration;

use davit_api::mirror::{Introduction, NewLeg};
use davit_api::{self as api, Dhchap};
use davit_client::{Call, routes};
use davit_policy::Reason;
use davit_policy::volume::{DesiredVolume, UNKNOWN};
use davit_resources::{Leg, Volume};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use uuid::Uuid;

use super::{VolumeReconciler, desired, observe};
use crate::agents::Agent;
use crate::names;
use crate::runtime::draft::Draft;
use crate::runtime::error::{CallError, Error};

const BRIEF: Duration = Duration::from_secs(2);

/// The agent goes on with a call that is given up, and each is safe to repeat.
pub async fn briefly<T, E: From<CallError>>(
    agent: &Agent,
    work: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    (timeout(BRIEF, work).await).unwrap_or(Err(CallError::Silent(agent.address).into()))
}

pub async fn send_briefly<T: DeserializeOwned>(
    agent: &Agent,
    call: Call<T>,
) -> Result<T, CallError> {
    briefly(agent, agent.send(call)).await
}

/// The secret and key that a new leg needs.
pub async fn introduction(agent: &Agent, volume: Uuid) -> Result<Introduction, Error> {
    let given = send_briefly(agent, routes::introduce(volume)).await;
    // It is no fault of the node that was to get the leg.
    Ok(given.map_err(|error| Reason::AgentFailed.because(error))?)
}

/// The body of a `PUT`, without what only a new volume needs.
pub fn body(desired: &DesiredVolume, size: u64) -> Result<api::VolumeSpec, Error> {
    desired
        .request(size)
        .map_err(|it| Error::DamagedSecret(it.0))
}

/// An agent of release 0.1.0 refuses `false`, and clears the secrets when they are left out.
pub fn no_secrets(agent: &Agent) -> Option<Dhchap> {
    (!agent.is_old()).then_some(Dhchap::OFF)
}

/// The body of the `PUT` that makes a leg like `original`.
pub fn further_leg(
    reconciler: &VolumeReconciler,
    draft: &Draft<Volume>,
    leg: &Leg,
    original: &api::Volume,
    introduction: Introduction,
) -> Result<api::VolumeSpec, Error> {
    let pool = observe::pool(&reconciler.context, &draft.object)?;
    let mirror = draft.status.spec().ok_or(UNKNOWN)?;
    let mut body = body(
        &desired::volume(reconciler, draft, &pool),
        mirror.membership.size,
    )?;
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
) -> Result<Call<api::Volume>, Error> {
    body.node = Some(agent.report().node(leg.node).ok_or(UNKNOWN)?.name.clone());
    Ok(routes::put_volume(names::on_agent(volume), &body))
}
