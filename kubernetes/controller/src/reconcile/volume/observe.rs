//! A volume's pool and cluster, and its legs as they are now.

use std::sync::Arc;

use davit_policy::failover::divergence::Divergence;
use davit_policy::volume::{self as policy, ObservedLeg};
use davit_policy::{Cause, Reason};
use davit_resources::{KEEP_LEG, Leg, StorageCluster, StoragePool, Volume};
use kube::ResourceExt;

use super::Draft;
use crate::agents::Agent;
use crate::names;
use crate::state::Context;

pub fn pool(context: &Context, volume: &Volume) -> Result<Arc<StoragePool>, Cause> {
    let name = &volume.spec.pool;
    let pool = (context.pools.beside(volume, name)).filter(|it| names::agent_pool(it).is_some());
    let why = || format!("there is no StoragePool {name} in this namespace, or it is not ready");
    pool.ok_or_else(|| Reason::PoolNotReady.because(why()))
}

pub fn cluster(context: &Context, volume: &Volume) -> Result<Arc<StorageCluster>, Cause> {
    let name = &pool(context, volume)?.spec.cluster_name;
    (context.clusters.beside(volume, name)).ok_or_else(|| {
        Reason::ClusterNotReady.because(format!("there is no StorageCluster {name}"))
    })
}

pub fn leg(context: &Context, draft: &Draft, leg: &Leg) -> ObservedLeg {
    context.observe_leg(&draft.object, &draft.status, leg)
}

pub fn legs<'a>(
    context: &Context,
    draft: &Draft,
    legs: impl IntoIterator<Item = &'a Leg>,
) -> Vec<ObservedLeg> {
    legs.into_iter().map(|it| leg(context, draft, it)).collect()
}

pub fn head(context: &Context, draft: &Draft) -> Option<ObservedLeg> {
    Some(leg(context, draft, draft.status.head_leg()?))
}

/// The head's agent, and what that reports of the volume, if the head runs.
pub fn running_head(context: &Context, draft: &Draft) -> Option<(Arc<Agent>, davit_api::Volume)> {
    let head = head(context, draft).filter(|it| it.presence.runs())?;
    context.agents.get(&head.leg.host).zip(head.volume)
}

pub fn divergence<'a>(draft: &'a Draft) -> Divergence<'a> {
    Divergence {
        status: &draft.status,
        choice: draft.object.annotations().get(KEEP_LEG).map(String::as_str),
    }
}

/// Takes the legs' hosts, paths and progress into the status.
pub fn refresh_legs(context: &Context, draft: &mut Draft) {
    draft.status.follow_nodes(|node| context.host_of(node));
    let observed = legs(context, draft, draft.status.legs_and_arriving());
    policy::follow_reports(&mut draft.status, &observed);
}
