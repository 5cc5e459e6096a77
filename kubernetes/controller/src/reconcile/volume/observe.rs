//! A volume's pool and cluster, and its legs as they are now.

use std::sync::Arc;

use davit_policy::failover::divergence::Divergence;
use davit_policy::volume::{self as policy, ObservedLeg};
use davit_policy::{Cause, Reason};
use davit_resources::{KEEP_LEG, Leg, StorageCluster, StoragePool};
use kube::ResourceExt;

use super::Draft;
use crate::agents::Agent;
use crate::names;

pub fn pool(draft: &Draft) -> Result<Arc<StoragePool>, Cause> {
    let (context, volume) = (draft.context, &draft.object);
    let name = &volume.spec.pool;
    let pool = (context.pools.beside(volume, name)).filter(|it| names::agent_pool(it).is_some());
    let why = || format!("there is no StoragePool {name} in this namespace, or it is not ready");
    pool.ok_or_else(|| Reason::PoolNotReady.because(why()))
}

pub fn cluster(draft: &Draft) -> Result<Arc<StorageCluster>, Cause> {
    let name = &pool(draft)?.spec.cluster_name;
    (draft.context.clusters.beside(&draft.object, name)).ok_or_else(|| {
        Reason::ClusterNotReady.because(format!("there is no StorageCluster {name}"))
    })
}

pub fn leg(draft: &Draft, leg: &Leg) -> ObservedLeg {
    draft.context.observe_leg(&draft.object, &draft.status, leg)
}

pub fn legs<'a>(draft: &Draft, legs: impl IntoIterator<Item = &'a Leg>) -> Vec<ObservedLeg> {
    legs.into_iter().map(|it| leg(draft, it)).collect()
}

pub fn head(draft: &Draft) -> Option<ObservedLeg> {
    Some(leg(draft, draft.status.head_leg()?))
}

/// The head's agent, and what that reports of the volume, if the head runs.
pub fn running_head(draft: &Draft) -> Option<(Arc<Agent>, davit_api::Volume)> {
    let context = draft.context;
    let head = head(draft).filter(|it| it.presence.runs())?;
    context.agents.get(&head.leg.host).zip(head.volume)
}

pub fn divergence<'a>(draft: &'a Draft) -> Divergence<'a> {
    Divergence {
        status: &draft.status,
        choice: draft.object.annotations().get(KEEP_LEG).map(String::as_str),
    }
}

/// Takes the legs' hosts, paths and progress into the status.
pub fn refresh_legs(draft: &mut Draft) {
    let context = draft.context;
    draft.status.follow_nodes(|node| context.host_of(node));
    let observed = legs(draft, draft.status.legs_and_arriving());
    policy::follow_reports(&mut draft.status, &observed);
}
