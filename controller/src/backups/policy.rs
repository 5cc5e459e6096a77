//! BackupPolicy. It makes and deletes StorageBackups, and owns none, so they outlive it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use davit_backup::retention::{Retention, is_ahead};
use davit_resources::{
    AttachedVolume, BackupPhase, BackupPolicy, BackupPolicySpec, BackupPolicyStatus, ClaimRef,
    DeletionPolicy, PolicyPhase, StorageBackup, StorageBackupSpec, StorageCluster,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::backup::FINALIZER;
use super::halt::{Halt, Verdict, failed, held};
use super::schedule::{History, Timetable};
use super::store::{self, filled};
use super::{Shared, claim, record};
use crate::conditions::{self, Obstacle};
use crate::context::{Context, is_deleted};
use crate::error::Error;
use crate::runner::{self, Action, trigger, trigger_all};
use crate::{cluster, names};

const ANNOTATIONS: [&str; 2] = ["simplyblock.io/backup-policy", "simplybk/backup-policy"];
/// On the backups that it makes.
const MADE_BY: &str = "storage.simplyblock.io/backup-policy";
/// False while some volume's latest run is held up, was skipped or has failed.
const ON_SCHEDULE: &str = "OnSchedule";
/// `maxAge` counts in minutes.
const AGE_CHECK: u64 = 60;

struct Pass<'a> {
    shared: &'a Shared,
    context: &'a Context,
    policy: &'a BackupPolicy,
    status: BackupPolicyStatus,
    now: Time,
    next_look: Option<u64>,
    /// Why volumes lack the backup that they should have.
    lapses: Vec<Obstacle>,
    /// The runs that this pass skips.
    skipped: Vec<String>,
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let (context, policies) = (&shared.context, &shared.policies);
    let [of_claim, of_backup] = [(); 2].map(|()| policies.clone());
    let triggers = vec![
        trigger(context, context.claims.changes(), move |_, it| {
            of_claim.in_namespace(&it.namespace().unwrap_or_default())
        }),
        trigger(context, shared.backups.changes(), move |_, it| {
            of_backup.in_namespace(&it.namespace().unwrap_or_default())
        }),
        trigger_all(policies, context.persistent_volumes.changes()),
        trigger_all(policies, context.clusters.changes()),
    ];
    runner::run(context, policies, triggers, |it, _| {
        reconcile(it, shared.clone())
    })
    .await;
}

async fn reconcile(policy: Arc<BackupPolicy>, shared: Arc<Shared>) -> Result<Action, Error> {
    if is_deleted(&*policy) {
        return Ok(Action::await_change());
    }
    let mut pass = Pass {
        shared: &shared,
        context: &shared.context,
        policy: &policy,
        status: policy.status.clone().unwrap_or_default(),
        now: conditions::now(),
        next_look: None,
        lapses: Vec::new(),
        skipped: Vec::new(),
    };
    pass.status.phase = Some(PolicyPhase::Pending);
    let verdict = Verdict::of(pass.serve().await)?;
    pass.conclude(verdict).await
}

/// The policy that a claim asks for.
fn named_by(annotations: &BTreeMap<String, String>) -> Option<&str> {
    let values = ANNOTATIONS.iter().filter_map(|key| annotations.get(*key));
    values.map(|it| it.trim()).find(|it| !it.is_empty())
}

pub fn retention(spec: &BackupPolicySpec) -> Result<Retention, Halt> {
    let invalid = |field, cause: String| failed("PolicySpecInvalid", format!("`{field}`: {cause}"));
    let (schedule, max_age) = (filled(&spec.schedule), filled(&spec.max_age));
    let (schedule, max_age) = (schedule.map(str::parse), max_age.map(str::parse));
    Ok(Retention {
        schedule: (schedule.transpose()).map_err(|it| invalid("schedule", format!("{it}")))?,
        max_age: (max_age.transpose()).map_err(|it| invalid("maxAge", format!("{it}")))?,
        max_versions: (spec.max_versions.unwrap_or(0).try_into())
            .map_err(|_| invalid("maxVersions", "it must not be negative".to_owned()))?,
    })
}

