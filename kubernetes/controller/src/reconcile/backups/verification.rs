//! Reading a backup in full when a policy or a user asks for that, and which backup a policy asks for.

use davit_api::Code;
use davit_api::backup::BackupLocation;
use davit_policy::backup::retention::is_ahead;
use davit_policy::{Outcome, Reason};
use davit_resources::StorageBackup;
use kube::ResourceExt;
use serde_json::json;

use super::backup::Pass;
use super::halt::{Halt, Verdict, failed};
use super::job::Job;
use super::record::{self, VERIFIED};
use super::{Shared, discovery, store};
use crate::names;
use crate::runtime::conditions::{self, READY};
use crate::runtime::error::Error;

/// With any value. It is removed when the verification has ended.
const REQUEST: &str = "storage.simplyblock.io/verify";
pub const NOT_VERIFIED: Reason = Reason::BackupVerifyFailed;
/// Trying again after these could read a whole backup every few seconds.
const FATAL: &[Code] = &[
    Code::BackupDamaged,
    Code::Cancelled,
    Code::NoSuchBucket,
    Code::NotFound,
    Code::StoreDenied,
];

pub fn is_requested(backup: &StorageBackup) -> bool {
    backup.annotations().contains_key(REQUEST)
}

pub async fn request(shared: &Shared, backup: &StorageBackup) -> Result<(), Error> {
    let patch = json!({"metadata": {"annotations": {REQUEST: "true"}}});
    shared.backups.merge(backup, patch).await.map(drop)
}

/// Of one volume's backups, the newest that has passed.
pub fn last_sound<'a>(all: &[&'a StorageBackup], now: u64) -> Option<&'a StorageBackup> {
    let sound = all.iter().copied().filter(|it| record::is_sound(it));
    sound.max_by_key(|it| record::recency(it, now))
}

/// Of one volume's backups, the one to verify now. In each interval that is the newest, and then one
/// that has outlived an interval, so that old backups get their turns.
pub fn due<'a>(all: &[&'a StorageBackup], interval: u64, now: u64) -> Option<&'a StorageBackup> {
    if all
        .iter()
        .any(|it| is_requested(it) && record::is_usable(it))
    {
        return None;
    }
    let is_past = |time: u64| now.saturating_sub(time) >= interval;
    let verified = |it: &StorageBackup| {
        let time = record::seconds(it.status.as_ref()?.verified_at.as_ref()?);
        Some(time).filter(|it| !is_ahead(*it, now))
    };
    let is_stale = |it: &&StorageBackup| verified(it).is_none_or(is_past);
    let whole = all.iter().copied().filter(|it| record::is_whole(it));
    let Some(sound) = last_sound(all, now).filter(|it| !is_stale(it)) else {
        return (whole.max_by_key(|it| record::recency(it, now))).filter(is_stale);
    };
    let others = whole.filter(|it| !std::ptr::eq(*it, sound));
    if others.clone().any(|it| verified(it) >= verified(sound)) {
        return None;
    }
    let old = others.filter(|it| is_stale(it) && is_past(record::time(it)));
    // Of those that were never read, the oldest is the next to be pruned.
    old.min_by_key(|it| (verified(it), std::cmp::Reverse(record::time(it))))
}

impl Pass<'_> {
    pub async fn verify(mut self) -> Result<Outcome, Error> {
        let verdict = Verdict::of(self.read_in_full().await)?;
        let has_ended = verdict.has_failed || verdict.obstacle.is_none();
        let (old, generation) = (
            self.status.conditions.clone(),
            self.backup.metadata.generation,
        );
        if has_ended || verdict.is_trouble() {
            let obstacle = verdict.obstacle.as_ref();
            conditions::set_unless(&mut self.status.conditions, generation, VERIFIED, obstacle);
        }
        let is_damaged = (verdict.obstacle.as_ref()).is_some_and(|it| it.reason == record::DAMAGED);
        if is_damaged || verdict.obstacle.is_none() {
            self.status.message = verdict.write(&mut self.status.conditions, generation);
        }
        if has_ended {
            let now = self.shared.clock.now(&self.context.client).await?;
            self.status.verified_at = record::at(now);
        }
        self.save().await?;
        let kind = if is_damaged { READY } else { VERIFIED };
        (self
            .context
            .warn_of(&self.backup, &[kind], &old, &self.status.conditions))
        .await;
        if has_ended {
            let patch = json!({"metadata": {"annotations": {REQUEST: null}}});
            self.shared.backups.merge(&self.backup, patch).await?;
        }
        if is_damaged && let Ok(cluster) = self.cluster() {
            // Other backups may share what is damaged. If this fails, the next listing tells of them.
            drop(discovery::compare(self.shared, &cluster).await);
        }
        Ok(verdict.next())
    }

    async fn read_in_full(&self) -> Result<(), Halt> {
        let id = record::id(&self.backup).unwrap_or_default().to_string();
        let agent = store::agent_for_task(self.context, &*self.cluster()?, &id)?;
        let (uid, last) = (self.backup.uid(), &self.status.verified_at);
        let job = Job {
            agent: &agent,
            id: names::derive(&["verify", &json!([uid, last]).to_string()]),
            reason: NOT_VERIFIED,
            fatal: FATAL,
        };
        let request = async {
            let store = store::holding(self.context, &self.backup).await?;
            let task_id = Some(job.id);
            Ok(json!(BackupLocation { store, task_id }))
        };
        let path = format!("/v1/backups/{id}/verify");
        match job.run(&self.shared.failures, &path, request).await? {
            Ok(_) => Ok(()),
            Err(problem) if problem.code == Code::BackupDamaged => {
                Err(failed(record::DAMAGED, problem))
            }
            Err(problem) => Err(failed(NOT_VERIFIED, problem)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::record::tests::{State, State::*, made};
    use super::*;

    fn due_at(now: u64, history: &[(u64, State)]) -> Option<u64> {
        let all: Vec<_> = history.iter().map(|(time, it)| made(*time, *it)).collect();
        due(&Vec::from_iter(&all), 100, now).map(record::time)
    }

    #[test]
    fn the_newest_is_verified_once_in_each_interval_and_at_once_if_none_is_sound() {
        assert_eq!(due_at(20, &[(1, Whole), (2, Whole)]), Some(2));
        assert_eq!(due_at(109, &[(1, Sound(10)), (50, Whole)]), None);
        assert_eq!(due_at(110, &[(1, Sound(10)), (50, Whole)]), Some(50));
        assert_eq!(due_at(110, &[(1, Sound(10))]), Some(1));
        assert_eq!(due_at(20, &[(1, Whole), (2, Damaged)]), Some(1));
        assert_eq!(due_at(20, &[(1, Damaged), (2, Failed)]), None);
    }

    #[test]
    fn one_old_backup_follows_the_newest() {
        let history = |second| [(1, Sound(5)), (2, second), (290, Whole), (300, Sound(301))];
        assert_eq!(due_at(310, &history(Whole)), Some(2));
        assert_eq!(due_at(310, &history(Sound(150))), Some(1));
        assert_eq!(due_at(310, &history(Sound(305))), None);
    }
}
