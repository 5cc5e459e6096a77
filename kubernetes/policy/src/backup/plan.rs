//! What a BackupPolicy does now for one of its volumes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;

use super::observed::ObservedBackup;
use super::retention::{Retention, Span, is_ahead};
use super::schedule::{RunHistory, RunSchedule};
use super::verification;
use crate::{Cause, Reason, Time};

/// The longest pause between two plans, since `maxAge` and `verifyInterval` count in minutes.
pub const CHECK_INTERVAL: u64 = 60;
const WEEK: u64 = 7 * 86_400;

#[derive(Debug, Default)]
pub struct PolicySettings {
    pub retention: Retention,
    /// How late a run may start.
    pub deadline: Option<u64>,
    /// By default a week.
    pub verify_interval: Option<Span>,
}

#[skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AttachedVolume {
    pub pvc_name: String,
    pub pvc_namespace: String,
    #[serde(rename = "lvolID")]
    pub lvol_id: String,
    /// When the next run is due.
    pub next_run_at: Option<Time>,
    /// When the latest run that was skipped was due.
    pub last_missed_at: Option<Time>,
    /// The newest StorageBackup that has passed verification. It is never pruned.
    pub last_sound_backup: Option<String>,
}

#[derive(Debug, Default)]
pub struct VolumePlan {
    pub starts_backup: bool,
    /// The name of the backup to verify.
    pub verify: Option<String>,
    /// The warning about a run that is skipped now.
    pub skipped: Option<String>,
    /// Why the volume lacks the backup that it should have.
    pub off_schedule: Option<Cause>,
    pub defects: Vec<Cause>,
    /// When the plan may change by time alone.
    pub next_check: u64,
}

/// Updates `volume`. `backups` are the policy's own of that volume, and `cluster` serves it now.
pub fn plan(
    settings: &PolicySettings,
    volume: &mut AttachedVolume,
    cluster: &str,
    backups: &[ObservedBackup],
    now: u64,
) -> VolumePlan {
    let run = settings.retention.schedule.as_ref().map(|schedule| {
        let (interval, deadline) = (schedule.interval().seconds, settings.deadline);
        let schedule = RunSchedule { interval, deadline };
        plan_run(schedule, volume, cluster, backups, now)
    });
    let next_check = run.as_ref().map_or(u64::MAX, |it| it.next_check);
    // A cluster that the volume has left may never answer again.
    let reachable = Vec::from_iter(backups.iter().filter(|it| it.cluster == cluster));
    let interval = settings.verify_interval.map_or(WEEK, |it| it.seconds);
    volume.last_sound_backup = verification::last_verified(backups, now).map(|it| it.name.clone());
    VolumePlan {
        verify: verification::due(&reachable, interval, now).map(|it| it.name.clone()),
        defects: backups.iter().filter_map(ObservedBackup::defect).collect(),
        next_check: next_check.min(now + CHECK_INTERVAL),
        ..run.unwrap_or_default()
    }
}

fn plan_run(
    schedule: RunSchedule,
    volume: &mut AttachedVolume,
    cluster: &str,
    backups: &[ObservedBackup],
    now: u64,
) -> VolumePlan {
    // A restored object that has not found its backup is dated by its restoring.
    let mut runs = Vec::from_iter(backups.iter().filter(|it| !it.is_restored || it.is_done()));
    runs.sort_by_key(|it| it.recency(now));
    let (newest, is_early) = (runs.last(), needs_replacing(&runs, schedule.interval));
    let history = RunHistory {
        next: volume.next_run_at.map(Time::seconds).filter(|_| !is_early),
        newest: newest.map(|it| it.time).filter(|_| !is_early),
        // A backup in a cluster that the volume has left may never end.
        is_running: (runs.iter())
            .any(|it| !it.is_done() && !it.has_failed() && it.cluster == cluster),
    };
    let run = schedule.next_run(history, now);
    let missed = run.missed.and_then(Time::from_seconds);
    volume.next_run_at = Time::from_seconds(run.at);
    volume.last_missed_at =
        (missed.or(volume.last_missed_at)).filter(|it| !is_ahead(it.seconds(), now));

    let claim = format!("{}/{}", volume.pvc_namespace, volume.pvc_name);
    let skipped = |at: Time| format!("the backup of {claim} that was due at {} was skipped", at.0);
    let off_schedule = match (volume.last_missed_at, newest) {
        (Some(at), _) if newest.is_none_or(|it| at.seconds() > it.time) => {
            Some(Reason::PolicyRunMissed.because(skipped(at)))
        }
        (_, Some(it)) if it.has_failed() => Some(
            Reason::PolicyRunFailed.because(format!("the StorageBackup {} has failed", it.name)),
        ),
        _ if run.at <= now && !run.starts => {
            let why = format!("the backup of {claim} waits for an earlier one to end");
            Some(Reason::PolicyRunLate.because(why))
        }
        _ => None,
    };
    VolumePlan {
        starts_backup: run.starts,
        skipped: missed.map(skipped),
        off_schedule,
        next_check: schedule.next_check(run.at, now).unwrap_or(u64::MAX),
        ..VolumePlan::default()
    }
}

/// Whether the next backup starts early. Only one in a row does, since a bucket may damage all.
fn needs_replacing(oldest_first: &[&ObservedBackup], interval: u64) -> bool {
    match oldest_first {
        [] => false,
        [only] => only.is_damaged(),
        [.., before, newest] => {
            newest.is_damaged() && newest.time >= before.time.saturating_add(interval)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::observed::tests::{State::*, backup};
    use super::*;

    #[test]
    fn a_damaged_backup_is_replaced_early_but_not_twice_in_a_row() {
        let early = |history: &[_]| {
            let all: Vec<_> = history
                .iter()
                .map(|(time, it)| backup(*time, *it))
                .collect();
            needs_replacing(&Vec::from_iter(&all), 100)
        };
        assert!(early(&[(0, Damaged)]) && early(&[(0, Damaged), (100, Damaged)]));
        assert!(!early(&[(0, Damaged), (99, Damaged)]) && !early(&[(0, Damaged), (100, Intact)]));
    }

    #[test]
    fn a_skipped_run_is_reported_once_and_counts_until_the_next_backup() {
        let mut settings = PolicySettings {
            deadline: Some(10),
            ..PolicySettings::default()
        };
        settings.retention.schedule = "1m,4".parse().ok();
        let mut volume = AttachedVolume::default();
        let mut at = |now, newest| {
            let plan = plan(&settings, &mut volume, "", &[backup(newest, Intact)], now);
            let reason = plan.off_schedule.map(|it| it.reason);
            (plan.starts_backup, plan.skipped.is_some(), reason)
        };
        let missed = Some(Reason::PolicyRunMissed);
        assert_eq!(at(1001, 1000), (false, false, None));
        assert_eq!(at(1071, 1000), (false, true, missed));
        assert_eq!(at(1120, 1000), (true, false, missed));
        assert_eq!(at(1121, 1120), (false, false, None));
    }
}
