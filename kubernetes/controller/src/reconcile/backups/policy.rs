//! BackupPolicy. It makes and deletes StorageBackups, and owns none, so they outlive it.

use std::sync::Arc;
use std::time::Duration;

use davit_policy::backup::retention::{Retention, Span, is_ahead};
use davit_policy::{Cause, Outcome, Reason};
use davit_resources::{
    AttachedVolume, BackupPhase, BackupPolicy, BackupPolicySpec, BackupPolicyStatus, ClaimRef,
    PolicyPhase, StorageBackup, StorageBackupSpec,
};
use k8s_openapi::api::core::v1::PersistentVolumeClaim as Claim;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::backup::FINALIZER;
use super::halt::{Halt, Verdict, failed};
use super::schedule::{History, Timetable};
use super::store::{self, filled};
use super::{Shared, attachment, pruning, record, verification};
use crate::names;
use crate::runtime::conditions;
use crate::runtime::error::Error;
use crate::runtime::object::is_deleted;
use crate::runtime::origin;
use crate::runtime::runner::{self, trigger, trigger_all};
use crate::state::Context;

/// On the backups that it makes. It counts, verifies and prunes no others.
const MADE_BY: &str = "storage.simplyblock.io/backup-policy";
/// False while some volume's latest run is held up, was skipped or has failed.
const ON_SCHEDULE: &str = "OnSchedule";
/// False while one of its backups is damaged, is missing or cannot be verified.
const SOUND: &str = "BackupsSound";
/// `maxAge` and `verifyInterval` count in minutes.
const AGE_CHECK: u64 = 60;

struct Pass<'a> {
    shared: &'a Shared,
    context: &'a Context,
    policy: &'a BackupPolicy,
    status: BackupPolicyStatus,
    /// In seconds since 1970.
    now: u64,
    next_look: Option<u64>,
    /// Why volumes lack the backup that they should have.
    lapses: Vec<Cause>,
    /// What is wrong with its backups.
    flaws: Vec<Cause>,
    /// The runs that this pass skips.
    skipped: Vec<String>,
}

pub(super) async fn run(shared: &Arc<Shared>) {
    let (context, policies) = (&shared.context, &shared.policies);
    let of_backup = policies.clone();
    let triggers = vec![
        trigger_all(policies, context.claims.changes()),
        trigger(context, shared.backups.changes(), move |_, it| {
            of_backup.in_namespace(&it.namespace().unwrap_or_default())
        }),
        trigger_all(policies, context.persistent_volumes.changes()),
        trigger_all(policies, context.clusters.changes()),
    ];
    runner::run_fn(context, policies, triggers, |it, _| {
        reconcile(it, shared.clone())
    })
    .await;
}

async fn reconcile(policy: Arc<BackupPolicy>, shared: Arc<Shared>) -> Result<Outcome, Error> {
    if is_deleted(&*policy) {
        return Ok(Outcome::Done);
    }
    let mut pass = Pass {
        shared: &shared,
        context: &shared.context,
        policy: &policy,
        status: policy.status.clone().unwrap_or_default(),
        now: shared.clock.now(&shared.context.client).await?,
        next_look: None,
        lapses: Vec::new(),
        flaws: Vec::new(),
        skipped: Vec::new(),
    };
    pass.status.phase = Some(PolicyPhase::Pending);
    let verdict = Verdict::of(pass.serve().await)?;
    pass.conclude(verdict).await
}

pub fn retention(spec: &BackupPolicySpec) -> Result<Retention, Halt> {
    let invalid =
        |field, cause: String| failed(Reason::PolicySpecInvalid, format!("`{field}`: {cause}"));
    let (schedule, max_age) = (filled(&spec.schedule), filled(&spec.max_age));
    let (schedule, max_age) = (schedule.map(str::parse), max_age.map(str::parse));
    Ok(Retention {
        schedule: (schedule.transpose()).map_err(|it| invalid("schedule", format!("{it}")))?,
        max_age: (max_age.transpose()).map_err(|it| invalid("maxAge", format!("{it}")))?,
        max_versions: (spec.max_versions.unwrap_or(0).try_into())
            .map_err(|_| invalid("maxVersions", "it must not be negative".to_owned()))?,
    })
}

/// In seconds.
pub fn verify_interval(spec: &BackupPolicySpec) -> Result<u64, Halt> {
    let span = filled(&spec.verify_interval)
        .unwrap_or("1w")
        .parse::<Span>();
    let invalid = |cause| {
        failed(
            Reason::PolicySpecInvalid,
            format!("`verifyInterval`: {cause}"),
        )
    };
    span.map(|it| it.seconds).map_err(invalid)
}

