//! Beginning, resuming and ending a backup.

use davit_api::backup::{Backup, BackupStatus};
use davit_api::now_ms;
use uuid::Uuid;

use crate::error::readable;
use crate::history::{AttemptState, History};
use crate::layout::{Attempt, Stage};
use crate::record::{Begun, Done, FORMAT, Gone};
use crate::upload::{BackupRequest, Upload};
use crate::{Bucket, Error, OnProgress, Result, Source};

struct Start {
    attempt: Attempt,
    parent: Option<Uuid>,
    is_resumed: bool,
}

impl Bucket {
    pub async fn back_up(
        &self,
        request: &BackupRequest,
        source: &impl Source,
        on_progress: OnProgress<'_>,
    ) -> Result<Backup> {
        let volume = request.metadata.volume;
        let history = self.history(request.id.is_none().then_some(volume)).await?;
        if let Some(id) = request.id {
            if (history.attempts()).any(|(it, _)| it.id == id && it.volume != volume) {
                return Err(Error::IdTaken(id));
            }
            if let Some(attempt) = history.find(id, AttemptState::Complete) {
                return self.report(id, &self.listed_done(attempt).await?).await;
            }
        }
        let history = history.of_volume(volume);
        let newest = self.newest(&history).await?;
        let (last, newest) = newest.map(|(sequence, it)| (sequence, it.id)).unzip();
        let start = self.start(request, &history, newest).await?;
        // A deletion that this does not see will see the `begun` record, and spare the parent.
        let history = self.stable_history(volume).await?;
        let parent = (start.parent).and_then(|id| history.find(id, AttemptState::Complete));
        let parent = parent.filter(|_| !request.full);
        let base = match parent {
            Some(parent) => readable(self.done(parent).await)?,
            None => None,
        };
        let last = base.as_ref().map(|it| it.sequence).or(last);
        let sequence = last.unwrap_or_default().saturating_add(1);
        let upload = Upload::new(self, start.attempt, request, source, base, sequence);
        let uploaded = match upload.run(on_progress).await {
            Ok(uploaded) => uploaded,
            // One that is only cancelled stays, to be resumed.
            Err(error @ (Error::Volume(_) | Error::Deleted(_))) => {
                let state = self.state(start.attempt).await;
                if matches!(state, Ok(AttemptState::Gone)) {
                    self.abandon(start.attempt).await?;
                }
                return Err(error);
            }
            Err(error) => return Err(error),
        };
        let done = Done {
            format: FORMAT,
            sequence,
            metadata: request.metadata.clone(),
            parent: parent.map(|it| it.id),
            root: uploaded.root,
            used: uploaded.used,
            sent: uploaded.sent,
            finished_ms: now_ms(),
        };
        self.finish(&start, done).await
    }

    async fn start(
        &self,
        request: &BackupRequest,
        history: &History,
        newest: Option<Uuid>,
    ) -> Result<Start> {
        let parent = newest.filter(|_| !request.full);
        for earlier in history.in_state(AttemptState::Open) {
            let Some(begun) = readable(self.begun(earlier).await)? else {
                continue;
            };
            if request.id == Some(earlier.id) {
                return Ok(Start {
                    attempt: earlier,
                    parent: begun.parent,
                    is_resumed: true,
                });
            }
            let is_next = begun.open_to_next && begun.metadata.node == request.metadata.node;
            // A locked record outlives the backup that took its tag over.
            let is_taken = (history.attempts())
                .any(|(it, _)| it.tag == earlier.tag && history.has_finished(it));
            if is_next
                && !is_taken
                && request.id.is_none()
                && let Some(start) = self.take_over(earlier, request, history, parent).await?
            {
                return Ok(start);
            }
        }
        let attempt = Attempt::new(
            request.metadata.volume,
            request.id.unwrap_or_else(Uuid::new_v4),
        );
        self.begin(attempt, request, parent).await
    }

    /// Keeps the tag, and so the objects already sent. The id is new, since an id must never name
    /// other bytes.
    async fn take_over(
        &self,
        earlier: Attempt,
        request: &BackupRequest,
        history: &History,
        parent: Option<Uuid>,
    ) -> Result<Option<Start>> {
        let id = Uuid::new_v4();
        let mut start = self
            .begin(Attempt { id, ..earlier }, request, parent)
            .await?;
        start.is_resumed = true;
        // A deletion that missed the new record may be removing objects of this tag.
        if self.state(earlier).await? != AttemptState::Open {
            return self.abandon(start.attempt).await.map(|()| None);
        }
        let mut predecessors = history.in_state(AttemptState::Open);
        predecessors.retain(|it| it.tag == earlier.tag);
        let keys = predecessors.iter().map(|it| it.key(Stage::Begun)).collect();
        match self.remove(keys).await {
            Err(error) if !error.is_locked() => Err(error),
            _ => Ok(Some(start)),
        }
    }

    async fn begin(
        &self,
        attempt: Attempt,
        request: &BackupRequest,
        parent: Option<Uuid>,
    ) -> Result<Start> {
        let begun = Begun {
            metadata: request.metadata.clone(),
            parent,
            open_to_next: request.id.is_none(),
        };
        self.put_record(&attempt.key(Stage::Begun), begun).await?;
        Ok(Start {
            attempt,
            parent,
            is_resumed: false,
        })
    }

    async fn finish(&self, start: &Start, done: Done) -> Result<Backup> {
        let attempt = start.attempt;
        let done = match self.state(attempt).await? {
            AttemptState::Open => self
                .put_record(&attempt.key(Stage::Done), &done)
                .await
                .map(|()| done),
            // Another host has resumed it, and was quicker.
            AttemptState::Complete => self.listed_done(attempt).await,
            AttemptState::Orphaned | AttemptState::Gone => Ok(done),
        }?;
        let history = self.stable_history(attempt.volume).await?;
        if history.state(attempt) != AttemptState::Complete {
            self.abandon(attempt).await?;
            return Err(Error::Deleted(attempt.id));
        }
        let has_lost_parent =
            (start.parent).is_some_and(|id| history.find(id, AttemptState::Complete).is_none());
        if start.is_resumed || has_lost_parent || !history.in_state(AttemptState::Gone).is_empty() {
            self.try_collect_garbage(attempt.volume).await;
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
        self.put_record(&attempt.key(Stage::Gone), Gone {}).await?;
        self.try_collect_garbage(attempt.volume).await;
        Ok(())
    }

    /// The next deletion collects garbage again, so a failure here loses nothing.
    pub(crate) async fn try_collect_garbage(&self, volume: Uuid) {
        if let Err(error) = self.collect_garbage(volume).await {
            tracing::warn!(%volume, %error, "objects that no backup needs stay in the bucket");
        }
    }
}
