//! Has an agent read a backup in full, when a policy or a user asks for that.

use davit_api::Code;
use davit_api::backup::BackupLocation;
use davit_client::routes;
use davit_policy::{Outcome, Reason};
use davit_resources::{VERIFIED, VERIFY};
use kube::ResourceExt;
use serde_json::json;

use super::{Draft, cluster_of};
use crate::actions::backups::task::AgentTask;
use crate::actions::backups::{discovery, set_ready};
use crate::names;
use crate::runtime::{READY, Result, clock, outcome_of};
use crate::state::Context;
use crate::state::backups::{self, store};

/// Trying again after these could read a whole backup every few seconds.
const FATAL: &[Code] = &[
    Code::BackupDamaged,
    Code::Cancelled,
    Code::NoSuchBucket,
    Code::NotFound,
    Code::StoreDenied,
];

pub async fn verify(context: &Context, draft: &mut Draft<'_>) -> Result<Outcome> {
    let outcome = outcome_of(read_in_full(context, draft).await)?;
    let (cause, has_ended) = (outcome.cause(), outcome.has_ended());
    if !matches!(outcome, Outcome::Waiting(_)) {
        draft.set_condition(VERIFIED, cause);
    }
    let is_damaged = cause.is_some_and(|it| it.reason == Reason::BackupDamaged);
    if is_damaged || cause.is_none() {
        let generation = draft.object.metadata.generation;
        draft.status.message = set_ready(&mut draft.status.conditions, generation, cause);
    }
    if has_ended {
        draft.status.verified_at = clock::time(context.api_clock.now(&context.client).await?);
    }
    let before = draft.save().await?.conditions;
    let (backup, kind) = (&draft.object, if is_damaged { READY } else { VERIFIED });
    (context.warn_of(backup, &[kind], &before, &draft.status.conditions)).await;
    if has_ended {
        draft.annotate(VERIFY, None).await?;
    }
    if is_damaged && let Ok(cluster) = cluster_of(context, &draft.object) {
        // Other backups may share what is damaged. If this fails, the next listing reports them.
        drop(discovery::sync_with_bucket(context, &cluster).await);
    }
    Ok(outcome)
}

async fn read_in_full(context: &Context, draft: &Draft<'_>) -> Result {
    let backup = &draft.object;
    let id = backups::id(&draft.object).unwrap_or_default();
    let agent = store::agent_for_task(context, &*cluster_of(context, backup)?, &id.to_string())?;
    let occasion = json!([backup.uid(), draft.status.verified_at]);
    let task = AgentTask {
        agent: &agent,
        id: names::derive(&["verify", &occasion.to_string()]),
        reason: Reason::BackupVerifyFailed,
        fatal: FATAL,
    };
    let call = async {
        let (store, task_id) = (store::of_backup(context, backup).await?, Some(task.id));
        Ok(routes::verify_backup(id, &BackupLocation { store, task_id }).no_wait())
    };
    let Err(problem) = task.poll(context, call).await? else {
        return Ok(());
    };
    let reason = match problem.code {
        Code::BackupDamaged => Reason::BackupDamaged,
        _ => Reason::BackupVerifyFailed,
    };
    Err(Outcome::failed(reason, problem).into())
}
