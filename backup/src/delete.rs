//! Deleting a backup: one record takes it off the list, and garbage collection frees its space.

use uuid::Uuid;

use crate::history::AttemptState;
use crate::layout::Stage;
use crate::record::Gone;
use crate::{Bucket, Error, Result};

impl Bucket {
    /// It also takes one that is unfinished or damaged, and finishes an interrupted deletion.
    pub async fn delete(&self, id: Uuid) -> Result<()> {
        let history = self.history(None).await?;
        let attempts = history.attempts().map(|(attempt, _)| attempt);
        let attempts: Vec<_> = attempts.filter(|it| it.id == id).collect();
        let volume = attempts.first().ok_or(Error::NotFound(id))?.volume;
        for attempt in attempts {
            let record = match history.has_finished(attempt) {
                true => self.done(attempt).await.map(drop),
                false => self.begun(attempt).await.map(drop),
            };
            if let Err(error) = record
                && !error.is_damage()
            {
                return Err(error);
            }
            let was_gone = history.state(attempt) == AttemptState::Gone;
            match self.put_record(&attempt.key(Stage::Gone), Gone {}).await {
                // The record of an earlier try is there, and cannot be written over.
                Err(error) if error.is_locked() && was_gone => {}
                noted => noted?,
            }
        }
        (self.collect_garbage(volume).await).map_err(|cause| Error::SpaceNotFreed {
            deleted: id,
            cause: Box::new(cause),
        })
    }
}