/// Whether a volume's next backup starts early. Only one in a row does, since a bucket may damage all.
fn needs_replacing(backups: &[&StorageBackup], interval: u64, now: u64) -> bool {
    let mut backups = backups.to_vec();
    backups.sort_by_key(|it| record::recency(it, now));
    match backups[..] {
        [] => false,
        [only] => record::is_damaged(only),
        [.., before, newest] => {
            record::is_damaged(newest)
                && record::time(newest) >= record::time(before).saturating_add(interval)
        }
    }
}

/// Why a finished backup cannot be relied on.
fn flaw(backup: &StorageBackup) -> Option<Cause> {
    let status = (backup.status.as_ref()).filter(|it| it.phase == Some(BackupPhase::Done))?;
    let (reason, cause) = match record::verification_failure(backup) {
        _ if record::is_damaged(backup) => (record::DAMAGED, status.message.as_ref()?),
        _ if !record::is_usable(backup) => (record::MISSING, status.message.as_ref()?),
        failure => (verification::NOT_VERIFIED, &failure?.message),
    };
    let message = format!("the StorageBackup {}: {cause}", backup.name_any());
    Some(reason.because(message))
}

impl Pass<'_> {
    async fn serve(&mut self) -> Result<(), Halt> {
        let (policy, now) = (self.policy, self.now);
        let (retention, verify_interval) =
            (retention(&policy.spec)?, verify_interval(&policy.spec)?);
        let cluster = self
            .context
            .find_cluster(policy, &policy.spec.cluster_name)?;
        self.status.cluster_uuid = cluster.uuid().map(Into::into);
        store::url(&cluster)?;
        self.status.phase = Some(PolicyPhase::Active);
        let (mut attached, refusals) = self.attach();
        let (backups, mut volumes) = (self.own_backups(), Vec::new());
        for (volume, cluster) in &mut attached {
            let own = backups.iter().map(|it| &**it);
            let own: Vec<_> = own.filter(|it| is_of(it, volume)).collect();
            if let Some(schedule) = &retention.schedule {
                let deadline = policy.spec.starting_deadline_seconds;
                let timetable = Timetable {
                    interval: schedule.interval().seconds,
                    deadline: deadline.map(i64::unsigned_abs),
                };
                self.follow(timetable, volume, cluster, &own).await?;
            }
            // The cluster that the volume has left may never answer again.
            let near = own
                .iter()
                .copied()
                .filter(|it| it.spec.cluster_name == *cluster);
            if let Some(backup) = verification::due(&Vec::from_iter(near), verify_interval, now) {
                verification::request(self.shared, backup).await?;
            }
            volume.last_sound_backup = verification::last_sound(&own, now).map(|it| it.name_any());
            self.flaws.extend(own.iter().filter_map(|it| flaw(it)));
            self.look_at(Some(now + AGE_CHECK));
            volumes.push(own);
        }
        self.status.attached_lvols = attached.into_iter().map(|it| it.0).collect();
        pruning::prune(self.shared, &retention, &volumes, now).await?;
        let refusals = davit_policy::some_of(refusals.iter().map(String::as_str));
        let refusal = refusals.map(|it| attachment::NOT_ATTACHED.because(it));
        self.lapses.extend(refusal.clone());
        refusal.map_or(Ok(()), |it| Err(it.into()))
    }

    /// By the label, which outlasts the policy's UID and status.
    fn own_backups(&self) -> Vec<Arc<StorageBackup>> {
        let (policy, label) = (self.policy, names::label_value(&self.policy.name_any()));
        let mut all = self.shared.backups.filter(|it| {
            it.metadata.namespace == policy.metadata.namespace
                && it.labels().get(MADE_BY) == Some(&label)
                && !is_deleted(it)
        });
        all.sort_by_key(|it| it.name_any());
        all
    }

    /// The volumes of the claims that name it, each with its cluster's name, and why some have none.
    fn attach(&self) -> (Vec<(AttachedVolume, String)>, Vec<String>) {
        let own = &self.policy.metadata;
        let names_it = |it: &Claim| attachment::named_by(it.annotations()) == own.name.as_deref();
        let mut claims = self.context.claims.filter(names_it);
        claims.sort_by_key(|it| (it.namespace(), it.name_any()));
        let (mut attached, mut refusals) = (Vec::new(), Vec::new());
        for claim in claims {
            let found = attachment::of(self.shared, &claim);
            let found = found.filter(|it| it.policy.as_ref().is_some_and(|it| it.uid() == own.uid));
            let (pvc_namespace, pvc_name) =
                (claim.namespace().unwrap_or_default(), claim.name_any());
            let volume = found
                .map(|it| it.volume)
                .transpose()
                .unwrap_or_else(|cause| {
                    refusals.push(format!("claim {pvc_namespace}/{pvc_name}: {cause}"));
                    None
                });
            let made = volume.and_then(|(it, cluster)| Some((it.status.as_ref()?.uuid?, cluster)));
            let Some((uuid, cluster)) = made else {
                continue;
            };
            let mut before = self.status.attached_lvols.iter();
            let before = before.find(|it| it.lvol_id.parse() == Ok(uuid));
            let volume = AttachedVolume {
                pvc_name,
                pvc_namespace,
                lvol_id: uuid.to_string(),
                ..before.cloned().unwrap_or_default()
            };
            attached.push((volume, cluster.name_any()));
        }
        (attached, refusals)
    }

    async fn follow(
        &mut self,
        timetable: Timetable,
        volume: &mut AttachedVolume,
        cluster: &str,
        backups: &[&StorageBackup],
    ) -> Result<(), Error> {
        let has_ended = |it: &StorageBackup| {
            matches!(
                record::phase(it),
                Some(BackupPhase::Done | BackupPhase::Failed)
            )
        };
        let (now, claim) = (
            self.now,
            format!("{}/{}", volume.pvc_namespace, volume.pvc_name),
        );
        // A restored object that has not found its backup is dated by its restoring.
        let is_run = |it: &&StorageBackup| {
            !origin::is_restored(*it) || record::phase(it) == Some(BackupPhase::Done)
        };
        let backups: Vec<_> = backups.iter().copied().filter(is_run).collect();
        let newest = backups.iter().max_by_key(|it| record::recency(it, now));
        let mut history = History {
            next: volume.next_run_at.as_ref().map(record::seconds),
            newest: newest.map(|it| record::time(it)),
            // One in the cluster that the volume has left may never end.
            is_running: (backups.iter())
                .any(|it| !has_ended(it) && it.spec.cluster_name == cluster),
        };
        if needs_replacing(&backups, timetable.interval, now) {
            (history.next, history.newest) = (None, None);
        }
        let decision = timetable.decide(history, now);
        let missed =
            |at: &Time| format!("the backup of {claim} that was due at {} was skipped", at.0);
        if let Some(at) = decision.missed.and_then(record::at) {
            self.skipped.push(missed(&at));
            volume.last_missed_at = Some(at);
        }
        (volume.last_missed_at).take_if(|it| is_ahead(record::seconds(it), now));
        let lapse = (volume.last_missed_at.as_ref())
            .filter(|at| Some(record::seconds(at)) > newest.map(|it| record::time(it)));
        if let Some(at) = lapse {
            self.lapses
                .push(Reason::PolicyRunMissed.because(missed(at)));
        } else if let Some(it) = newest.filter(|it| record::phase(it) == Some(BackupPhase::Failed))
        {
            let message = format!("the StorageBackup {} has failed", it.name_any());
            self.lapses.push(Reason::PolicyRunFailed.because(message));
        }
        if decision.next <= now && !decision.starts {
            let message = format!("the backup of {claim} waits for an earlier one to end");
            self.lapses.push(Reason::PolicyRunLate.because(message));
        }
        volume.next_run_at = record::at(decision.next);
        self.look_at(timetable.next_look(decision.next, now));
        if decision.starts {
            self.shared
                .backups
                .create(&self.draft(volume, cluster))
                .await?;
        }
        Ok(())
    }

    fn draft(&self, volume: &AttachedVolume, cluster: &str) -> StorageBackup {
        let (policy, claim) = (self.policy.name_any(), &volume.pvc_name);
        let namespace = Some(volume.pvc_namespace.clone());
        let namespace = namespace.filter(|it| Some(it) != self.policy.metadata.namespace.as_ref());
        let stem = match &namespace {
            Some(namespace) => format!("{policy}-{namespace}-{claim}"),
            None => format!("{policy}-{claim}"),
        };
        let spec = StorageBackupSpec {
            cluster_name: cluster.to_owned(),
            pvc_ref: Some(ClaimRef {
                name: claim.clone(),
                namespace,
            }),
            ..StorageBackupSpec::default()
        };
        let time = record::at(self.now).unwrap_or_else(conditions::now).0;
        let name = format!(
            "{}-{}",
            names::fit(&stem, 200),
            time.strftime("%Y%m%d-%H%M%S")
        );
        let mut backup = StorageBackup::new(&name, spec);
        backup.metadata.namespace = self.policy.namespace();
        backup.metadata.finalizers = Some(vec![FINALIZER.to_owned()]);
        (backup.labels_mut()).insert(MADE_BY.to_owned(), names::label_value(&policy));
        backup
    }

    fn look_at(&mut self, time: Option<u64>) {
        self.next_look = self.next_look.into_iter().chain(time).min();
    }

    async fn conclude(mut self, verdict: Verdict) -> Result<Outcome, Error> {
        let (policy, status) = (self.policy, &mut self.status);
        let (old, generation) = (status.conditions.clone(), policy.metadata.generation);
        if verdict.has_failed {
            status.phase = Some(PolicyPhase::Failed);
        }
        (status.policy_id, status.observed_generation) = (policy.uid(), generation);
        status.message = verdict.write(&mut status.conditions, generation);
        if status.phase == Some(PolicyPhase::Active) && policy.spec.schedule.is_some() {
            conditions::set_unless(
                &mut status.conditions,
                generation,
                ON_SCHEDULE,
                self.lapses.first(),
            );
        }
        if status.phase == Some(PolicyPhase::Active) {
            let worst = self
                .flaws
                .iter()
                .min_by_key(|it| it.reason != record::DAMAGED);
            conditions::set_unless(&mut status.conditions, generation, SOUND, worst);
        }
        self.shared.policies.set_status(policy, status).await?;
        (self
            .context
            .warn_of(policy, &[SOUND], &old, &status.conditions))
        .await;
        verdict
            .warn(self.context, policy, &old, &status.conditions)
            .await;
        for text in &self.skipped {
            self.context.warn(policy, "PolicyRunMissed", text).await;
        }
        let now = self.now;
        // A claim that cannot be attached may only be ahead of the cache of volumes.
        self.look_at(verdict.is_trouble().then_some(now + AGE_CHECK));
        // Timers do not count the time that a host sleeps, and a schedule may span years.
        let pause = |at: u64| Duration::from_secs(at.saturating_sub(now).clamp(1, 3600));
        Ok((self.next_look.map(pause)).map_or_else(|| Outcome::Done, Outcome::Requeue))
    }
}

