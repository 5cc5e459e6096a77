//! Beginning, resuming and ending a backup.

use std::time::{SystemTime, UNIX_EPOCH};

use davit_api::backup::Backup;
use uuid::Uuid;

use crate::history::{History, Standing};
use crate::layout::{Attempt, Stage};
use crate::record::{Begun, Done, Gone};
use crate::upload::Upload;
use crate::{Bucket, Error, Result, Source, Subject, Watcher};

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
                return Ok(self.done(attempt).await?.describe(id));
            }
        }
        let history = history.of_volume(volume);
        let start = match self.resume(wish, &history).await? {
            Some(start) => start,
            None => self.begin(wish, &history).await?,
        };
        // A deletion that this does not see will see the `begun` record, and spare the parent.
        let history = self.history(Some(volume)).await?;
        let parent = (start.parent).and_then(|id| history.find(id, Standing::Whole));
        let parent = parent.filter(|_| !wish.full);
        let upload = Upload::new(self, start.attempt, wish, source, parent).await?;
        let uploaded = upload.run(watcher).await?;
        let done = Done {
            subject: wish.subject.clone(),
            parent: parent.map(|it| it.id),
            root: uploaded.root,
            used: uploaded.used,
            sent: uploaded.sent,
            finished_ms: now_ms(),
        };
        self.finish(&start, done).await
    }

    async fn resume(&self, wish: &Wish, history: &History) -> Result<Option<Start>> {
        for attempt in history.that_are(Standing::Open) {
            let Some(begun) = readable(self.begun(attempt).await)? else {
                continue;
            };
            let is_next = begun.open_to_next && begun.subject.node == wish.subject.node;
            if wish.id.map_or(is_next, |id| id == attempt.id) {
                return Ok(Some(Start {
                    attempt,
                    parent: begun.parent,
                    is_resumed: true,
                }));
            }
        }
        Ok(None)
    }

    async fn begin(&self, wish: &Wish, history: &History) -> Result<Start> {
        let mut newest = None;
        for attempt in history.that_are(Standing::Whole) {
            let done = readable(self.done(attempt).await)?;
            newest = newest.max(done.map(|it| (it.subject.created, it.finished_ms, attempt.id)));
        }
        let parent = newest.map(|(.., id)| id).filter(|_| !wish.full);
        let attempt = Attempt::new(wish.subject.volume, wish.id.unwrap_or_else(Uuid::new_v4));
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
        let done = match self.history(Some(attempt.volume)).await?.standing(attempt) {
            Standing::Open => self.note(attempt, Stage::Done, &done).await.map(|()| done),
            // Another host has resumed it, and was quicker.
            Standing::Whole => self.done(attempt).await,
            Standing::Doubtful | Standing::Gone => Ok(done),
        }?;
        let history = self.history(Some(attempt.volume)).await?;
        if history.standing(attempt) != Standing::Whole {
            self.remove(vec![attempt.key(Stage::Done)]).await?;
            self.note(attempt, Stage::Gone, Gone {}).await?;
            self.tidy(attempt.volume).await;
            return Err(Error::Deleted(attempt.id));
        }
        let has_lost_parent =
            (start.parent).is_some_and(|id| history.find(id, Standing::Whole).is_none());
        if start.is_resumed || has_lost_parent || !history.that_are(Standing::Gone).is_empty() {
            self.tidy(attempt.volume).await;
        }
        Ok(done.describe(attempt.id))
    }

    /// The next deletion sweeps again, so a failure here loses nothing.
    async fn tidy(&self, volume: Uuid) {
        if let Err(error) = self.sweep(volume).await {
            tracing::warn!(%volume, %error, "objects that no backup needs stay in the bucket");
        }
    }
}

/// A new backup does without an earlier one's object that it cannot read.
pub fn readable<T>(fetched: Result<T>) -> Result<Option<T>> {
    match fetched {
        Err(Error::Damaged { .. } | Error::LaterFormat { .. }) => Ok(None),
        fetched => fetched.map(Some),
    }
}

fn now_ms() -> u64 {
    let elapsed = SystemTime::now().duration_since(UNIX_EPOCH);
    u64::try_from(elapsed.unwrap_or_default().as_millis()).unwrap_or(u64::MAX)
}