/// Of one volume's backups. Those that are to be retained neither count nor go. One that the policy
/// has failed to make stays until there is a newer one. One that is damaged displaces no other, and
/// goes when it would have gone if it were whole.
fn surplus<'a>(
    retention: &Retention,
    all: &[&'a StorageBackup],
    now: u64,
) -> Vec<&'a StorageBackup> {
    let is_ours = |it: &&StorageBackup| record::deletion_policy(it) == DeletionPolicy::Delete;
    let ours = || all.iter().copied().filter(is_ours);
    let whole = ours().filter(|it| record::is_usable(it));
    let newest = all.iter().map(|it| record::recency(it, now)).max();
    let failures = ours().filter(|it| {
        record::phase(it) == Some(BackupPhase::Failed)
            && it.labels().contains_key(MADE_BY)
            && Some(record::recency(it, now)) < newest
    });
    let dated = |it| (it, record::time(it));
    let expired = retention.expired(whole.map(dated), now);
    let made = ours().filter(|it| record::is_usable(it) || record::is_damaged(it));
    let mut damaged = retention.expired(made.map(dated), now);
    damaged.retain(|it| record::is_damaged(it));
    expired.into_iter().chain(damaged).chain(failures).collect()
}

impl Pass<'_> {
    async fn serve(&mut self) -> Result<(), Halt> {
        let policy = self.policy;
        let retention = retention(&policy.spec)?;
        let cluster = cluster::find(self.context, policy, &policy.spec.cluster_name)?;
        self.status.cluster_uuid = cluster::uuid(&cluster).map(Into::into);
        store::url(&cluster)?;
        self.status.phase = Some(PolicyPhase::Active);
        let (mut attached, refusals) = self.attach(&cluster);
        let mut backups =
            (self.shared.backups).in_namespace(&policy.namespace().unwrap_or_default());
        backups.retain(|it| it.spec.cluster_name == policy.spec.cluster_name && !is_deleted(&**it));
        let now = record::seconds(&self.now);
        for volume in &mut attached {
            let own = backups
                .iter()
                .map(|it| &**it)
                .filter(|it| is_of(it, volume));
            let own: Vec<_> = own.collect();
            if let Some(schedule) = &retention.schedule {
                let deadline = policy.spec.starting_deadline_seconds;
                let timetable = Timetable {
                    interval: schedule.interval().seconds,
                    deadline: deadline.map(i64::unsigned_abs),
                };
                self.follow(timetable, volume, &own).await?;
            }
            for backup in surplus(&retention, &own, now) {
                self.shared.backups.delete(backup).await?;
            }
            if retention.max_age.is_some() && own.len() > 1 {
                self.look_at(Some(now + AGE_CHECK));
            }
        }
        self.status.attached_lvols = attached;
        let refusals = conditions::some_of(refusals.iter().map(String::as_str));
        refusals.map_or(Ok(()), |it| Err(held("PolicyAttachFailed", it)))
    }

    /// The volumes of the claims that name it, and why some have none.
    fn attach(&self, cluster: &StorageCluster) -> (Vec<AttachedVolume>, Vec<String>) {
        let own = &self.policy.metadata;
        let mut claims = self.context.claims.filter(|it| {
            it.metadata.namespace == own.namespace
                && named_by(it.annotations()) == own.name.as_deref()
        });
        claims.sort_by_key(|it| it.name_any());
        let (mut attached, mut refusals) = (Vec::new(), Vec::new());
        for claim in claims {
            let found = claim::volume_of(self.context, &claim, cluster);
            let found = found.unwrap_or_else(|cause| {
                refusals.push(format!("claim {}: {cause}", claim.name_any()));
                None
            });
            let Some(uuid) = found.and_then(|(_, it)| it.status.as_ref()?.uuid) else {
                continue;
            };
            let mut before = self.status.attached_lvols.iter();
            let before = before.find(|it| it.lvol_id.parse() == Ok(uuid));
            attached.push(AttachedVolume {
                pvc_name: claim.name_any(),
                pvc_namespace: claim.namespace().unwrap_or_default(),
                lvol_id: uuid.to_string(),
                ..before.cloned().unwrap_or_default()
            });
        }
        (attached, refusals)
    }

    async fn follow(
        &mut self,
        timetable: Timetable,
        volume: &mut AttachedVolume,
        backups: &[&StorageBackup],
    ) -> Result<(), Error> {
        let has_ended = |it: &StorageBackup| {
            matches!(
                record::phase(it),
                Some(BackupPhase::Done | BackupPhase::Failed)
            )
        };
        let (now, claim) = (record::seconds(&self.now), &volume.pvc_name);
        let newest = backups.iter().max_by_key(|it| record::recency(it, now));
        let history = History {
            next: volume.next_run_at.as_ref().map(record::seconds),
            newest: newest.map(|it| record::time(it)),
            is_running: backups.iter().any(|it| !has_ended(it)),
        };
        let decision = timetable.decide(history, now);
        let missed =
            |at: &Time| format!("the backup of {claim} that was due at {} was skipped", at.0);
        if let Some(at) = decision.missed.and_then(record::at) {
            self.skipped.push(missed(&at));
            volume.last_missed_at = Some(at);
        }
        (volume.last_missed_at).take_if(|it| is_ahead(record::seconds(it), now));
        let lapse = (volume.last_missed_at.as_ref())
            .filter(|it| Some(record::seconds(it)) > history.newest);
        if let Some(at) = lapse {
            self.lapses
                .push(Obstacle::new("PolicyRunMissed", missed(at)));
        } else if let Some(it) = newest.filter(|it| record::phase(it) == Some(BackupPhase::Failed))
        {
            let message = format!("the StorageBackup {} has failed", it.name_any());
            self.lapses.push(Obstacle::new("PolicyRunFailed", message));
        }
        if decision.next <= now && !decision.starts {
            let message = format!("the backup of {claim} waits for an earlier one to end");
            self.lapses.push(Obstacle::new("PolicyRunLate", message));
        }
        volume.next_run_at = record::at(decision.next);
        self.look_at(timetable.next_look(decision.next, now));
        if decision.starts {
            self.shared.backups.create(&self.draft(claim)).await?;
        }
        Ok(())
    }

    fn draft(&self, claim: &str) -> StorageBackup {
        let policy = self.policy.name_any();
        let stem = names::fit(&format!("{policy}-{claim}"), 200);
        let spec = StorageBackupSpec {
            cluster_name: self.policy.spec.cluster_name.clone(),
            pvc_ref: Some(ClaimRef {
                name: claim.to_owned(),
                namespace: None,
            }),
            ..StorageBackupSpec::default()
        };
        let name = format!("{stem}-{}", self.now.0.strftime("%Y%m%d-%H%M%S"));
        let mut backup = StorageBackup::new(&name, spec);
        backup.metadata.namespace = self.policy.namespace();
        backup.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        (backup.labels_mut()).insert(MADE_BY.to_owned(), names::label_value(&policy));
        backup
    }

    fn look_at(&mut self, time: Option<u64>) {
        self.next_look = self.next_look.into_iter().chain(time).min();
    }

    async fn conclude(mut self, verdict: Verdict) -> Result<Action, Error> {
        let (policy, status) = (self.policy, &mut self.status);
        let (old, generation) = (status.conditions.clone(), policy.metadata.generation);
        if verdict.has_failed {
            status.phase = Some(PolicyPhase::Failed);
        }
        (status.policy_id, status.observed_generation) = (policy.uid(), generation);
        status.message = verdict.write(&mut status.conditions, generation);
        if status.phase == Some(PolicyPhase::Active) && policy.spec.schedule.is_some() {
            conditions::judge(
                &mut status.conditions,
                generation,
                ON_SCHEDULE,
                self.lapses.first(),
            );
        }
        self.shared.policies.set_status(policy, status).await?;
        verdict
            .warn(self.context, policy, &old, &status.conditions)
            .await;
        for text in &self.skipped {
            self.context.warn(policy, "PolicyRunMissed", text).await;
        }
        let now = record::seconds(&self.now);
        // A claim that cannot be attached may only be ahead of the cache of volumes.
        self.look_at(verdict.is_trouble().then_some(now + AGE_CHECK));
        // Timers do not count the time that a host sleeps, and a schedule may span years.
        let pause = |at: u64| Duration::from_secs(at.saturating_sub(now).clamp(1, 3600));
        Ok((self.next_look.map(pause)).map_or_else(Action::await_change, Action::requeue))
    }
}

