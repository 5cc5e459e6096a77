//! ReplicationPolicy.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{ReplicationPair, ReplicationPolicy};
use k8s_openapi::jiff::SignedDuration;

use super::course::Schedule;
use super::{Shared, pair, uid};
use crate::reconcile::volumes::wish;
use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;
use crate::runtime::object::{is_deleted, refers};
use crate::runtime::runner::{self, trigger_all};

const FINALIZER: &str = "storage.simplyblock.io/replicationpolicy-finalizer";
/// A mirror has at most 100 snapshots, and rounds and users need some too.
const MOST_ON_A_MIRROR: i32 = 90;

pub(super) async fn run(shared: &Arc<Shared>) {
    let (context, policies) = (&shared.context, &shared.policies);
    let triggers = vec![
        trigger_all(policies, context.clusters.changes()),
        shared.neighbours(policies, &shared.pairs),
        shared.neighbours(policies, &shared.slots),
        shared.neighbours(policies, &shared.ops),
    ];
    let reconcile = |policy, _| reconcile(policy, shared.clone());
    runner::run_fn(context, policies, triggers, reconcile).await;
}

async fn reconcile(policy: Arc<ReplicationPolicy>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    let slots = (shared.slots).filter(|it| refers(it, &it.spec.policy_ref, &*policy));
    let policy = match is_deleted(&*policy) {
        false => shared.policies.add_finalizer(&policy, FINALIZER).await?,
        true if !slots.is_empty() => ReplicationPolicy::clone(&policy),
        true => {
            (shared.policies.remove_finalizer(&policy, FINALIZER)).await?;
            return Ok(Outcome::Done);
        }
    };
    let (mut status, generation) = (
        policy.status.clone().unwrap_or_default(),
        policy.metadata.generation,
    );
    let awaited = "its deletion waits for its slots; take the annotation from their claims";
    let obstacle = (shared.schedule(&policy).err())
        .or_else(|| is_deleted(&policy).then(|| Reason::InUse.because(awaited)));
    conditions::set_unless(&mut status.conditions, generation, READY, obstacle.as_ref());
    status.ready = Some(obstacle.is_none());
    if obstacle.is_none() {
        status.backend_policy_id = Some(uid(&policy));
    }
    status.slot_count = slots.len().try_into().ok();
    status.active_ops_ref = shared.holder(&policy, status.active_ops_ref.take());
    status.observed_generation = generation;
    shared.policies.set_status(&policy, &status).await?;
    Ok(Outcome::Done)
}

pub fn interval(text: &str) -> Result<Duration, Cause> {
    let given = text.trim().parse::<SignedDuration>().ok();
    let given = given.and_then(|it| Duration::try_from(it).ok());
    given.filter(|it| it.as_secs() > 0).ok_or_else(|| {
        let why = format!("interval {text:?} is not a time of a second or more, like 90s or 5m");
        Reason::InvalidInterval.because(why)
    })
}

impl Shared {
    pub(super) fn pair_of(
        &self,
        policy: &ReplicationPolicy,
    ) -> Result<Arc<ReplicationPair>, Cause> {
        let name = &policy.spec.pair_ref;
        self.pairs.beside(policy, name).ok_or_else(|| {
            let why = format!("this namespace has no ReplicationPair {name:?}");
            Reason::PairNotFound.because(why)
        })
    }

    pub(super) fn schedule(&self, policy: &ReplicationPolicy) -> Result<Schedule, Cause> {
        let (interval, pair) = (interval(&policy.spec.interval)?, self.pair_of(policy)?);
        pair::check(&self.context, &pair).map_err(|it| Reason::PairNotReady.because(it.message))?;
        let (_, target) = pair::cluster(&self.context, &*pair, &pair.spec.target_cluster)?;
        let retention = policy.spec.snapshot_retention;
        if retention > MOST_ON_A_MIRROR && wish::legs(&target.spec) > 1 {
            let why = format!("a target with parity keeps at most {MOST_ON_A_MIRROR} snapshots");
            return Err(Reason::InvalidRetention.because(why));
        }
        Ok(Schedule {
            interval,
            retention: retention.unsigned_abs() as usize,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_a_time_of_a_second_or_more() {
        let seconds = |text| interval(text).ok().map(|it| it.as_secs());
        assert_eq!(
            ["5m", " 1h30m", "1s"].map(seconds),
            [300, 5400, 1].map(Some)
        );
        assert_eq!(
            ["", "5", "soon", "-1m", "0s", "10ms"].map(seconds),
            [None; 6]
        );
    }
}
