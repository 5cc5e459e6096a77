//! BackupPolicy. It creates and deletes StorageBackups, and owns none, so they outlive it.

mod apply;
mod observe;

use std::sync::Arc;
use std::time::Duration;

use davit_policy::backup::{CHECK_INTERVAL, VolumePlan, plan};
use davit_policy::{Outcome, Reason};
use davit_resources::{BackupPolicy, PolicyPhase};
use kube::ResourceExt;

use crate::actions::backups::{set_ready, warn_unless_waiting};
use crate::runtime::{
    self, Reconciler, Result, Trigger, is_deleted, outcome_of, trigger_all, trigger_namespace,
};
use crate::state::{Context, backups};

/// False while some volume's latest run is held up, was skipped or has failed.
const ON_SCHEDULE: &str = "OnSchedule";
/// False while one of the policy's backups is damaged, is missing or cannot be verified.
const BACKUPS_SOUND: &str = "BackupsSound";

type Draft<'a> = runtime::Draft<'a, BackupPolicy>;

pub struct BackupPolicies(pub Arc<Context>);

impl Reconciler<BackupPolicy> for BackupPolicies {
    fn triggers(&self) -> Vec<Trigger<BackupPolicy>> {
        let (context, policies) = (&self.0, &self.0.backup_policies);
        vec![
            trigger_all(policies, context.claims.changes()),
            trigger_namespace(policies, &context.backups),
            trigger_all(policies, context.persistent_volumes.changes()),
            trigger_all(policies, context.clusters.changes()),
        ]
    }

    async fn reconcile(&self, policy: Arc<BackupPolicy>) -> Result<Outcome> {
        if is_deleted(&*policy) {
            return Ok(Outcome::Done);
        }
        let (context, mut plans) = (&self.0, Vec::new());
        let now = context.api_clock.now(&context.client).await?;
        let mut draft = Draft::new(&context.backup_policies, BackupPolicy::clone(&policy));
        let outcome = outcome_of(serve(context, &mut draft, &mut plans, now).await)?;
        save_status(context, &mut draft, &outcome, &plans).await?;
        // A claim that cannot be attached may only be ahead of the cache of volumes.
        let retry = Some(now + CHECK_INTERVAL).filter(|_| outcome.is_blocked_or_failed());
        let next = plans.iter().map(|it| it.next_check).chain(retry).min();
        let pause = next.map(|at| Duration::from_secs(at.saturating_sub(now).max(1)));
        Ok(pause.map_or(Outcome::Done, Outcome::Requeue))
    }
}

/// Applies a plan to each volume, and adds it to `plans`.
async fn serve(
    context: &Context,
    draft: &mut Draft<'_>,
    plans: &mut Vec<VolumePlan>,
    now: u64,
) -> Result {
    let (policy, status) = (&draft.object, &mut draft.status);
    status.phase = Some(PolicyPhase::Pending);
    let settings = policy.spec.settings().map_err(Outcome::Failed)?;
    let cluster = context.find_cluster(policy, &policy.spec.cluster_name)?;
    status.cluster_uuid = cluster.uuid().map(Into::into);
    cluster.backup_url()?;
    status.phase = Some(PolicyPhase::Active);

    let (mut volumes, refused) = observe::volumes(context, policy);
    for it in &mut volumes {
        let observed = Vec::from_iter(it.backups.iter().map(|it| backups::observe(it)));
        let plan = plan(&settings, &mut it.status, &it.cluster, &observed, now);
        apply::plan(context, policy, it, &plan, now).await?;
        plans.push(plan);
    }
    apply::prune(context, &settings.retention, &volumes, now).await?;
    status.attached_lvols = volumes.into_iter().map(|it| it.status).collect();
    refused.map_or(Ok(()), |it| Err(it.into()))
}

async fn save_status(
    context: &Context,
    draft: &mut Draft<'_>,
    outcome: &Outcome,
    plans: &[VolumePlan],
) -> Result {
    let (status, generation) = (&mut draft.status, draft.object.metadata.generation);
    if matches!(outcome, Outcome::Failed(_)) {
        status.phase = Some(PolicyPhase::Failed);
    }
    (status.policy_id, status.observed_generation) = (draft.object.uid(), generation);
    status.message = set_ready(&mut status.conditions, generation, outcome.cause());
    if status.phase == Some(PolicyPhase::Active) {
        if draft.object.spec.schedule.is_some() {
            let first = plans.iter().find_map(|it| it.off_schedule.as_ref());
            draft.set_condition(ON_SCHEDULE, first.or(outcome.cause()));
        }
        let defects = plans.iter().flat_map(|it| &it.defects);
        let worst = defects.min_by_key(|it| it.reason != Reason::BackupDamaged);
        draft.set_condition(BACKUPS_SOUND, worst);
    }
    let before = draft.save().await?;
    let (policy, status) = (&draft.object, &draft.status);
    let (old, new) = (&before.conditions, &status.conditions);
    context.warn_of(policy, &[BACKUPS_SOUND], old, new).await;
    warn_unless_waiting(context, policy, outcome, [&before, status]).await;
    for text in plans.iter().filter_map(|it| it.skipped.as_ref()) {
        context.warn(policy, Reason::PolicyRunMissed, text).await;
    }
    Ok(())
}
