//! Which attempts a bucket has records of, and how each stands.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use davit_api::Name;
use davit_api::backup::{Backup, BackupStatus};
use futures_util::{StreamExt, TryStreamExt, stream};
use uuid::Uuid;

use crate::layout::{Attempt, MARKS, RECORDS, Stage};
use crate::order::{self, Numbered};
use crate::table::Root;
use crate::{Bucket, Error, IN_FLIGHT, Result, Subject};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History(BTreeMap<Attempt, BTreeSet<Stage>>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Open,
    Whole,
    /// It lacks its `begun` record: that was lost, or the attempt ended after it had been deleted.
    Doubtful,
    Gone,
}

impl Standing {
    fn status(self) -> BackupStatus {
        match self {
            Self::Open => BackupStatus::Unfinished,
            Self::Whole => BackupStatus::Complete,
            Self::Doubtful => BackupStatus::Unreadable,
            Self::Gone => BackupStatus::Deleting,
        }
    }
}

/// All that the names of its records tell.
fn undescribed(attempt: Attempt, status: BackupStatus) -> Backup {
    let subject = Subject {
        volume: attempt.volume,
        ..Subject::default()
    };
    subject.describe(attempt.id, status)
}

impl History {
    pub fn attempts(&self) -> impl Iterator<Item = (Attempt, Standing)> {
        self.0.iter().map(|(attempt, stages)| {
            let standing = match Stage::ALL.map(|stage| stages.contains(&stage)) {
                [_, _, true] => Standing::Gone,
                [true, true, _] => Standing::Whole,
                [false, true, _] => Standing::Doubtful,
                [_, false, _] => Standing::Open,
            };
            (*attempt, standing)
        })
    }

    pub fn that_are(&self, wanted: Standing) -> Vec<Attempt> {
        let found = self.attempts().filter(|(_, standing)| *standing == wanted);
        found.map(|(attempt, _)| attempt).collect()
    }

    pub fn standing(&self, attempt: Attempt) -> Standing {
        let found = self.attempts().find(|(other, _)| *other == attempt);
        found.map_or(Standing::Gone, |(_, standing)| standing)
    }

    pub fn find(&self, id: Uuid, standing: Standing) -> Option<Attempt> {
        self.that_are(standing).into_iter().find(|it| it.id == id)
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
    pub(crate) async fn steady_history(&self, volume: Uuid) -> Result<History> {
        let mut history = self.history(Some(volume)).await?;
        loop {
            let again = self.history(Some(volume)).await?;
            if again == history {
                return Ok(history);
            }
            history = again;
        }
    }

    pub(crate) async fn standing(&self, attempt: Attempt) -> Result<Standing> {
        Ok(self.steady_history(attempt.volume).await?.standing(attempt))
    }

    /// The finished backups, or those that are being made or deleted, oldest first.
    pub async fn backups(&self, volume: Option<&Name>, unfinished: bool) -> Result<Vec<Backup>> {
        self.overview(volume, unfinished, None).await
    }

    /// Like [`Self::backups`], but one that is not in `describe` may have only its ids and status.
    pub async fn overview(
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
        let entry = |attempt: Attempt, standing: Standing| async move {
            match must_fetch(attempt) {
                true => self.describe(attempt, standing).await,
                false => Ok(Some(((0, undescribed(attempt, standing.status())), None))),
            }
        };
        let wanted: Vec<_> = (history.attempts())
            .filter(|(_, it)| matches!(it, Standing::Open | Standing::Gone) == unfinished)
            .map(|(attempt, standing)| entry(attempt, standing))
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
            if root.is_some_and(|it| damaged.contains(&it.link)) {
                backup.status = BackupStatus::Damaged;
            }
            (sequence, backup)
        });
        let backups = order::sort(backups.collect());
        Ok(backups.into_iter().map(|(_, backup)| backup).collect())
    }

    /// The volume's newest backup that has both its records.
    pub(crate) async fn newest(&self, history: &History) -> Result<Option<Numbered>> {
        let whole = history.that_are(Standing::Whole).into_iter();
        let whole: Vec<_> = whole.map(|it| self.describe(it, Standing::Whole)).collect();
        let described = stream::iter(whole).buffered(IN_FLIGHT);
        let described: Vec<_> = described.try_collect().await?;
        let readable = described.into_iter().flatten();
        let readable = readable.filter_map(|(backup, root)| root.map(|_| backup));
        Ok(order::sort(readable.collect()).pop())
    }

    /// `None` if it has just been deleted. Only one that its records show as whole has a root.
    async fn describe(
        &self,
        attempt: Attempt,
        standing: Standing,
    ) -> Result<Option<(Numbered, Option<Root>)>> {
        let status = standing.status();
        let bare = |subject: Subject, status| ((0, subject.describe(attempt.id, status)), None);
        let described = match standing {
            Standing::Whole | Standing::Doubtful => self.done(attempt).await.map(|done| {
                let backup = Backup {
                    status,
                    ..done.describe(attempt.id)
                };
                let root = (standing == Standing::Whole).then(|| done.root());
                ((done.sequence, backup), root)
            }),
            _ => (self.begun(attempt).await).map(|it| bare(it.subject, status)),
        };
        let unknown = |status| ((0, undescribed(attempt, status)), None);
        Ok(Some(match described {
            Ok(described) => described,
            Err(error) if error.is_damage() && standing == Standing::Gone => unknown(status),
            Err(error) if error.is_missing_object() => return Ok(None),
            Err(Error::Damaged { .. } | Error::LaterFormat { .. } | Error::Archived(_)) => {
                unknown(BackupStatus::Unreadable)
            }
            Err(error) => return Err(error),
        }))
    }
}
