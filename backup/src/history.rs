//! The backup attempts that a bucket has records of, and the state of each.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use davit_api::Name;
use davit_api::backup::{Backup, BackupStatus};
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::layout::{Attempt, MARKS, RECORDS, Stage};
use crate::order::{self, Numbered};
use crate::table::Root;
use crate::{BackupMetadata, Bucket, Error, IN_FLIGHT, Result};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(BTreeMap<Attempt, BTreeSet<Stage>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttemptState {
    Open,
    Complete,
    /// It lacks its `begun` record: that was lost, or the attempt ended after it had been deleted.
    Orphaned,
    Gone,
}

impl AttemptState {
    fn status(self) -> BackupStatus {
        match self {
            Self::Open => BackupStatus::Unfinished,
            Self::Complete => BackupStatus::Complete,
            Self::Orphaned => BackupStatus::Unreadable,
            Self::Gone => BackupStatus::Deleting,
        }
    }
}

/// All that the names of its records tell.
fn without_records(attempt: Attempt, status: BackupStatus) -> Backup {
    let metadata = BackupMetadata {
        volume: attempt.volume,
        ..BackupMetadata::default()
    };
    metadata.describe(attempt.id, status)
}

impl History {
    pub fn attempts(&self) -> impl Iterator<Item = (Attempt, AttemptState)> {
        self.0.iter().map(|(attempt, stages)| {
            let state = match Stage::ALL.map(|stage| stages.contains(&stage)) {
                [_, _, true] => AttemptState::Gone,
                [true, true, _] => AttemptState::Complete,
                [false, true, _] => AttemptState::Orphaned,
                [_, false, _] => AttemptState::Open,
            };
            (*attempt, state)
        })
    }

    pub fn in_state(&self, wanted: AttemptState) -> Vec<Attempt> {
        let found = self.attempts().filter(|(_, state)| *state == wanted);
        found.map(|(attempt, _)| attempt).collect()
    }

    pub fn state(&self, attempt: Attempt) -> AttemptState {
        let found = self.attempts().find(|(other, _)| *other == attempt);
        found.map_or(AttemptState::Gone, |(_, state)| state)
    }

    pub fn find(&self, id: Uuid, state: AttemptState) -> Option<Attempt> {
        self.in_state(state).into_iter().find(|it| it.id == id)
    }

    pub fn has_finished(&self, attempt: Attempt) -> bool {
        (self.0.get(&attempt)).is_some_and(|stages| stages.contains(&Stage::Done))
    }

    pub fn of_volume(mut self, volume: Uuid) -> Self {
        self.0.retain(|attempt, _| attempt.volume == volume);
        self
    }
}

impl Bucket {
    pub(crate) async fn history(&self, volume: Option<Uuid>) -> Result<History> {
        let folder = volume.map_or(RECORDS.to_owned(), |it| format!("{RECORDS}/{it}"));
        let mut history = History::default();
        for name in self.list(&folder).await? {
            if let Some((attempt, stage)) = Attempt::of_key(&format!("{folder}/{name}")) {
                history.0.entry(attempt).or_default().insert(stage);
            }
        }
        Ok(history)
    }

    /// One listing takes time. It may miss a `gone` record that is removed meanwhile, or show a
    /// parent as gone and yet miss the child that began just before.
    pub(crate) async fn stable_history(&self, volume: Uuid) -> Result<History> {
        let mut history = self.history(Some(volume)).await?;
        loop {
            let again = self.history(Some(volume)).await?;
            if again == history {
                return Ok(history);
            }
            history = again;
        }
    }

    pub(crate) async fn state(&self, attempt: Attempt) -> Result<AttemptState> {
        Ok(self.stable_history(attempt.volume).await?.state(attempt))
    }

    /// The finished backups, or those that are being made or deleted, oldest first. With
    /// `describe`, a backup that is not in it may have only its ids and status.
    pub async fn backups(
        &self,
        volume: Option<&Name>,
        unfinished: bool,
        describe: Option<&HashSet<Uuid>>,
    ) -> Result<Vec<Backup>> {
        let uuid = volume.and_then(|it| Uuid::try_parse(it.as_str()).ok());
        let uuid = uuid.filter(|it| volume == Some(&Name::from(*it)));
        let history = self.history(uuid).await?;
        let marked = match describe {
            Some(_) => self.folders(MARKS).await?,
            None => Vec::new(),
        };
        // Only records tell a volume's name, and which backups need a marked object.
        let must_fetch = |it: Attempt| {
            describe.is_none_or(|ids| ids.contains(&it.id))
                || volume.is_some() && uuid.is_none()
                || marked.contains(&it.volume.to_string())
        };
        let must_fetch = &must_fetch;
        let entry = |attempt: Attempt, state: AttemptState| async move {
            match must_fetch(attempt) {
                true => self.describe(attempt, state).await,
                false => Ok(Some(((0, without_records(attempt, state.status())), None))),
            }
        };
        let wanted: Vec<_> = (history.attempts())
            .filter(|(_, it)| matches!(it, AttemptState::Open | AttemptState::Gone) == unfinished)
            .map(|(attempt, state)| entry(attempt, state))
            .collect();
        let described = stream::iter(wanted).buffered(IN_FLIGHT);
        let described: Vec<_> = described.try_collect().await?;
        let mut described: Vec<_> = described.into_iter().flatten().collect();
        if let (Some(name), None) = (volume, uuid) {
            // One whose name cannot be read may be this volume's.
            described.retain(|((_, it), _)| it.volume == name.as_str() || it.volume.is_empty());
        }
        let roots: Vec<_> = described.iter().filter_map(|(_, root)| *root).collect();
        let damaged = self.damaged_roots(&roots).await?;
        let backups = described.into_iter().map(|((sequence, mut backup), root)| {
            if root.is_some_and(|it| damaged.contains(&it.object)) {
                backup.status = BackupStatus::Damaged;
            }
            (sequence, backup)
        });
        let backups = order::sort(backups.collect());
        Ok(backups.into_iter().map(|(_, backup)| backup).collect())
    }

    /// The volume's newest backup that has both its records.
    pub(crate) async fn newest(&self, history: &History) -> Result<Option<Numbered>> {
        let complete = history.in_state(AttemptState::Complete).into_iter();
        let complete: Vec<_> = complete
            .map(|it| self.describe(it, AttemptState::Complete))
            .collect();
        let described = stream::iter(complete).buffered(IN_FLIGHT);
        let described: Vec<_> = described.try_collect().await?;
        let readable = described.into_iter().flatten();
        let readable = readable.filter_map(|(backup, root)| root.map(|_| backup));
        Ok(order::sort(readable.collect()).pop())
    }

    /// `None` if it has just been deleted. Only one that its records show as complete has a root.
    async fn describe(
        &self,
        attempt: Attempt,
        state: AttemptState,
    ) -> Result<Option<(Numbered, Option<Root>)>> {
        let status = state.status();
        let bare =
            |metadata: BackupMetadata, status| ((0, metadata.describe(attempt.id, status)), None);
        let described = match state {
            AttemptState::Complete | AttemptState::Orphaned => {
                self.done(attempt).await.map(|done| {
                    let backup = Backup {
                        status,
                        ..done.describe(attempt.id)
                    };
                    let root = (state == AttemptState::Complete).then(|| done.root());
                    ((done.sequence, backup), root)
                })
            }
            _ => (self.begun(attempt).await).map(|it| bare(it.metadata, status)),
        };
        let unknown = |status| ((0, without_records(attempt, status)), None);
        Ok(Some(match described {
            Ok(described) => described,
            Err(error) if error.is_damage() && state == AttemptState::Gone => unknown(status),
            Err(error) if error.is_missing_object() => return Ok(None),
            Err(Error::Damaged { .. } | Error::LaterFormat { .. } | Error::Archived(_)) => {
                unknown(BackupStatus::Unreadable)
            }
            Err(error) => return Err(error),
        }))
    }
}