/// Until a backup has found its volume, its claim tells.
fn is_of(backup: &StorageBackup, volume: &AttachedVolume) -> bool {
    let names_it = |it: &ClaimRef| {
        it.name.trim() == volume.pvc_name
            && filled(&it.namespace).or(backup.metadata.namespace.as_deref())
                == Some(&volume.pvc_namespace)
    };
    match record::volume(backup) {
        // A claim can choose its volume's UUID, and so take one that another namespace has used.
        Some(uuid) => {
            let namespace = (backup.status.as_ref()).and_then(|it| it.pvc_namespace.as_ref());
            uuid == volume.lvol_id && namespace == Some(&volume.pvc_namespace)
        }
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
    fn a_volume_of_another_namespace_does_not_get_the_backups_of_its_uuid() {
        let status = json!({"lvolID": "u", "pvcNamespace": "shop"});
        let backup = json!({"metadata": {}, "spec": {"clusterName": "c"}, "status": status});
        let backup: StorageBackup = from_value(backup).unwrap();
        for (namespace, is_its) in [("shop", true), ("blog", false)] {
            let volume = json!({"pvcName": "data", "pvcNamespace": namespace, "lvolID": "u"});
            assert_eq!(is_of(&backup, &from_value(volume).unwrap()), is_its);
        }
    }

    #[test]
    fn a_damaged_backup_is_replaced_early_but_not_twice_in_a_row() {
        use record::tests::{State::*, made};
        let early = |history: &[_]| {
            let all: Vec<_> = history.iter().map(|(time, it)| made(*time, *it)).collect();
            needs_replacing(&Vec::from_iter(&all), 100, 150)
        };
        assert!(early(&[(0, Damaged)]) && early(&[(0, Damaged), (100, Damaged)]));
        assert!(!early(&[(0, Damaged), (99, Damaged)]) && !early(&[(0, Damaged), (100, Whole)]));
    }
}
