//! Beginning, resuming and ending a backup.

use davit_api::backup::{Backup, BackupStatus};
use davit_api::now_ms;
use uuid::Uuid;

use crate::error::readable;
use crate::history::{History, Standing};
use crate::layout::{Attempt, Stage};
use crate::record::{Begun, Done, FORMAT, Gone};
use crate::upload::Upload;
use crate::{Bucket, Error, Fault, Result, Source, Subject, Watcher};

pub struct Wish {
    /// Without one, the caller must see to it that a node backs a volume up only once at a time.
    pub id: Option<Uuid>,
    pub subject: Subject,
    pub compress: bool,
    pub full: bool,
}

struct Start {
    attempt: Attempt,
    parent: Option<Uuid>,
    is_resumed: bool,
}

impl Bucket {
    pub async fn back_up(
        &self,
        wish: &Wish,
        source: &impl Source,
        watcher: Watcher<'_>,
    ) -> Result<Backup> {
        let volume = wish.subject.volume;
        let history = self.history(wish.id.is_none().then_some(volume)).await?;
        if let Some(id) = wish.id {
            if (history.attempts()).any(|(it, _)| it.id == id && it.volume != volume) {
                return Err(Error::IdTaken(id));
            }
            if let Some(attempt) = history.find(id, Standing::Whole) {
                return self.report(id, &self.listed_done(attempt).await?).await;
            }
        }
        let history = history.of_volume(volume);
        let newest = self.newest(&history).await?;
        let (last, newest) = newest.map(|(sequence, it)| (sequence, it.id)).unzip();
        let start = self.start(wish, &history, newest).await?;
        // A deletion that this does not see will see the `begun` record, and spare the parent.
        let history = self.steady_history(volume).await?;
        let parent = (start.parent).and_then(|id| history.find(id, Standing::Whole));
        let parent = parent.filter(|_| !wish.full);
        let base = match parent {
            Some(parent) => readable(self.done(parent).await)?,
            None => None,
        };
        let last = base.as_ref().map(|it| it.sequence).or(last);
        let sequence = last.unwrap_or_default().saturating_add(1);
        let upload = Upload::new(self, start.attempt, wish, source, base, sequence);
        let uploaded = match upload.run(watcher).await {
            Ok(uploaded) => uploaded,
            // One that is only cancelled stays, to be resumed.
            Err(error @ (Error::Volume(_) | Error::Deleted(_))) => {
                let standing = self.standing(start.attempt).await;
                if matches!(standing, Ok(Standing::Gone)) {
                    self.abandon(start.attempt).await?;
                }
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let done = Done {
            format: FORMAT,
            sequence,
            subject: wish.subject.clone(),
            parent: parent.map(|it| it.id),
            root: uploaded.root,
            used: uploaded.used,
            sent: uploaded.sent,
            finished_ms: now_ms(),
        };
        self.finish(&start, done).await
    }

    async fn start(&self, wish: &Wish, history: &History, newest: Option<Uuid>) -> Result<Start> {
        let parent = newest.filter(|_| !wish.full);
        for earlier in history.that_are(Standing::Open) {
            let Some(begun) = readable(self.begun(earlier).await)? else {
                continue;
            };
            if wish.id == Some(earlier.id) {
                return Ok(Start {
                    attempt: earlier,
                    parent: begun.parent,
                    is_resumed: true,
                });
            }
            let is_next = begun.open_to_next && begun.subject.node == wish.subject.node;
            // A locked record outlives the backup that took its tag over.
            let is_taken = (history.attempts())
                .any(|(it, _)| it.tag == earlier.tag && history.has_finished(it));
            if is_next
                && !is_taken
                && wish.id.is_none()
                && let Some(start) = self.take_over(earlier, wish, history, parent).await?
            {
                return Ok(start);
            }
        }
        let attempt = Attempt::new(wish.subject.volume, wish.id.unwrap_or_else(Uuid::new_v4));
        self.begin(attempt, wish, parent).await
    }

    /// The tag brings what was sent. The id is new, since it must never stand for other bytes.
    async fn take_over(
        &self,
        earlier: Attempt,
        wish: &Wish,
        history: &History,
        parent: Option<Uuid>,
    ) -> Result<Option<Start>> {
        let id = Uuid::new_v4();
        let mut start = self.begin(Attempt { id, ..earlier }, wish, parent).await?;
        start.is_resumed = true;
        // A deletion that missed the new record may be removing objects of this tag.
        if self.standing(earlier).await? != Standing::Open {
            return self.abandon(start.attempt).await.map(|()| None);
        }
        let mut forerunners = history.that_are(Standing::Open);
        forerunners.retain(|it| it.tag == earlier.tag);
        let keys = forerunners.iter().map(|it| it.key(Stage::Begun)).collect();
        match self.remove(keys).await {
            Ok(())
            | Err(Error::Denied {
                cause: Fault::Locked,
                ..
            }) => Ok(Some(start)),
            Err(error) => Err(error),
        }
    }

    async fn begin(&self, attempt: Attempt, wish: &Wish, parent: Option<Uuid>) -> Result<Start> {
        let begun = Begun {
            subject: wish.subject.clone(),
            parent,
            open_to_next: wish.id.is_none(),
        };
        self.note(attempt, Stage::Begun, begun).await?;
        Ok(Start {
            attempt,
            parent,
            is_resumed: false,
        })
    }

    async fn finish(&self, start: &Start, done: Done) -> Result<Backup> {
        let attempt = start.attempt;
        let done = match self.standing(attempt).await? {
            Standing::Open => self.note(attempt, Stage::Done, &done).await.map(|()| done),
            // Another host has resumed it, and was quicker.
            Standing::Whole => self.listed_done(attempt).await,
            Standing::Doubtful | Standing::Gone => Ok(done),
        }?;
        let history = self.steady_history(attempt.volume).await?;
        if history.standing(attempt) != Standing::Whole {
            self.abandon(attempt).await?;
            return Err(Error::Deleted(attempt.id));
        }
        let has_lost_parent =
            (start.parent).is_some_and(|id| history.find(id, Standing::Whole).is_none());
        if start.is_resumed || has_lost_parent || !history.that_are(Standing::Gone).is_empty() {
            self.tidy(attempt.volume).await;
        }
        self.report(attempt.id, &done).await
    }

    async fn report(&self, id: Uuid, done: &Done) -> Result<Backup> {
        let mut backup = done.describe(id);
        if self.is_damaged(done.root()).await? {
            backup.status = BackupStatus::Damaged;
        }
        Ok(backup)
    }

    /// Its deletion may have ended before its last objects arrived.
    async fn abandon(&self, attempt: Attempt) -> Result<()> {
        self.remove(vec![attempt.key(Stage::Done)]).await?;
        self.note(attempt, Stage::Gone, Gone {}).await?;
        self.tidy(attempt.volume).await;
        Ok(())
    }

    /// The next deletion sweeps again, so a failure here loses nothing.
    pub(crate) async fn tidy(&self, volume: Uuid) {
        if let Err(error) = self.sweep(volume).await {
            tracing::warn!(%volume, %error, "objects that no backup needs stay in the bucket");
        }
    }
}