/// Until a backup has found its volume, its claim tells.
fn is_of(backup: &StorageBackup, volume: &AttachedVolume) -> bool {
    let names_it = |it: &ClaimRef| {
        it.name.trim() == volume.pvc_name
            && filled(&it.namespace).is_none_or(|it| it == volume.pvc_namespace)
    };
    match record::volume(backup) {
        Some(uuid) => uuid == volume.lvol_id,
        None => !record::is_found(backup) && backup.spec.pvc_ref.as_ref().is_some_and(names_it),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn read(mut spec: Value) -> Result<Retention, Halt> {
        spec["clusterName"] = json!("c");
        retention(&from_value(spec).unwrap())
    }

    #[test]
    fn the_present_annotation_beats_the_old_one() {
        let both: BTreeMap<_, _> =
            from_value(json!({ANNOTATIONS[0]: "a", ANNOTATIONS[1]: "b"})).unwrap();
        assert_eq!(named_by(&both), Some("a"));
        assert_eq!(
            named_by(&from_value(json!({ANNOTATIONS[1]: "b"})).unwrap()),
            Some("b")
        );
    }

    #[test]
    fn what_the_schema_lets_through_and_makes_no_sense_fails_the_policy() {
        for spec in [
            json!({"schedule": "1h,4 15m,4"}),
            json!({"schedule": "0m,4"}),
            json!({"maxAge": "99999999999999999999d"}),
            json!({"maxVersions": -1}),
        ] {
            assert!(matches!(read(spec.clone()), Err(Halt::Fail(_))), "{spec}");
        }
    }

    #[test]
    fn retention_counts_only_backups_that_restore_and_may_be_deleted() {
        let backup = |(time, (phase, ready, policy)): (usize, (&str, &str, Option<&str>))| {
            let time = record::at(time as u64);
            let ready = json!({"type": "Ready", "status": ready, "reason": "", "message": "", "lastTransitionTime": time});
            from_value(json!({
                "metadata": {"creationTimestamp": time, "labels": {MADE_BY: "p"}},
                "spec": {"clusterName": "c", "deletionPolicy": policy},
                "status": {"phase": phase, "conditions": [ready]},
            }))
            .unwrap()
        };
        let history = [
            ("Done", "True", Some("Retain")),
            ("Done", "True", None),
            ("Failed", "False", None),
            ("Done", "True", None),
            ("Done", "False", None),
            ("Done", "True", Some("Retain")),
            ("Failed", "False", None),
        ];
        let all: Vec<StorageBackup> = history.into_iter().enumerate().map(backup).collect();
        for spec in [
            json!({"maxVersions": 1}),
            json!({"maxAge": "1m"}),
            json!({"schedule": "1m,1"}),
        ] {
            let gone = surplus(&read(spec).unwrap(), &Vec::from_iter(&all), 1000);
            assert_eq!(Vec::from_iter(gone.into_iter().map(record::time)), [1, 2]);
        }
    }

    #[test]
    fn a_damaged_backup_displaces_no_whole_one_and_goes_in_its_turn() {
        let backup = |(time, reason): (u64, &str)| {
            let (time, holds) = (
                record::at(time),
                if reason == "Ready" { "True" } else { "False" },
            );
            let ready = json!({"type": "Ready", "status": holds, "reason": reason, "message": "", "lastTransitionTime": time});
            from_value(json!({
                "metadata": {"creationTimestamp": time}, "spec": {"clusterName": "c"},
                "status": {"phase": "Done", "conditions": [ready]},
            }))
            .unwrap()
        };
        let history = [record::DAMAGED, "Ready", "Ready", record::DAMAGED];
        let all: Vec<StorageBackup> = (0..).zip(history).map(backup).collect();
        let retention = read(json!({"maxVersions": 2})).unwrap();
        let gone = surplus(&retention, &Vec::from_iter(&all), 1000);
        assert_eq!(Vec::from_iter(gone.into_iter().map(record::time)), [0]);
    }
}
