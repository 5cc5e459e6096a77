//! The work that nobody asks for. An idle store has none, and sets no timer.

use std::convert::Infallible;

use davit_format::store::{Op, Position};
use futures_util::future::join5;
use tokio::sync::Notify;

use super::shared::Store;
use crate::device::{Device, DeviceError};
use crate::error::{Error, Result};

impl<D: Device> Store<D> {
    /// Returns the cause once the store has failed or is closed.
    pub async fn run(&self) -> Error {
        let jobs = &self.jobs;
        let causes = join5(
            self.repeat(&jobs.checkpoint, async || {
                self.checkpoint_while_needed().await
            }),
            self.repeat(&jobs.sync, async || self.sync_while_needed().await),
            self.repeat(&jobs.refill, async || self.refill(0).await),
            self.repeat(&jobs.discard, async || self.discard_freed().await),
            self.repeat(&jobs.quiet, async || self.wait_for_quiet().await),
        );
        causes.await.0
    }

    /// Makes all durable, and leaves no log to replay. No request may be under way.
    pub async fn close(&self) -> Result<()> {
        let end = self.sound()?.log.end;
        self.mark_flushed(end).await?;
        self.checkpoint().await?;
        self.fail(Error::Closed);
        Ok(())
    }

    /// Ends every request, and [`Self::run`], for a drive that is gone.
    pub fn abort(&self) {
        self.fail(DeviceError::Gone.into());
    }

    /// Why the store takes no more requests, if it does not.
    pub fn failure(&self) -> Option<Error> {
        self.sound().err()
    }

    async fn repeat(&self, job: &Notify, work: impl AsyncFn() -> Result<()>) -> Error {
        let Err(cause): Result<Infallible> = async {
            loop {
                drop(self.sound()?);
                work().await?;
                job.notified().await;
            }
        }
        .await;
        self.fail(cause)
    }

    async fn checkpoint_while_needed(&self) -> Result<()> {
        loop {
            let _turn = self.turns.checkpoint.lock().await;
            let is_needed = self
                .sound()
                .map(|it| it.needs_checkpoint() || it.is_deleting())?;
            if !is_needed {
                return Ok(());
            }
            self.checkpoint_in_turn(Vec::new()).await?;
        }
    }

    async fn sync_while_needed(&self) -> Result<()> {
        while self.sound()?.needs_sync() {
            self.sync_all().await?;
        }
        Ok(())
    }

    /// Flushes each volume that falls quiet, and tidies up once all have.
    async fn wait_for_quiet(&self) -> Result<()> {
        loop {
            let (before, quiet) = {
                let state = self.sound()?;
                let has_work = state.is_dirty()
                    || !state.images.unflushed.is_empty()
                    || state.allocator.freed_units.len() > 0;
                if !has_work {
                    return Ok(());
                }
                (state.log.end, state.settings.quiet)
            };
            self.device.sleep(quiet).await;
            let is_quiet = self.sound()?.log.end == before;
            self.mark_flushed(before).await?;
            if is_quiet {
                if self.state().is_dirty() {
                    self.checkpoint().await?;
                }
                let mut state = self.state();
                if state.images.unflushed.is_empty() && !state.is_dirty() {
                    state.quiet_at = Some(state.log.end);
                    self.jobs.discard.notify_one();
                    return Ok(());
                }
            }
        }
    }

    /// Records that the volumes which have not changed since a position have nothing unflushed.
    async fn mark_flushed(&self, since: Position) -> Result<()> {
        let is_quiet = |state: &crate::state::State, volume| {
            let found = state.images.volume(volume);
            found.is_ok_and(|(_, it)| it.image.unflushed && it.changed_at <= since)
        };
        let volumes: Vec<_> = {
            let state = self.sound()?;
            let unflushed = state.images.unflushed.iter().copied();
            unflushed.filter(|it| is_quiet(&state, *it)).collect()
        };
        if volumes.is_empty() {
            return Ok(());
        }
        self.sync(since).await?;
        let (tail, mut end) = (self.tail()?, since);
        for volume in volumes {
            let op = Op::Flushed(volume);
            let appended = self.when_room_for(&op, |state, bytes| match is_quiet(state, volume) {
                true => state.append(&op, bytes, tail),
                false => Ok(end),
            });
            end = appended.await?;
        }
        self.sync(end).await
    }
}
