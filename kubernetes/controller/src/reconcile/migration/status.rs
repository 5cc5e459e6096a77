//! What a migration writes into its own status and into its cluster's.

use std::collections::BTreeSet;

use davit_policy::migration::Progress;
use davit_policy::{Cause, Reason};
use davit_resources::{
    Handle, MigrationPhase, StorageCluster, StorageClusterStatus, Volume, VolumeMigration,
    VolumeMigrationStatus,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use crate::runtime::{Draft, READY, Result, conditions};
use crate::state::Context;

pub fn identify(status: &mut VolumeMigrationStatus, volume: &Volume) {
    let found = volume.status.clone().unwrap_or_default();
    if let Some(handle) = found.handle.and_then(|it| it.parse::<Handle>().ok()) {
        (status.cluster_uuid, status.pool_uuid) = (Some(handle.cluster.to_string()), handle.pool);
    }
    status.volume_uuid = found.uuid.map(|it| it.to_string());
    (status.subsystem_nqn, status.member_count) = (found.nqn, Some(1));
}

pub async fn store(
    context: &Context,
    draft: &mut Draft<'_, VolumeMigration>,
    progress: &Progress,
) -> Result {
    let (status, generation) = (&mut draft.status, draft.object.metadata.generation);
    let Cause { reason, message } = update(status, progress, &conditions::now());
    (status.migration_uuid, status.observed_generation) = (draft.object.uid(), generation);
    let is_done = status.phase == Some(MigrationPhase::Completed);
    draft.set_condition_to(READY, is_done, reason, &message);
    let old = draft.save().await?;
    if conditions::changed(&old.conditions, &draft.status.conditions, READY).is_some() {
        match [Reason::MigrationFailed, Reason::MigrationStuck].contains(&reason) {
            true => context.warn(&draft.object, reason, message).await,
            false => context.note(&draft.object, reason, message).await,
        }
    }
    Ok(())
}

/// Returns what the condition `Ready` must say.
fn update(status: &mut VolumeMigrationStatus, progress: &Progress, now: &Time) -> Cause {
    let (phase, cause) = progress.phase(status.phase, now.0);
    status.phase = Some(phase);
    if phase != MigrationPhase::Validating {
        status.connections.clear();
    }
    match progress {
        Progress::Deferred(_) => drop(status.deferred_since.get_or_insert(now.clone())),
        Progress::Moving(_) => {
            status.deferred_since = None;
            status.started_at.get_or_insert(now.clone());
        }
        _ => {}
    }
    status.error_message = (phase == MigrationPhase::Failed).then(|| cause.message.clone());
    status.completed_at = phase.is_final().then(|| now.clone());
    cause
}

/// Raises the cluster's `volumeMoveGeneration`. The same write notes for which migration, so one
/// that is counted and not yet `Completed` is not counted again.
pub async fn count_move(
    context: &Context,
    cluster: &StorageCluster,
    migration: &VolumeMigration,
) -> Result {
    let open = context.migrations.filter(|it| !it.has_ended());
    let open = open.iter().filter_map(|it| it.uid()).collect();
    let mut status = cluster.status.clone().unwrap_or_default();
    raise(&mut status, migration.uid().unwrap_or_default(), &open);
    (context.clusters.set_status(cluster, &status).await).map(drop)
}

fn raise(status: &mut StorageClusterStatus, migration: String, open: &BTreeSet<String>) {
    if open.contains(&migration) && !status.counted_moves.contains(&migration) {
        status.counted_moves.retain(|it| open.contains(it));
        status.counted_moves.push(migration);
        let before = status.volume_move_generation.unwrap_or(0);
        status.volume_move_generation = Some(before.saturating_add(1));
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use MigrationPhase::{Aborted, Pending, Running, Validating};
    use davit_resources::{MigrationPath, Relocation, RelocationPhase};
    use uuid::Uuid;

    use super::*;

    const USUAL_COPY: Duration = Duration::from_mins(30);

    #[test]
    fn each_migration_counts_once_and_is_forgotten_after_its_end() {
        let mut status = StorageClusterStatus::default();
        let mut after = |name: &str, open: &[&str]| {
            let open = open.iter().map(ToString::to_string).collect();
            raise(&mut status, name.to_owned(), &open);
            (status.volume_move_generation, status.counted_moves.len())
        };
        assert_eq!(after("a", &["a", "b"]), (Some(1), 1));
        assert_eq!(after("b", &["a", "b"]), (Some(2), 2));
        assert_eq!(after("a", &["a", "b"]), (Some(2), 2));
        assert_eq!(after("c", &["c"]), (Some(3), 1));
        assert_eq!(after("a", &["c"]), (Some(3), 1));
    }

    fn moving(phase: RelocationPhase, since: &Time) -> Progress {
        let relocation = Relocation {
            by: String::new(),
            from: None,
            to: Uuid::nil(),
            lead: true,
            abort: None,
            phase,
            since: davit_policy::Time(since.0),
            message: None,
        };
        Progress::Moving(relocation.into())
    }

    #[test]
    fn a_deferral_counts_from_the_first_refusal_and_ends_with_the_submission() {
        let (start, busy) = (conditions::now(), Progress::Deferred("busy".to_owned()));
        let mut status = VolumeMigrationStatus::default();
        update(&mut status, &busy, &start);
        let end = Time(start.0 + USUAL_COPY);
        update(&mut status, &busy, &end);
        assert_eq!(status.phase, Some(Pending));
        assert_eq!(status.deferred_since, Some(start));
        let mut submitted = status;
        let progress = moving(RelocationPhase::Preparing, &end);
        update(&mut submitted, &progress, &end);
        let times = (submitted.deferred_since, submitted.started_at);
        assert_eq!(times, (None, Some(end)));
    }

    #[test]
    fn paths_are_listed_only_while_validating_and_a_long_copy_is_warned_of() {
        let (start, mut status) = (conditions::now(), VolumeMigrationStatus::default());
        let mut after = |phase, time| {
            status.connections = vec![MigrationPath::default()];
            let cause = update(&mut status, &moving(phase, &start), &Time(start.0 + time));
            (
                status.phase.unwrap(),
                status.connections.len(),
                cause.reason,
            )
        };
        let (copying, none) = (RelocationPhase::Copying, Duration::ZERO);
        assert_eq!(
            after(RelocationPhase::Validating, none),
            (Validating, 1, Reason::ValidationStarted)
        );
        assert_eq!(after(copying, none), (Running, 0, Reason::MigrationStarted));
        assert_eq!(
            after(copying, USUAL_COPY),
            (Running, 0, Reason::MigrationStuck)
        );
        assert_eq!(after(RelocationPhase::Undoing, none).0, Running);
        assert_eq!(after(RelocationPhase::Aborted, none).0, Aborted);
    }
}
